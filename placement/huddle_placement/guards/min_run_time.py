"""A gang that has only just started is not disturbed, whoever asks and for whatever cause."""

import bisect
from dataclasses import replace
from itertools import islice
from operator import itemgetter

from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import EvictionCause
from huddle_placement.model.seams import Guard
from huddle_placement.model.state import State


class MinRunTime(Guard):
    def may_evict(self, state: State, gang: Gang, holder: str, cause: EvictionCause) -> bool:
        victim = state.snapshot.evictable.get(holder)
        return victim is None or victim.protected_until <= state.now


def next_unprotected(state: State, gang: Gang, cause: EvictionCause) -> tuple[float, str] | None:
    """Return when the gang may next evict a holder that is too young now, and which holder that is."""
    protections = state.snapshot.protections
    for ends, holder in islice(protections, bisect.bisect(protections, state.now, key=itemgetter(0)), None):
        if replace(state, now=ends).may_evict(gang, holder, cause):
            return ends, holder
    return None
