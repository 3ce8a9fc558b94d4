"""One small adapter for each kind of workload; see `base.Adapter`."""

from huddle_operator.api import names
from huddle_operator.raw import Json
from huddle_operator.translate.workloads import (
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
from huddle_operator.translate.workloads.base import Adapter, Member, Owner

#: The first to claim a pod has it. A Job or StatefulSet may be a part of something larger, so they come last.
ADAPTERS: tuple[Adapter, ...] = (jobset, lws, kubeflow, ray, volcano, kueue, podgroups, job, statefulset)
#: Under its gates, pods are grouped as the GKE scheduler groups them.
_UNDER_GKE_GATES: tuple[Adapter, ...] = (kubeflow, job, statefulset)

KINDS = tuple(dict.fromkeys(kind for adapter in ADAPTERS for kind in adapter.KINDS))


def member_of(pod: Json, owner: Owner | None, gate: str, known: Member | None = None) -> Member | None:
    """`gate` is Huddle's gate on the pod, if it has or had one. Every such pod is in some gang."""
    as_gke = gate not in ("", names.GATE)
    for adapter in () if known else _UNDER_GKE_GATES if as_gke else ADAPTERS:
        if known := adapter.member(pod, owner):
            break
    if named := bare.named(pod, known):
        return named
    if known or not gate:
        return known
    return gke.under(gate, pod, owner) if as_gke else bare.member(pod, owner)
