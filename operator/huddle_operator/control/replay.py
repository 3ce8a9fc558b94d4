"""Reads the stored Gangs into a new leader's cache, without trusting them.

Where the admission policies are missing, a tenant with a broad Role can write the Gangs of its namespace.
Whatever cannot be true is left out here, before any planning pass can act on it.
"""

import asyncio
import logging
from collections import Counter

from huddle_operator import clock
from huddle_operator.api import gang as api
from huddle_operator.api import values
from huddle_operator.api.reservation import Reservation
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.control.refresh import refresh
from huddle_operator.control.victims import describe_refusal, refused_victims
from huddle_operator.errors import InputError
from huddle_operator.gangs import records
from huddle_operator.gangs.records import GangRecord
from huddle_operator.raw import Json, describe, dig

log = logging.getLogger(__name__)

#: A namespace's assignments together may weigh as much as the largest one, and this much for each pod.
_WEIGHT_PER_POD = 8192
_HEAVY = 100_000  # an assignment that weighs more is unpacked in a thread


class Replay:
    """Call `read` for each Gang, and then `restore_victims` once."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._pods = Counter(pod.namespace for pod in cache.pods.values())
        self._spent: Counter[str] = Counter()  # the weight unpacked so far, by namespace
        self._victims: dict[str, list[api.Victim]] = {}  # by gang key

    async def read(self, obj: Json) -> api.GangStatus | None:
        """Put the Gang's record in the cache. Return the status as it is stored, or None if it is unreadable."""
        key, namespace = records.gang_key(obj), obj["metadata"]["namespace"]
        try:
            record = await self._record(obj)
            stored = record.status
        except InputError as error:
            log.warning("%s; the gang is planned anew", error, extra={"gang": key})
            record, stored = GangRecord(), None
        self._victims[key] = record.status.victims
        if record.status.victims:
            record.update(victims=[])  # so that no pod counts as leaving before the check
            record.may_move = frozenset()  # the approval was used up in choosing them
        self._correct(record, namespace)
        self._cache.records[key] = record
        self._cache.touch(key)
        await clock.sleep(0)
        return stored

    async def _record(self, obj: Json) -> GangRecord:
        namespace = obj["metadata"]["namespace"]
        if self._spent[namespace] > api.MAX_ASSIGNMENT_WEIGHT + _WEIGHT_PER_POD * self._pods[namespace]:
            raise InputError(f"{describe(obj)}: the Gangs of its namespace are too large for its few pods")
        weight = api.weight_of(dig(obj, "status", "assignment") or "")
        self._spent[namespace] += weight
        if weight > _HEAVY:
            return await asyncio.to_thread(records.record_from, obj)
        return records.record_from(obj)

    def _correct(self, record: GangRecord, namespace: str) -> None:
        """Take the gang out of a reservation that is not for it, and stop a hold's clock from running ahead."""
        reservation = self._cache.store.models(Reservation).get(record.status.reservation)
        if reservation and namespace not in reservation.spec.namespaces:
            record.update(reservation="")
        if hold := record.status.hold:
            now, times = clock.now(), {"since": hold.since, "renewed": hold.renewed}
            ahead = [name for name, text in times.items() if values.timestamp(text) > now]
            record.update(hold=hold.model_copy(update=dict.fromkeys(ahead, values.rfc3339(now))))

    async def restore_victims(self, approvals: dict[str, frozenset[str]]) -> None:
        """Give each record back the victims that it may evict. `approvals` are the approved moves, by gang."""
        cache = self._cache
        named = {key: cache.live_pods(v.uid for v in victims) for key, victims in self._victims.items()}
        for key, pods in named.items():
            if not pods:
                continue
            await refresh(cache)
            refused = await refused_victims(cache, key, pods, approvals.get(key, ()))
            if refused:
                log.warning("%s", describe_refusal(pods, refused), extra={"gang": key})
            kept = (pod for pod in pods if pod.uid not in refused)
            cache.records[key].update(
                victims=[api.Victim(namespace=pod.namespace, name=pod.name, uid=pod.uid) for pod in kept]
            )
            cache.touch(key)
