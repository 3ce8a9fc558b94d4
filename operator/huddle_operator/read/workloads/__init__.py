"""Says which gang a pod is in. `table` lists the kinds, and `base.Adapter` is what reads one."""

from dataclasses import replace

from huddle_operator.api import names
from huddle_operator.raw import Json
from huddle_operator.read.workloads import (
    bare,
    gke,
    job,
    jobset,
    koordinator,
    kueue,
    lws,
    mpi,
    podgroups,
    ray,
    spark,
    statefulset,
    volcano,
)
from huddle_operator.read.workloads.base import Adapter, GangId, Member, Owner, ResourceKind
from huddle_operator.read.workloads.table import BUILT_IN, Entry, Table

#: The first to claim a pod has it. A Job or StatefulSet may be a part of something larger, so they come last.
_FRAMEWORKS: tuple[Adapter, ...] = (jobset, lws, mpi, ray, volcano, spark)
_GROUPS: tuple[Adapter, ...] = (kueue, podgroups, koordinator)
_PLAIN: tuple[Adapter, ...] = (job, statefulset)
#: Earlier releases did not read the groups of these APIs.
_LATER_GROUPS = (podgroups.KAI.group, podgroups.GROVE.group, koordinator.GROUP)
#: By the name that an entry's `reader` gives.
_READERS = {getattr(each, "__name__", "").rpartition(".")[2]: each for each in (*_FRAMEWORKS, *_PLAIN)}


def watched(table: Table) -> tuple[ResourceKind, ...]:
    """Return the kinds whose objects say who should be in a gang, or how old it is."""
    return (*(entry.resource for entry in table if entry.watched), *podgroups.KINDS, ray.RAY_JOB)


def adapter_for(entry: Entry, table: Table) -> Adapter:
    return _READERS.get(entry.reader) or table.readers[entry.group, entry.kind]


def member_of(
    pod: Json, owner: Owner | None, gate: str, known: Member | None = None, table: Table = BUILT_IN
) -> Member | None:
    """`gate` is Huddle's gate on the pod, if it has or had one. Every such pod is in some gang."""

    as_gke = gate not in ("", names.GATE)  # then pods are grouped as the GKE scheduler groups them
    framework = known or _framework(pod, owner, table, as_gke=as_gke)
    own = framework or _first(_PLAIN, pod, owner)
    group = bare.named(pod)
    if not (group or as_gke):
        group = koordinator.member(pod, owner) if koordinator.spans_gangs(pod) else None
        group = group or (None if framework and _outranks_groups(framework) else _first(_GROUPS, pod, owner))
    if group and gate and group.gang.run in _LATER_GROUPS:
        return replace(group.joining(own), former=own or bare.member(pod, owner))
    if group:
        return group.joining(own)
    if own or not gate:
        return own
    return gke.under(gate, pod, owner) if as_gke else bare.member(pod, owner)


def _first(adapters: tuple[Adapter, ...], pod: Json, owner: Owner | None) -> Member | None:
    return next(filter(None, (adapter.member(pod, owner) for adapter in adapters)), None)


def _framework(pod: Json, owner: Owner | None, table: Table, *, as_gke: bool) -> Member | None:
    found = _first((mpi,) if as_gke else _FRAMEWORKS, pod, owner) or table.member(pod, owner)
    return found if found and (not as_gke or found.gang.kind in ("MPIJob", "PyTorchJob")) else None


def _outranks_groups(member: Member) -> bool:
    """Return whether the workload is its pods' gang even if they name a group. Stored gang keys rest on this."""
    return member.adapter in (jobset, lws, mpi, ray, volcano) or member.gang.kind == "PyTorchJob"


def member_from_key(key: str, owner: Owner, table: Table) -> Member | None:
    """Return what the pods of a gang that has none would be members of. `owner` owns its Gang object.

    Return None if that is not one workload of a kind that Huddle reads.
    """
    if not ((entry := table.get(*owner[:2])) and entry.watched) or key.count("/") != 3:
        return None
    adapter = adapter_for(entry, table)
    namespace, kind, name, run = key.split("/")
    if kind == owner.kind:
        gang = GangId(namespace, kind, owner.name, run, name[len(owner.name) + 1 :])
        return Member(gang, adapter) if gang.key == key else None
    if adapter is lws or not (kind == "Pod" or (kind == "PodGroup" and run in podgroups.API_GROUPS)):
        return None
    group = Member(GangId(namespace, kind, name, run), bare if kind == "Pod" else podgroups)
    return group.joining(Member(GangId(namespace, owner.kind, owner.name, owner.uid), adapter))
