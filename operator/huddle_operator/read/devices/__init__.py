"""Reads and writes the annotations through which device plugins share cards, which are GPUs and NPUs.

A container makes a request for a share of a card, and placement answers with a grant. Each plugin's formats
are its dialect, in a module of its own.
"""

import importlib
import pkgutil
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from huddle_operator.api import values
from huddle_operator.errors import InputError, within
from huddle_operator.raw import Json, dig
from huddle_operator.read.devices import fields, hami
from huddle_operator.read.devices.chips import UPSTREAM_CONFIG_MAP as UPSTREAM_CONFIG_MAP
from huddle_operator.read.devices.chips import Templates as Templates
from huddle_operator.read.devices.chips import templates_from as templates_from
from huddle_operator.read.devices.dialect import ALLOCATING, FAILED, STALLED, Annotations, Container, Dialect
from huddle_placement.model.cards import IN_DOUBT, NO_SLOT, Card, CardGrant, CardRequest
from huddle_placement.model.cluster import Node
from huddle_placement.model.gang import PodPlacement

_MOST_FAULTS = 3  # told for one node


def _discover() -> dict[str, Dialect]:
    modules = (
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    )
    return {module.DIALECT.family: module.DIALECT for module in modules if hasattr(module, "DIALECT")}


#: By family.
DIALECTS: Mapping[str, Dialect] = _discover()
HAMI_FAMILY = hami.DIALECT.family
_NODE_ANNOTATIONS = frozenset(key for dialect in DIALECTS.values() for key in dialect.node_annotations)
_ALLOCATED = frozenset(dialect.keys.allocated for dialect in DIALECTS.values())
_BY_COUNT_RESOURCE = {dialect.count_resource: dialect for dialect in DIALECTS.values()}


def is_device_annotation(key: str) -> bool:
    """Return whether `cards_of` reads this node annotation. It skips locks and heartbeats, which change often."""
    return key in _NODE_ANNOTATIONS


def is_share_resource(name: str) -> bool:
    """Return whether the resource, like `nvidia.com/gpumem`, only sizes a share and is not counted on nodes."""
    return name not in _BY_COUNT_RESOURCE and _dialect_of(name) is not None


@lru_cache(maxsize=1024)
def _dialect_of(resource: str) -> Dialect | None:
    describing = (dialect for dialect in DIALECTS.values() if dialect.describes_share(resource))
    return _BY_COUNT_RESOURCE.get(resource) or next(describing, None)


def cards_of(node_annotations: Annotations, templates: Templates) -> tuple[tuple[Card, ...], str]:
    """Return a node's usable cards, and a message that says why any others are left out."""
    if _NODE_ANNOTATIONS.isdisjoint(node_annotations):
        return (), ""
    texts = {key: str(value) for key, value in node_annotations.items() if value is not None}
    found = [item for dialect in DIALECTS.values() for item in dialect.cards(texts, templates)]
    cards = [item for item in found if isinstance(item, Card)]
    faults = [item for item in found if isinstance(item, str)]
    listings = Counter(card.id for card in cards)
    faults += (f"card {values.shown(card)} is listed {n} times" for card, n in listings.items() if n > 1)
    if len(faults) > _MOST_FAULTS:
        faults[_MOST_FAULTS:] = [f"and {len(faults) - _MOST_FAULTS} more"]
    usable = sorted((card for card in cards if listings[card.id] == 1), key=lambda c: (c.family, c.index))
    return tuple(usable), "; ".join(faults)


def asks_of(pod: Json, hami_present: bool) -> tuple[CardRequest, ...]:
    """Return the containers' requests for cards.

    Unless `hami_present`, a pod that names only `nvidia.com/gpu` wants ordinary whole GPUs and makes no request.
    """
    containers = _containers(pod)
    limits = [_device_limits(container) for container in containers]
    named = {name for amounts in limits for name in amounts}
    if not named:
        return ()
    dialects = [
        dialect
        for dialect in DIALECTS.values()
        if any(map(dialect.describes_share, named))
        or (dialect.count_resource in named and (hami_present or not dialect.count_is_ambiguous))
    ]
    inits = len(dig(pod, "spec", "initContainers") or ())
    asks = []
    for dialect in dialects:
        for index, (container, amounts) in enumerate(zip(containers, limits, strict=True)):
            with within(f"container {container.get('name', index)}"):
                if user := _card_user(dialect, container, amounts, index, index < inits):
                    asks.append(dialect.ask(dig(pod, "metadata", "annotations") or {}, user))
    if len(families := {ask.family for ask in asks}) > 1:
        both = " and ".join(sorted(DIALECTS[family].count_resource for family in families))
        raise InputError(f"a pod can use one device plugin, but it asks for {both}")
    return tuple(asks)


def share_resources(pod: Json) -> set[str]:
    """Return the share resources that the pod names. kube-scheduler binds it only to a node that lists them."""
    return {name for each in _containers(pod) for name in _device_limits(each) if is_share_resource(name)}


def _containers(pod: Json) -> list[Json]:
    return [*(dig(pod, "spec", "initContainers") or ()), *(dig(pod, "spec", "containers") or ())]


def _device_limits(container: Json) -> Json:
    resources = container.get("resources") or {}
    amounts = (resources.get("requests") or {}) | (resources.get("limits") or {})
    return {name: amount for name, amount in amounts.items() if _dialect_of(name)}


def _card_user(dialect: Dialect, container: Json, limits: Json, index: int, init: bool) -> Container | None:
    shares = {name: _amount(name, amount) for name, amount in limits.items() if _dialect_of(name) is dialect}
    count = shares.pop(dialect.count_resource, None)
    if count:
        privileged = bool(dig(container, "securityContext", "privileged"))
        return Container(index, init, privileged, count, shares)
    if described := [name for name, amount in shares.items() if amount]:
        raise InputError(f"{described[0]} needs {dialect.count_resource} of 1 or more beside it")
    if count == 0 and not dialect.count_is_ambiguous:  # these plugins would take it for a user of cards
        raise InputError(f"{dialect.count_resource} must be 1 or more; leave it out for no card")
    return None


def _amount(resource: str, value: object) -> int:
    with within(resource):
        amount = values.quantity(value)
    if amount > fields.LARGEST:
        raise InputError(f"{resource} is {values.shown(value)}, which is too large; it takes no unit")
    return amount


def has_grants(annotations: Annotations | None) -> bool:
    """Return whether a pod with these annotations was given cards."""
    return annotations is not None and not _ALLOCATED.isdisjoint(annotations)


def grants_of(pod: Json, cards: Sequence[Card]) -> tuple[CardGrant, ...]:
    """Return the shares that a pinned or running pod holds. A grant's `container` is its entry's position.

    A pod whose allocation has stalled also blocks all of its plugin's cards on the node. If the kubelet admitted
    it while another pod was being allocated, the plugin would give it that pod's cards.
    """
    annotations = pod["metadata"].get("annotations")
    if not has_grants(annotations):
        return ()
    by_id = {card.id: card for card in cards}
    texts = {key: str(value) for key, value in annotations.items()}
    grants: list[CardGrant] = []
    for dialect in DIALECTS.values():
        if dialect.keys.allocated in texts and texts.get(dialect.keys.bind_phase) != FAILED:
            with within(dialect.keys.allocated):
                grants += dialect.decode(texts, by_id)
            if STALLED in texts and texts.get(dialect.keys.bind_phase) == ALLOCATING:
                same_plugin = (card for card in cards if card.family == dialect.family)
                grants += (CardGrant(card.id, 0, 0, 0, NO_SLOT, policy=IN_DOUBT) for card in same_plugin)
    return tuple(grants)


def allocation_annotations(
    pod: Json, asks: Sequence[CardRequest], placement: PodPlacement, node: Node, now: float
) -> dict[str, str]:
    """Return the annotations that tell the plugin the pod's cards. Raise InputError if the node has lost one."""
    if not asks or not placement.cards:
        return {}
    dialect, cards = DIALECTS[asks[0].family], {card.id: card for card in node.cards}
    if lost := [grant.card for grant in placement.cards if grant.card not in cards]:
        raise InputError(f"node {node.name} no longer lists card {lost[0]}")
    allocation = dialect.encode(pod, sorted(placement.cards, key=lambda grant: grant.container), cards)
    return {
        dialect.keys.allocated: allocation,
        dialect.keys.to_allocate: allocation,
        dialect.keys.node: node.name,
        dialect.keys.bind_phase: ALLOCATING,
        **dialect.stamps(now),
    }
