"""The best other place for one running gang, for `huddle move`."""

from dataclasses import replace

from huddle_operator.api.values import rfc3339
from huddle_operator.cache.evictable import eviction_candidates
from huddle_operator.gangs.state import GangState
from huddle_operator.report.defrag import Moves
from huddle_operator.report.dry_run import DryRun
from huddle_operator.report.wording import placement
from huddle_placement.actions.move_whole import other_place
from huddle_placement.actions.victims import EvictionPool
from huddle_placement.model.plan import Reason, Waiting
from huddle_placement.model.state import State


def move_of(dry_run: DryRun, gang_state: GangState, seconds: float) -> Moves:
    """Return where the gang would restart, or why it cannot. The search takes at most `seconds`."""
    key, state = gang_state.id.key, dry_run.decisions.state
    if not gang_state.released:
        return Moves(False, "none of its pods runs, so there is nothing to move")
    if own := next((move.destination for move in dry_run.decisions.moves if move.holder == key), None):
        return Moves(True, f"Huddle moves it unasked, to {placement(own)}", movers=[own])
    evictable, budgets = eviction_candidates(dry_run.cache)
    state = replace(state, snapshot=replace(state.snapshot, evictable=evictable, budgets=budgets))
    if obstacle := _obstacle(state, key):
        return Moves(False, obstacle)
    whole = evictable[key].restart
    assert whole is not None
    whole = replace(whole, policy=replace(whole.policy, time_limit=seconds))
    if isinstance(found := other_place(state, whole), Waiting):
        if found.reason is Reason.UNDECIDED:
            return Moves(
                False, f"no place was found in {seconds:g} s, though one may exist; raise --time-limit"
            )
        return Moves(False, "no other place has room for all its pods under its rules")
    return Moves(True, f"restart it as {placement(found)}", found, [found])


def _obstacle(state: State, key: str) -> str:
    """Return why the gang may not be stopped now, or an empty string."""
    victim = state.snapshot.evictable.get(key)
    if victim is None or victim.restart is None:
        return "it would not come back if it were stopped, as no controller would make all its pods again"
    if state.now < victim.protected_until:
        return f"minRunTime protects it until {rfc3339(victim.protected_until)}"
    return "" if EvictionPool(state).allows([key]) else "a disruption budget does not allow its pods to stop"
