"""Carries out a decision whose room is already held: record, evict, then pin and ungate.

A gang has one commit at a time, and is not planned meanwhile. Every step can be repeated, so after a crash
the planner finds the gang held and simply commits it again.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from huddle_operator.api.gang import Victim
from huddle_operator.control import metrics
from huddle_operator.control.gang_objects import GangObjects
from huddle_operator.control.handshake import Handshakes
from huddle_operator.control.leader import Leader
from huddle_operator.errors import InputError
from huddle_operator.kube.client import ApiError
from huddle_operator.kube.resources import PODS
from huddle_operator.raw import Json
from huddle_operator.translate.pins import release_patch, reservation_toleration
from huddle_operator.translate.pods import PodRecord
from huddle_operator.translate.report import release_annotations
from huddle_operator.translate.seats import is_live
from huddle_placement.gang import Pod, Spot

log = logging.getLogger(__name__)

Release = tuple[PodRecord, Pod, Spot]

_PATCHES_AT_ONCE = 32  # more only queue at the API server
_ATTEMPTS = 6  # of a pin; one that fails for longer is reported, and makes way for other gangs
_RETRY_SECONDS = 5.0  # after a refusal that asking again at once would not cure


class Commits:
    def __init__(self, leader: Leader, objects: GangObjects, handshakes: Handshakes) -> None:
        self._leader, self._objects, self._handshakes = leader, objects, handshakes
        self._patching = asyncio.Semaphore(_PATCHES_AT_ONCE)
        self._pinner = replace(leader.kube, attempts=_ATTEMPTS)
        self.busy = leader.mirror.committing
        #: Why the last commit of a gang failed, until one succeeds.
        self.refusals: dict[str, str] = {}

    def start(self, key: str, releases: list[Release], undo: Callable[[], None] | None = None) -> None:
        """`undo` takes a new decision back, if it fails before the commit point."""
        self.busy.add(key)
        self._objects.withheld.add(key)
        self._leader.spawn(self._run(key, releases, undo))

    def pending_victims(self, key: str) -> list[Victim]:
        world = self._leader.world
        victims = world.records[key].status.victims if key in world.records and not world.shadow else []
        staying = {pod.uid for pod in world.live_pods(v.uid for v in victims) if math.isinf(pod.deleted_at)}
        return [victim for victim in victims if victim.uid in staying]

    async def _run(self, key: str, releases: list[Release], undo: Callable[[], None] | None) -> None:
        kube, victims = self._leader.kube, self.pending_victims(key)
        try:
            if undo:
                for victim in victims:
                    await kube.evict(victim.namespace, victim.name, victim.uid, dry_run=True)
            self._objects.withheld.discard(key)
            await self._objects.save(key)  # the commit point
            undo = None
            for victim in victims:
                await kube.evict(victim.namespace, victim.name, victim.uid)
                metrics.EVICTIONS.inc()
                self._leader.world.mark_evicted(victim.uid)
            await self._release_all(releases)
            self.refusals.pop(key, None)
        except (ApiError, InputError) as error:
            metrics.WRITE_ERRORS.inc()
            log.warning("the commit was refused, and will be tried again: %s", error, extra={"gang": key})
            if undo:
                undo()
            self.refusals[key] = str(error)
            self._objects.withheld.discard(key)
            self._leader.world.touch(key)
            self._leader.wake()
            await asyncio.sleep(_RETRY_SECONDS)
        self.busy.discard(key)
        self._leader.world.touch(key)
        self._leader.wake()

    async def _release_all(self, releases: list[Release]) -> None:
        """A pin is for good, so none is begun for a plan that is known to have failed."""
        if not all(self._possible(record, spot) for record, _, spot in releases):
            return
        errors: list[Exception] = []

        async def pin(record: PodRecord, pod: Pod, spot: Spot) -> bool:
            async with self._patching:
                try:
                    return not errors and self._possible(record, spot) and await self._pin(record, pod, spot)
                except Exception as error:
                    errors.append(error)  # before the next pod is let in
                    raise

        async def release(record: PodRecord, pod: Pod, spot: Spot) -> None:
            if (node := self._leader.world.cluster.node(spot.node)) and record.raw:
                await self._handshakes.around(
                    record.raw, pod.shape.asks, node, partial(pin, record, pod, spot)
                )

        for result in await asyncio.gather(*(release(*each) for each in releases), return_exceptions=True):
            if isinstance(result, BaseException):
                raise result

    def _possible(self, record: PodRecord, spot: Spot) -> bool:
        world = self._leader.world
        pod, node = world.pods.get(record.uid), world.cluster.node(spot.node)
        return bool(pod and is_live(pod, ()) and node and node.ready and not node.cordoned)

    async def _pin(self, record: PodRecord, pod: Pod, spot: Spot) -> bool:
        """Says whether it pinned the pod. If not, the pod has changed, and the planner looks again."""
        kube, world = self._pinner, self._leader.world
        assert record.raw is not None
        annotations = release_annotations(world, record, pod, spot, time.time())
        name = world.records[record.holder].status.reservation if record.holder in world.records else ""
        tolerations = [reservation_toleration(name)] if name else []

        def release_patch_for(obj: Json) -> list[Json] | None:
            gates = world.scope.gates_of(obj)
            return release_patch(obj, gates, spot.node, annotations, tolerations) if gates else None

        patch = release_patch_for(record.raw) or []
        try:
            after = await kube.patch(PODS, record.namespace, record.name, patch)
        except ApiError as error:
            if error.status not in (404, 409, 422):
                raise
            found = await kube.get(PODS, record.namespace, record.name)
            if found is None or found["metadata"]["uid"] != record.uid:
                world.remove({"kind": "Pod", "metadata": {"uid": record.uid}})
                return False
            if error.status == 422 and release_patch_for(found) == patch:  # the patch itself is refused
                raise
            after = found  # an unanswered try may have got through
        if record.uid in world.pods and world.pods[record.uid].gated:
            world.apply(after, time.time())  # sooner than the watch, so that it is never planned twice
        return not world.scope.gates_of(after)
