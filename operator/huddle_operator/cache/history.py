"""Learns from each gang that ends, and packs what it has learnt as the text of a ConfigMap.

The text is base64 of zlib of JSON. Later releases must still read version 1.
"""

import base64
import math
import zlib
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

import orjson
from pydantic import BaseModel, Field, ValidationError

from huddle_operator.errors import InputError
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.state import GangState
from huddle_operator.raw import Json, dig
from huddle_placement.model.gang import Gang
from huddle_placement.model.history import MOST_TENANTS, RUNS_A_TENANT, History, PastRun, Tenant, past_run

#: The ConfigMap in Huddle's own namespace, and its key.
NAME, KEY = "huddle-history", "history"
_MAX_UNPACKED = 16 * 2**20


class _Run(NamedTuple):
    gang: Gang
    started: float
    recorded: bool  # False on a standby, which has no records


class Learner:
    """Follows the gangs of a cache. Each call takes time for one gang only."""

    def __init__(self) -> None:
        self.history = History()
        self.priced: set[str] = set()  # the gangs that have a slowdown or a restart cost
        self.on_change: Callable[[bool], None] = lambda urgent: None
        self._running: dict[str, _Run] = {}

    def observe(self, key: str, state: GangState | None, record: GangRecord | None, now: float) -> None:
        """Take note of a gang that was built again.

        A run counts once all the gang's pods have nodes, and it ends when the last of them does.
        """
        gang = state.gang if state else None
        priced = gang and (gang.slowdown or gang.restart_cost < math.inf)
        (self.priced.add if priced else self.priced.discard)(key)
        bound = [pod for pod in state.pods if pod.node] if state else []
        if gang and len(bound) == len(gang.pods) and bound:
            known = self._running.get(key) or _Run(gang, min(now, *(pod.started for pod in bound)), False)
            self._running[key] = known._replace(recorded=record is not None)
        elif not bound and (run := self._running.pop(key, None)) and now > run.started:
            if record and not run.recorded:  # it ended under the last leader, whose history this one has read
                return
            interrupted = (record and record.status.stopped) or now < self.history.movable_from(run.gang)
            seconds = math.inf if interrupted else round(now - run.started, 1)
            self.history = self.history.with_run(run.gang.namespace, past_run(run.gang, seconds))
            self.on_change(False)

    def note_move(self, gang: Gang, now: float) -> None:
        self.history = self.history.with_moves([gang], now)
        self.on_change(True)


_Seconds = Annotated[float, Field(ge=0)] | None  # JSON has no infinity
_Row = tuple[str, Annotated[int, Field(ge=0)], _Seconds, _Seconds]


class _Stored(BaseModel):
    version: Literal[1]
    tenants: dict[str, Annotated[list[_Row], Field(max_length=RUNS_A_TENANT)]] = Field(
        max_length=MOST_TENANTS
    )
    moves: dict[str, float]


def pack(history: History) -> str:
    tenants = {name: [list(run) for run in tenant.runs] for name, tenant in history.tenants.items()}
    data = orjson.dumps({"version": 1, "tenants": tenants, "moves": history.moves})
    return base64.b64encode(zlib.compress(data)).decode()


def unpack(config_map: Json | None) -> History:
    """Return the history that the ConfigMap holds, which may be none. Raise InputError if it is damaged."""
    if not (text := dig(config_map, "data", KEY)):
        return History()
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), _MAX_UNPACKED)
        stored = _Stored.model_validate_json(data)
    except (ValidationError, ValueError, TypeError, zlib.error):
        raise InputError(f"ConfigMap {NAME}: data.{KEY}: damaged, or written by a later release") from None
    tenants = {
        name: Tenant(tuple(PastRun(r, n, _or_infinite(ran), _or_infinite(said)) for r, n, ran, said in rows))
        for name, rows in stored.tenants.items()
    }
    return History(tenants, stored.moves)


def _or_infinite(seconds: float | None) -> float:
    return math.inf if seconds is None else seconds
