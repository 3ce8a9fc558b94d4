"""The three ways in which a feature limits or ranks placements: a rule, a guard and a score.

The fourth way is an action, which proposes a change; see `huddle_placement.actions`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from huddle_placement.model.cluster import Ints, Mask, Node
from huddle_placement.model.gang import Gang, Pod, PodPlacement, Shape
from huddle_placement.model.ledger import Load
from huddle_placement.model.plan import EvictionCause, Placed, Proposal, Waiting
from huddle_placement.model.ties import Exclusion, Tie

if TYPE_CHECKING:
    from huddle_placement.model.state import State

#: The pods that a plan places, in rank order, each with its place. Pods that already run are left out.
Seated = Sequence[tuple[Pod, PodPlacement]]


class Rule:
    """Says where pods may go. A rule overrides only the methods that it needs.

    `exclusions`, `capacity` and `ties` tell the solver, as data. `check` judges a finished plan pod by pod.
    It must not reuse the other three, so that one mistake cannot pass both.
    """

    def refuse(self, state: State, gang: Gang) -> Waiting | None:
        """Return what the gang must wait for, however much room there is."""
        return None

    def exclusions(self, state: State, gang: Gang, shape: Shape) -> Iterable[Exclusion]:
        """Return the nodes that pods of this shape may not use, each set with its cause."""
        return ()

    def cache_key(self, state: State, gang: Gang) -> Hashable:
        """Return all that `exclusions` depends on, besides the shape and the ledger."""
        return None

    def capacity(self, state: State, shape: Shape) -> Ints | None:
        """Return how many pods of this shape each node has room for, if the rule limits that."""
        return None

    def packs(self, state: State, shape: Shape) -> bool:
        """Return whether such pods take something of a node that is not a sum, such as particular devices.

        A rule that says so has `capacity` for pods of one shape, and `fit_together` for a mix.
        """
        return False

    def fit_together(self, state: State, node: Node, load: Load, shapes: Sequence[Shape]) -> bool:
        """Return whether the node takes one pod for each of these shapes, beside that load."""
        return True

    def likeness(self, state: State, shapes: Sequence[Shape]) -> Sequence[Hashable]:
        """Return a value for each node. On nodes with equal values, the same mixes of these shapes fit."""
        return range(len(state.cluster))

    def why_full(self, state: State, shape: Shape, nodes: Mask) -> Iterable[Exclusion]:
        """Explain, for a waiting gang, why `capacity` is low on these nodes."""
        return ()

    def ties(self, state: State, gang: Gang) -> Iterable[Tie]:
        """Return the rule's demands on several pods at once."""
        return ()

    def grant(self, state: State, gang: Gang, spots: list[PodPlacement]) -> None:
        """Add to each spot the devices that its pod takes on that node. The solver calls this."""

    def complete(self, state: State, plan: Placed) -> Placed | Waiting:
        """Add what the plan needs on other nodes, or refuse it. `admit` calls this once for each plan."""
        return plan

    def check(self, state: State, gang: Gang, new: Seated) -> Iterable[str]:
        """Yield a sentence for each way in which the plan breaks the rule."""
        return ()

    def relies_on(self, state: State, gang: Gang) -> Iterable[str]:
        """Yield the holders whose move or eviction could make the gang's plan break the rule."""
        return ()


class Guard:
    """Says who may take or lose room, wherever that room is."""

    def may_evict(self, state: State, gang: Gang, holder: str, cause: EvictionCause) -> bool:
        """Return whether the gang may have this holder evicted. Actions choose victims among those."""
        return True

    def refuse(self, state: State, proposal: Proposal) -> Waiting | None:
        """Return why the proposal may not be admitted, or None if this guard allows it."""
        return None


#: Ranks placements of equal spread. It is given how many pods of the shape each node has room for, and
#: adds to the costs: an array for each level with a cost for each domain, the last being by node.
Score = Callable[["State", Gang, Shape, Ints, list[Ints]], None]


class Rulebook(NamedTuple):
    rules: Sequence[Rule]
    guards: Sequence[Guard]
    scores: Sequence[Score]
