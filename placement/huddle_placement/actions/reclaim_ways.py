"""Finds a gang's place among the pods of other teams, and the victims that must go for it.

`teams.entitlement` says what may be taken. `WAYS` lists the ways to take it, the gentlest first.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from huddle_placement.actions.move_whole import movable
from huddle_placement.actions.relocate import with_fewest_moves
from huddle_placement.actions.under_quota import on_nodes, with_least_lost_work
from huddle_placement.actions.victims import EvictionPool
from huddle_placement.guards.move_limit import MoveLimit, moves_left
from huddle_placement.model.cluster import Mask
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Eviction, EvictionCause, Placed, Proposal
from huddle_placement.model.snapshot import EvictionCandidate
from huddle_placement.model.state import State
from huddle_placement.solver.solve import solve
from huddle_placement.teams.amounts import Charge
from huddle_placement.teams.entitlement import Entitlement
from huddle_placement.teams.standing import Option, standing_of

_CAUSE = EvictionCause.RECLAIMED


@dataclass(frozen=True)
class Attempt:
    """A try at making room for a gang on some nodes that are alike to its team."""

    state: State
    pool: EvictionPool  # in which the steps of an elastic gang are holders of their own
    gang: Gang  # confined to those nodes
    option: Option
    entitlement: Entitlement

    @cached_property
    def in_reach(self) -> list[str]:
        """The holders that the guards would let it reclaim from, each by itself."""
        return self.pool.in_reach(self.gang, _CAUSE)

    @cached_property
    def first_to_stop(self) -> list[str]:
        """Those of them that borrow, or that are steps of an elastic gang."""
        borrowers = self.entitlement.borrowers()
        return [
            holder for holder in self.in_reach if holder in borrowers or self.pool.owner(holder) != holder
        ]

    @cached_property
    def exposed(self) -> set[str]:
        return self.entitlement.exposed()

    @cached_property
    def needs_last_resort(self) -> bool:
        """Whether a guarantee covers the gang, and the borrowers that are too young to stop would not be enough."""
        if not self.option.covered:
            return False
        pool, caps = self.pool, self.entitlement.caps()
        known = (h for h in self.entitlement.borrowers() if h in pool.evictable and h in pool.claims)
        young = self._takes([h for h in known if pool.evictable[h].protected_until > self.state.now], caps)
        return not (
            young and pool.place(self.gang, [*self._takes(self.first_to_stop, caps), *young], first_fit=True)
        )

    def among(self, owners: Collection[str]) -> Placed | None:
        """Choose among these gangs and their steps, whatever that leaves their teams with."""
        takes = {h: dict[str, int]() for h in self.in_reach if self.pool.owner(h) in owners}
        return with_least_lost_work(self.pool, self.gang, self.option.charge, _CAUSE, takes, {})

    def within_caps(self, holders: Iterable[str]) -> Placed | None:
        """Choose among these holders, and leave each team all that it may keep."""
        caps = self.entitlement.caps()
        takes = self._takes(holders, caps)
        return with_least_lost_work(self.pool, self.gang, self.option.charge, _CAUSE, takes, caps)

    def _takes(self, holders: Iterable[str], caps: Mapping[str, int]) -> dict[str, dict[str, int]]:
        """Return what each holder would take from its teams, leaving out any that passes a cap by itself."""
        taken = ((h, self.entitlement.takes(self.pool.owner(h), self.pool.claims[h])) for h in holders)
        return {holder: its for holder, its in taken if its and all(n <= caps[key] for key, n in its.items())}


def by_shrinking(attempt: Attempt) -> Placed | None:
    """Take from elastic gangs the pods that they can run without."""
    if not attempt.state.snapshot.shrinkable:
        return None
    return attempt.within_caps(holder for holder in attempt.in_reach if attempt.pool.owner(holder) != holder)


def by_moving(attempt: Attempt) -> Placed | None:
    """Move gangs that have a restart cost. Nobody loses room, so they may be of any team."""
    state, gang = attempt.state, attempt.gang
    if not (attempt.option.covered and state.snapshot.restartable and moves_left(state, gang) > 0):
        return None
    whole, history = EvictionPool(state), state.snapshot.history
    whole.evictable = {
        holder: each
        for holder, each in whole.evictable.items()
        if each.restart and history.movable_from(each.restart) <= state.now
    }
    plan = with_fewest_moves(whole, gang)
    attempt.pool.timed_out |= whole.timed_out
    plan = plan and replace(plan, evictions=tuple(replace(e, for_guarantee=True) for e in plan.evictions))
    return plan if plan and not MoveLimit().refuse(state, Proposal.of(plan)) else None


def by_stopping_borrowers(attempt: Attempt) -> Placed | None:
    """Stop gangs that borrow, and shrink others where that loses less."""
    return attempt.within_caps(attempt.first_to_stop) if attempt.entitlement.caps() else None


def by_stopping_any(attempt: Attempt) -> Placed | None:
    """Stop any gangs of the teams that borrow, and leave each team its guarantee."""
    if not attempt.needs_last_resort or len(attempt.first_to_stop) == len(attempt.in_reach):
        return None
    return attempt.within_caps(attempt.in_reach)


def by_stopping_the_exposed(attempt: Attempt) -> Placed | None:
    """Stop borrowers whole, although a part of one may lie within its team's guarantee."""
    return attempt.among(attempt.exposed) if attempt.needs_last_resort else None


def by_clearing_its_domain(attempt: Attempt) -> Placed | None:
    """Restart elsewhere the gangs in a domain that is promised to the taker. Borrowers make room for them."""
    pool, inside = attempt.pool, attempt.entitlement.in_its_domains()
    come_back = {h for h in attempt.in_reach if h in inside and _can_restart(pool.evictable[h])}
    if not (come_back and attempt.needs_last_resort):
        return None
    plan = attempt.among(attempt.exposed | come_back)
    for holder in plan.victims if plan else ():
        if plan and holder not in attempt.exposed:
            plan = _with_place_for(attempt, plan, holder)
    return plan


def _can_restart(victim: EvictionCandidate) -> bool:
    return victim.restart is not None and not (victim.would_fail or victim.restart.policy.shadow)


def _with_place_for(attempt: Attempt, plan: Placed, holder: str) -> Placed | None:
    """Return the plan with a destination for this victim, and any borrowers that must go for that."""
    pool = EvictionPool(_carried_out(attempt.state, plan))
    state, gang = pool.state, pool.evictable[holder].restart
    assert gang is not None
    takes = {h: dict[str, int]() for h in attempt.in_reach if h in attempt.exposed and h in pool.claims}
    places = (
        nodes for option, nodes in _places(state, gang) if option.covered == standing_of(state, gang).covered
    )
    for nodes in places:
        there = on_nodes(pool, gang, nodes)
        found = pool.place(there, ()) or with_least_lost_work(pool, there, Charge(), _CAUSE, takes, {})
        attempt.pool.timed_out |= pool.timed_out
        if found:
            cause = EvictionCause.MOVED if movable(state, holder) else _CAUSE
            whole = Eviction(holder, cause, tuple(EvictionPool(attempt.state).claims[holder]))
            move = replace(whole, destination=replace(found, gang=gang, evictions=(), waits_for_room=False))
            others = (each for each in plan.evictions if each.holder != holder)
            return replace(plan, evictions=(*others, move, *found.evictions), cheapest_victims=False)
    return None


#: Each returns the gang's placement with its evictions, or None. The first that succeeds is taken.
WAYS = (by_shrinking, by_moving, by_stopping_borrowers)
#: These are for a gang that a guarantee covers, and that has no other place.
LAST_RESORTS = (by_stopping_any, by_stopping_the_exposed, by_clearing_its_domain)


def reclaimed_place(state: State, pool: EvictionPool, gang: Gang, among: Mask | None = None) -> Placed | None:
    """Return the gang's placement with its victims: on any nodes, or on these if a guarantee covers it there."""
    for option, nodes in _places(state, gang, among):
        entitlement = Entitlement(state, gang, option.charge)
        attempt = Attempt(state, pool, on_nodes(pool, gang, nodes), option, entitlement)
        for way in (*WAYS, *LAST_RESORTS) if among is None else WAYS:
            if plan := way(attempt):
                return _with_destinations(state, replace(plan, gang=gang))
    return None


def _places(state: State, gang: Gang, among: Mask | None = None) -> Iterator[tuple[Option, Mask]]:
    """Yield first the nodes where a guarantee covers the gang, and of those first the ones promised to no other."""
    standing = standing_of(state, gang)
    teams = standing.staying.teams
    unpromised = ~teams.promised_to_others(state.cluster, standing.path)
    for option in standing.options:
        nodes = teams.nodes_in(state.cluster, option.cells)
        first = nodes & (unpromised if among is None else among)
        if first.any() and (among is None or option.covered):
            yield option, first
        if among is None and not np.array_equal(first, nodes):
            yield option, nodes


def _carried_out(state: State, plan: Placed) -> State:
    """Return the state once the victims have gone, and the gang and those that move have their places."""
    going = [claim for eviction in plan.evictions for claim in eviction.claims]
    moved = [claim for eviction in plan.evictions for claim in eviction.destination_claims(state.now)]
    return state.change([*plan.claims(state.now), *moved], going)


def _with_destinations(state: State, plan: Placed) -> Placed:
    """Turn into a move each stop of a gang that has a restart cost, and a place to go."""
    state, evictions = _carried_out(state, plan), []
    for eviction in plan.evictions:
        restart = movable(state, eviction.holder) if eviction.whole and not eviction.destination else None
        if restart and isinstance(place := solve(state, restart.with_short_limit()), Placed):
            move = replace(eviction, cause=EvictionCause.MOVED, destination=replace(place, gang=restart))
            state = state.change(move.destination_claims(state.now))
            evictions.append(move)
        else:
            evictions.append(eviction)
    return replace(plan, evictions=tuple(evictions))
