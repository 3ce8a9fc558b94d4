"""Holds room for a starving gang where it will come free soonest. Others may use it if they end in time."""

import bisect
import math
from dataclasses import dataclass, replace

from huddle_placement.diagnose import briefly
from huddle_placement.gang import Gang
from huddle_placement.ledger import Claim, Kind
from huddle_placement.plan import Placed
from huddle_placement.scene import Scene
from huddle_placement.solver.solve import solve
from huddle_placement.solver.victims import Candidate, cheapest


@dataclass(frozen=True, slots=True, eq=False)
class Hold:
    start: float  # infinite if a pod in the way declares no duration
    claims: tuple[Claim, ...]

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(claim.node for claim in self.claims))

    def binds(self, gang: Gang, now: float) -> bool:
        return math.isinf(self.start) or now + gang.duration > self.start


def hold_for(scene: Scene, gang: Gang, *, search: bool) -> Hold | None:
    """The nodes held before, unless they no longer do or a `search` finds some that free up sooner."""
    before = None
    if gang.held_nodes:
        claims = [claim for node in gang.held_nodes for claim in scene.room.load(node).claims]
        before = _soonest(scene, gang.confined(gang.held_nodes, "held nodes"), claims, choose=False)
    if before and not search:
        return before
    found = _soonest(scene, gang, list(scene.room.claims()), choose=before is None)
    return found if found and (before is None or found.start < before.start) else before


def _soonest(scene: Scene, gang: Gang, claims: list[Claim], *, choose: bool) -> Hold | None:
    passing = [c for c in claims if not c.permanent and c.kind is not Kind.RESERVED and c.holder != gang.key]
    passing.sort(key=lambda claim: claim.ends_at)
    ends = [claim.ends_at for claim in passing]
    gang = briefly(gang)

    def fit(when: float, gone: list[Claim]) -> Placed | None:
        later = replace(scene.change(remove=gone), now=when if scene.now < when < math.inf else scene.now)
        result = solve(later, gang, any_will_do=True)
        return result if isinstance(result, Placed) else None

    def fit_at(when: float) -> Placed | None:
        return fit(when, passing[: bisect.bisect_right(ends, when)])

    times = sorted({*ends, math.inf})
    if not (placed := fit_at(math.inf)):
        return None
    start = times[
        bisect.bisect_left(times, True, hi=len(times) - 1, key=lambda when: fit_at(when) is not None)
    ]
    if start < math.inf:
        placed = fit_at(start) or placed
    elif choose:  # with no durations to go by, wait for the fewest GPUs to finish
        placed = fit(start, _least_to_finish(scene, gang, passing, placed)) or placed
    ending = start + gang.duration
    return Hold(
        start, tuple(replace(c, kind=Kind.AWAITED, starts_at=start, ends_at=ending) for c in placed.claims(0))
    )


def _least_to_finish(scene: Scene, gang: Gang, passing: list[Claim], known: Placed) -> list[Claim]:
    by_holder: dict[str, list[Claim]] = {}
    for claim in passing:
        by_holder.setdefault(claim.holder, []).append(claim)
    candidates = {
        h: Candidate(tuple(cs), 1 + sum(c.milli_gpus for c in cs), {}) for h, cs in by_holder.items()
    }
    nodes = {spot.node for spot in known.spots}
    start = {claim.holder for claim in passing if claim.node in nodes}
    holders, _ = cheapest(scene, gang, candidates, {}, start, scene.stopwatch() + gang.policy.time_limit)
    return [claim for holder in holders or () for claim in by_holder[holder]]
