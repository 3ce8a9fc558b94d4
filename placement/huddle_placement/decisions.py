"""What a planning pass, or one slice of it, returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from huddle_placement.model.gang import LatencyBound
from huddle_placement.model.ledger import LedgerView
from huddle_placement.model.plan import Decision, Eviction, Proposal, Waiting
from huddle_placement.model.snapshot import Booking
from huddle_placement.model.state import State
from huddle_placement.queue.searches import Search


@dataclass(frozen=True, slots=True)
class Decisions:
    state: State  # with all that is below admitted
    gangs: list[Decision]  # in queue order
    swept: tuple[Proposal, ...] = ()  # the admitted proposals that place no gang
    searches: Sequence[Search] = ()  # the caller runs these on a worker, and starts a pass when one ends
    errors: Sequence[Exception] = ()  # of actions that are about no single gang
    complete: bool = True  # False: more of the queue is still to be decided

    @property
    def proposals(self) -> list[Proposal]:
        """What the caller is to carry out, in this order, after admitting each on its live ledger."""
        growing = {gang.key for gang in self.state.snapshot.growing}  # they may use room that the others free
        plans = [Proposal.of(plan) for key, plan in self.state.plans.items() if key not in growing]
        growth = [Proposal.of(plan) for key, plan in self.state.plans.items() if key in growing]
        others = [proposal for proposal in self.swept if proposal.evictions or proposal.revised]
        first = [proposal for proposal in others if any(each.motive for each in proposal.evictions)]
        rest = [proposal for proposal in others if not any(each.motive for each in proposal.evictions)]
        return first + plans + rest + growth

    @property
    def failures(self) -> list[tuple[str, Exception]]:
        """Each exception that was caught, with the key of its gang. That is empty for those in `errors`."""
        own = [(each.gang.key, each.error) for each in self.gangs if isinstance(each, Waiting) and each.error]
        return [*own, *(("", error) for error in self.errors)]

    @property
    def moves(self) -> list[Eviction]:
        """The gangs that restart whole elsewhere for their own sake."""
        return [each for proposal in self.swept for each in proposal.evictions if each.destination]

    @property
    def spares(self) -> dict[str, tuple[str, ...]]:
        """The spare nodes of each gang for which this slice has chosen them."""
        return {each.gang.key: each.nodes for proposal in self.swept for each in proposal.spares}

    @property
    def room(self) -> LedgerView:
        """The ledger with all decisions and all holds charged."""
        return self.state.with_holds(self.state.holds).room

    @property
    def bookings(self) -> list[Booking]:
        return list(self.state.bookings.values())

    @property
    def backups(self) -> dict[str, str]:
        """The new backup node of each running pod that gets one, by claim. It is empty if none is left."""
        return {claim.id: claim.backup for proposal in self.swept for claim in proposal.revised}

    @property
    def drifted(self) -> dict[str, LatencyBound]:
        """The running pods that are out of a bound, by claim."""
        return {claim: bound for proposal in self.swept for claim, bound in proposal.drifted.items()}

    @property
    def wake_at(self) -> float:
        """When time alone would change a decision."""
        times = [proposal.wake_at for proposal in self.swept]
        times += [decision.retry_at for decision in self.gangs if isinstance(decision, Waiting)]
        special = self.state.snapshot.room.special_claims.values() if self.gangs else ()
        times += [claim.ends_at for claim in special if claim.leaving]  # then it counts as stuck
        return min((when for when in times if when > self.state.now), default=math.inf)
