"""Collects room for a team's gang as other gangs end by themselves, which costs nobody any work.

Say that a gang of 4 nodes could have its room by stopping a gang that has run for 9 hours. Two nodes are free,
and other gangs are likely to end within 20 minutes. Huddle then holds the two nodes, and each that comes free.
It does the same for a team that has fallen behind in GPU-hours, or smaller gangs would take each gap first.

The hold is chosen again in every pass, so it follows the room that does come free.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from huddle_placement.actions.base import Offers
from huddle_placement.loss.footprint import Footprint, footprint_of
from huddle_placement.loss.forecast import Futures, futures_of
from huddle_placement.model.cluster import Ints, Mask
from huddle_placement.model.devices import use_in
from huddle_placement.model.gang import Gang, PodPlacement
from huddle_placement.model.ledger import Claim, ClaimKind, claim_for_seat
from huddle_placement.model.plan import SHORT_OF_ROOM, Placed, Proposal, StarvationHold, Waiting
from huddle_placement.model.price import scarce_resource
from huddle_placement.model.state import State
from huddle_placement.model.teams import Path
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.teams.prospects import is_behind
from huddle_placement.teams.standing import standing_of

#: A gang that borrows waits for others to end only if they are likely to within so many seconds.
LONGEST_WAIT = 4 * 3600.0


@dataclass(slots=True)
class Patience:
    """How long one gang has been owed room, and how long it will wait for that."""

    covered_since: float = math.inf  # from when its team's guarantee has had room for it
    until: float | None = None  # the end of its one wait for gangs to end, in place of reclaiming


@dataclass(slots=True)
class _Turns:
    """What the current pass has done so far."""

    teams: set[Path] = field(default_factory=set)  # those that have had a gang short of room
    forecasts: int = 0


class _Forecast(NamedTuple):
    footprint: Footprint
    depth: int | None  # of the finest level that must hold the whole gang
    futures: Futures


def worth_waiting_until(state: State, plan: Placed, covered_since: float) -> float | None:
    """Return until when the gang should wait for others to end, or None if the plan's victims should go now.

    It waits if that is expected to save the victims more GPU-time than it costs the gang. If a guarantee has
    covered it since some time, it waits from then for no longer than their minimum run time.
    """
    evictable, stopped = state.snapshot.evictable, [each for each in plan.evictions if each.whole]
    lost = sum(evictable[e.holder].lost_seconds(state.now) * c.milli_gpus for e in stopped for c in e.claims)
    if not (lost and _may_hold(state, plan.gang)):
        return None
    grace = min(evictable[each.holder].min_run_time for each in stopped)
    until = covered_since + grace if covered_since < math.inf else state.now + LONGEST_WAIT
    if until <= state.now or not (found := _forecast(state, plan.gang, until - state.now)):
        return None
    waits = found.futures.waits
    saved = lost / 1000 * np.isfinite(waits).mean()
    return until if saved > found.footprint.gpus * np.minimum(waits, until - state.now).mean() else None


def await_ends(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Hold the free room for a gang that will reclaim later, or for the first gang of a team that is behind.

    Room that is held for a fair share stays open to the team's other gangs, as they also help it to catch up.
    """
    if not (why and (why.protected or why.patient_until < math.inf or state.snapshot.past_use)):
        return
    covered = memory.notes(gang).actions.of(Patience).covered_since < math.inf
    reclaims_at = min(why.patient_until, why.protected[0] if covered and why.protected else math.inf)
    turns = memory.this_pass.of(_Turns)
    if not _is_owed_room(state, why, turns, will_reclaim=reclaims_at < math.inf):
        return
    turns.forecasts += 1
    if found := _forecast(state, gang, LONGEST_WAIT):
        start = min(state.now + float(np.median(found.futures.waits)), reclaims_at)
        if start < math.inf and (claims := _claims(_unheld(state, gang), found, start)):
            hold = StarvationHold(
                start, claims, for_team=True, open_to=None if covered else state.team_of(gang)
            )
            yield Proposal(gang, holds=(hold,))
            yield replace(why, held_nodes=hold.nodes)


def _is_owed_room(state: State, why: Waiting, turns: _Turns, *, will_reclaim: bool) -> bool:
    """Return whether room may be collected for the gang.

    The cheapest tests come first. A pass makes as few forecasts as it may make holds.
    """
    gang = why.gang
    if turns.forecasts >= gang.policy.max_holds or why.reason not in SHORT_OF_ROOM or why.held_nodes:
        return False
    if not (team := state.team_of(gang)) or (team in turns.teams and not will_reclaim):
        return False
    turns.teams.add(team)
    if state.room.free_in_total(scarce_resource(gang.demand)) <= 0:
        return False
    return (will_reclaim or is_behind(state, standing_of(state, gang))) and _may_hold(state, gang)


def _may_hold(state: State, gang: Gang) -> bool:
    """Return whether one more hold for a team is allowed, and would be of use to this gang.

    A gang that runs in part or shares cards is left out, as the forecast cannot tell where it would fit.
    """
    shares_cards = any(shape.card_requests or use_in(shape.needs).parts for shape in gang.by_shape)
    if gang.policy.shadow or gang.runs_in_part or shares_cards:
        return False
    return sum(hold.for_team for hold in state.holds) < gang.policy.max_holds


def _unheld(state: State, gang: Gang) -> State:
    return state.with_holds(state.holds).without_replaced(gang)


def _forecast(state: State, gang: Gang, horizon: float) -> _Forecast | None:
    """Return when the gang would have room. It is None if there is enough already, so that more may not help."""
    state = _unheld(state, gang)
    footprint, depth = footprint_of(state, gang), gang.required_depth

    def fits(spreads: Ints) -> Mask:
        fit: Mask = spreads[:, 0] <= len(state.cluster) if depth is None else spreads[:, depth] == 1
        return fit

    if fits(footprint.likely_spreads(footprint.room_for(state)[None]))[0]:
        return None
    return _Forecast(footprint, depth, futures_of(state, footprint, horizon, fits))


def _claims(state: State, forecast: _Forecast, start: float) -> tuple[Claim, ...]:
    """Return claims on the nodes that have room now, and then on those that are likely to have it first."""
    footprint, rooms = forecast.footprint, forecast.futures.rooms
    gang, tree, depth = footprint.gang, footprint.tree, forecast.depth
    now, soon = footprint.room_for(state), rooms.sum(axis=0)
    held = state.cluster.named(node for hold in state.holds for node in hold.nodes)
    most = np.where(held, now, footprint.if_empty * footprint.usable(state))
    if depth is not None:
        merit = (1 + tree.totals(depth, soon + len(rooms) * now)) * (
            tree.totals(depth, most) >= footprint.pods
        )
        most = most * (tree.domain[depth] == merit.argmax())
    order = np.lexsort((-state.room.free(footprint.resource), -soon, -now))
    nodes = (state.cluster.nodes[node].name for node in np.repeat(order, most[order]))
    seats = (
        claim_for_seat(gang, gang.pods[rank], PodPlacement(node), 0, ClaimKind.STARVATION)
        for rank, node in zip(gang.by_shape[footprint.shape], nodes, strict=False)
    )
    return tuple(replace(claim, starts_at=start, ends_at=start + gang.duration) for claim in seats)
