"""Making room: by evicting holders of lower priority, or by moving holders that can restart elsewhere."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import Claim
from huddle_placement.model.plan import Placed
from huddle_placement.model.snapshot import EvictionCandidate
from huddle_placement.model.state import State
from huddle_placement.queue.backups import assign_backups
from huddle_placement.queue.regroup import could_fit_in_total
from huddle_placement.solver.joint import is_plain, solve_jointly
from huddle_placement.solver.solve import solve
from huddle_placement.solver.victims import Candidate, cheapest
from huddle_placement.verify import violations

#: The share of the time limit for choosing victims; the rest is for placing the gang where they were.
_CHOOSING = 0.8


@dataclass(frozen=True, slots=True)
class EvictionPool:
    """The holders that could be evicted, and what the disruption budgets still allow."""

    state: State
    evictable: Mapping[str, EvictionCandidate]
    budgets: Mapping[str, int]

    @property
    def claims(self) -> dict[str, list[Claim]]:
        def derive() -> dict[str, list[Claim]]:
            claims: dict[str, list[Claim]] = {}
            for claim in self.state.room.claims():
                if claim.is_pod and not claim.leaving and not claim.permanent:
                    claims.setdefault(claim.holder, []).append(claim)
            return claims

        return self.state.room.memo("by holder", derive)

    def allows(self, holders: Collection[str]) -> bool:
        taken: Counter[str] = Counter()
        for holder in holders:
            taken.update(self.evictable[holder].disruptions)
        return all(pods <= self.budgets.get(budget, 0) for budget, pods in taken.items())

    def holders_in_reach(self, gang: Gang) -> list[str]:
        return sorted(h for h in self.evictable if h in self.claims and h != gang.key and self.allows([h]))

    def without(self, holders: Collection[str]) -> State:
        return self.state.change(remove=[claim for holder in holders for claim in self.claims[holder]])

    def gpus(self, holder: str) -> int:
        return sum(claim.milli_gpus for claim in self.claims[holder])

    def candidate(self, holder: str, cost: int) -> Candidate:
        return Candidate(tuple(self.claims[holder]), cost, self.evictable[holder].disruptions)

    def needed(self, placed: Placed, holders: Collection[str]) -> list[str]:
        """The holders that the placement cannot do with. The costliest are spared first."""
        nodes = {spot.node for spot in placed.spots}
        left = [holder for holder in holders if any(claim.node in nodes for claim in self.claims[holder])]
        state = self.without(left)
        for holder in sorted(left, key=lambda h: (-self.evictable[h].priority, -self.gpus(h), h)):
            spared = state.change(add=self.claims[holder])
            if not any(violations(spared, placed.gang, placed.spots)):
                state = spared
                left.remove(holder)
        return left


def preempt(occupancy: EvictionPool, gang: Gang) -> Placed | None:
    """A placement with the cheapest victims: the lowest top priority, then the fewest GPUs."""
    state, evictable = occupancy.state, occupancy.evictable
    deadline = state.stopwatch() + gang.policy.time_limit * _CHOOSING
    lower = [
        holder for holder in occupancy.holders_in_reach(gang) if evictable[holder].priority < gang.priority
    ]
    proven = True
    for top in sorted({evictable[holder].priority for holder in lower}):
        holders = [holder for holder in lower if evictable[holder].priority <= top]
        trial = solve(occupancy.without(holders), gang, first_fit=True)
        if not isinstance(trial, Placed):
            continue
        start = _greedy(occupancy, gang, holders) or occupancy.needed(trial, holders)
        candidates = {holder: occupancy.candidate(holder, occupancy.gpus(holder)) for holder in holders}
        known = start if occupancy.allows(start) else None
        victims, sure = cheapest(state, gang, candidates, occupancy.budgets, known, deadline)
        proven &= sure
        if victims is not None and isinstance(placed := solve(occupancy.without(victims), gang), Placed):
            return replace(
                placed,
                victims=tuple(occupancy.needed(placed, victims)),
                waits_for_room=True,
                cheapest_victims=proven,
            )
    return None


def _greedy(occupancy: EvictionPool, gang: Gang, holders: list[str]) -> list[str]:
    """Lowest priority first until the gang fits, then sparing what can be spared."""
    ranked = sorted(holders, key=lambda h: (occupancy.evictable[h].priority, occupancy.gpus(h), h))
    low, high, found = 0, len(ranked), None
    while low <= high:
        middle = (low + high) // 2
        if isinstance(trial := solve(occupancy.without(ranked[:middle]), gang, first_fit=True), Placed):
            high, found = middle - 1, (trial, ranked[:middle])
        else:
            low = middle + 1
    return occupancy.needed(*found) if found else []


def make_room(
    occupancy: EvictionPool, gang: Gang, among: Collection[str] | None = None
) -> tuple[Placed, list[Placed]] | None:
    """A placement after moving the fewest restartable holders, and where each of those would go."""
    state, evictable = occupancy.state, occupancy.evictable
    deadline = state.stopwatch() + gang.policy.time_limit
    movable = [
        h for h in occupancy.holders_in_reach(gang) if evictable[h].restart and (among is None or h in among)
    ]
    if not could_fit_in_total(state, gang):
        return None
    if not isinstance(solve(occupancy.without(movable), gang, first_fit=True), Placed):
        return None
    one_move = 1 + sum(occupancy.gpus(holder) // 1000 for holder in movable)  # then the fewest GPUs
    candidates = {h: occupancy.candidate(h, one_move + occupancy.gpus(h) // 1000) for h in movable}
    ruled_out: list[tuple[str, ...]] = []
    proven = True
    while state.stopwatch() < deadline:
        movers, sure = cheapest(state, gang, candidates, occupancy.budgets, None, deadline, ruled_out)
        if movers is None:
            return None
        restarts = [restart for holder in movers if (restart := evictable[holder].restart)]
        plans, certain = _resettle(occupancy.without(movers), [gang, *restarts], deadline)
        if plans:
            return replace(
                plans[0], victims=movers, waits_for_room=bool(movers), cheapest_victims=proven and sure
            ), plans[1:]
        proven &= certain
        ruled_out.append(movers)
    return None


def _resettle(state: State, gangs: list[Gang], deadline: float) -> tuple[list[Placed] | None, bool]:
    """Places each in turn. If that fails, also says whether no other arrangement could have worked."""
    plans: list[Placed] = []
    for gang in gangs:
        after = state.change(claim for plan in plans for claim in plan.claims(state.now))
        if isinstance(result := solve(after, gang), Placed):
            result = assign_backups(after, result)
        if isinstance(result, Placed):
            plans.append(result)
        elif all(map(is_plain, gangs)) and plans and (joint := solve_jointly(state, plans, gang, deadline)):
            plans = joint
        else:
            return None, not isinstance(solve(state, gang, first_fit=True), Placed)
    return plans, True
