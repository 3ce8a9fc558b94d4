"""Chooses the size at which an elastic gang starts, and lets it grow later. See `model.sizes`.

Both use only room that is free. A size's *work* is its GPUs, divided by how much its spread slows it. So 8 pods
in one block do more than 9 in two, for a gang to which a second block costs 20%.
"""

import bisect
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from huddle_placement.actions.allocate import require_preferred_level
from huddle_placement.actions.base import Action, Offers
from huddle_placement.loss.footprint import footprint_of
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Placed, Proposal, Reason, Waiting
from huddle_placement.model.price import scarce_resource
from huddle_placement.model.state import State
from huddle_placement.model.teams import is_card
from huddle_placement.queue.fair_order import FairOrder
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.solver.solve import solve
from huddle_placement.teams.usage import usage_of

#: A resize restarts the workers of most frameworks. So growth short of the full size must multiply the work by this.
LEAST_GROWTH = 1.25
#: The seconds after a resize before a gang grows: to its full size, and to any other.
_REST_BEFORE_FULL, _REST = 60.0, 600.0
#: A gang also rests for this many times its restart cost.
_RESTARTS = 10
_MOST_SPREADS = 8  # that are weighed against each other


@dataclass(slots=True)
class _Chosen:
    """The steps with which a gang would start in one state."""

    state: State | None = None
    steps: int = 0


def at_best_size(action: Action) -> Action:
    """Return the action applied to the best size of a new elastic gang. If that is refused, its minimum is next."""

    def sized(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
        best = gang if why else _starting_size(state, gang, memory)
        refused = best is gang
        for offer in () if best is gang else action(state, best, why, memory):
            refused = isinstance(offer, Proposal)
            yield replace(offer, gang=gang, unexplained=False) if isinstance(offer, Waiting) else offer
        if refused:
            yield from action(state, gang, why, memory)

    return sized


def _starting_size(state: State, gang: Gang, memory: RefusalCache) -> Gang:
    if not (gang.elastic and gang.elastic.steps) or any(pod.node for pod in gang.pods):
        return gang
    notes = memory.notes(gang)
    chosen = notes.actions.of(_Chosen)
    if notes.search and notes.search.gang.queued_pods is gang.pods:
        return gang.with_steps(chosen.steps) if notes.search.gang.resized_from else gang
    if chosen.state is not state:  # several actions ask in turn
        seen = state.seen_by(gang)
        may_fit = seen.room.has_in_total(gang.demand) and not memory.recall(seen, gang)
        steps = _Sizes(seen.with_patience(), gang).best(0, _most_steps(seen, gang)) if may_fit else None
        chosen.state, chosen.steps = state, steps or 0
    return gang.with_steps(chosen.steps)


def _most_steps(state: State, gang: Gang) -> int:
    """Return how many steps leave free what other teams are guaranteed, and want for gangs that wait or grow."""
    assert gang.elastic is not None
    resource, most = scarce_resource(gang.demand), len(gang.elastic.steps)
    if not (teams := state.snapshot.teams) or resource not in teams.guaranteed:
        return most
    asked, own = Counter[str](), teams.path(gang.namespace, gang.team)[-1]
    for other in (*state.snapshot.gangs, *state.snapshot.growing):
        if other.key not in state.plans and (name := teams.path(other.namespace, other.team)[-1]) != own:
            full = other.with_steps(len(other.elastic.steps)) if other.elastic else other
            asked[name] += full.demand[resource]
    tally, unit = usage_of(teams, state.room).staying, 1000 if is_card(resource) else 1
    owed = sum(min(amount, max(-tally.surplus(name, resource), 0) / unit) for name, amount in asked.items())
    left = state.room.free_in_total(resource) - owed
    return (
        bisect.bisect_right(range(most + 1), left, lo=1, key=lambda n: gang.with_steps(n).demand[resource])
        - 1
    )


def grow(state: State) -> Iterator[Proposal]:
    """Give room that the queue has left to the gangs that run below their full size.

    Teams take turns as in the queue. Each team's gangs go by priority and then age.
    """
    stopped = {eviction.holder for eviction in state.evictions}
    growing = sorted(state.snapshot.growing, key=lambda gang: (-gang.priority, gang.created, gang.key))
    teams, by_key = state.snapshot.teams, {gang.key: gang for gang in growing}
    turns = FairOrder(teams, (gang.with_steps(1) for gang in growing)) if teams else None
    for by_priority in growing:
        gang = by_key[turns.pop(state).key] if turns else by_priority
        if gang.key in stopped or gang.policy.shadow:
            continue
        times = [when for when in rests_until(gang) if when > state.now]
        if times:
            yield Proposal(wake_at=min(times))
        if plan := _grown(state, gang):
            yield Proposal.of(plan)
            state = state.change(plan.claims(state.now))


def rests_until(gang: Gang) -> tuple[float, float]:
    """Return when the gang may next grow to its full size, and when to any other."""
    since = gang.elastic.resized_at if gang.elastic else -math.inf
    least = _RESTARTS * gang.restart_cost if gang.restart_cost < math.inf else 0.0
    return since + max(_REST_BEFORE_FULL, least), since + max(_REST, least)


def _grown(state: State, gang: Gang) -> Placed | None:
    assert gang.elastic is not None
    elastic, (full_from, any_from) = gang.elastic, rests_until(gang)
    most = len(list(takewhile(lambda step: all(elastic.pods[r].exists for r in step), elastic.steps)))
    if state.now < full_from or not (most and state.room.has_in_total(gang.with_steps(1).demand)):
        return None
    sizes = _Sizes(state.seen_by(gang).with_patience(), replace(gang, max_wait=0.0))
    if not sizes.plan(1):
        return None
    work = sizes.work(0)
    large = bisect.bisect_left(range(most + 1), work * LEAST_GROWTH, lo=1, key=sizes.amount)
    steps = sizes.best(large, most) if state.now >= any_from and large <= most else None
    if steps is None or sizes.work(steps) < work * LEAST_GROWTH:
        is_full = most == len(elastic.steps) and sizes.plan(most) and sizes.work(most) >= work
        steps = most if is_full else None
    plan = solve(sizes.state, gang.with_steps(steps)) if steps else None
    return plan if isinstance(plan, Placed) else None


class _Sizes:
    """What one gang would get with each number of steps more. A size is taken to fit only if all smaller ones do."""

    def __init__(self, state: State, gang: Gang) -> None:
        assert gang.elastic is not None
        self.state, self._gang = state, gang
        self._resource = scarce_resource(name for pod in gang.elastic.pods for name, _ in pod.shape.requests)
        self._plans: dict[int, Placed | None] = {}

    def best(self, fewest: int, most: int) -> int | None:
        """Return the number of steps in this range that does most work, or None if none fits."""
        best = steps = most if self.plan(most) else self._largest(fewest, most - 1)
        for _ in range(_MOST_SPREADS if any(self._gang.slowdown) else 0):
            if best is None or steps is None:
                break
            could_win = bisect.bisect_right(range(steps), self.work(best), lo=fewest, key=self.amount)
            steps = self._largest(could_win, steps - 1, tighter_than=self._priced_spread(steps))
            if steps is not None and self.work(steps) > self.work(best):
                best = steps
        return best

    def _largest(self, fewest: int, most: int, tighter_than: tuple[int, ...] | None = None) -> int | None:
        def fails(steps: int) -> bool:
            return not self.plan(steps) or bool(tighter_than and self._priced_spread(steps) >= tighter_than)

        if fewest > most or fails(fewest):
            return None
        return bisect.bisect_left(range(most + 1), True, lo=fewest, key=fails) - 1

    def _priced_spread(self, steps: int) -> tuple[int, ...]:
        plan = self.plan(steps)
        assert plan is not None
        return tuple(used for used, share in zip(plan.spread, self._gang.slowdown, strict=False) if share)

    def plan(self, steps: int) -> Placed | None:
        """Return a placement of that size which the rules and the guards allow, if one is found."""
        if steps not in self._plans:
            self._plans[steps] = self._place(self._gang.with_steps(steps))
        return self._plans[steps]

    def _place(self, gang: Gang) -> Placed | None:
        state = self.state
        if not state.room.has_in_total(gang.demand) or any(
            r.refuse(state, gang) for r in state.rulebook.rules
        ):
            return None
        wanted = replace(require_preferred_level(state, gang), pipeline_size=0)
        if not isinstance(plan := solve(state, wanted, first_fit=not any(gang.slowdown)), Placed):
            return None
        offer = Proposal.of(plan := replace(plan, gang=gang))
        refusals = filter(None, (guard.refuse(state, offer) for guard in state.rulebook.guards))
        # A search that is ahead in the queue will soon end. A new gang waits for that, and keeps its size.
        is_new = not gang.runs_in_part
        return None if any(not (is_new and each.reason is Reason.SOLVING) for each in refusals) else plan

    def amount(self, steps: int) -> int:
        """Return the GPUs that the gang has at that size. For a gang with none, CPU or memory counts."""
        return self._afresh(steps).demand[self._resource] or len(self._gang.with_steps(steps).pods)

    def work(self, steps: int) -> float:
        """Return the GPUs of that size, less what its spread costs. The size must fit, or be the present one."""
        if not any(self._gang.slowdown):
            return self.amount(steps)
        gang = self._gang.with_steps(steps)
        plan = self.plan(steps) if gang.unplaced else None
        nodes = [spot.node for spot in plan.spots] if plan else [pod.fixed for pod in gang.pods]
        footprint = footprint_of(self.state, self._afresh(steps))
        return self.amount(steps) / (1 + footprint.price(footprint.spread_on(nodes)))

    def _afresh(self, steps: int) -> Gang:
        gang = self._gang.with_steps(steps)
        if not gang.runs_in_part:
            return gang
        return replace(gang, pods=tuple(replace(pod, fixed="") for pod in gang.pods))
