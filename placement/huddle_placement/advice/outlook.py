"""Says when each waiting gang is expected to start, and whom it waits for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from huddle_placement.actions.allocate import require_preferred_level
from huddle_placement.actions.hold import overdue_in_reach, soonest
from huddle_placement.advice.blockers import Blocker, blockers_on
from huddle_placement.advice.forecast import starts
from huddle_placement.decisions import Decisions
from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import Claim, ClaimKind
from huddle_placement.model.plan import SHORT_OF_ROOM, Reason, Waiting
from huddle_placement.model.state import State


@dataclass(frozen=True, slots=True)
class Outlook:
    start: float = math.inf  # infinite if durations allow no estimate
    blockers: tuple[Blocker, ...] = ()  # on the nodes where it is to start
    overdue: tuple[Claim, ...] = ()  # a claim of each holder that should have left room which it could use
    nodes: tuple[str, ...] = ()  # where it is to start, if anywhere is known


class Outlooks:
    """The outlook of the gangs that a pass left waiting."""

    def __init__(self, decisions: Decisions, seconds: float) -> None:
        """Play the queue forward for at most this long."""
        self._state = state = decisions.state
        self._order = [decision.gang.key for decision in decisions.gangs]
        deadline = state.stopwatch() + seconds
        self._starts = {each.plan.gang.key: each for each in starts(state.snapshot, decisions, deadline)}
        self._complete = state.stopwatch() < deadline
        self._holds = {hold.holder: hold for hold in state.holds if hold.start > -math.inf}
        self._turns: dict[str, list[Claim]] = {}  # by node, the claims of the gangs that are to start there
        for time, plan in self._starts.values():
            for claim in plan.claims(time):
                turn = replace(claim, kind=ClaimKind.STARVATION, starts_at=time)
                self._turns.setdefault(claim.node, []).append(turn)

    def known(self, waiting: Waiting) -> Outlook | None:
        """Return the outlook of a gang that has a hold or an expected start. This solves nothing."""
        gang = waiting.gang
        start, hold = self._starts.get(gang.key), self._holds.get(gang.key)
        if start and (hold is None or start.time < hold.start):
            wanted = start.plan.claims(start.time)
            return self._outlook(self._before(wanted, start.time), gang, wanted, start.time)
        if hold is None:
            return None
        when = start.time if start else math.inf if self._complete else waiting.expected_start
        return self._outlook(self.state_for(gang), gang, hold.claims, when)

    def of(self, waiting: Waiting) -> Outlook:
        """Return the gang's outlook. If nothing else is known, it waits for the room that will free first."""
        if outlook := self.known(waiting):
            return outlook
        gang, state = waiting.gang, self.state_for(waiting.gang)
        if waiting.reason not in SHORT_OF_ROOM and waiting.reason is not Reason.PREFERRED:
            return Outlook(waiting.expected_start)
        if place := soonest(state, require_preferred_level(state, gang)):
            return self._outlook(state, gang, place.claims, math.inf)
        return Outlook(overdue=overdue_in_reach(state, gang))

    def state_for(self, gang: Gang) -> State:
        """Return the state after the pass. Only the holds of gangs ahead in the queue keep room from this one."""
        ahead = set(takewhile(gang.key.__ne__, self._order)) if self._holds else set()
        holds = tuple(hold for holder, hold in self._holds.items() if holder in ahead)
        return self._state.with_holds(holds).without_replaced(gang)

    def _before(self, wanted: Sequence[Claim], time: float) -> State:
        """Return the state with the claims of the gangs that are to have those nodes earlier."""
        nodes = {claim.node for claim in wanted}
        turns = (turn for node in nodes for turn in self._turns.get(node, ()))
        return self._state.change(turn for turn in turns if turn.starts_at < time)

    def _outlook(self, state: State, gang: Gang, wanted: Sequence[Claim], start: float) -> Outlook:
        blockers = blockers_on(state, gang, wanted)
        late = [c for each in blockers for c in each.claims if c.is_overdue(state.now)]
        overdue = {claim.holder: claim for claim in (*overdue_in_reach(state, gang), *late)}
        nodes = tuple(dict.fromkeys(claim.node for claim in wanted))
        return Outlook(start, blockers, tuple(overdue.values()), nodes)
