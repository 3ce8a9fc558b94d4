"""When running gangs will end, and so when a gang would have a better place.

Ends are uncertain, so a forecast looks at several futures. In each, every running gang takes one of the run
times that the history gives for a gang of its age. The futures depend on names alone, so they can be repeated.
"""

import bisect
import math
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from huddle_placement.loss.footprint import Footprint
from huddle_placement.model.cluster import Ints, Mask
from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import Claim
from huddle_placement.model.state import State

Floats = NDArray[np.float64]

#: How long a gang is taken to run, in seconds, if it declares nothing and the history is too short to tell.
USUAL_RUN = 4 * 3600.0
_FUTURES = 8
_HALVINGS = 6  # a wait is found to a 64th of the horizon


class Futures(NamedTuple):
    """What each future holds for a gang."""

    waits: Floats  # seconds; infinite where nothing better comes within the horizon
    rooms: Ints  # how many of its pods each node takes after that wait
    spreads: Ints  # the domains that it would then use, by level


def expected_run(state: State, gang: Gang, elapsed: float = 0.0) -> float:
    """Return how many more seconds the gang is expected to run, given that it has run for so long."""
    samples, factor = _longer_runs(state, gang.namespace, gang.duration, elapsed)
    if samples:
        return factor * sum(samples) / len(samples) - elapsed
    # An overdue gang may end at any time.
    return max(elapsed, USUAL_RUN) if math.isinf(gang.duration) else 0.0


def futures_of(
    state: State, footprint: Footprint, horizon: float, will_do: Callable[[Ints], Mask]
) -> Futures:
    """Return how soon the gang would have a spread that will do, if no other gang started meanwhile."""
    resource = footprint.resource
    start = state.snapshot.room
    latest = start.memo("free in", dict[str, tuple[float, Floats]])  # a ledger may last for many passes
    if (known := latest.get(resource)) is None or known[0] != state.now:
        known = latest[resource] = state.now, _free_in(state, resource)
    taken_in_this_pass = state.room.free(resource) < start.free(resource)
    free_in = np.where(taken_in_this_pass, math.inf, known[1])
    now, freed = footprint.room_for(state), footprint.if_empty * footprint.usable(state)

    def rooms_after(waits: Floats) -> Ints:
        return np.where(free_in <= waits[:, None], freed, now)

    low, high = np.zeros(_FUTURES), np.full(_FUTURES, horizon)
    comes = will_do(footprint.likely_spreads(rooms_after(high)))
    for _ in range(_HALVINGS if comes.any() else 0):
        middle = (low + high) / 2
        does = will_do(footprint.likely_spreads(rooms_after(middle)))
        low, high = np.where(does, low, middle), np.where(does, middle, high)
    last_end = np.where(free_in <= high[:, None], free_in, 0).max(axis=1)
    rooms = rooms_after(high)
    return Futures(np.where(comes, last_end, math.inf), rooms, footprint.likely_spreads(rooms))


def _free_in(state: State, resource: str) -> Floats:
    """Return, for each future and node, the seconds until all that take the resource there have ended."""
    index, holders, rows, nodes = state.cluster.index, dict[tuple[str, bool], int](), [], []
    times: list[list[float]] = []
    for claim in state.snapshot.room.claims():
        if not claim.permanent and claim.node in index and resource in dict(claim.resources):
            if (key := (claim.holder, claim.leaving)) not in holders:
                holders[key] = len(times)
                times.append(_time_left(state, claim))
            rows.append(holders[key])
            nodes.append(index[claim.node])
    free_in = np.zeros((len(state.cluster), _FUTURES))
    if nodes:
        np.maximum.at(free_in, nodes, np.array(times)[rows])
    return np.ascontiguousarray(free_in.T)


def _time_left(state: State, claim: Claim) -> list[float]:
    """Return the seconds until the claim ends in each future. They are infinite where that is unknown."""
    if not claim.is_pod or claim.leaving:  # room that is being freed may be promised to another gang
        return [math.inf] * _FUTURES
    known = state.snapshot.evictable.get(claim.holder)
    started = min(known.started, state.now) if known else state.now
    elapsed = state.now - started
    samples, factor = _longer_runs(state, claim.namespace, claim.ends_at - started, elapsed)
    if not samples or not (known or claim.ends_at < math.inf):
        return [math.inf] * _FUTURES
    luck = zlib.crc32(claim.holder.encode())
    stride, offset = 1 + 2 * (luck % 4), luck / 2**32
    picks = ((future * stride / _FUTURES + offset) % 1 for future in range(_FUTURES))
    return [factor * samples[int(pick * len(samples))] - elapsed for pick in picks]


def _longer_runs(state: State, tenant: str, declared: float, elapsed: float) -> tuple[Sequence[float], float]:
    """Return the samples of run time that are longer than `elapsed`, and the factor that makes them seconds."""
    samples, factor = state.snapshot.history.run_times(tenant, declared)
    return samples[bisect.bisect_right(samples, elapsed / factor) :] if factor > 0 else (), factor
