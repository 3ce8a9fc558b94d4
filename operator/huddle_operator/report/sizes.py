"""What an elastic gang has and wants, as JSON and in words."""

from huddle_operator.api.values import rfc3339
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.state import GangState
from huddle_operator.raw import Json
from huddle_operator.words import counted
from huddle_placement.actions.resize import rests_until
from huddle_placement.model.plan import Decision, Placed


def sizes_json(gang_state: GangState, decision: Decision | None) -> Json | None:
    """Return the gang's range and the size that it has once the decision is carried out, if it is elastic."""
    if gang_state.min_size is None:
        return None
    size = len(decision.spots) if isinstance(decision, Placed) else len(gang_state.released)
    return {"minSize": gang_state.min_size, "size": size, "fullSize": gang_state.full_size}


def of_decision(gang_state: GangState, decision: Decision) -> str:
    """Return a clause that says which of its sizes a decision is about, or nothing if that is plain."""
    size, full = len(decision.gang.pods), gang_state.full_size
    if gang_state.min_size is None:
        return ""
    if not isinstance(decision, Placed):
        return f"; that is for {size} of its {counted(full, 'pod')}, as it can run with {gang_state.min_size}"
    rest = "the other one stays" if full - size == 1 else f"the other {full - size} stay"
    grows = decision.gang.resized_from and gang_state.released
    return (f"; it grows from {len(gang_state.released)}" if grows else "") + (
        f"; it wants {counted(full, 'pod')}, and {rest} gated" if size < full else ""
    )


def of_running(gang_state: GangState, record: GangRecord, now: float) -> str:
    """Return what to say of a gang that runs below its full size, or nothing for any other."""
    has, full, gang = len(gang_state.released), gang_state.full_size, gang_state.gang
    if gang is None or gang_state.min_size is None or not 0 < has < full:
        return ""
    parts = [f"it runs with {has} of the {full} pods that it wants, and needs {gang_state.min_size}"]
    if resized := record.status.resized:
        parts.append(f"at {resized.time}, {resized.message}")
    rested = rests_until(gang)[0]
    when = f", not before {rfc3339(rested)}" if now < rested else ""
    return "; ".join(
        [*parts, f"it grows when there is room for a large step within its rules and limits{when}"]
    )
