"""Finds the holders that must leave some nodes before a gang can start on them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from huddle_placement.model.cluster import Node
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.ledger import Claim, ClaimKind, Load, seat_claim_id
from huddle_placement.model.state import State


@dataclass(frozen=True, slots=True)
class Blocker:
    holder: str
    claims: tuple[Claim, ...]  # those that are in the way
    ends_at: float  # infinite if that is not known
    overdue: bool  # it should have ended by now, so waiting for it may be in vain

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(claim.node for claim in self.claims))

    @property
    def is_waiting(self) -> bool:
        """Whether it is a waiting gang that will have these nodes first."""
        return all(claim.kind is ClaimKind.STARVATION for claim in self.claims)


def blockers_on(state: State, gang: Gang, wanted: Iterable[Claim]) -> tuple[Blocker, ...]:
    """Return who is in the way, the last to end first. `wanted` has claims for some or all of the seats."""
    shapes: dict[str, list[Shape]] = {}
    nodes = {claim.id: claim.node for claim in wanted}
    for pod in gang.pods:
        if node := nodes.get(seat_claim_id(gang.key, pod.seat)):
            shapes.setdefault(node, []).append(pod.shape)
    by_holder: dict[str, list[Claim]] = {}
    for name in sorted(shapes, key=state.cluster.index.__getitem__):
        for claim in _in_the_way(state, gang, state.cluster.nodes[state.cluster.index[name]], shapes[name]):
            by_holder.setdefault(claim.holder, []).append(claim)
    blockers = (
        Blocker(
            holder,
            tuple(claims),
            max(claim.expected_end(state.now) for claim in claims),
            any(claim.is_overdue(state.now) for claim in claims),
        )
        for holder, claims in by_holder.items()
    )
    return tuple(sorted(blockers, key=lambda each: (not each.overdue, -each.ends_at, each.holder)))


def _in_the_way(state: State, gang: Gang, node: Node, shapes: list[Shape]) -> Iterator[Claim]:
    """Yield the claims that cannot stay beside these pods. Those that would stay longest are spared first."""

    def staying_power(claim: Claim) -> tuple[bool, float, bool]:
        stays = claim.permanent or claim.holder == gang.key
        return stays, claim.expected_end(state.now), claim.is_overdue(state.now)

    spared: list[Claim] = []
    for claim in sorted(state.room.load(node.name).claims, key=staying_power, reverse=True):
        if claim.kind is ClaimKind.RESERVED:
            continue
        if staying_power(claim)[0] or (
            _fit(state, node, shapes, [*spared, claim]) and not _repel(gang, shapes, claim)
        ):
            spared.append(claim)
        else:
            yield claim


def _fit(state: State, node: Node, shapes: list[Shape], claims: list[Claim]) -> bool:
    """Return whether the pods have room on the node beside these claims."""
    wanted, taken = Counter[str](), Counter[str]()
    for shape in shapes:
        wanted.update(dict(shape.requests))
    for claim in claims:
        taken.update(dict(claim.resources))
    if any(amount + taken[name] > node.offers(name) for name, amount in wanted.items()):
        return False
    return state.fit_together(node, Load(tuple(claims)), shapes)


def _repel(gang: Gang, shapes: list[Shape], claim: Claim) -> bool:
    """Return whether an anti-affinity, of either side, keeps the claim's pod and the gang's apart."""
    return any(t.selects(claim.namespace, claim.labels) for s in shapes for t in s.anti_affinity) or any(
        term.selects(gang.namespace, pod.labels) for term in claim.repels for pod in gang.pods
    )
