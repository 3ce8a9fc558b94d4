"""Reads node faults in the form of the InfiniteHBD trace: a JSON list of events, with times in days."""

import math
from collections import Counter
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from huddle_operator.errors import InputError
from huddle_operator.files.text import name_of, read_text

_DAY = 86400


class Fault(NamedTuple):
    node: str
    start: float  # seconds
    end: float = math.inf


class _Event(BaseModel):
    node_id: str
    event_time: float = Field(ge=0, le=1e6)
    event_type: Literal["fault_start", "fault_end"]


def read_faults(source: str) -> list[Fault]:
    """Return the faults in order of their start. Those that overlap on one node are made one."""
    try:
        events = TypeAdapter(list[_Event]).validate_json(read_text(source))
    except ValidationError as error:
        first = error.errors()[0]
        where = [f"event {part + 1}" if isinstance(part, int) else part for part in first["loc"]]
        hint = "faults are a JSON list of {node_id, event_time, event_type}"
        raise InputError(f"{': '.join([name_of(source), *where, first['msg']])}; {hint}") from None
    began: dict[str, float] = {}
    faults, open_faults = [], Counter[str]()
    for event in sorted(events, key=lambda event: (event.event_time, event.event_type == "fault_end")):
        node, seconds = event.node_id, round(event.event_time * _DAY, 3)
        if event.event_type == "fault_start":
            began.setdefault(node, seconds)
            open_faults[node] += 1
        elif node in began:  # otherwise the fault began before the trace did
            open_faults[node] -= 1
            if not open_faults[node]:
                faults.append(Fault(node, began.pop(node), seconds))
    faults += [Fault(node, start) for node, start in began.items()]
    return sorted(faults, key=lambda fault: fault.start)
