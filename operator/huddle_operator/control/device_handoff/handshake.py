"""Hands pods to the device plugins: one at a time on a node, and nodes side by side.

The kubelet does not tell a plugin which pod it is admitting, so two pods released together could swap
cards. Callers of `around` queue on their node. Each turn that is under way has a task that waits for its
end and tidies up. All state is in the annotations, so `observe` finds those turns again after a restart.

A pod whose turn runs out is evicted if that is harmless. If not, its turn is stalled: the lock is freed, but
the pod keeps its share and no other is released to its node, since it may be admitted at any moment.
"""

import asyncio
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from weakref import WeakValueDictionary

from huddle_operator.api.values import rfc3339
from huddle_operator.control.device_handoff import node_lock
from huddle_operator.control.device_handoff.harmless import can_evict
from huddle_operator.control.device_handoff.node_lock import Lock
from huddle_operator.control.device_handoff.turns import (
    PluginHandoff,
    Stage,
    bind_phase,
    dialect_of,
    has_ended,
    stage_of,
    was_admitted,
)
from huddle_operator.control.outputs import events
from huddle_operator.errors import HuddleError, InputError
from huddle_operator.kube.client import ApiError, Kube, pause
from huddle_operator.kube.evict import evict
from huddle_operator.kube.resources import NODES, PODS
from huddle_operator.raw import Json, dig
from huddle_operator.read.devices import DIALECTS, share_resources
from huddle_operator.read.devices.dialect import ALLOCATING, FAILED, STALLED, SUCCESS, Dialect
from huddle_placement.model.cards import CardRequest
from huddle_placement.model.cluster import Node

log = logging.getLogger(__name__)

#: The plugins' own schedulers take a lock for abandoned after this long.
LOCK_SECONDS = 300.0
#: How long a plugin that has answered gets to remove the lock. Some remove it whoever holds it by then.
UNLOCK_SECONDS = 10.0
#: The capacity published for a share resource. Cards decide what fits, so this must never run out.
PLENTY = "1T"


class Handshakes:
    def __init__(self, kube: Kube, lock_seconds: float = LOCK_SECONDS) -> None:
        self._kube, self._lock_seconds = kube, lock_seconds
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by node
        self._turns: dict[str, PluginHandoff] = {}  # by the pod's UID
        self._tasks: defaultdict[str, dict[asyncio.Task[None], PluginHandoff]] = defaultdict(dict)  # by node
        self._evicting = asyncio.Lock()  # two pods of a Job must not both count on its last retry

    async def around(
        self, pod: Json, asks: Sequence[CardRequest], node: Node, release: Callable[[], Awaitable[bool]]
    ) -> None:
        """Calls `release` in the pod's turn, and returns without waiting for the plugin.

        Raises InputError if an earlier turn on the node has stalled.
        """
        if not asks:
            await release()
            return
        dialect, uid = DIALECTS[asks[0].family], pod["metadata"]["uid"]
        async with self._queues.setdefault(node.name, asyncio.Lock()):
            await self._take_lock(pod, dialect, node.name)
            turn = self._turns[uid] = PluginHandoff.starting(pod, dialect, node.name)
            try:
                await release()
            finally:
                self._follow(turn)

    def observe(self, pod: Json, deleted: bool) -> None:
        """Takes every event of the pod watch."""
        if self._turns and (turn := self._turns.get(pod["metadata"]["uid"])):
            turn.advance(Stage.OVER if deleted else stage_of(pod, turn.dialect))
        elif not deleted and (dialect := dialect_of(pod)):
            turn = PluginHandoff.under_way(pod, dialect)
            unanswered = turn.ours and turn.stage is Stage.OVER and bind_phase(pod, dialect) == ALLOCATING
            if turn.node and (turn.stage in (Stage.OPEN, Stage.ANSWERED) or unanswered):
                self._follow(turn)

    async def close(self) -> None:
        """Stops following turns. Whoever runs next finds them again."""
        tasks = [task for tasks in self._tasks.values() for task in tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    # Beginning a turn

    async def _take_lock(self, pod: Json, dialect: Dialect, name: str) -> None:
        meta, key = pod["metadata"], dialect.keys.lock
        first_seen: dict[Lock, float] = {}
        for attempt in itertools.count():
            await self._wait_for_turns(name)
            node = await self._kube.get(NODES, None, name)
            if node is None:  # released all the same, the pod is repaired like any whose node is lost
                return
            node = await self._publish(node, share_resources(pod))
            held = node_lock.read(node, key)
            taken = held and await self._stands(held, first_seen.setdefault(held, time.time()), dialect)
            if name in self._tasks:
                continue
            mine = Lock(time.time(), meta["namespace"], meta["name"])
            if not taken and await node_lock.write(self._kube, node, key, mine):
                return
            await asyncio.sleep(pause(attempt))  # no pod event tells when another scheduler lets go

    async def _wait_for_turns(self, node: str) -> None:
        while turns := self._tasks.get(node):
            for turn in turns.values():
                if turn.stalled.done() and turn.stage is Stage.OPEN:
                    raise InputError(
                        f"node {node} has yet to allocate the cards of {turn.namespace}/{turn.name}"
                    )
            stalls = (turn.stalled for turn in turns.values() if not turn.stalled.done())
            await asyncio.wait([*turns, *stalls], return_when=asyncio.FIRST_COMPLETED)

    async def _publish(self, node: Json, resources: set[str]) -> Json:
        """The plugins advertise only a count. A kubelet that registers anew sets the rest to 0."""
        listed = dig(node, "status", "allocatable") or {}
        missing = {name: PLENTY for name in resources if listed.get(name, "0") == "0"}
        if not missing:
            return node
        patch = {"status": {"capacity": missing, "allocatable": missing}}
        return await self._kube.patch(NODES, None, node["metadata"]["name"], patch, "status")

    async def _stands(self, lock: Lock, first_seen: float, dialect: Dialect) -> bool:
        """Whether a lock is still of use to its holder."""
        if time.time() - min(lock.since or first_seen, first_seen) >= self._lock_seconds:
            return False
        if not lock.pod:
            return True
        holder = await self._kube.get(PODS, lock.namespace, lock.pod)
        if holder is None or dig(holder, "spec", "schedulingGates"):  # gated: locked just before a crash
            return False
        stage = stage_of(holder, dialect)
        if stage is Stage.ANSWERED:
            return time.time() - first_seen < UNLOCK_SECONDS
        if stage is Stage.OVER:
            self.observe(holder, deleted=False)  # it may have ended unanswered, and unseen by the watch
        return stage is not Stage.OVER

    # Ending a turn

    def _follow(self, turn: PluginHandoff) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            if self._turns.get(turn.uid) is turn:
                del self._turns[turn.uid]
            del self._tasks[turn.node][task]
            if not self._tasks[turn.node]:
                del self._tasks[turn.node]

        self._turns[turn.uid] = turn
        task = asyncio.create_task(self._see_through(turn), name=f"turn of {turn.name}")
        task.add_done_callback(forget)
        self._tasks[turn.node][task] = turn

    async def _see_through(self, turn: PluginHandoff) -> None:
        for attempt in itertools.count():
            try:
                if turn.stage is Stage.UNRELEASED:  # a release may fail yet take effect, or be a repeat
                    await self._refresh(turn)
                if turn.stage is not Stage.UNRELEASED:
                    await turn.reach(Stage.ANSWERED, turn.began + self._lock_seconds - time.time())
                    if turn.ours and (turn.stage is not Stage.ANSWERED or turn.stalled.done()):
                        await self._settle(turn)
                if turn.ours:
                    await self._free_lock(turn)
                return
            except HuddleError as error:
                level = logging.WARNING if attempt == 3 else logging.DEBUG
                log.log(level, "cannot end the turn of %s/%s yet: %s", turn.namespace, turn.name, error)
                await asyncio.sleep(pause(attempt))

    async def _refresh(self, turn: PluginHandoff) -> Json | None:
        pod = await self._kube.get(PODS, turn.namespace, turn.name)
        pod = pod if pod and pod["metadata"]["uid"] == turn.uid else None
        turn.advance(stage_of(pod, turn.dialect) if pod else Stage.OVER)
        return pod

    async def _settle(self, turn: PluginHandoff) -> None:
        """Ends a turn that the plugin has not ended in time."""
        pod = await self._refresh(turn)
        if pod and turn.stage is Stage.OPEN and "deletionTimestamp" not in pod["metadata"]:
            if not await self._evict(turn, pod):
                await self._stall(turn, pod)
                await turn.reach(Stage.ANSWERED)
            pod = await self._refresh(turn)
        if pod:
            await self._answer_for_plugin(turn, pod)

    async def _evict(self, turn: PluginHandoff, pod: Json) -> bool:
        """False if that would do harm, or is refused."""
        async with self._evicting:
            try:
                if not await can_evict(self._kube, pod):
                    return False
                await evict(self._kube, [turn])
            except ApiError as error:
                if not 400 <= error.status < 500:
                    raise
                log.warning("cannot evict %s/%s: %s", turn.namespace, turn.name, error)
                return False
        log.warning("evicted %s/%s: node %s did not allocate its cards", turn.namespace, turn.name, turn.node)
        return True

    async def _stall(self, turn: PluginHandoff, pod: Json) -> None:
        if STALLED not in pod["metadata"]["annotations"]:
            await self._annotate(turn, pod, {STALLED: rfc3339(time.time())})
        if not turn.stalled.done():
            turn.stalled.set_result(None)
        await self._free_lock(turn)
        message = (
            f"Node {turn.node} has not allocated the cards of {turn.namespace}/{turn.name}, and Huddle cannot "
            "evict the pod without harm. It keeps its share, and no other pod is given cards on that node: "
            "check the node's kubelet and device plugin, or delete the pod and create it again"
        )
        log.warning("%s", message)
        await events.post(self._kube, pod, "stalled", "AllocationStalled", message, warning=True)

    async def _answer_for_plugin(self, turn: PluginHandoff, pod: Json) -> None:
        """Leaves no pod `allocating`: it would hold its share, and a plugin could take it for the next."""
        changes: Json = {STALLED: None} if STALLED in pod["metadata"].get("annotations", ()) else {}
        if unanswered := bind_phase(pod, turn.dialect) == ALLOCATING:
            changes[turn.dialect.keys.bind_phase] = (
                SUCCESS if was_admitted(pod) and not has_ended(pod) else FAILED
            )
        if changes:
            await self._annotate(turn, pod, changes)
        if unanswered:
            turn.advance(Stage.OVER)

    async def _annotate(self, turn: PluginHandoff, pod: Json, annotations: Json) -> None:
        """Fails if the pod has changed since it was read."""
        change = {"resourceVersion": pod["metadata"]["resourceVersion"], "annotations": annotations}
        await self._kube.patch(PODS, turn.namespace, turn.name, {"metadata": change})

    async def _free_lock(self, turn: PluginHandoff) -> None:
        key, may_wait = turn.dialect.keys.lock, turn.stage is Stage.ANSWERED
        while node := await self._kube.get(NODES, None, turn.node):
            lock = node_lock.read(node, key)
            if lock is None or (lock.namespace, lock.pod) != (turn.namespace, turn.name):
                return
            if may_wait:
                may_wait = False
                await turn.reach(Stage.OVER, UNLOCK_SECONDS)
            elif await node_lock.write(self._kube, node, key, None):
                return
