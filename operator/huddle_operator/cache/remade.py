"""Says whether evicted pods would come back."""

from collections.abc import Sequence

from huddle_operator.cache.objects import Store
from huddle_operator.raw import Json
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.workloads import job
from huddle_operator.read.workloads.base import Owner


def would_be_remade(pods: Sequence[PodRecord], store: Store) -> bool:
    """Return whether these pods' controllers would replace them all, with no Job failing for it."""
    by_owner: dict[Owner | None, list[Json]] = {}
    for pod in pods:
        by_owner.setdefault(pod.owner, []).append(pod.raw or {})
    for owner, evicted in by_owner.items():
        if owner is None or not ((entry := store.kinds.get(*owner[:2])) and entry.replaces_pods):
            return False
        if owner[:2] == job.JOB[:2]:
            obj = store.get(job.JOB, pods[0].namespace, owner.name)
            if obj is None or not job.survives(obj, len(evicted), evicted):
                return False
    return True
