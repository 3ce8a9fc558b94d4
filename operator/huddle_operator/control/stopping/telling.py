"""Tells a gang that it is being stopped: in its record, and in an Event on its workload."""

import math
from collections.abc import Sequence
from dataclasses import replace

from huddle_operator import clock
from huddle_operator.api.gang import Resize, Stopped
from huddle_operator.api.values import rfc3339
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.suspendable import by_workload, would_fail
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs import events
from huddle_operator.control.outputs.workload_events import workload_of
from huddle_operator.gangs import deployments
from huddle_operator.raw import Json
from huddle_operator.read.pods import PodRecord
from huddle_operator.report import payoffs
from huddle_operator.report.wording import holder_name
from huddle_operator.words import counted
from huddle_placement.model.plan import SHRUNK, Eviction, EvictionCause, Motive

_WHY = {
    EvictionCause.PREEMPTED: "{taker} took its place, as it has a higher priority",
    EvictionCause.RECLAIMED: "{taker} took its place, as its team was owed room that this gang had borrowed",
    EvictionCause.MOVED: "it is moved to make room for {taker}",
}
#: A gang within its guarantee is reclaimed from only in another team's domain, and only if it has a destination.
_PROMISED = "{taker} took its place, as those nodes are promised to its team"

_MOTIVES = {
    None: "it is moved",
    Motive.BROKEN: "its lost pods cannot be replaced beside the rest",
    Motive.MAINTENANCE: "its nodes are to be emptied for maintenance",
    Motive.SPARE: "{taker} needs back the spare node that it had lent",
}


def stop_notice(cache: ClusterCache, pods: Sequence[PodRecord], eviction: Eviction, taker: str) -> Stopped:
    """Return what to tell the owner of these pods, which are of one holder."""
    cause, motive = eviction.cause, eviction.motive
    by = "" if taker == eviction.holder else holder_name(taker)
    why = _MOTIVES[motive] if motive or not by else _WHY.get(cause, "{taker} took its place")
    if cause is EvictionCause.RECLAIMED and eviction.destination:
        why = _PROMISED
    if would_fail([pod for pod in pods if math.isinf(pod.deleted_at)], cache.store):
        outlook = "it cannot be suspended, so its pods are evicted and may not come back"
    elif cause is EvictionCause.MOVED or eviction.destination:
        outlook = "it restarts on other nodes"
    elif deployments.owns_all(pods) or not pods[0].gate:
        outlook = "its controller makes new pods, which wait for room"
    else:
        outlook = "it is queued again, and keeps its age"
    if eviction.gain:
        why += f"{'' if by else ' to a better place'}, which is {payoffs.of_moving(eviction.gain)}"
    message = f"{why.format(taker=by)}; {outlook}"
    return Stopped(cause=cause.value, by=by, message=message, time=rfc3339(clock.now()))


def shrink_notice(pods: Sequence[PodRecord], cause: EvictionCause, taker: str) -> Stopped:
    """Return what to tell the owner of an elastic gang that loses these pods and runs on."""
    by = holder_name(taker)
    right = (
        "which has a higher priority" if cause is EvictionCause.PREEMPTED else "whose team is owed the room"
    )
    message = f"it gave up {counted(len(pods), 'pod')} for {by}, {right}"
    return Stopped(cause=SHRUNK, by=by, message=message, time=rfc3339(clock.now()))


def announce(leader: Leader, pods: Sequence[PodRecord], notice: Stopped) -> None:
    """Post an Event on each workload that these pods of one holder belong to. A repeat makes no second one."""
    if notice.cause == SHRUNK and (record := leader.cache.records.get(pods[0].holder)):
        record.update(resized=Resize(cause=SHRUNK, message=notice.message, time=notice.time))
        leader.cache.touch(pods[0].holder)
    about: dict[str, Json] = {}
    for workload, its in by_workload(pods, leader.cache.store).items():
        for pod in its:
            owner = workload.owner if workload else pod.owner
            api_version, kind, name, uid = (
                (owner.api_version, owner.kind, owner.name, owner.uid)
                if owner
                else ("v1", "Pod", pod.name, pod.uid)
            )
            meta = {"namespace": pod.namespace, "name": name, "uid": uid}
            about[uid] = {"apiVersion": api_version, "kind": kind, "metadata": meta}
    gang_state = leader.cache.gang_states.get(pods[0].holder)
    if gang_state and (top := workload_of(gang_state)) and top["kind"] != "Pod":
        about[top["metadata"]["uid"]] = top  # such as a LeaderWorkerSet, whose StatefulSets own the pods
    mark = max(pod.uid for pod in pods)

    async def post() -> None:
        for obj in about.values():
            await events.post(
                replace(leader.kube, attempts=3), obj, mark, notice.cause, notice.message, warning=True
            )

    leader.spawn(post())
