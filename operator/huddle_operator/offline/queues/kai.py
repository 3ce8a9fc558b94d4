"""KAI's Queues as Teams."""

from fractions import Fraction

from pydantic import Field

from huddle_operator.api import values
from huddle_operator.api.base import Duration
from huddle_operator.offline.queues.draft import EVERYWHERE, Draft, Spec, name_of
from huddle_operator.raw import Json

GROUP = "scheduling.run.ai"
_UNLIMITED = -1
_UNITS: dict[str, tuple[str, int | Fraction]] = {
    "gpu": ("nvidia.com/gpu", Fraction(1)),
    "cpu": ("cpu", Fraction(1, 1000)),
    "memory": ("memory", 10**6),
}


class _Resource(Spec):
    quota: float = Field(0, ge=_UNLIMITED, le=1e12)
    limit: float = Field(0, ge=_UNLIMITED, le=1e12)
    over_quota_weight: float = Field(0, ge=0)


class _Resources(Spec):
    gpu: _Resource = Field(default_factory=_Resource)
    cpu: _Resource | None = None
    memory: _Resource | None = None


class _Queue(Spec):
    parent_queue: str | None = None
    resources: _Resources = Field(default_factory=_Resources)
    preempt_min_runtime: Duration | None = None
    reclaim_min_runtime: Duration | None = None


def draft_of(obj: Json) -> Draft:
    spec, name = _Queue.of(obj), name_of(obj)
    draft = Draft(f"Queue {name}", name, spec.parent_queue or "", spec.resources.gpu.over_quota_weight)
    draft.remarks += spec.unread({"priority": [100], "displayName": [name]})
    for key in _UNITS:
        if (resource := getattr(spec.resources, key)) is None:
            draft.remarks.append(
                f"resources.{key} is absent, which to KAI is a limit of 0; the Team has no such limit"
            )
        else:
            _add_resource(draft, key, resource)
    times = (spec.preempt_min_runtime, spec.reclaim_min_runtime)
    draft.min_run_time = max(filter(None, times), key=values.duration, default="")
    if len({values.duration(time or "0") for time in times}) > 1:
        draft.remarks.append(
            "a Team has one minRunTime, so it takes the longer of preempt- and reclaimMinRuntime"
        )
    return draft


def _add_resource(draft: Draft, key: str, resource: _Resource) -> None:
    name, unit = _UNITS[key]
    quota, limit = (None if n < 0 else Fraction(str(n)) * unit for n in (resource.quota, resource.limit))
    if quota is None and limit is None:
        draft.remarks.append(f"resources.{key}.quota: -1 is not carried over; a guarantee must be an amount")
    elif quota is None:
        quota = limit
    elif limit is not None and limit < quota:
        draft.remarks.append(
            f"resources.{key}.limit is below the quota, or is absent, which to KAI is 0; "
            "the Team is limited to the quota"
        )
        limit = quota
    if quota is not None:
        draft.guarantee[EVERYWHERE, name] = quota
    if limit is not None:
        draft.limit[EVERYWHERE, name] = limit
    if resource.over_quota_weight != draft.weight:
        draft.remarks.append(
            f"resources.{key}.overQuotaWeight is not carried over; a Team has one weight, the GPUs'"
        )
