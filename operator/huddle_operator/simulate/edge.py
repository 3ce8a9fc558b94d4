"""Replays latency-bounded pods one by one, and compares their backup room with what re-optimising leaves."""

import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from huddle_operator.api import values
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.snapshot import snapshot_of
from huddle_operator.errors import InputError
from huddle_operator.files.documents import parse_documents
from huddle_operator.files.manifests import read_objects
from huddle_operator.files.matrices import read_matrix
from huddle_operator.files.text import expand, name_of, read_text
from huddle_operator.offline.load import Sourced, load
from huddle_operator.raw import Json
from huddle_operator.report import wording
from huddle_placement.admit import state_of
from huddle_placement.cycle import decide
from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import LedgerView, backup_room
from huddle_placement.model.plan import Placed, Reason, Waiting
from huddle_placement.model.round_trips import RoundTrips
from huddle_placement.model.selectors import Requirement
from huddle_placement.model.snapshot import MonitoredPod, Snapshot
from huddle_placement.rules.backup import least_possible

MEMORY = "memory"
_ROLE, _CLOUD = "kubernetes.io/role", "cloud"
#: A node given by its memory alone has room for whatever else a pod asks for.
_AMPLE = {"cpu": "1M", "ephemeral-storage": "1Ei", "pods": "1M"}


@dataclass(frozen=True, slots=True)
class Outcome:
    room: LedgerView
    monitored: tuple[MonitoredPod, ...]
    waiting: tuple[Waiting, ...]

    @property
    def load(self) -> int:
        """The memory of the pods that have a backup, which is what dedicated spares would take."""
        return sum(dict(r.claim.resources).get(MEMORY, 0) for r in self.monitored if r.claim.backup)

    @property
    def backup_memory(self) -> int:
        nodes = {monitored_pod.claim.backup for monitored_pod in self.monitored} - {""}
        return sum(backup_room(self.room.load(node).backed_up)[MEMORY] for node in nodes)


def replay(matrix_file: str, names_file: str | None, nodes: str, pods: str, seed: int) -> Json:
    """Read the files, place the pods in a random order, and return the command's JSON."""
    matrix = read_matrix(matrix_file, names_file)
    cache = ClusterCache(live=False)
    load(cache, [*_nodes(nodes), *read_objects([pods])], "default", 0.0, lambda pod: pod)
    if not cache.cluster.index.keys() & set(matrix.names):
        raise InputError(f"{nodes}: no node is named in {matrix_file}")
    for gang_state in cache.gang_states.values():
        if gang_state.not_ready:
            raise InputError(f"{pods}: {gang_state.id.name}: {gang_state.not_ready.message}")
    start = snapshot_of(cache)
    if not start.gangs:
        raise InputError(f"{pods}: there is no pod to place")
    gangs = [_preferring_cloud(gang) for gang in sorted(start.gangs, key=lambda gang: gang.key)]
    random.Random(seed).shuffle(gangs)
    maps = (*start.round_trips, RoundTrips(matrix.names, matrix.micros))
    return _result(arrive(start.room, maps, [[gang] for gang in gangs]), maps, gangs)


def arrive(room: LedgerView, maps: tuple[RoundTrips, ...], batches: Sequence[Sequence[Gang]]) -> Outcome:
    """Run one planning pass for each batch. A pod whose origin has yet to arrive is tried again with the next."""
    monitored: list[MonitoredPod] = []
    waiting: dict[str, Waiting] = {}
    for batch in batches:
        early = [each.gang for each in waiting.values() if each.reason is Reason.ORIGIN]
        decisions = decide(Snapshot(room, (*early, *batch), time.perf_counter, round_trips=maps), 0.0)
        room = decisions.room
        for decision in decisions.gangs:
            gang = decision.gang
            if isinstance(decision, Placed):
                waiting.pop(gang.key, None)
                placed = zip(decision.claims(0.0), gang.unplaced, strict=True)
                monitored += [MonitoredPod(claim, gang, gang.pods[rank].shape) for claim, rank in placed]
            else:
                waiting[gang.key] = decision
    return Outcome(room, tuple(monitored), tuple(waiting.values()))


def reoptimised(outcome: Outcome, maps: tuple[RoundTrips, ...]) -> Outcome:
    """Return the outcome after the operator's background pass, which chooses backups anew and moves no pod."""
    snapshot = Snapshot(
        outcome.room, (), time.perf_counter, round_trips=maps, monitored=outcome.monitored, reoptimise=True
    )
    backups = decide(snapshot, 0.0).backups
    monitored = tuple(
        replace(r, claim=replace(r.claim, backup=backups.get(r.claim.id, r.claim.backup)))
        for r in outcome.monitored
    )
    room = outcome.room.change((r.claim for r in monitored), (r.claim for r in outcome.monitored))
    return Outcome(room, monitored, outcome.waiting)


def lower_bound(outcome: Outcome, maps: tuple[RoundTrips, ...]) -> int:
    return least_possible(
        state_of(Snapshot(outcome.room, (), time.perf_counter, round_trips=maps), 0.0),
        outcome.monitored,
        MEMORY,
    )


def _nodes(source: str) -> Iterator[Sourced]:
    for file in expand([source]):
        for line, data in parse_documents(read_text(file), name_of(file)):
            items = data.get("items", [data]) if isinstance(data, dict) else data
            for item in items if isinstance(items, list) else [items]:
                yield f"{name_of(file)}:{line}", _node(item, f"{name_of(file)}:{line}")


def _node(item: object, where: str) -> Json:
    if isinstance(item, dict) and isinstance(item.get("metadata"), dict):
        return {"apiVersion": "v1", "kind": "Node", **item}
    if not isinstance(item, dict) or not isinstance(item.get("name"), str):
        example = '{"name": "edge-1", "allocatable_memory": "16Gi"}'
        raise InputError(f"{where}: expected a node such as {example}, found {values.shown(item)}")
    try:
        memory = values.quantity(item.get("allocatable_memory"))
    except InputError as error:
        raise InputError(f"{where}: node {item['name']}: allocatable_memory: {error}") from None
    if not isinstance(cloud := item.get("cloud", False), bool):
        raise InputError(f"{where}: node {item['name']}: cloud: {values.shown(cloud)} is not true or false")
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": item["name"], "labels": {_ROLE: _CLOUD} if cloud else {}},
        "status": {"allocatable": {**_AMPLE, MEMORY: str(memory)}},
    }


def _preferring_cloud(gang: Gang) -> Gang:
    cloud = gang.policy.cloud or (Requirement(_ROLE, "In", (_CLOUD,)),)
    return replace(gang, policy=replace(gang.policy, cloud=cloud))


def _result(online: Outcome, maps: tuple[RoundTrips, ...], gangs: Sequence[Gang]) -> Json:
    better = reoptimised(online, maps)
    return {
        "nodes": len(online.room.cluster),
        "pods": sum(len(gang.unplaced) for gang in gangs),
        "placed": len(online.monitored),
        "withBackup": sum(bool(monitored_pod.claim.backup) for monitored_pod in better.monitored),
        "loadBytes": better.load,
        "backupBytes": {
            "online": online.backup_memory,
            "reoptimised": better.backup_memory,
            "lowerBound": lower_bound(better, maps),
        },
        "waiting": [
            {"name": each.gang.workload, "reason": each.reason.value, "message": wording.refusal(each)}
            for each in online.waiting
        ],
    }


def lines(result: Json) -> Iterator[str]:
    """Yield the lines that show the result of `replay` on a terminal."""
    yield f"{'Nodes:':<16}{result['nodes']:,}"
    yield f"{'Pods:':<16}{result['placed']:,} of {result['pods']:,} placed, {result['withBackup']:,} with a backup"
    for reason, gangs in Counter(each["reason"] for each in result["waiting"]).most_common():
        first = next(each for each in result["waiting"] if each["reason"] == reason)
        yield f"{'Waiting:':<16}{gangs:,} for {reason}, such as {first['name']}: {first['message']}"
    if load := result["loadBytes"]:
        yield f"\n{'BACKUP ROOM':<16}{'MEMORY':>12}{'OF THE LOAD':>14}"
        titles = ("dedicated spares", "online", "re-optimised", "lower bound")
        for title, size in zip(titles, (load, *result["backupBytes"].values()), strict=True):
            yield f"{title:<16}{size / 2**30:>10,.2f}Gi{size / load:>14.1%}"
