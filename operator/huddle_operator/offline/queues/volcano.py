"""Volcano's Queues as Teams."""

from pydantic import Field

from huddle_operator.offline.queues.draft import EVERYWHERE, Draft, Quantity, Spec, name_of
from huddle_operator.raw import Json

GROUP = "scheduling.volcano.sh"
_ROOT = "root"  # Volcano makes this queue, which is the whole cluster
_DEFAULTS = {"reclaimable": [True], "priority": [0], "dequeueStrategy": ["traverse"]}


class _Guarantee(Spec):
    resource: dict[str, Quantity] | None = None


class _Queue(Spec):
    parent: str | None = None
    weight: float = Field(1, ge=0)
    deserved: dict[str, Quantity] | None = None
    capability: dict[str, Quantity] | None = None
    guarantee: _Guarantee | None = None


def is_root(obj: Json) -> bool:
    return name_of(obj) == _ROOT


def draft_of(obj: Json) -> Draft:
    spec, name = _Queue.of(obj), name_of(obj)
    parent = "" if spec.parent == _ROOT else spec.parent or ""
    draft = Draft(f"Queue {name}", name, parent, spec.weight or 1, remarks=spec.unread(_DEFAULTS))
    deserved, reserved = spec.deserved or {}, (spec.guarantee and spec.guarantee.resource) or {}
    draft.limit = {(EVERYWHERE, resource): amount for resource, amount in (spec.capability or {}).items()}
    for resource in deserved | reserved:
        draft.guarantee[EVERYWHERE, resource] = max(deserved.get(resource, 0), reserved.get(resource, 0))
    if any(reserved.values()):
        draft.remarks.append(
            "guarantee.resource is not kept idle; a Team lends it, and takes it back on demand"
        )
    if isinstance(status := obj.get("status"), dict) and status.get("state") in ("Closed", "Closing"):
        draft.remarks.append("the queue is closed, but the Team takes jobs")
    return draft
