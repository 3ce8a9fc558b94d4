"""The stages of handing one pod to its node's device plugin, as read from the pod.

    UNRELEASED --release--> OPEN --the plugin sets the bind phase--> ANSWERED --the kubelet reports--> OVER

A pod that ends or is deleted goes to OVER from anywhere. A hand-off that stays OPEN for too long is
stalled.
"""

import asyncio
import enum
import math
from contextlib import suppress
from dataclasses import dataclass, field

from huddle_operator import clock
from huddle_operator.api import names
from huddle_operator.raw import Json, dig
from huddle_operator.read.devices import DIALECTS
from huddle_operator.read.devices.dialect import ALLOCATING, SUCCESS, Dialect


class Stage(enum.IntEnum):
    UNRELEASED = 0
    OPEN = 1
    ANSWERED = 2  # the plugin may be about to remove the lock
    OVER = 3


_BY_NODE_KEY = tuple((dialect.keys.node, dialect) for dialect in DIALECTS.values())


def dialect_of(pod: Json) -> Dialect | None:
    """Return the formats of the plugin whose cards the pod has been given, or None if it has none."""
    if annotations := pod["metadata"].get("annotations"):
        for key, dialect in _BY_NODE_KEY:
            if key in annotations:
                return dialect
    return None


def bind_phase(pod: Json, dialect: Dialect) -> str | None:
    phase: str | None = dig(pod, "metadata", "annotations", dialect.keys.bind_phase)
    return phase


def has_ended(pod: Json) -> bool:
    """Return whether it is certain that no kubelet will admit the pod from now on."""
    never_bound = "deletionTimestamp" in pod["metadata"] and not dig(pod, "spec", "nodeName")
    return never_bound or dig(pod, "status", "phase") in ("Succeeded", "Failed")


def was_admitted(pod: Json) -> bool:
    """Return whether the pod has its devices. A kubelet allocates them all before it reports on a container."""
    return bool(dig(pod, "status", "containerStatuses")) or dig(pod, "status", "phase") == "Running"


def stage_of(pod: Json, dialect: Dialect) -> Stage:
    if has_ended(pod) or was_admitted(pod):
        return Stage.OVER
    phase = bind_phase(pod, dialect)
    if phase is None or dig(pod, "spec", "schedulingGates"):
        return Stage.UNRELEASED
    # Some plugins say `success` after each container.
    more_to_do = ":" in pod["metadata"]["annotations"].get(dialect.keys.to_allocate, "")
    return Stage.OPEN if phase == ALLOCATING or (phase == SUCCESS and more_to_do) else Stage.ANSWERED


@dataclass(slots=True, eq=False)
class PluginHandoff:
    dialect: Dialect
    node: str
    namespace: str
    name: str
    uid: str
    began: float  # Unix seconds
    ours: bool  # another scheduler's hand-off is waited for, and otherwise left alone
    stage: Stage = Stage.UNRELEASED
    stalled: asyncio.Future[None] = field(default_factory=asyncio.Future)
    _moved: asyncio.Event = field(default_factory=asyncio.Event)

    @staticmethod
    def starting(pod: Json, dialect: Dialect, node: str) -> "PluginHandoff":
        meta = pod["metadata"]
        return PluginHandoff(
            dialect, node, meta["namespace"], meta["name"], meta["uid"], clock.now(), ours=True
        )

    @staticmethod
    def under_way(pod: Json, dialect: Dialect) -> "PluginHandoff":
        annotations = pod["metadata"]["annotations"]
        handoff = PluginHandoff.starting(pod, dialect, annotations[dialect.keys.node])
        handoff.ours, handoff.stage = names.RELEASED_GATE in annotations, stage_of(pod, dialect)
        with suppress(ValueError, OverflowError):
            handoff.began = min(
                handoff.began, int(annotations.get(dialect.keys.bind_time, "")) / dialect.keys.ticks
            )
        return handoff

    def advance(self, stage: Stage) -> None:
        """Move on to this stage. An earlier one is ignored, as a watch may lag behind a direct read."""
        if stage > self.stage:
            self.stage = stage
            self._moved.set()

    async def reach(self, stage: Stage, seconds: float = math.inf) -> None:
        """Wait until the hand-off is at this stage or a later one, but no longer than `seconds`."""
        deadline = clock.elapsed() + seconds
        while self.stage < stage:
            self._moved.clear()
            if not await clock.wait(self._moved, deadline - clock.elapsed()):
                return
