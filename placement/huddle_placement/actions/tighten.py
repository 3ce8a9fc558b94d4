"""Restarts a running gang in fewer domains, once room has come free and the time saved passes its restart cost."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from huddle_placement.actions.make_room import MARGIN, time_left
from huddle_placement.actions.move_whole import moving
from huddle_placement.actions.victims import EvictionPool
from huddle_placement.guards.move_limit import moves_left, next_move_at
from huddle_placement.loss.footprint import footprint_of
from huddle_placement.model.cluster import Memo
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Eviction, EvictionCause, Proposal
from huddle_placement.model.state import State

_MOST_TRIES = 16  # in one pass


def tighten(state: State) -> Iterator[Proposal]:
    """Propose the restart of one gang that gains by it. That restart brings on the next pass."""
    if not state.snapshot.restartable or state.snapshot.partial:
        return
    for gang in _worth_a_look(state)[:_MOST_TRIES]:
        allowed_at = max(
            state.snapshot.evictable[gang.key].protected_until,
            state.snapshot.history.movable_from(gang),
            state.now if moves_left(state, gang) > 0 else next_move_at(state),
        )
        if allowed_at > state.now:
            yield Proposal(wake_at=allowed_at)
        elif move := _move(state.with_holds(state.holds), gang):
            yield Proposal(gang, evictions=(move,))
            return


def _worth_a_look(state: State) -> list[Gang]:
    """Return the gangs that would gain from a perfect place, with those that would gain most first."""
    prices = state.cluster.memo("prices of runs", Memo)

    def price(gang: Gang) -> float:
        footprint = footprint_of(state, gang)
        return footprint.price_now(state) if footprint.gpus else 0.0

    gains = {}
    for gang in state.snapshot.restartable:
        run = state.snapshot.evictable[gang.key]
        whole = len(run.nodes) > 1 and all(run.nodes)  # one that lacks a pod is repaired first
        if not (gang.slowdown and whole) or gang.policy.shadow:
            continue
        paid = prices.memo(
            (gang.key, gang.kind, gang.slowdown, gang.policy.levels, run.nodes), partial(price, gang)
        )
        if paid and paid * gang.duration > gang.restart_cost:
            gains[gang] = len(gang.pods) * (paid * time_left(state, gang) - MARGIN * gang.restart_cost)
    return sorted((gang for gang, gain in gains.items() if gain > 0), key=lambda gang: -gains[gang])


def _move(state: State, gang: Gang) -> Eviction | None:
    footprint = footprint_of(state, gang)
    paid, left = footprint.price_now(state), time_left(state, gang)
    if (paid - footprint.likely_price_afresh(state)) * left <= MARGIN * gang.restart_cost:
        return None
    pool = EvictionPool(state.with_patience())
    if not state.may_evict(gang, gang.key, EvictionCause.MOVED):
        return None
    if not (gang.key in pool.claims and pool.allows([gang.key]) and (found := pool.place(gang, [gang.key]))):
        return None
    saved = (paid - footprint.price(footprint.spread(found))) * left
    move = replace(moving(pool.state, found).evictions[0], gain=footprint.gpus * (saved - gang.restart_cost))
    return move if saved > MARGIN * gang.restart_cost and move.is_automatic else None
