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
from huddle_operator.read.workloads.base import Adapter, GangId, Member, Owner

#: The first to claim a pod has it. A Job or StatefulSet may be a part of something larger, so they come last.
_FRAMEWORKS: tuple[Adapter, ...] = (jobset, lws, kubeflow, ray, volcano)
_GROUPS: tuple[Adapter, ...] = (kueue, podgroups)
_BUILT_IN: tuple[Adapter, ...] = (job, statefulset)
ADAPTERS = (*_FRAMEWORKS, *_GROUPS, *_BUILT_IN)

KINDS = tuple(dict.fromkeys(kind for adapter in ADAPTERS for kind in adapter.KINDS))
_BY_OWNER = {
    kind[:2]: adapter
    for adapter in (*_FRAMEWORKS, *_BUILT_IN)  # a later one wins, so a Job is not taken for a JobSet's
    for kind in adapter.KINDS
}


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


def member_from_key(key: str, owner: Owner) -> Member | None:
    """Return what the pods of a gang that has none would be members of. `owner` owns its Gang object.

    Return None if that is not one workload of a kind that Huddle reads.
    """
    if (adapter := _BY_OWNER.get(owner[:2])) is None or key.count("/") != 3:
        return None
    namespace, kind, name, run = key.split("/")
    if kind == owner.kind:
        gang = GangId(namespace, kind, owner.name, run, name[len(owner.name) + 1 :])
        return Member(gang, adapter) if gang.key == key else None
    if adapter is lws or not (kind == "Pod" or (kind == "PodGroup" and run in podgroups.API_GROUPS)):
        return None
    group = Member(GangId(namespace, kind, name, run), bare if kind == "Pod" else podgroups)
    return group.joining(Member(GangId(namespace, owner.kind, owner.name, owner.uid), adapter))
