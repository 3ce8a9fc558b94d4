"""Every gang's state, with the indexes that spare a pass a scan of all gangs."""

from dataclasses import fields, replace

from huddle_operator.gangs.state import GangState
from huddle_placement.model.gang import Gang
from huddle_placement.model.snapshot import MonitoredPod


class GangIndex:
    """Each mapping is keyed by gang."""

    def __init__(self) -> None:
        self.states: dict[str, GangState] = {}  # of the gangs that have or await pods of Huddle's
        self.queue: dict[str, Gang] = {}  # the gangs that are ready, and have pods to place
        self.growing: dict[str, Gang] = {}  # the elastic gangs that run, and have pods left out
        self.with_spares: dict[str, Gang] = {}  # the gangs that have spare nodes, or should have
        self.ordering: dict[str, Gang] = {}  # the waiting gangs that have asked for new nodes
        self.monitored: dict[str, list[MonitoredPod]] = {}  # the pods with a latency bound or a backup

    def add(self, key: str, state: GangState, *, has_spares: bool) -> None:
        self.states[key] = state
        if state.monitored:
            self.monitored[key] = state.monitored
        if (gang := state.gang) is None:
            return
        if has_spares or (gang.spares and state.claims):
            self.with_spares[key] = gang
        if state.could_grow:
            self.growing[key] = gang
        if state.needs_placing:
            self.queue[key] = gang
            if gang.order:
                self.ordering[key] = gang

    def pop(self, key: str) -> GangState | None:
        for index in (self.queue, self.growing, self.with_spares, self.ordering, self.monitored):
            index.pop(key, None)
        return self.states.pop(key, None)


def reusing(old: Gang, new: Gang) -> Gang:
    """Return the old gang if nothing has changed, because the planner knows an unchanged gang by identity."""
    changed = {field.name for field in fields(Gang) if getattr(old, field.name) != getattr(new, field.name)}
    if changed == {"held_nodes"}:
        return replace(new, pods=old.pods)
    return new if changed else old
