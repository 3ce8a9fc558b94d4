"""Asks an autoscaler for nodes for the gangs that lack them, and deletes each request that is no longer needed.

It runs beside the planner, in rounds, and calls the API server only while some gang asks or is due to. The Gang
is written before the request is created, so the next leader finds every request and makes no second one.
"""

import asyncio
import logging
import math
from contextlib import suppress
from dataclasses import dataclass, replace

from huddle_operator import clock
from huddle_operator.api import names, values
from huddle_operator.api.gang import NodeRequest
from huddle_operator.api.policy import AutoscaleSpec, PlacementPolicy
from huddle_operator.cache.snapshot import snapshot_for
from huddle_operator.control.autoscale import objects
from huddle_operator.control.autoscale.progress import advance, failed, needs_objects
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs import events
from huddle_operator.control.outputs.gang_objects import GangObjects
from huddle_operator.gangs.orders import autoscale_for, lacks_room
from huddle_operator.gangs.state import GangState
from huddle_operator.kube import discovery
from huddle_operator.kube.client import ApiError
from huddle_operator.kube.lease import LeaseLost
from huddle_operator.kube.resources import Resource
from huddle_operator.kube.slices import sliced
from huddle_operator.raw import Json
from huddle_operator.report.asking import PROVEN, ask, blocked
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Reason, Waiting
from huddle_placement.rules.ordered_nodes import deliveries

log = logging.getLogger(__name__)

_TICK, _RETRY = 1.0, 30.0  # seconds
_REST_RATIO = 4
#: The objects of each request, by its namespace and name.
_Found = dict[tuple[str, str], list[tuple[Resource, Json]]]


@dataclass(slots=True)
class _Candidate:
    gang: Gang
    since: float  # when its wait began
    tried: float = -math.inf


class Buyer:
    def __init__(self, leader: Leader, gangs: GangObjects) -> None:
        self._leader, self._cache, self._gangs = leader, leader.cache, gangs
        self._kube = replace(leader.kube, attempts=3)
        self._candidates: dict[str, _Candidate] = {}  # the gangs that may ask, and are proven to lack room
        self._held: dict[str, tuple[str, ...]] = {}  # the nodes that each starving gang holds
        self._open: set[str] = set()  # the gangs that have a request
        self._over_limit: set[str] = set()  # those of them that have since come to their team's limit
        self._untidy = False  # whether there may be objects that no open request needs
        self._more = asyncio.Event()

    def note(self, gang_state: GangState, waiting: Waiting) -> None:
        """Take note that a gang waits."""
        gang = waiting.gang
        self._held.pop(gang.key, None)
        self._held |= {gang.key: waiting.held_nodes} if waiting.held_nodes else {}
        over = waiting.reason is Reason.OVER_LIMIT and gang.key in self._open
        (self._over_limit.add if over else self._over_limit.discard)(gang.key)
        if waiting.reason in PROVEN and self._may_ask(gang_state):
            since = clock.now() if gang.repair else gang.created
            self._candidates.setdefault(gang.key, _Candidate(gang, since)).gang = gang
            self._more.set()
        else:
            self._candidates.pop(gang.key, None)
            if (
                (request := self._request(gang.key))
                and request.phase == "Blocked"
                and not self._terms(gang_state)
            ):
                self._record(gang.key, None)

    async def run(self) -> None:
        async for key in sliced(list(self._cache.records)):
            if request := self._request(key):
                self._open |= {key} if request.is_open else set()
                self._untidy = True
        self._untidy |= any(p.spec.autoscale for p in self._cache.store.models(PlacementPolicy).values())
        while True:
            if not (self._open or self._candidates or self._untidy):
                self._more.clear()
                await self._more.wait()
            await self._leader.watches.until_current()
            began = clock.elapsed()
            pause = await self._round()
            await clock.sleep(max(pause, min(_REST_RATIO * (clock.elapsed() - began), _RETRY)))

    async def _round(self) -> float:
        """Return how long to pause."""
        try:
            if self._open or self._untidy:
                found = await self._list()
                await self._follow(found)
                await self._tidy(found)
        except ApiError as error:
            log.warning("cannot follow the requests for nodes: %s", error)
            return _TICK if error.transient else _RETRY
        except LeaseLost:
            raise
        except Exception as error:
            self._cache.failures.report("", error, "following the requests for nodes")
            return _RETRY
        if candidate := await self._next():
            candidate.tried = clock.now()
            await self._try(candidate.gang)
        return _TICK

    # Following

    async def _list(self) -> _Found:
        found: _Found = {}
        kinds = [await self._installed(kind) for kind in (objects.REQUESTS, objects.BUFFERS)]
        for kind in filter(None, (*kinds, objects.POD_TEMPLATES)):
            for obj in await self._kube.items(kind, labelSelector=names.REQUEST):
                meta = obj["metadata"]
                if meta["name"].startswith(names.REQUEST_PREFIX):
                    found.setdefault((meta["namespace"], meta["labels"][names.REQUEST]), []).append(
                        (kind, obj)
                    )
        return found

    async def _follow(self, found: _Found) -> None:
        snapshot = snapshot_for(self._cache, ())
        delivered = {each.gang.key: each for each in await asyncio.to_thread(deliveries, snapshot)}
        for key in sorted(self._open):
            request, state = self._request(key), self._cache.gang_states.get(key)
            if not (request and request.is_open):
                self._open.discard(key)
                self._over_limit.discard(key)
            elif state and key not in self._cache.stale:
                its = [obj for _, obj in found.get((state.id.namespace, request.name), ())]
                answer = objects.answer_of(its, len(request.lacking))
                terms = None if key in self._over_limit else self._terms(state)
                facts = terms, answer, delivered.get(key), snapshot.room.cluster
                self._record(key, advance(request, state, *facts, clock.now()))

    async def _tidy(self, found: _Found) -> None:
        """Delete the objects that no request needs, once its Gang says so."""
        self._untidy = True
        needed = set()
        for key in sorted(self._open):
            if (request := self._request(key)) and needs_objects(request):
                needed.add((key.partition("/")[0], request.name))
            else:
                with suppress(ApiError):  # its namespace may be going
                    await self._gangs.commit(key)
        for (namespace, name), its in found.items():
            for kind, obj in its if (namespace, name) not in needed else ():
                await self._kube.delete(kind, namespace, obj["metadata"]["name"])
        self._untidy = False

    # Asking

    async def _next(self) -> _Candidate | None:
        """Return the gang whose turn it is. None has one until the last request's nodes are being kept."""
        cache, now, due = self._cache, clock.now(), []
        async for key, each in sliced(list(self._candidates.items())):
            state = cache.gang_states.get(key)
            if not (state and self._may_ask(state) and (terms := self._terms(state))):
                self._candidates.pop(key, None)
            elif now >= max(each.since + values.duration(terms.after), each.tried + _RETRY):
                due.append(each)
        if any(k in cache.queue and k in cache.stale and k not in cache.ordering for k in self._open):
            return None
        return min(due, key=lambda each: (each.tried, -each.gang.priority, each.gang.created), default=None)

    async def _try(self, gang: Gang) -> None:
        try:
            await self._ask(gang)
        except ApiError as error:
            log.warning("cannot ask for nodes: %s", error, extra={"gang": gang.key})
            request = self._request(gang.key)
            if request and request.is_open and not error.transient:  # else it may have got through
                self._record(gang.key, failed(request, "Refused", str(error)[:500], clock.now()))
        except LeaseLost:
            raise
        except Exception as error:
            self._cache.failures.report(gang.key, error, "asking for nodes")

    async def _ask(self, gang: Gang) -> None:
        key = gang.key
        if not ((state := self._unchanged(gang)) and (terms := self._terms(state))):
            return
        wanted = objects.kinds_for(terms)
        if not (kind := next(filter(None, [await self._installed(each) for each in wanted]), None)):
            cause = f"the cluster has no {' or '.join(each.kind for each in wanted)} API"
            self._record(key, blocked("NoAutoscaler", cause, clock.now()))
            return
        snapshot = snapshot_for(self._cache, ())
        self._held = {k: nodes for k, nodes in self._held.items() if k in self._cache.queue}
        held = {node for holder, nodes in self._held.items() if holder != key for node in nodes}
        request = await asyncio.to_thread(ask, snapshot, gang, kind.kind, held, clock.now())
        if not (state := self._unchanged(gang)):
            return
        self._record(key, request)
        if request and request.is_open:
            pod_sets = await asyncio.to_thread(objects.pod_sets, snapshot.room.cluster, state, gang, request)
            await self._gangs.commit(key)
            if (owner := self._gangs.stored_metadata(key)) and self._request(key) == request:
                for resource, obj in objects.request_objects(kind, terms, request.name, owner, pod_sets):
                    await self._create(resource, obj)
                if self._request(key) == request:
                    self._record(key, request.model_copy(update={"phase": "Requested"}))

    async def _create(self, resource: Resource, obj: Json) -> None:
        try:
            await self._kube.create(resource, obj)
        except ApiError as error:
            if error.status != 409:  # else an earlier try got through, as nobody else may use the name
                raise

    async def _installed(self, kind: Resource) -> Resource | None:
        return await discovery.find(self._kube, kind.group, kind.kind, kind.plural)

    # Records

    def _terms(self, state: GangState) -> AutoscaleSpec | None:
        return autoscale_for(state, self._cache.namespaces)

    def _request(self, key: str) -> NodeRequest | None:
        return record.status.autoscale if (record := self._cache.records.get(key)) else None

    def _may_ask(self, state: GangState) -> bool:
        request = self._request(state.id.key)
        return bool(self._terms(state)) and (not request or request.phase == "Blocked") and lacks_room(state)

    def _unchanged(self, gang: Gang) -> GangState | None:
        """Return the gang's state, or None if it has changed or has been placed since it was found to lack room."""
        state = self._cache.gang_states.get(gang.key)
        same = state and state.gang and state.gang.pods is gang.pods and self._may_ask(state)
        return state if same and gang.key not in self._leader.watches.committing else None

    def _record(self, key: str, request: NodeRequest | None) -> None:
        before, record = self._request(key), self._cache.records.get(key)
        if before and request and before.phase == "Blocked" and before.message == request.message:
            return
        if record is None or before == request:
            return
        record.update(autoscale=request)
        self._open |= {key} if request and request.is_open else set()
        self._cache.touch(key)
        self._leader.wake()
        if request and request.phase != "Requesting" and (not before or before.phase != request.phase):
            self._leader.spawn(self._announce(key, request))

    async def _announce(self, key: str, request: NodeRequest) -> None:
        log.info("%s", request.message, extra={"gang": key, "reason": request.reason})
        if meta := self._gangs.stored_metadata(key):
            about = {"apiVersion": names.API_VERSION, "kind": "Gang", "metadata": meta}
            mark = f"nodes-{request.phase.lower()}-{int(values.timestamp(request.changed_at))}"
            reason, warning = f"Autoscale{request.phase}", not request.is_open
            await events.post(self._kube, about, mark, reason, request.message, warning=warning)
