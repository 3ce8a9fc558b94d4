"""Reads the objects of any cluster as facts about gangs and nodes. It keeps only what the cluster still has."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from huddle_operator.api import names, values
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.errors import InputError
from huddle_operator.files.runs import MOST_GPUS, Host, Outcome
from huddle_operator.gangs.promises import accelerators
from huddle_operator.raw import Json, dig
from huddle_operator.read.pods import PodRecord, Scope, record_of
from huddle_operator.read.requests import requests_of
from huddle_operator.read.teams import queue_named_by
from huddle_operator.read.workloads import adapter_for
from huddle_operator.read.workloads.base import (
    GangId,
    Lookup,
    ResourceKind,
    current,
    has_succeeded,
    is_over,
    is_suspended,
    mark,
    owner_of,
)
from huddle_operator.read.workloads.table import MOST_NESTED, Entry, Table
from huddle_operator.report.usage import Meter, outage
from huddle_operator.runs.stretches import GangFacts, PodFacts
from huddle_operator.simulate.site import host_of, slowdown_text

_LONGEST_SLOWDOWN = 256  # characters
#: Volcano and KAI put every job that names no queue in one of these.
_DEFAULT_QUEUES = ("default", "default-queue")
#: A pod's conditions have one of these as a type or reason, when a scheduler or Kueue makes it give way.
_GAVE_WAY = frozenset(("PreemptionByScheduler", "EvictionByEvictionAPI", "Evict", "TerminationTarget"))


class _NoGates(Scope):
    """Reads Huddle's own pods as any others, so that the cache builds no gang."""

    def gates_of(self, pod: Json) -> list[str]:
        return []

    def lifted_gate(self, pod: Json) -> str:
        return ""


@dataclass(slots=True)
class _Pod:
    record: PodRecord  # as if it had not finished
    queue: str
    team: str  # the one that it asks for
    slowdown: str
    end: float = math.inf
    outcome: Outcome = Outcome.UNKNOWN
    gpus: float = 0.0  # the most that it was ever seen to have, as its device claims go when it ends
    deleted: bool = False


def queueing_kinds(table: Table) -> list[Entry]:
    """Return the kinds of workload that can wait in a queue before they have any pod."""
    return [e for e in table if e.suspend or e.reader == "volcano" or e.kind == "AppWrapper"]


class Sightings:
    def __init__(self, table: Table) -> None:
        self.cache = ClusterCache(_NoGates())
        self.cache.store.kinds = table
        self.changed: set[str] = set()  # the gangs of which there is news
        self._kinds = queueing_kinds(table)
        self._pods: dict[str, dict[str, _Pod]] = {}  # by gang and UID
        self._gang_of: dict[str, str] = {}  # by the UID of a pod or a workload
        self._workloads: dict[str, tuple[Entry, GangId]] = {}  # by gang
        self._meter = Meter(self.cache.cluster)

    def __contains__(self, key: object) -> bool:
        """Return whether the cluster still has a pod or the workload of this gang."""
        return key in self._pods or key in self._workloads

    # Taking in events

    def put(self, obj: Json, now: float) -> None:
        if obj["kind"] == "Pod":
            self._put_pod(obj, now)
            return
        self.cache.apply(obj, now)
        entry, meta, owner = self.cache.kinds.of(obj), obj["metadata"], owner_of(obj)
        parent = self.cache.kinds.get(*owner[:2]) if owner else None
        if entry and entry.watched and not (parent and parent.watched):  # a JobSet's Jobs are no gangs
            gang = GangId(meta["namespace"], entry.kind, meta["name"], meta["uid"] * (entry.reader != "mpi"))
            self._workloads[gang.key], self._gang_of[meta["uid"]] = (entry, gang), gang.key
            self.changed.add(gang.key)

    def drop(self, obj: Json, now: float, last_seen: float) -> None:
        """Take in a deletion. An object with no spec has vanished at some time since `last_seen`."""
        uid = obj["metadata"]["uid"]
        if obj["kind"] == "Pod" and "spec" in obj:
            self._put_pod(obj, now)
        self.cache.remove(obj)
        if (key := self._gang_of.pop(uid, None)) is None:
            return
        self.changed.add(key)
        if obj["kind"] != "Pod":
            del self._workloads[key]
            return
        pod = self._pods[key][uid]
        pod.deleted = True
        if math.isinf(pod.end) and "spec" in obj:
            pod.end, pod.outcome = min(pod.record.deleted_at, now), _outcome(obj)
        pod.end = last_seen if math.isinf(pod.end) else pod.end

    def _put_pod(self, obj: Json, now: float) -> None:
        record = record_of(obj, self.cache.scope, kinds=self.cache.kinds)
        finished = record.finished
        if finished:
            record = replace(record, finished="", requests=requests_of(obj))
        if not (accelerators(record.requests) or record.granted or record.device_claims):
            return
        if record.device_claims:  # the cache shares a claim out among the pods that use it
            self.cache.apply(obj, now)
        key = self._gang_of.setdefault(record.uid, record.holder)
        pods = self._pods.setdefault(key, {})
        known = record.uid in pods
        marks = queue_named_by(None, [obj]), mark(obj, names.TEAM), mark(obj, names.SLOWDOWN)
        pod = pods.setdefault(record.uid, _Pod(record, *marks))
        pod.record = record
        if finished and math.isinf(pod.end):
            pod.end = _finished_at(obj) or (now if known else min(record.started, now))
            pod.outcome = _outcome(obj)
        self.changed.add(key)

    def refresh(self, now: float) -> None:
        """Apply the changes to nodes, devices and Teams. Call this before reading any fact."""
        cluster = self.cache.cluster
        self.cache.refresh(now)
        if self.cache.cluster is not cluster:
            self._meter = Meter(self.cache.cluster)

    def forget(self, key: str, until: float) -> None:
        """Forget the gang's deleted pods that the file accounts for, which it does up to this time."""
        pods = self._pods.get(key, {})
        for uid in [uid for uid, pod in pods.items() if pod.deleted and not self._ran_after(pod, until)]:
            del pods[uid]
        if not pods:
            self._pods.pop(key, None)

    @staticmethod
    def _ran_after(pod: _Pod, time: float) -> bool:
        return bool(pod.gpus and pod.record.node) and _end_of(pod) > time

    # Reading facts

    def hosts(self) -> dict[str, Host]:
        """Return the nodes that have GPUs."""
        meter, levels = self._meter, self.cache.levels
        return {
            node.name: host_of(node, levels, meter.capacity(node) // 1000, in_service=not outage(node))
            for node in (self.cache.cluster.nodes if meter.unit == "GPU" else ())
            if meter.capacity(node)
        }

    def facts(self, key: str, began: float) -> GangFacts:
        """Return what is known of the gang. Pods that ended before the record `began` are left out."""
        pods = [pod for pod in self._pods.get(key, {}).values() if pod.end >= began]
        for pod in pods:
            if math.isinf(pod.end) or not pod.gpus:
                pod.gpus = max(pod.gpus, self._gpus(pod.record))
        pods = [pod for pod in pods if pod.gpus]
        if pods:
            return self._facts_of_pods(pods, self._queued(key))
        return self._queued(key) or GangFacts()

    def _facts_of_pods(self, pods: list[_Pod], queued: GangFacts | None) -> GangFacts:
        newest = max(pods, key=lambda pod: pod.record.created)  # a group's name may be used again
        record, member = newest.record, newest.record.member
        workloads = list(self._lineage((member.base or member).gang)) if member else []
        return replace(
            queued or _of_workloads(workloads),
            name=member.gang.name if member else record.name,
            team=self._team(record.namespace, newest.team, _queue_of(workloads) or newest.queue),
            slowdown=self._slowdown(newest.slowdown),
            pods=[
                PodFacts(p.gpus, p.record.created, p.record.node, p.record.started, _end_of(p), p.outcome)
                for p in pods
            ],
        )

    def _queued(self, key: str) -> GangFacts | None:
        """Return the facts of the gang's workload, if that is of a kind that can wait with no pods."""
        if key not in self._workloads:
            return None
        entry, gang = self._workloads[key]
        workloads = list(self._lineage(gang))
        facts, queue = _of_workloads(workloads), _queue_of(workloads)
        if not (workloads and queue and _is_held_back(workloads[0])):
            return facts
        adapter = adapter_for(entry, self.cache.kinds)
        roles = [r for r in adapter.expected_pods(gang, (), self._lookup(gang)).roles if r.template]
        templates = [(role.template or {}, role.size * role.times) for role in roles]
        gpus = sum(self._gpus(self._from_template(each, gang)) * count for each, count in templates)
        wanted = next((mark(each, names.TEAM) for each, _ in templates), "")
        return replace(
            facts,
            name=gang.name,
            team=self._team(gang.namespace, wanted, queue),
            queued_gpus=min(round(gpus, 3), values.LARGEST_AMOUNT),
            queued_since=_requeued_at(workloads[0]),
        )

    def _lookup(self, gang: GangId) -> Lookup:
        return lambda kind, name: self.cache.store.get(kind, gang.namespace, name)

    def _lineage(self, gang: GangId) -> Iterator[Json]:
        """Yield the gang's workload, and then each that made the one before, as far as they can queue."""
        kinds = [entry.resource for entry in self._kinds if entry.kind == gang.kind]
        name, uid = gang.workload, gang.run
        for _ in range(MOST_NESTED):
            if not (
                obj := next(filter(None, (current(self._lookup(gang), k, name, uid) for k in kinds)), None)
            ):
                return
            yield obj
            if not (owner := owner_of(obj)):
                return
            kinds, name, uid = [ResourceKind(owner.group, owner.kind, "")], owner.name, owner.uid

    def _from_template(self, template: Json, gang: GangId) -> PodRecord:
        meta = {"namespace": gang.namespace, "name": gang.name, "uid": gang.key}
        return record_of({"metadata": meta, "spec": template.get("spec") or {}}, self.cache.scope)

    def _gpus(self, pod: PodRecord) -> float:
        """Return the GPUs that the pod holds, or would hold once it had a node."""
        claim = self.cache.claim_of(pod if pod.node else replace(pod, pin="(none)"))
        if claim is None:
            return 0.0
        milli = self._meter.taken(claim) if self._meter.unit == "GPU" else claim.milli_gpus
        return min(milli / 1000, MOST_GPUS)

    def _slowdown(self, declared: str) -> str | None:
        """Return what a pod's annotation declares, or None if that is absent or invalid."""
        with suppress(InputError):
            text = slowdown_text(values.slowdown(declared), self.cache.levels) if declared else None
            if text and len(text) <= _LONGEST_SLOWDOWN:
                return text
        return None

    def _team(self, namespace: str, wanted: str, queue: str) -> str:
        teams = self.cache.teams.declared
        declared = teams.named(namespace, wanted or queue) if teams else ""
        return declared or (queue if queue not in _DEFAULT_QUEUES else "") or namespace


def _end_of(pod: _Pod) -> float:
    """Kubernetes stores whole seconds, so a pod that ran at all counts as having run for one."""
    return max(pod.end, pod.record.started + 1) if pod.record.node else pod.end


def _finished_at(pod: Json) -> float | None:
    status = pod.get("status") or {}
    containers = (*(status.get("containerStatuses") or ()), *(status.get("initContainerStatuses") or ()))
    ends = [dig(each, "state", "terminated", "finishedAt") for each in containers]
    if not (ends and all(ends)):  # its node was lost, or refused it
        ends += [each.get("lastTransitionTime") for each in _conditions(pod, "DisruptionTarget")]
    return max((values.timestamp(text) for text in ends if text), default=None)


def _conditions(obj: Json, kind: str) -> list[Json]:
    return [each for each in dig(obj, "status", "conditions") or () if each.get("type") == kind]


def _outcome(pod: Json) -> Outcome:
    conditions = dig(pod, "status", "conditions") or ()
    if any(_GAVE_WAY.intersection((each.get("type"), each.get("reason"))) for each in conditions):
        return Outcome.PREEMPTED
    if _conditions(pod, "DisruptionTarget"):
        return Outcome.FAILED
    phase, ended, meta = dig(pod, "status", "phase"), _finished_at(pod), pod["metadata"]
    if deadline := meta.get("deletionTimestamp"):
        asked_at = values.timestamp(deadline) - (meta.get("deletionGracePeriodSeconds") or 0)
        if ended is None or ended >= asked_at:
            return Outcome.DELETED
    return {"Succeeded": Outcome.FINISHED, "Failed": Outcome.FAILED}.get(phase, Outcome.DELETED)


def _of_workloads(workloads: list[Json]) -> GangFacts:
    """Return what a workload, and those that made it, say about its gang."""
    if not workloads:
        return GangFacts()
    own, outcome = workloads[0], None
    if has_succeeded(own):
        outcome = Outcome.FINISHED
    elif is_over(own):
        outcome = Outcome.FAILED if _conditions(own, "Failed") or _conditions(own, "FailureTarget") else None
    elif is_suspended(own):
        outcome = Outcome.PREEMPTED
    created = values.timestamp(workloads[-1]["metadata"]["creationTimestamp"])
    admitted = outcome is Outcome.FINISHED or not (is_over(own) or is_suspended(own))
    return GangFacts(created=created, admitted=admitted, outcome=outcome)


def _queue_of(workloads: list[Json]) -> str:
    return next(filter(None, (queue_named_by(each, ()) for each in reversed(workloads))), "")


def _is_held_back(workload: Json) -> bool:
    """Kueue suspends a workload until it admits it. Volcano leaves its own Jobs pending, with no pods."""
    state = dig(workload, "status", "state")
    pending = isinstance(state, dict) and state.get("phase") == "Pending"
    return (is_suspended(workload) or pending) and not is_over(workload)


def _requeued_at(workload: Json) -> float:
    times = (c.get("lastTransitionTime") for c in _conditions(workload, "Suspended") if c["status"] == "True")
    return max((values.timestamp(text) for text in times if text), default=-math.inf)
