"""Reads which cards a pod holds. The pod's owner can write these annotations, so its spec sets the limit."""

from typing import NamedTuple

from huddle_operator.errors import InputError
from huddle_operator.raw import Json, dig
from huddle_operator.read import devices
from huddle_operator.read.devices.dialect import STALLED
from huddle_operator.read.requests import amounts
from huddle_placement.model.cards import IN_DOUBT, CardGrant
from huddle_placement.model.cluster import Node

_COUNTS = frozenset(dialect.count_resource for dialect in devices.DIALECTS.values())


class Allocation(NamedTuple):
    annotations: Json | None  # None if they give the pod no cards
    most: int  # how many cards its containers ask for in all


def allocation_of(pod: Json) -> Allocation:
    """Return the annotations that give the pod cards. A pod that asks for no card has none."""
    annotations = pod["metadata"].get("annotations")
    if not devices.has_grants(annotations):
        return Allocation(None, 0)
    most = 0
    for container in (*(pod["spec"].get("initContainers") or ()), *(pod["spec"].get("containers") or ())):
        asked = {
            **(dig(container, "resources", "requests") or {}),
            **(dig(container, "resources", "limits") or {}),
        }
        most += sum(amount for name, amount in amounts(asked, "resources").items() if name in _COUNTS)
    if dig(pod, "status", "containerStatuses") or dig(pod, "status", "phase") == "Running":
        # The kubelet has admitted it, so its allocation is not stalled.
        annotations = {key: text for key, text in annotations.items() if key != STALLED}
    return Allocation(annotations if most else None, most)


def grants_on(node: Node | None, annotations: Json | None, most: int) -> tuple[CardGrant, ...]:
    """Return the first `most` shares that the annotations list.

    An allocation that cannot be read gives none. The device plugin cannot read it either.
    """
    if not (node and annotations):
        return ()
    try:
        grants = devices.grants_of({"metadata": {"annotations": annotations}}, node.cards)
    except InputError:
        return ()
    shares = [grant for grant in grants if grant.policy != IN_DOUBT]
    return (*shares[:most], *(grant for grant in grants if grant.policy == IN_DOUBT))
