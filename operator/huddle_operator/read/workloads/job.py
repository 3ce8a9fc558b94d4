"""batch/v1 Job, indexed or not."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from huddle_operator.api import names
from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads.base import (
    ExpectedPods,
    GangId,
    Lookup,
    Member,
    Owner,
    ResourceKind,
    Role,
    current,
    index_in,
    number,
)

JOB = ResourceKind("batch", "Job", "jobs")
INDEX = "batch.kubernetes.io/job-completion-index"
_MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"  # how often the pod's index has failed before


def member(pod: Json, owner: Owner | None) -> Member | None:
    if owner is None or (owner.group, owner.kind) != JOB[:2]:
        return None
    gang = GangId(pod["metadata"]["namespace"], "Job", owner.name, owner.uid)
    return Member(gang, sys.modules[__name__], index=index_in(pod, INDEX))


def expected_pods(gang: GangId, pods: Sequence[Json], lookup: Lookup) -> ExpectedPods:
    if (job := current(lookup, JOB, gang.workload, gang.run)) is None:
        return ExpectedPods()
    role = replace(role_of("", job), least=index_in(job, _MIN_PARALLELISM))
    return ExpectedPods([role], owner=job, deadline=dig(job, "spec", "activeDeadlineSeconds"))


def role_of(name: str, job: Json, *, indexed_by_default: bool = False) -> Role:
    """Return the pods that the Job controller wants now. `job` may be a template, with no status."""
    parallelism = number(job, "spec", "parallelism", default=1)
    succeeded = number(job, "status", "succeeded", default=0)
    completions = number(job, "spec", "completions", default=0 if succeeded else parallelism)
    mode = dig(job, "spec", "completionMode")
    indexed = mode == "Indexed" or (mode is None and indexed_by_default)
    wanted: Sequence[int] = range(max(min(parallelism, completions - succeeded), 0))
    ended = [*_spans(dig(job, "status", "completedIndexes")), *_spans(dig(job, "status", "failedIndexes"))]
    if indexed and ended and len(wanted) <= names.MAX_GANG_SIZE:
        left = chain.from_iterable(_gaps(ended, completions))
        wanted = list(islice(left, min(parallelism, names.MAX_GANG_SIZE + 1)))
    width = completions if indexed else None
    return Role(
        name, wanted, dig(job, "spec", "template"), width=width, numbered=indexed, completions=completions
    )


def _spans(text: str | None) -> list[tuple[int, int]]:
    """Read `0,3-5` as the first and last index of each span."""
    ends = [part.split("-") for part in text.split(",")] if text else []
    return [(int(pair[0]), int(pair[-1])) for pair in ends]


def _gaps(spans: list[tuple[int, int]], stop: int) -> Iterator[range]:
    """Yield the indexes below `stop` that no span covers."""
    start = 0
    for first, last in sorted(spans):
        yield range(start, min(first, stop))
        start = max(start, last + 1)
    yield range(start, stop)


def survives(job: Json, evictions: int, pods: Sequence[Json] = ()) -> bool:
    """Return whether the Job would make new pods after so many were evicted. Those in `pods` are among them."""
    for rule in dig(job, "spec", "podFailurePolicy", "rules") or ():
        if any(each.get("type") == "DisruptionTarget" for each in rule.get("onPodConditions") or ()):
            if rule.get("action") != "Count":
                return bool(rule.get("action") == "Ignore")
            break
    per_index = number(job, "spec", "backoffLimitPerIndex", default=sys.maxsize)
    if any((index_in(pod, _INDEX_FAILURES) or 0) >= per_index for pod in pods):
        return False
    limit = number(job, "spec", "backoffLimit", default=6 if per_index == sys.maxsize else sys.maxsize)
    return number(job, "status", "failed", default=0) + evictions <= limit
