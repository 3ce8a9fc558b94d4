"""Holds room for a starving gang where it will come free soonest. Others may use it if they end in time."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter

import numpy as np

from huddle_placement.diagnose import with_short_limit
from huddle_placement.eligibility import satisfying
from huddle_placement.model.cluster import Resources
from huddle_placement.model.gang import Gang, PodPlacement
from huddle_placement.model.ledger import Claim, ClaimKind
from huddle_placement.model.plan import Placed
from huddle_placement.model.state import State
from huddle_placement.solver.problem import by_shape
from huddle_placement.solver.solve import solve
from huddle_placement.solver.victims import Candidate, cheapest
from huddle_placement.verify import violations


@dataclass(frozen=True, slots=True, eq=False)
class StarvationHold:
    start: float  # infinite if a pod in the way declares no duration
    claims: tuple[Claim, ...]
    not_before: float = -math.inf  # the start of an earlier hold that it queues behind

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(claim.node for claim in self.claims))

    def binds(self, gang: Gang, now: float) -> bool:
        return now + gang.duration > (self.not_before if math.isinf(self.start) else self.start)


def hold_for(state: State, gang: Gang, *, search: bool) -> StarvationHold | None:
    """The nodes held before, unless they no longer do or a `search` finds some that free up sooner."""
    before = None
    if gang.held_nodes:
        before = _soonest(state, gang, among=gang.held_nodes)
    if before and not search:
        return before
    return _soonest(state, gang, rival=before) or before


def _soonest(
    state: State, gang: Gang, among: tuple[str, ...] = (), rival: StarvationHold | None = None
) -> StarvationHold | None:
    """The first hold there can be, on these nodes or on any, if it starts sooner than the rival."""
    claims = (c for node in among for c in state.room.load(node).claims) if among else state.room.claims()
    passing = [
        claim
        for claim in claims
        if (rival is None or claim.ends_at < rival.start)
        and not (claim.permanent or claim.kind is ClaimKind.RESERVED or claim.holder == gang.key)
    ]
    passing.sort(key=attrgetter("ends_at"))
    ends = [claim.ends_at for claim in passing]
    times = sorted({*ends} if rival else {*ends, math.inf})
    enough = _counter(state, gang, passing, among)
    del times[: bisect.bisect_left(times, True, key=lambda when: enough(bisect.bisect_right(ends, when)))]
    if not times:
        return None

    def fit(when: float, gone: list[Claim]) -> Placed | None:
        later = replace(state.change(remove=gone), now=when if state.now < when < math.inf else state.now)
        if among and not any(violations(later, gang, one_a_node := tuple(map(PodPlacement, among)))):
            return Placed(gang, one_a_node, (), (), False)
        result = solve(
            later, with_short_limit(gang.confined(among, "held nodes") if among else gang), first_fit=True
        )
        return result if isinstance(result, Placed) else None

    @cache
    def fit_at(when: float) -> Placed | None:
        return fit(when, passing[: bisect.bisect_right(ends, when)])

    start = times[0]
    if not fit_at(start) and fit_at(times[-1]):
        start = times[bisect.bisect_left(times, True, hi=len(times) - 1, key=lambda t: bool(fit_at(t)))]
    if not (placed := fit_at(start)):
        return None
    if start == math.inf and not among:  # with no durations to go by, wait for the fewest GPUs to finish
        placed = fit(start, _least_to_finish(state, with_short_limit(gang), passing, placed)) or placed
    ending = start + gang.duration
    held = tuple(
        replace(c, kind=ClaimKind.STARVATION, starts_at=start, ends_at=ending) for c in placed.claims(0)
    )
    ahead = (claim for spot in placed.spots for claim in state.room.load(spot.node).claims)
    known = [c.starts_at for c in ahead if c.kind is ClaimKind.STARVATION and math.isfinite(c.starts_at)]
    return StarvationHold(start, held, min(known, default=-math.inf))


def _counter(state: State, gang: Gang, passing: list[Claim], among: tuple[str, ...]) -> Callable[[int], bool]:
    """A quick test of whether the gang might fit once so many of the claims have ended. No is certain."""
    room, cluster = state.room, state.cluster
    if any(claim.backup or claim.node not in cluster.index for claim in passing):
        return lambda ended: True
    nodes = np.array([cluster.index[claim.node] for claim in passing], np.int64)
    kinds: dict[Resources, int] = {}
    kind = np.array([kinds.setdefault(claim.resources, len(kinds)) for claim in passing], np.int64)
    amounts = {name: np.array([dict(r).get(name, 0) for r in kinds], float)[kind] for name in gang.demand}
    inside = cluster.named(among) if among else np.ones(len(cluster), np.bool_)
    wanted = [
        (shape, len(ranks), np.all([inside, *(satisfying(cluster, r) for r in shape.node_rules)], axis=0))
        for shape, ranks in by_shape(gang).items()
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
    by_holder: dict[str, list[Claim]] = {}
    for claim in passing:
        by_holder.setdefault(claim.holder, []).append(claim)
    candidates = {
        h: Candidate(tuple(cs), 1 + sum(c.milli_gpus for c in cs), {}) for h, cs in by_holder.items()
    }
    nodes = {spot.node for spot in known.spots}
    start = {claim.holder for claim in passing if claim.node in nodes}
    holders, _ = cheapest(state, gang, candidates, {}, start, state.stopwatch() + gang.policy.time_limit)
    return [claim for holder in holders or () for claim in by_holder[holder]]
