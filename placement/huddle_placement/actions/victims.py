"""What the actions that evict have in common: who could go, and when a search for victims is worth making."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from huddle_placement.actions.base import Offers
from huddle_placement.guards.disruption import budgets_left
from huddle_placement.guards.min_run_time import next_unprotected
from huddle_placement.guards.move_limit import limits_ease_at, moves_left
from huddle_placement.model.gang import Gang, Pod, PodPlacement
from huddle_placement.model.ledger import Claim
from huddle_placement.model.plan import Eviction, EvictionCause, Placed, Proposal, Reason, Waiting
from huddle_placement.model.snapshot import EvictionCandidate
from huddle_placement.model.state import State
from huddle_placement.queue.notes import FailedSearch
from huddle_placement.queue.refusals import RefusalCache, all_inputs
from huddle_placement.rules.cards import SharedCards
from huddle_placement.rules.resources import ResourceRequests
from huddle_placement.solver.solve import solve
from huddle_placement.solver.victims import Candidate

#: The share of the time limit for choosing victims; the rest is for placing the gang where they were.
CHOOSING_SHARE = 0.8
#: The costs of all candidates together stay below this, as the solver's integers are bounded.
_MOST_COST = 10**11
_RULES_OF_ROOM = (ResourceRequests(), SharedCards())  # these judge each node by itself


class EvictionPool:
    """The holders that could be evicted, and what the disruption budgets still allow.

    With `shrinking`, each step that an elastic gang can run without counts as a holder of its own, called a *part*.
    A part goes only after those above it, and the rest of the gang only after all its parts.
    """

    def __init__(self, state: State, *, shrinking: bool = False) -> None:
        self.state, self.evictable, self.budgets = state, state.snapshot.evictable, budgets_left(state)
        self.claims = state.room.memo("by holder", self._by_holder)
        #: Set once a solve has run out of time. Finding no victims then proves nothing.
        self.timed_out = False
        self._owners: dict[str, str] = {}  # by part
        self._after: dict[str, str] = {}
        if shrinking and state.snapshot.shrinkable:
            self._split(state.snapshot.shrinkable)

    def _split(self, holders: Iterable[str]) -> None:
        self.claims, evictable = dict(self.claims), dict(self.evictable)
        for holder in filter(self.claims.__contains__, holders):
            victim, rest = evictable[holder], {claim.id: claim for claim in self.claims[holder]}
            uncounted, above = Counter(victim.disruptions), ""
            for number, step in enumerate(victim.surplus):
                part = f"{holder} step {number:05}"
                if claims := [replace(rest.pop(key), holder=part) for key in step if key in rest]:
                    share = {budget: min(pods, len(claims)) for budget, pods in uncounted.items()}
                    uncounted -= Counter(share)
                    self.claims[part], evictable[part] = claims, EvictionCandidate(victim.priority, share)
                    self._owners[part], self._after[part], above = holder, above, part
            self.claims[holder], self._after[holder] = list(rest.values()), above
            evictable[holder] = replace(victim, disruptions=uncounted)
        renamed = [claim for part in self._owners for claim in self.claims[part]]
        self.state, self.evictable = self.state.change(renamed, renamed), evictable

    def owner(self, holder: str) -> str:
        """Return the gang that a part belongs to. Any other holder is its own owner."""
        return self._owners.get(holder, holder)

    def with_parts(self, holders: Iterable[str]) -> list[str]:
        """Return the holders, and the parts that must go before them."""
        going: dict[str, None] = {}
        for holder in holders:
            while holder and holder not in going:
                going[holder], holder = None, self._after.get(holder, "")
        return list(going)

    def _by_holder(self) -> dict[str, list[Claim]]:
        claims: dict[str, list[Claim]] = {}
        for claim in self.state.room.claims():
            if claim.is_pod and not claim.leaving and not claim.permanent:
                claims.setdefault(claim.holder, []).append(claim)
        return claims

    def allows(self, holders: Collection[str]) -> bool:
        """Return whether the disruption budgets let all these holders go."""
        taken: Counter[str] = Counter()
        for holder in holders:
            taken.update(self.evictable[holder].disruptions)
        return all(pods <= self.budgets[budget] for budget, pods in taken.items())

    def in_reach(self, gang: Gang, cause: EvictionCause) -> list[str]:
        """Return the holders that the guards and the budgets would let the gang evict, each by itself."""
        holders = [
            holder for holder in self.evictable if holder in self.claims and self.owner(holder) != gang.key
        ]
        for guard in self.state.rulebook.guards:
            holders = [h for h in holders if guard.may_evict(self.state, gang, self.owner(h), cause)]
        return sorted(h for h in holders if not self.evictable[h].disruptions or self.allows([h]))

    def without(self, holders: Collection[str]) -> State:
        return self.state.change(remove=[claim for h in self.with_parts(holders) for claim in self.claims[h]])

    def place(self, gang: Gang, without: Collection[str], *, first_fit: bool = False) -> Placed | None:
        """Return a placement for the gang once these holders have gone, if one is found."""
        result = solve(self.without(without), gang, first_fit=first_fit)
        self.timed_out |= isinstance(result, Waiting) and result.reason is Reason.UNDECIDED
        return result if isinstance(result, Placed) else None

    def gpus(self, holder: str) -> int:
        """Return the holder's GPUs, in thousandths."""
        return sum(claim.milli_gpus for claim in self.claims[holder])

    def lost_work(self, holder: str) -> int:
        """Return the work that a stop would cost the holder, in thousandths of a GPU-second.

        Every holder counts as having run for a second and as having a thousandth of a GPU, so none is free.
        A part costs just that second, as its gang runs on.
        """
        seconds = self.evictable[holder].lost_seconds(self.state.now)
        gpus = sum(map(self.gpus, [holder] if holder in self._owners else self.with_parts([holder])))
        return max(gpus, 1) * max(int(seconds), 1)

    def harm(self, holder: str) -> tuple[int, bool, int, str]:
        """Return a key that sorts the holders from the cheapest to stop to the dearest."""
        victim = self.evictable[holder]
        return victim.priority, victim.would_fail, self.lost_work(holder), holder

    def by_harm(self, holders: Collection[str]) -> dict[str, Candidate]:
        """Return the holders with costs for the solver. One that would fail costs more than all lost work."""
        work = {holder: self.lost_work(holder) for holder in holders}
        failing = {holder for holder in holders if self.evictable[holder].would_fail}
        unit = max(math.gcd(*work.values()), 1 + sum(work.values()) * (1 + len(failing)) // _MOST_COST)
        costs = {holder: max(lost // unit, 1) for holder, lost in work.items()}
        failure = 1 + sum(costs.values())
        return {h: self.candidate(h, cost + failure * (h in failing)) for h, cost in costs.items()}

    def candidate(self, holder: str, cost: int) -> Candidate:
        after = self._after.get(holder, "")
        return Candidate(tuple(self.claims[holder]), cost, self.evictable[holder].disruptions, after)

    def needed(self, placed: Placed, holders: Collection[str]) -> list[str]:
        """Return the holders that really stand in the placement's way. The costliest are spared first."""
        seated: dict[str, list[tuple[Pod, PodPlacement]]] = {}
        for rank in placed.gang.unplaced:
            seated.setdefault(placed.spots[rank].node, []).append(
                (placed.gang.pods[rank], placed.spots[rank])
            )
        near = [h for h in self.with_parts(holders) if any(claim.node in seated for claim in self.claims[h])]
        near.sort(key=lambda holder: (holder not in self._owners, self.harm(holder)), reverse=True)

        def crowds_a_node(state: State, holder: str) -> bool:
            there = [pair for node in {c.node for c in self.claims[holder]} for pair in seated.get(node, ())]
            return any(any(rule.check(state, placed.gang, there)) for rule in _RULES_OF_ROOM)

        def breaks_a_rule(state: State, _: str = "") -> bool:
            return any(state.violations(placed.gang, placed.spots))

        # Checking the whole gang for each holder takes quadratic time, so that is done only if it matters.
        needed, state = self._spare(near, crowds_a_node)
        return sorted(
            self.with_parts(self._spare(near, breaks_a_rule)[0] if breaks_a_rule(state) else needed)
        )

    def _spare(
        self, holders: list[str], is_in_the_way: Callable[[State, str], bool]
    ) -> tuple[list[str], State]:
        """Put the holders back in turn. Return those that are in the way, and the state without them."""
        state, needed = self.state.change(remove=[c for h in holders for c in self.claims[h]]), []
        for holder in holders:
            spared = state.change(add=self.claims[holder])
            if is_in_the_way(spared, holder):
                needed.append(holder)
            else:
                state = spared
        return needed, state

    def losses(self, holders: Iterable[str]) -> dict[str, tuple[tuple[Claim, ...], bool]]:
        """Return, by owner, the claims that go with these holders and parts, and whether that is all it has."""
        going, lost = dict.fromkeys(self.with_parts(holders)), dict[str, list[Claim]]()
        for holder in going:
            owner, claims = self.owner(holder), self.claims[holder]
            lost.setdefault(owner, []).extend(
                claims if holder == owner else (replace(c, holder=owner) for c in claims)
            )
        return {owner: (tuple(claims), owner in going) for owner, claims in lost.items()}

    def taken_by(self, evictions: Iterable[Eviction]) -> list[str]:
        """Return those of the pool's holders and parts that these evictions take."""
        taken = []
        for each in evictions:
            if each.holder in self.claims and each.holder in self.evictable:
                ids = {claim.id for claim in each.claims}
                parts = self.with_parts([each.holder])
                taken += [h for h in parts if each.whole or ids.issuperset(c.id for c in self.claims[h])]
        return taken

    def evicting(
        self, placed: Placed, holders: Iterable[str], cause: EvictionCause, *, proven: bool
    ) -> Placed:
        evictions = tuple(
            Eviction(owner, cause, claims, whole) for owner, (claims, whole) in self.losses(holders).items()
        )
        return replace(placed, evictions=evictions, waits_for_room=True, cheapest_victims=proven)


def offer_victims(
    state: State,
    why: Waiting,
    memory: RefusalCache,
    cause: EvictionCause,
    find: Callable[[EvictionPool], Placed | None],
) -> Offers:
    """Offer the plan that `find` returns.

    A search that failed is repeated only after something changes. The end of a holder's minimum run time is
    such a change, and so is an easing of the limits on moves. The gang is woken for both.
    """
    gang, snapshot, notes = why.gang, state.snapshot, memory.notes(why.gang)
    yielding, protected = state.without_outranked_holds(gang), next_unprotected(state, gang, cause)
    present = yielding.seen_by(gang)
    may_move = cause is not EvictionCause.PREEMPTED and snapshot.restartable
    eased_at = limits_ease_at(state) if may_move else math.inf
    inputs = (
        all_inputs(present, gang),
        gang.pods,
        gang.policy,
        gang.may_move,
        snapshot.evictable,
        snapshot.budgets,
        snapshot.teams,
        protected,
        eased_at,
        moves_left(state, gang) if cause is EvictionCause.RECLAIMED else 0,
    )
    failed = notes.in_vain.get(cause, FailedSearch())
    if not failed.stands(inputs, state.now):
        pool = EvictionPool(later := present.after_evictions(), shrinking=cause is not EvictionCause.MOVED)
        # The pods that are leaving, and the holds that give way, may free enough.
        soon = pool.place(gang, ()) if later is not present or yielding is not state else None
        if plan := replace(soon, waits_for_room=True) if soon else find(pool):
            yield Proposal.of(plan)
        elif pool.timed_out and state.is_hurried(gang):
            yield Waiting(gang, Reason.UNDECIDED)
            return
        failed = notes.note_in_vain(cause, inputs, state.now, timed_out=pool.timed_out)
    retry_at = min(why.retry_at, failed.retry_at, eased_at)
    if protected:
        yield replace(why, retry_at=min(retry_at, protected[0]), protected=protected)
    elif retry_at < why.retry_at:
        yield replace(why, retry_at=retry_at)
