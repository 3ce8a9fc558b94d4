"""Hands pods that share cards to the device plugins, one pod at a time on each node.

The kubelet does not tell a plugin which pod it is admitting, so two pods released together could swap
cards. A hand-off prevents that: Huddle locks the node, releases one pod, and waits for the plugin's answer.
Each hand-off has a task that waits for its end and tidies up. All its state is in annotations, so `observe`
finds it again after a restart.

If the plugin does not answer in time, the pod is evicted where that is harmless. Otherwise the hand-off is
stalled. The lock is then freed, but the pod may still be admitted at any moment. So it keeps its share, and
no other pod is given cards on its node.
"""

import asyncio
import itertools
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from weakref import WeakValueDictionary

from huddle_operator import clock
from huddle_operator.api.values import rfc3339
from huddle_operator.control.device_handoff import node_lock
from huddle_operator.control.device_handoff.harmless import can_evict
from huddle_operator.control.device_handoff.node_lock import Lock
from huddle_operator.control.device_handoff.stages import (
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


class PluginHandoffs:
    """Starts hand-offs, and follows each to its end."""

    def __init__(self, kube: Kube, lock_seconds: float = LOCK_SECONDS) -> None:
        self._kube, self._lock_seconds = kube, lock_seconds
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by node
        self._handoffs: dict[str, PluginHandoff] = {}  # by the pod's UID
        self._tasks: defaultdict[str, dict[asyncio.Task[None], PluginHandoff]] = defaultdict(dict)  # by node
        self._evicting = asyncio.Lock()  # two pods of a Job must not both count on its last retry

    async def hand_over(
        self, pod: Json, asks: Sequence[CardRequest], node: Node, release: Callable[[], Awaitable[bool]]
    ) -> None:
        """Wait until the node is free for a hand-off, lock it, and call `release`.

        This returns without waiting for the plugin. A pod that asks for no cards is released at once.
        Raises InputError if an earlier hand-off on the node has stalled.
        """
        if not asks:
            await release()
            return
        dialect, uid = DIALECTS[asks[0].family], pod["metadata"]["uid"]
        async with self._queues.setdefault(node.name, asyncio.Lock()):
            await self._take_lock(pod, dialect, node.name)
            handoff = self._handoffs[uid] = PluginHandoff.starting(pod, dialect, node.name)
            try:
                await release()
            finally:
                self._follow(handoff)

    def observe(self, pod: Json, deleted: bool) -> None:
        """Advance the pod's hand-off, or start following one that is under way. Call it for every pod event."""
        if self._handoffs and (handoff := self._handoffs.get(pod["metadata"]["uid"])):
            handoff.advance(Stage.OVER if deleted else stage_of(pod, handoff.dialect))
        elif not deleted and (dialect := dialect_of(pod)):
            handoff = PluginHandoff.under_way(pod, dialect)
            unanswered = (
                handoff.ours and handoff.stage is Stage.OVER and bind_phase(pod, dialect) == ALLOCATING
            )
            if handoff.node and (handoff.stage in (Stage.OPEN, Stage.ANSWERED) or unanswered):
                self._follow(handoff)

    async def close(self) -> None:
        """Stop following the hand-offs. The next leader finds them again."""
        tasks = [task for tasks in self._tasks.values() for task in tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    # Beginning a hand-off

    async def _take_lock(self, pod: Json, dialect: Dialect, name: str) -> None:
        meta, key = pod["metadata"], dialect.keys.lock
        first_seen: dict[Lock, float] = {}
        for attempt in itertools.count():
            await self._wait_for_handoffs(name)
            node = await self._kube.get(NODES, None, name)
            if node is None:  # released all the same, the pod is repaired like any whose node is lost
                return
            node = await self._publish(node, share_resources(pod))
            held = node_lock.read(node, key)
            taken = held and await self._stands(held, first_seen.setdefault(held, clock.now()), dialect)
            if name in self._tasks:
                continue
            mine = Lock(clock.now(), meta["namespace"], meta["name"])
            if not taken and await node_lock.write(self._kube, node, key, mine):
                return
            await clock.sleep(pause(attempt))  # no pod event tells when another scheduler lets go

    async def _wait_for_handoffs(self, node: str) -> None:
        while handoffs := self._tasks.get(node):
            for handoff in handoffs.values():
                if handoff.stalled.done() and handoff.stage is Stage.OPEN:
                    raise InputError(
                        f"node {node} has yet to allocate the cards of {handoff.namespace}/{handoff.name}"
                    )
            stalls = (handoff.stalled for handoff in handoffs.values() if not handoff.stalled.done())
            await asyncio.wait([*handoffs, *stalls], return_when=asyncio.FIRST_COMPLETED)

    async def _publish(self, node: Json, resources: set[str]) -> Json:
        """Return the node, having made it list these share resources so that kube-scheduler binds the pod.

        The plugins advertise only a count of cards. A kubelet that registers anew sets the rest to 0.
        """
        listed = dig(node, "status", "allocatable") or {}
        missing = {name: PLENTY for name in resources if listed.get(name, "0") == "0"}
        if not missing:
            return node
        patch = {"status": {"capacity": missing, "allocatable": missing}}
        return await self._kube.patch(NODES, None, node["metadata"]["name"], patch, "status")

    async def _stands(self, lock: Lock, first_seen: float, dialect: Dialect) -> bool:
        """Return whether a lock must be respected, because its holder may still need it."""
        if clock.now() - min(lock.since or first_seen, first_seen) >= self._lock_seconds:
            return False
        if not lock.pod:
            return True
        holder = await self._kube.get(PODS, lock.namespace, lock.pod)
        if holder is None or dig(holder, "spec", "schedulingGates"):  # gated: locked just before a crash
            return False
        stage = stage_of(holder, dialect)
        if stage is Stage.ANSWERED:
            return clock.now() - first_seen < UNLOCK_SECONDS
        if stage is Stage.OVER:
            self.observe(holder, deleted=False)  # it may have ended unanswered, and unseen by the watch
        return stage is not Stage.OVER

    # Ending a hand-off

    def _follow(self, handoff: PluginHandoff) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            if self._handoffs.get(handoff.uid) is handoff:
                del self._handoffs[handoff.uid]
            del self._tasks[handoff.node][task]
            if not self._tasks[handoff.node]:
                del self._tasks[handoff.node]

        self._handoffs[handoff.uid] = handoff
        task = asyncio.create_task(self._see_through(handoff), name=f"hand-off of {handoff.name}")
        task.add_done_callback(forget)
        self._tasks[handoff.node][task] = handoff

    async def _see_through(self, handoff: PluginHandoff) -> None:
        for attempt in itertools.count():
            try:
                if handoff.stage is Stage.UNRELEASED:  # a release may fail yet take effect, or be a repeat
                    await self._refresh(handoff)
                if handoff.stage is not Stage.UNRELEASED:
                    await handoff.reach(Stage.ANSWERED, handoff.began + self._lock_seconds - clock.now())
                    if handoff.ours and (handoff.stage is not Stage.ANSWERED or handoff.stalled.done()):
                        await self._settle(handoff)
                if handoff.ours:
                    await self._free_lock(handoff)
                return
            except HuddleError as error:
                level = logging.WARNING if attempt == 3 else logging.DEBUG
                log.log(
                    level, "cannot end the hand-off of %s/%s yet: %s", handoff.namespace, handoff.name, error
                )
                await clock.sleep(pause(attempt))

    async def _refresh(self, handoff: PluginHandoff) -> Json | None:
        pod = await self._kube.get(PODS, handoff.namespace, handoff.name)
        pod = pod if pod and pod["metadata"]["uid"] == handoff.uid else None
        handoff.advance(stage_of(pod, handoff.dialect) if pod else Stage.OVER)
        return pod

    async def _settle(self, handoff: PluginHandoff) -> None:
        """End a hand-off that the plugin has not ended in time, by evicting the pod or waiting on."""
        pod = await self._refresh(handoff)
        if pod and handoff.stage is Stage.OPEN and "deletionTimestamp" not in pod["metadata"]:
            if not await self._evict(handoff, pod):
                await self._stall(handoff, pod)
                await handoff.reach(Stage.ANSWERED)
            pod = await self._refresh(handoff)
        if pod:
            await self._answer_for_plugin(handoff, pod)

    async def _evict(self, handoff: PluginHandoff, pod: Json) -> bool:
        """Evict the pod. Return False if that would do harm, or is refused."""
        async with self._evicting:
            try:
                if not await can_evict(self._kube, pod):
                    return False
                await evict(self._kube, [handoff])
            except ApiError as error:
                if not 400 <= error.status < 500:
                    raise
                log.warning("cannot evict %s/%s: %s", handoff.namespace, handoff.name, error)
                return False
        log.warning(
            "evicted %s/%s: node %s did not allocate its cards", handoff.namespace, handoff.name, handoff.node
        )
        return True

    async def _stall(self, handoff: PluginHandoff, pod: Json) -> None:
        if STALLED not in pod["metadata"]["annotations"]:
            await self._annotate(handoff, pod, {STALLED: rfc3339(clock.now())})
        if not handoff.stalled.done():
            handoff.stalled.set_result(None)
        await self._free_lock(handoff)
        message = (
            f"Node {handoff.node} has not allocated the cards of {handoff.namespace}/{handoff.name}, and Huddle cannot "
            "evict the pod without harm. It keeps its share, and no other pod is given cards on that node: "
            "check the node's kubelet and device plugin, or delete the pod and create it again"
        )
        log.warning("%s", message)
        await events.post(self._kube, pod, "stalled", "AllocationStalled", message, warning=True)

    async def _answer_for_plugin(self, handoff: PluginHandoff, pod: Json) -> None:
        """Set the bind phase that the plugin did not set.

        A pod left `allocating` would keep its share, and a plugin could mistake it for the next pod.
        """
        changes: Json = {STALLED: None} if STALLED in pod["metadata"].get("annotations", ()) else {}
        if unanswered := bind_phase(pod, handoff.dialect) == ALLOCATING:
            changes[handoff.dialect.keys.bind_phase] = (
                SUCCESS if was_admitted(pod) and not has_ended(pod) else FAILED
            )
        if changes:
            await self._annotate(handoff, pod, changes)
        if unanswered:
            handoff.advance(Stage.OVER)

    async def _annotate(self, handoff: PluginHandoff, pod: Json, annotations: Json) -> None:
        """Change the pod's annotations. Raises ApiError if the pod has changed since it was read."""
        change = {"resourceVersion": pod["metadata"]["resourceVersion"], "annotations": annotations}
        await self._kube.patch(PODS, handoff.namespace, handoff.name, {"metadata": change})

    async def _free_lock(self, handoff: PluginHandoff) -> None:
        key, may_wait = handoff.dialect.keys.lock, handoff.stage is Stage.ANSWERED
        while node := await self._kube.get(NODES, None, handoff.node):
            lock = node_lock.read(node, key)
            if lock is None or (lock.namespace, lock.pod) != (handoff.namespace, handoff.name):
                return
            if may_wait:
                may_wait = False
                await handoff.reach(Stage.OVER, UNLOCK_SECONDS)
            elif await node_lock.write(self._kube, node, key, None):
                return
