"""One small adapter for each kind of workload; see `base.Adapter`."""

from huddle_operator.api import names
from huddle_operator.raw import Json
from huddle_operator.read.workloads import (
    bare,
    gke,
    job,
    jobset,
    kubeflow,
    kueue,
    lws,
    podgroups,
    ray,
    statefulset,
    volcano,
)
from huddle_operator.read.workloads.base import Adapter, Member, Owner

#: The first to claim a pod has it. A Job or StatefulSet may be a part of something larger, so they come last.
_FRAMEWORKS: tuple[Adapter, ...] = (jobset, lws, kubeflow, ray, volcano)
_GROUPS: tuple[Adapter, ...] = (kueue, podgroups)
_BUILT_IN: tuple[Adapter, ...] = (job, statefulset)
ADAPTERS = (*_FRAMEWORKS, *_GROUPS, *_BUILT_IN)

KINDS = tuple(dict.fromkeys(kind for adapter in ADAPTERS for kind in adapter.KINDS))


def member_of(pod: Json, owner: Owner | None, gate: str, known: Member | None = None) -> Member | None:
    """`gate` is Huddle's gate on the pod, if it has or had one. Every such pod is in some gang."""

    def first(adapters: tuple[Adapter, ...]) -> Member | None:
        return next(filter(None, (adapter.member(pod, owner) for adapter in adapters)), None)

    as_gke = gate not in ("", names.GATE)  # then pods are grouped as the GKE scheduler groups them
    framework = known or first((kubeflow,) if as_gke else _FRAMEWORKS)
    own = framework or first(_BUILT_IN)
    if group := bare.named(pod) or (None if framework or as_gke else first(_GROUPS)):
        return group.joining(own)
    if own or not gate:
        return own
    return gke.under(gate, pod, owner) if as_gke else bare.member(pod, owner)
