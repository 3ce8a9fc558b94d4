"""Holds room for a starving gang where it will come free soonest. Others may use it if they end in time."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter

import numpy as np

from huddle_placement.actions.allocate import require_preferred_level
from huddle_placement.actions.base import Offers
from huddle_placement.model.cluster import Resources, is_accelerator
from huddle_placement.model.gang import Gang, PodPlacement
from huddle_placement.model.ledger import Claim, ClaimKind
from huddle_placement.model.plan import SHORT_OF_ROOM, Placed, Proposal, Reason, StarvationHold, Waiting
from huddle_placement.model.state import State, allowed
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.solver.solve import solve
from huddle_placement.solver.victims import Candidate, cheapest

#: How often Huddle looks again for nodes that come free sooner than the held ones.
_SEARCH_SECONDS = 60.0
#: An overdue pod may never end, so it counts as this many times its size among pods with no known end.
_OVERDUE_WEIGHT = 4


@dataclass(slots=True)
class _LastSearch:
    at: float = -math.inf
    start: float = math.inf  # of the hold that it found


def hold(state: State, gang: Gang, why: Waiting | None, memory: RefusalCache) -> Offers:
    """Hold room for a gang once it has starved, and at once for a repair that mostly runs already."""
    if why is None or gang.policy.shadow:
        return
    solving = why.reason is Reason.SOLVING and gang.held_nodes and not _holds_room(state, gang)
    if not (why.reason in SHORT_OF_ROOM or why.reason is Reason.PREFERRED or solving):
        return
    due = -math.inf if gang.repair and 2 * len(gang.unplaced) <= len(gang.pods) else gang.starves_at
    if state.now < due:
        if due < why.retry_at:
            yield replace(why, retry_at=due)
    elif sum(each.start > -math.inf and not each.for_team for each in state.holds) < gang.policy.max_holds:
        state = state.with_holds(state.holds).without_replaced(gang).with_patience()
        if found := _choose(state, require_preferred_level(state, gang), memory):
            yield Proposal(gang, holds=(found,))
            yield _with_hold(state, why, found)


def _holds_room(state: State, gang: Gang) -> bool:
    return any(each.holder == gang.key for each in state.holds)


def _choose(state: State, gang: Gang, memory: RefusalCache) -> StarvationHold | None:
    """Keep the nodes held before, unless they no longer do or a search finds some that come free sooner."""
    before = soonest(state, gang, among=gang.held_nodes) if gang.held_nodes else None
    last = memory.notes(gang).actions.of(_LastSearch)
    if before and state.now < last.at + _SEARCH_SECONDS and before.start <= last.start:
        return before
    found = soonest(state, gang, rival=before) or before
    last.at, last.start = state.now, found.start if found else math.inf
    return found


def _with_hold(state: State, why: Waiting, found: StarvationHold) -> Waiting:
    gang = why.gang
    settles = why.reason is Reason.PREFERRED and gang.created + gang.max_wait < found.start
    ahead = found.start > state.now
    return replace(
        why,
        held_nodes=found.nodes,
        expected_start=found.start if ahead and not settles else math.inf,
        overdue=overdue_in_reach(state, gang),
        retry_at=min(why.retry_at, found.start + 1 if ahead else math.inf),  # a pod may be overdue by then
    )


def overdue_in_reach(state: State, gang: Gang) -> tuple[Claim, ...]:
    """Return a claim of each overdue holder that takes what the gang needs, on a node that it could use."""
    room, cluster = state.snapshot.room, state.cluster
    timed = room.memo("timed", lambda: [claim for claim in room.claims() if claim.ends_at < math.inf])
    late = [claim for claim in timed if claim.is_overdue(state.now) and claim.node in cluster.index]
    if not late:
        return ()
    usable = np.any([allowed(cluster, state.exclusions(gang, shape)) for shape in gang.by_shape], axis=0)
    scarce = set(filter(is_accelerator, gang.demand)) or gang.demand.keys()
    in_the_way = (
        c for c in late if usable[cluster.index[c.node]] and any(r in scarce for r, _ in c.resources)
    )
    return tuple(
        {claim.holder: claim for claim in sorted(in_the_way, key=attrgetter("holder", "id"))}.values()
    )


def soonest(
    state: State, gang: Gang, among: tuple[str, ...] = (), rival: StarvationHold | None = None
) -> StarvationHold | None:
    """Return the first hold there can be, on these nodes or on any, if it starts sooner than the rival."""
    claims = (
        (c for node in set(among) for c in state.room.load(node).claims) if among else state.room.claims()
    )
    passing = [
        claim
        for claim in claims
        if (rival is None or claim.expected_end(state.now) < rival.start)
        and not (claim.permanent or claim.kind is ClaimKind.RESERVED or claim.holder == gang.key)
    ]
    passing.sort(key=lambda claim: claim.expected_end(state.now))
    ends = [claim.expected_end(state.now) for claim in passing]
    times = sorted({*ends} if rival else {*ends, math.inf})
    enough = _counter(state, gang, passing, among)
    del times[: bisect.bisect_left(times, True, key=lambda when: enough(bisect.bisect_right(ends, when)))]
    if not times:
        return None

    @cache
    def fit_at(when: float) -> Placed | None:
        return _fit(state, gang, among, when, passing[: bisect.bisect_right(ends, when)])

    start = times[0]
    if not fit_at(start) and fit_at(times[-1]):
        start = times[bisect.bisect_left(times, True, hi=len(times) - 1, key=lambda t: bool(fit_at(t)))]
    if not (placed := fit_at(start)):
        return None
    if start == math.inf and not among:  # with no durations to go by, wait for the fewest GPUs to finish
        gone = _least_to_finish(state, gang.with_short_limit(), passing, placed)
        placed = _fit(state, gang, among, start, gone) or placed
    ending = start + gang.duration
    held = tuple(
        replace(c, kind=ClaimKind.STARVATION, starts_at=start, ends_at=ending) for c in placed.claims(0)
    )
    ahead = (claim for spot in placed.spots for claim in state.room.load(spot.node).claims)
    known = [c.starts_at for c in ahead if c.kind is ClaimKind.STARVATION and math.isfinite(c.starts_at)]
    return StarvationHold(start, held, min(known, default=-math.inf))


def _fit(state: State, gang: Gang, among: tuple[str, ...], when: float, gone: list[Claim]) -> Placed | None:
    """Return any placement that the gang would have at that time, with those claims gone."""
    later = replace(state.change(remove=gone), now=when if state.now < when < math.inf else state.now)
    if among and not any(later.violations(gang, one_a_node := tuple(map(PodPlacement, among)))):
        return Placed(gang, one_a_node, (), (), False)
    confined = gang.confined(among, "held nodes") if among else gang
    result = solve(later, confined.with_short_limit(), first_fit=True)
    return result if isinstance(result, Placed) else None


def _counter(state: State, gang: Gang, passing: list[Claim], among: tuple[str, ...]) -> Callable[[int], bool]:
    """Return a quick test of whether the gang might fit once so many claims have ended. Its "no" is certain."""
    room, cluster = state.room, state.cluster
    if any(claim.backup or claim.node not in cluster.index for claim in passing):
        return lambda ended: True
    nodes = np.array([cluster.index[claim.node] for claim in passing], np.int64)
    kinds: dict[Resources, int] = {}
    kind = np.array([kinds.setdefault(claim.resources, len(kinds)) for claim in passing], np.int64)
    amounts = {name: np.array([dict(r).get(name, 0) for r in kinds], float)[kind] for name in gang.demand}
    inside = cluster.named(among) if among else np.ones(len(cluster), np.bool_)
    wanted = [
        (shape, len(ranks), inside & shape.selected_nodes(cluster)) for shape, ranks in gang.by_shape.items()
    ]

    def enough(ended: int) -> bool:
        free = {
            name: room.free(name) + np.bincount(nodes[:ended], freed[:ended], len(cluster))
            for name, freed in amounts.items()
        }
        for shape, pods, usable in wanted:
            room_for = [np.floor(free[name] / amount) for name, amount in shape.requests]
            if room_for and (np.min(room_for, axis=0).clip(0) * usable).sum() < pods:
                return False
        return True

    return enough


def _least_to_finish(state: State, gang: Gang, passing: list[Claim], known: Placed) -> list[Claim]:
    """Return the claims of the holders with the fewest GPUs whose end would let the gang fit."""
    by_holder: dict[str, list[Claim]] = {}
    for claim in passing:
        by_holder.setdefault(claim.holder, []).append(claim)

    def cost(claims: list[Claim]) -> int:
        return 1 + sum(c.milli_gpus * (_OVERDUE_WEIGHT if c.is_overdue(state.now) else 1) for c in claims)

    candidates = {holder: Candidate(tuple(its), cost(its), {}) for holder, its in by_holder.items()}
    nodes = {spot.node for spot in known.spots}
    start = {claim.holder for claim in passing if claim.node in nodes}
    holders, *_ = cheapest(state, gang, candidates, {}, start, state.stopwatch() + state.time_limit(gang))
    return [claim for holder in holders or () for claim in by_holder[holder]]
