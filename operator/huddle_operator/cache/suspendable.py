"""Finds the workload whose suspension would stop a pod."""

from collections.abc import Sequence
from typing import NamedTuple

from huddle_operator.cache.objects import Store
from huddle_operator.cache.remade import would_be_remade
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.suspension import Switch, switch_of
from huddle_operator.read.workloads import job
from huddle_operator.read.workloads.base import Owner, owner_of

_LONGEST_CHAIN = 3  # a Job, its JobSet, and that one's TrainJob


class Suspendable(NamedTuple):
    switch: Switch
    namespace: str
    owner: Owner


def by_workload(pods: Sequence[PodRecord], store: Store) -> dict[Suspendable | None, list[PodRecord]]:
    """Group one holder's pods by the workload to suspend. Those under None can only be evicted."""
    found: dict[Owner | None, Suspendable | None] = {}
    groups: dict[Suspendable | None, list[PodRecord]] = {}
    for pod in pods:
        if pod.owner not in found:
            found[pod.owner] = _workload_of(pod, store)
        groups.setdefault(found[pod.owner], []).append(pod)
    return groups


def would_fail(pods: Sequence[PodRecord], store: Store) -> bool:
    """Return whether stopping these pods of one holder would lose any of them, or fail their Job."""
    return not would_be_remade(by_workload(pods, store).get(None, ()), store)


def _workload_of(pod: PodRecord, store: Store) -> Suspendable | None:
    """Return the pod's topmost owner that can be suspended, unless that may have pods in other gangs too.

    It must be the topmost, because a controller undoes the suspension of anything that it owns.
    """
    chain: list[Suspendable] = []
    owner = pod.owner
    while owner and (switch := switch_of(store.kinds.get(*owner[:2]))) and len(chain) < _LONGEST_CHAIN:
        obj = store.get(switch.kind, pod.namespace, owner.name)
        if not switch.wraps and (obj is None or obj["metadata"].get("uid", owner.uid) != owner.uid):
            return None
        chain.append(Suspendable(switch, pod.namespace, owner))
        owner = owner_of(obj) if obj else None
    top = next((each.owner for each in reversed(chain) if not each.switch.wraps), None)
    if top is None or pod.member is None:
        return None
    gang = pod.member.gang
    is_one_gang = (gang.kind, gang.name) == (top.kind, top.name) or top[:2] == job.JOB[:2]
    return chain[-1] if is_one_gang else None
