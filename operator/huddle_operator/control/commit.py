"""Carries out a decision whose room is already held: record, stop the victims, then pin and ungate.

A gang has one commit at a time, and is not planned meanwhile. Every step can be repeated, so after a crash
the planner finds the gang held and simply commits it again.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from huddle_operator import clock
from huddle_operator.api.gang import Victim
from huddle_operator.control import metrics
from huddle_operator.control.device_handoff.handoffs import PluginHandoffs
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs.gang_objects import GangObjects
from huddle_operator.control.stopping.stopper import Stopper, few_at_a_time
from huddle_operator.control.victims import describe_refusal, refused_victims
from huddle_operator.errors import InputError
from huddle_operator.gangs.seats import is_live
from huddle_operator.kube.client import ApiError
from huddle_operator.kube.lease import LeaseLost
from huddle_operator.kube.resources import PODS
from huddle_operator.raw import Json
from huddle_operator.read.pins import release_patch, reservation_toleration
from huddle_operator.read.pods import PodRecord
from huddle_operator.report.plan import release_annotations
from huddle_placement.model.gang import Pod, PodPlacement

log = logging.getLogger(__name__)

Release = tuple[PodRecord, Pod, PodPlacement]

_PATCHES_AT_ONCE = 32  # more only queue at the API server
_ATTEMPTS = 6  # of a pin; one that fails for longer is reported, and makes way for other gangs
_RETRY_SECONDS = 5.0  # after a refusal that asking again at once would not cure


class Commits:
    def __init__(self, leader: Leader, objects: GangObjects, handoffs: PluginHandoffs) -> None:
        self._leader, self._objects, self._handoffs = leader, objects, handoffs
        self._patching = asyncio.Semaphore(_PATCHES_AT_ONCE)
        self._pinner = replace(leader.kube, attempts=_ATTEMPTS)
        self.busy = leader.watches.committing
        self.stopper = Stopper(leader)

    def prepare(self, key: str) -> None:
        """Keep the gang from being planned, and its record from being stored, until its commit does so."""
        self.busy.add(key)
        self._objects.withheld.add(key)

    def finish(self, key: str) -> None:
        """Let the gang be planned and stored again."""
        self._objects.withheld.discard(key)
        self.busy.discard(key)
        self._leader.cache.touch(key)
        self._leader.wake()

    def start(
        self,
        key: str,
        releases: list[Release],
        undo: Callable[[], None] | None = None,
        *,
        pin_first: bool = False,
        stopped: Sequence[str] = (),
    ) -> None:
        """Commit the gang's record in the background.

        `undo` takes back a new decision that fails before the commit point. With `pin_first` the record is
        not stored, and the pin of the gang's only pod is the commit point. `stopped` are other gangs whose
        records say that this one stops them. Those are stored first, and are not planned meanwhile either.
        """
        for each in (*stopped, key):
            self.prepare(each)
        self._leader.spawn(self._run(key, releases, undo, pin_first, stopped))

    async def catch_up(self) -> None:
        """Return once every record and pin that is waiting for its turn has been sent."""
        await self._objects.catch_up()
        async with self._patching:
            pass

    def pending_victims(self, key: str) -> list[Victim]:
        cache = self._leader.cache
        victims = cache.records[key].status.victims if key in cache.records and not cache.shadow else []
        staying = {pod.uid for pod in cache.live_pods(v.uid for v in victims) if math.isinf(pod.deleted_at)}
        return [victim for victim in victims if victim.uid in staying]

    async def _run(
        self,
        key: str,
        releases: list[Release],
        undo: Callable[[], None] | None,
        pin_first: bool,
        stopped: Sequence[str],
    ) -> None:
        leader = self._leader

        async def store() -> None:
            nonlocal undo
            self._objects.withheld.difference_update(stopped)
            await few_at_a_time(map(self._objects.commit, stopped))
            self._objects.withheld.discard(key)
            await self._objects.commit(key)  # the commit point
            undo = None

        try:
            if not pin_first:
                victims = await self._allowed_victims(key, fresh=undo is not None)
                why = dict(leader.cache.records[key].disturbances) if victims else {}
                await self.stopper.stop(key, victims, why, after_checks=store)
            await self._release_all(releases)
            leader.refusals.pop(key, None)
        except LeaseLost:
            raise
        except Exception as error:
            if undo and not pin_first:  # a pin that was not answered may have got through
                undo()
            await self._failed(key, error)
        for each in (*stopped, key):
            self.finish(each)

    async def _failed(self, key: str, error: Exception) -> None:
        """Report a failed commit, and return when the gang may be planned again."""
        if not isinstance(error, ApiError | InputError):
            self._leader.fail(key, error, "committing this gang's placement")
            return
        metrics.WRITE_ERRORS.inc()
        log.warning("the commit was refused, and will be tried again: %s", error, extra={"gang": key})
        self._leader.refusals[key] = str(error)
        self._objects.withheld.discard(key)
        self._leader.cache.touch(key)
        self._leader.wake()
        await clock.sleep(_RETRY_SECONDS)

    async def _allowed_victims(self, key: str, *, fresh: bool) -> list[PodRecord]:
        """Return the pods that the gang has yet to evict, and drop from its record those that it may not.

        A `fresh` decision is one that has not been stored. The guards have only just allowed its victims.
        """
        cache = self._leader.cache
        if not self.pending_victims(key):
            return []
        record, approved = cache.records[key], self._objects.approvals.get(key, frozenset())
        victims = cache.live_pods(victim.uid for victim in record.status.victims)
        chosen = {pod.uid for pod in victims} - self._objects.stored_victims(key) if fresh else set()
        admitted = {pod.holder for pod in victims if pod.uid in chosen}
        if refused := await refused_victims(cache, key, victims, approved, admitted):
            record.update(victims=[victim for victim in record.status.victims if victim.uid not in refused])
            cache.touch(key)
            log.warning("%s", describe_refusal(victims, refused), extra={"gang": key})
        return [pod for pod in victims if pod.uid not in refused and math.isinf(pod.deleted_at)]

    async def _release_all(self, releases: list[Release]) -> None:
        """Pin and ungate the pods. A pin cannot be undone, so none is sent once the plan is known to fail."""
        if not all(self._possible(record, spot) for record, _, spot in releases):
            return
        errors: list[Exception] = []
        share = asyncio.Semaphore(_PATCHES_AT_ONCE)  # so that other gangs' pins do not queue behind all these

        async def pin(record: PodRecord, pod: Pod, spot: PodPlacement) -> bool:
            async with share, self._patching:
                try:
                    return not errors and self._possible(record, spot) and await self._pin(record, pod, spot)
                except Exception as error:
                    errors.append(error)  # before the next pod is let in
                    raise

        async def release(record: PodRecord, pod: Pod, spot: PodPlacement) -> None:
            if (node := self._leader.cache.cluster.node(spot.node)) and record.raw:
                try:
                    await self._handoffs.hand_over(
                        record.raw, pod.shape.card_requests, node, partial(pin, record, pod, spot)
                    )
                except Exception as error:
                    errors.append(error)

        async with asyncio.TaskGroup() as tasks:
            for number, each in enumerate(releases, 1):
                tasks.create_task(release(*each))
                if number % _PATCHES_AT_ONCE == 0:
                    await clock.sleep(0)
        if errors:
            raise errors[0]

    def _possible(self, record: PodRecord, spot: PodPlacement) -> bool:
        cache = self._leader.cache
        pod, node = cache.pods.get(record.uid), cache.cluster.node(spot.node)
        return bool(pod and is_live(pod, ()) and node and node.ready and not node.cordoned)

    async def _pin(self, record: PodRecord, pod: Pod, spot: PodPlacement) -> bool:
        """Return whether the pod is now pinned. If not, the pod has changed, and the planner looks again."""
        kube, cache = self._pinner, self._leader.cache
        assert record.raw is not None
        annotations = release_annotations(cache, record, pod, spot, clock.now())
        name = cache.records[record.holder].status.reservation if record.holder in cache.records else ""
        tolerations = [reservation_toleration(name)] if name else []

        def release_patch_for(obj: Json) -> list[Json] | None:
            gates = cache.scope.gates_of(obj)
            return release_patch(obj, gates, spot.node, annotations, tolerations) if gates else None

        patch = release_patch_for(record.raw) or []
        try:
            after = await kube.patch(PODS, record.namespace, record.name, patch)
        except ApiError as error:
            if error.status not in (404, 409, 422):
                raise
            found = await kube.get(PODS, record.namespace, record.name)
            if found is None or found["metadata"]["uid"] != record.uid:
                cache.remove({"kind": "Pod", "metadata": {"uid": record.uid}})
                return False
            if error.status == 422 and release_patch_for(found) == patch:  # the patch itself is refused
                raise
            after = found  # an unanswered try may have got through
        if record.uid in cache.pods and cache.pods[record.uid].gated:
            cache.apply(after, clock.now())  # sooner than the watch, so that it is never planned twice
        return not cache.scope.gates_of(after)
