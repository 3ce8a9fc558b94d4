"""Lets a Deployment whose pods form one gang roll out.

A Deployment with `maxSurge: 1` makes its second new pod only once the first runs. So the new pods cannot wait
for each other. They join the running gang one at a time, beside the old pods.
"""

from collections import Counter
from collections.abc import Collection, Sequence

from huddle_operator.api import names
from huddle_operator.gangs.seats import is_live
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.workloads.base import index_in

SURGE_HINT = (
    "; in a rolling update the others come only once these run, so raise the Deployment's maxSurge, "
    "or keep one group name for all revisions"
)


def owns_all(pods: Sequence[PodRecord]) -> bool:
    return bool(pods) and all(pod.owner and pod.owner.kind == "ReplicaSet" for pod in pods)


def of_whole_revision(pods: list[PodRecord], being_evicted: Collection[str]) -> list[PodRecord]:
    """Leave out the old pods if all the pods of a new revision exist. That is then placed as a whole, anywhere."""
    if not owns_all(pods):
        return pods
    live = [pod for pod in pods if is_live(pod, being_evicted)]
    sizes = {(pod.owner, index_in(pod.json, names.GANG_SIZE)) for pod in live if pod.gated}
    if len(sizes) != 1:
        return pods
    revision, size = sizes.pop()
    whole = size and Counter(pod.owner for pod in live)[revision] >= size
    return [pod for pod in pods if pod.owner == revision] if whole else pods
