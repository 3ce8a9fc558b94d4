"""Looks for something better than the tightest placement, for a gang that says what spread costs it.

There are three ways to lose less. The gang may take a rack more, to leave a block whole for later gangs.
Other gangs may move out of its way. Or it may wait, if a better place should come free soon enough.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from huddle_placement.actions.base import Action, Offers
from huddle_placement.actions.make_room import MARGIN, may_cause_moves, with_moves
from huddle_placement.actions.victims import EvictionPool
from huddle_placement.loss.footprint import Footprint, footprint_of
from huddle_placement.loss.forecast import Futures, expected_run, futures_of
from huddle_placement.model.gang import Gang, PodPlacement
from huddle_placement.model.ledger import Claim, ClaimKind, claim_for_seat
from huddle_placement.model.plan import Payoff, Placed, Proposal, Reason, StarvationHold, Waiting
from huddle_placement.model.price import excess
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.scores.later_gangs import harm
from huddle_placement.solver.solve import solve

#: A gang waits for at most this many times what its spread would have cost it, and never for longer than this.
_PATIENCE, _LONGEST_WAIT = 2.0, 12 * 3600.0
_LEAST_SAVING = 120.0  # seconds; for less, a gang neither waits nor has others moved
_SOONEST_REVIEW = 60.0  # seconds
_MOST_BLOCKS = 4  # that are tried in place of the tightest


@dataclass(slots=True)
class _Wait:
    until: float | None = None  # the end of the gang's one wait for a better placement


def at_least_loss(action: Action) -> Action:
    """Return the action with better offers put before each placement that it finds in the free room."""

    def weighed(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
        priced = gang.slowdown and len(gang.pods) > 1 and not (gang.runs_in_part or gang.replaces)
        for offer in action(state, gang, why, memory):
            if priced and isinstance(offer, Proposal) and len(offer.plans) == 1 and not offer.all_evictions:
                for better in _better(state.seen_by(gang).with_patience(), offer.plans[0], memory):
                    yield better
                    if isinstance(better, Waiting):
                        return
            yield offer

    return weighed


def _better(state: State, tightest: Placed, memory: RefusalCache) -> Offers:
    gang = tightest.gang
    footprint = footprint_of(state, gang)
    spread = footprint.spread(tightest)
    paid = footprint.price(spread)
    run = expected_run(state, gang) if paid else 0.0
    if paid * run >= _LEAST_SAVING and not gang.policy.shadow:
        first_look = memory.notes(gang).actions.of(_Wait).until is None
        wait = _wait(state, footprint, tightest, run, memory)
        to_beat = wait[0].saving - wait[0].wait if wait else 0.0
        # Once waiting has beaten moves, they are not tried again until it stops paying.
        if (first_look or not wait) and (moved := _after_moves(state, footprint, spread, run, to_beat)):
            yield Proposal.of(moved)
        if wait:
            payoff, held = wait
            if held:
                yield Proposal(gang, holds=(StarvationHold(-math.inf, held),))
            review = state.now + max(payoff.wait, _SOONEST_REVIEW)
            yield Waiting(gang, Reason.WAIT_PAYS, payoff=payoff, retry_at=min(review, payoff.until))
    if kinder := _in_another_block(state, footprint, tightest):
        yield Proposal.of(kinder)


def _dearest_level(footprint: Footprint, spread: tuple[int, ...]) -> int:
    """Return the depth of the level that adds most to the price."""
    levels = zip(footprint.gang.slowdown, spread, footprint.least, strict=True)
    return int(np.argmax([share * excess(used, least) for share, used, least in levels]))


def _wait(
    state: State, footprint: Footprint, tightest: Placed, run: float, memory: RefusalCache
) -> tuple[Payoff, tuple[Claim, ...]] | None:
    """Return what waiting pays and the room to keep meanwhile. A starving gang takes what it can get."""
    gang, spread = footprint.gang, footprint.spread(tightest)
    paid, depth = footprint.price(spread), _dearest_level(footprint, spread)
    allowed = memory.notes(gang).actions.of(_Wait)
    allowed.until = allowed.until or state.now + min(_PATIENCE * paid * run, _LONGEST_WAIT)
    until = min(allowed.until, gang.starves_at)
    if until <= state.now:
        return None
    fewer = min(spread[depth], 2 * footprint.least[depth])  # from twice the least on, the price is the same
    futures = futures_of(state, footprint, until - state.now, lambda spreads: spreads[:, depth] < fewer)
    if not 0 < futures.waits.min() < math.inf:  # with no wait, only its other rules can be in the way
        return None
    savings = run * (paid - np.array([footprint.price(row) for row in futures.spreads.tolist()])).clip(0)
    # The gang can give up at any time, so it need not pay for the futures in which the wait is long.
    sums = [
        (float((savings * (futures.waits <= limit)).mean()), float(futures.waits.clip(0, limit).mean()))
        for limit in futures.waits[np.isfinite(futures.waits)].tolist()
    ]
    saving, wait = max(sums, key=lambda each: each[0] - each[1])
    if saving <= wait:
        return None
    domains = int(futures.spreads[futures.waits.argmin(), depth])
    if any(other.priority < gang.priority for other in state.snapshot.gangs):
        claims = tightest.claims(state.now, ClaimKind.STARVATION)  # it must not lose its turn to them
    else:
        claims = _free_in_awaited(state, footprint, futures, depth, domains)
    return Payoff(gang.policy.levels[depth], domains, wait, saving, until), tuple(claims)


def _free_in_awaited(
    state: State, footprint: Footprint, futures: Futures, depth: int, count: int
) -> list[Claim]:
    """Return claims on the room that is free already in the domains that the gang waits for."""
    gang, tree = footprint.gang, footprint.tree
    awaited = np.argsort(-tree.totals(depth, futures.rooms[futures.waits.argmin()]), kind="stable")[:count]
    room_for = footprint.room_for(state) * np.isin(tree.domain[depth], awaited)
    nodes = np.repeat(np.arange(len(room_for)), room_for).tolist()
    return [
        claim_for_seat(
            gang,
            gang.pods[rank],
            PodPlacement(state.cluster.nodes[node].name),
            state.now,
            ClaimKind.STARVATION,
        )
        for rank, node in zip(gang.by_shape[footprint.shape], nodes, strict=False)
    ]


def _after_moves(
    state: State, footprint: Footprint, spread: tuple[int, ...], run: float, to_beat: float
) -> Placed | None:
    """Return a cheaper placement for which other gangs move, if that saves more seconds than `to_beat`."""
    paid, depth = footprint.price(spread), _dearest_level(footprint, spread)
    if not may_cause_moves(state, footprint.gang):
        return None
    if footprint.least[depth] > 1 and any(len(starts) > 1 for starts in footprint.tree.starts[:depth]):
        return None  # the racks that moves free could be in different blocks

    def gain(plan: Placed) -> float:
        return footprint.gpus * (paid - footprint.price(footprint.spread(plan))) * run

    pool, gpus = EvictionPool(state.after_evictions()), footprint.gpus
    plan = with_moves(pool, footprint, depth, gpus * min(paid * run / MARGIN, paid * run - to_beat), gain)
    return plan if plan and plan.evictions[0].gain > gpus * to_beat else None


def _in_another_block(state: State, footprint: Footprint, tightest: Placed) -> Placed | None:
    """Return a placement with more racks in another block, if later gangs gain more than this one loses."""
    gang, tree = footprint.gang, footprint.tree
    if len(tree.distinct) < 3 or tightest.spread[depth := tree.distinct[-3]] > 1 or not gang.slowdown[depth]:
        return None
    room_for = footprint.room_for(state)
    nodes = footprint.pods / max(int(footprint.if_empty.max()), 1)
    later = gang.slowdown[depth] * harm(state, gang, footprint.resource, room_for, depth) / nodes
    home = int(tree.domain[depth][state.cluster.index[tightest.spots[0].node]])
    a_rack_more = gang.slowdown[tree.distinct[-2]] / footprint.least[tree.distinct[-2]]
    kinder = np.flatnonzero(
        (tree.totals(depth, room_for) >= footprint.pods) & (later + a_rack_more < later[home])
    )
    if not len(kinder := kinder[np.argsort(later[kinder], kind="stable")][:_MOST_BLOCKS]):
        return None
    inside = tree.domain[depth] == kinder[:, None]
    prices = np.array([footprint.price(row) for row in footprint.likely_spreads(room_for * inside).tolist()])
    paid, best = footprint.price(footprint.spread(tightest)), int((prices + later[kinder]).argmin())
    limit = paid + later[home] - later[kinder[best]]
    if not paid < prices[best] < limit:  # among placements of one price, the scores have chosen already
        return None
    found = solve(state, gang.confined(state.cluster.names(inside[best]), "other block"))
    if not isinstance(found, Placed) or footprint.price(footprint.spread(found)) >= limit:
        return None
    spared = tree.path(depth, home)
    return replace(found, gang=gang, lower_bound=tightest.lower_bound, optimal=False, spared=spared)
