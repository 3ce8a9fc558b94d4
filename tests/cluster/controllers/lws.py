"""A double of the LeaderWorkerSet controller, after kubernetes-sigs/lws at commit 060ab4da.

One StatefulSet makes the leaders. Each leader pod owns a StatefulSet that makes its workers, so deleting
a leader deletes its group. A rollout lowers the partition of the leaders' StatefulSet step by step.

It leaves out exclusive placement, subgroups, `RecreateGroupAfterStart`, Services, volume claims, the
pods' environment variables, validation, and the pruning of old revisions.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any, NamedTuple

import orjson

from huddle_operator.kube.resources import PODS, Resource
from huddle_operator.raw import Json, dig
from tests.cluster.controllers.base import (
    Controller,
    Key,
    child_of,
    clear_condition,
    controller_of,
    holds,
    label,
    marked,
    set_condition,
    sha1,
)

LEADER_WORKER_SETS = Resource("leaderworkerset.x-k8s.io", "v1", "leaderworkersets", "LeaderWorkerSet")
STATEFUL_SETS = Resource("apps", "v1", "statefulsets", "StatefulSet")
REVISIONS = Resource("apps", "v1", "controllerrevisions", "ControllerRevision")
PREFIX = "leaderworkerset.sigs.k8s.io/"
NAME, GROUP, GROUP_KEY = PREFIX + "name", PREFIX + "group-index", PREFIX + "group-key"
WORKER, REVISION = PREFIX + "worker-index", PREFIX + "template-revision-hash"
_SIZE, _REPLICAS = PREFIX + "size", PREFIX + "replicas"


def leader_worker_set(name: str, size: int, template: Json, **spec: Any) -> Json:
    """Returns a LeaderWorkerSet whose groups have `size` pods of one template, the leader included."""
    return {
        "apiVersion": LEADER_WORKER_SETS.api_version,
        "kind": LEADER_WORKER_SETS.kind,
        "metadata": {"name": name},
        "spec": {"leaderWorkerTemplate": {"size": size, "workerTemplate": template}, **spec},
    }


class Group(NamedTuple):
    ready: bool = False
    updated: bool = False
    exists: bool = False


class LeaderWorkerSetController(Controller):
    kinds = (LEADER_WORKER_SETS,)
    watched = ((LEADER_WORKER_SETS, ""), (STATEFUL_SETS, NAME), (PODS, NAME))
    admitted = ((LEADER_WORKER_SETS, ""), (PODS, NAME))

    def __init__(self) -> None:
        super().__init__()
        # A real pod takes seconds to stop, so the real controller finds it terminating. A simulated pod
        # is gone at once, so the double remembers it.
        self._stopping: defaultdict[Key, list[Json]] = defaultdict(list)

    def admit(self, obj: Json) -> None:
        meta, spec = obj["metadata"], obj["spec"]
        if obj["kind"] != "Pod":
            spec.setdefault("replicas", 1)
            spec.setdefault("startupPolicy", "LeaderCreated")
            spec["leaderWorkerTemplate"].setdefault("size", 1)
            spec["leaderWorkerTemplate"].setdefault("restartPolicy", "RecreateGroupOnPodRestart")
            given = dig(spec, "rolloutStrategy", "rollingUpdateConfiguration") or {}
            limits = {"maxUnavailable": 1, "maxSurge": 0, "partition": 0} | given
            spec["rolloutStrategy"] = {"type": "RollingUpdate", "rollingUpdateConfiguration": limits}
        elif label(obj, WORKER) == "0":
            meta["labels"][GROUP] = meta["name"].rpartition("-")[2]
            meta["labels"][GROUP_KEY] = sha1(f"{meta['namespace']}/{meta['name']}")
        else:
            meta["labels"][WORKER] = meta["name"].rpartition("-")[2]

    def keys(self, obj: Json) -> Iterable[Key]:
        meta = obj["metadata"]
        if name := meta["name"] if obj["kind"] == LEADER_WORKER_SETS.kind else label(obj, NAME):
            key = Key(LEADER_WORKER_SETS.kind, meta["namespace"], name)
            if "deletionTimestamp" in meta and dig(obj, "spec", "nodeName"):
                self._stopping[key].append(obj)
            yield key

    async def reconcile(self, key: Key) -> None:
        selector, stopping = f"{NAME}={key.name}", self._stopping.pop(key, [])
        obj = await self.kube.get(LEADER_WORKER_SETS, key.namespace, key.name)
        leader_set = next(iter(await self.owned(STATEFUL_SETS, key, obj, selector)), None)
        revisions = {label(each, REVISION): each for each in await self.owned(REVISIONS, key, obj, selector)}
        if not obj or "deletionTimestamp" in obj["metadata"]:
            return
        pods = await self.kube.items(PODS, key.namespace, labelSelector=selector)
        sets = await self.kube.items(STATEFUL_SETS, key.namespace, labelSelector=selector)
        workers = {each["metadata"]["name"]: each for each in sets}  # by the name of their leader
        leaders = [pod for pod in pods if label(pod, WORKER) == "0"]
        broken = [*stopping, *filter(_is_broken, pods)]
        for leader in leaders:
            await self._tend(obj, leader, workers.get(leader["metadata"]["name"]), broken, revisions)

        revision = await self._record_revision(obj, revisions)
        groups = defaultdict(Group)
        for leader in leaders:
            group = _group(obj, leader, workers.get(leader["metadata"]["name"]), revision)
            groups[int(label(leader, GROUP))] = group
        partition, replicas = _next_step(obj["spec"], leader_set, groups, revision)
        await self.kube.request(
            "PATCH",
            STATEFUL_SETS.path(key.namespace, key.name),
            _leader_set(obj, revision, partition, replicas),
            params={"fieldManager": "lws", "force": "true"},
            content_type="application/apply-patch+yaml",
        )
        await self.write_status(LEADER_WORKER_SETS, obj, _status(obj, leader_set, groups))

    async def _tend(
        self, obj: Json, leader: Json, workers: Json | None, broken: list[Json], revisions: dict[str, Json]
    ) -> None:
        """Restarts a group that has a broken pod, or gives a leader its workers."""
        group, uid = obj["spec"]["leaderWorkerTemplate"], leader["metadata"]["uid"]
        members = {uid}
        if workers and controller_of(workers).get("uid") == uid:  # else they are an earlier leader's
            members.add(workers["metadata"]["uid"])
        hit = any(members & {pod["metadata"]["uid"], controller_of(pod).get("uid")} for pod in broken)
        if hit and group["restartPolicy"] == "RecreateGroupOnPodRestart":
            await self.delete(PODS, leader, "Foreground")
        elif workers is None and group["size"] > 1 and "deletionTimestamp" not in leader["metadata"]:
            waits = obj["spec"]["startupPolicy"] == "LeaderReady" and not holds(leader["status"], "Ready")
            if not waits and (revision := revisions.get(label(leader, REVISION))):
                await self.kube.create(STATEFUL_SETS, _worker_set(obj, leader, revision))

    async def _record_revision(self, obj: Json, known: dict[str, Json]) -> str:
        """Returns the hash of the group's template, which is stored for the leaders that will carry it."""
        data, name = {"spec": {"leaderWorkerTemplate": obj["spec"]["leaderWorkerTemplate"]}}, _name(obj)
        revision = sha1(orjson.dumps(data, option=orjson.OPT_SORT_KEYS).decode())[:10]
        if revision not in known:
            number = len(known) + 1
            meta = child_of(obj, f"{name}-{revision}-{number}") | {"labels": {NAME: name, REVISION: revision}}
            await self.kube.create(REVISIONS, {"metadata": meta, "data": data, "revision": number})
        return revision


def _name(obj: Json) -> str:
    return obj["metadata"]["name"]


def _is_broken(pod: Json) -> bool:
    containers = [
        *pod["status"].get("initContainerStatuses", ()),
        *pod["status"].get("containerStatuses", ()),
    ]
    restarted = pod["status"]["phase"] in ("Pending", "Running") and any(
        c["restartCount"] for c in containers
    )
    return restarted or "deletionTimestamp" in pod["metadata"]


def _group(obj: Json, leader: Json, workers: Json | None, revision: str) -> Group:
    ready = leader["status"]["phase"] == "Running" and holds(leader["status"], "Ready")
    updated = label(leader, REVISION) == revision
    if obj["spec"]["leaderWorkerTemplate"]["size"] == 1:
        return Group(ready, updated, exists=True)
    if workers is None:
        return Group()
    ready &= workers["status"].get("availableReplicas") == workers["spec"]["replicas"]
    return Group(ready, updated and label(workers, REVISION) == revision, exists=True)


def _limits(spec: Json) -> tuple[int, int]:
    """Returns `maxUnavailable` and `maxSurge` as numbers of groups."""

    def scaled(key: str, rounded: Callable[[float], int]) -> int:
        value = spec["rolloutStrategy"]["rollingUpdateConfiguration"][key]
        return value if isinstance(value, int) else rounded(int(value[:-1]) * spec["replicas"] / 100)

    return scaled("maxUnavailable", math.floor), min(scaled("maxSurge", math.ceil), spec["replicas"])


def _next_step(spec: Json, leaders: Json | None, groups: dict[int, Group], revision: str) -> tuple[int, int]:
    """Returns the partition and the replicas that the leaders' StatefulSet should have now."""
    wanted, (unavailable, surge) = spec["replicas"], _limits(spec)
    if leaders is None:
        return 0, wanted
    partition = leaders["spec"]["updateStrategy"]["rollingUpdate"]["partition"]
    present, is_new = leaders["spec"]["replicas"], label(leaders, REVISION) != revision
    behind = wanted if is_new else sum(not (groups[i].ready and groups[i].updated) for i in range(wanted))
    with_surge = wanted + (surge if behind > surge else max(behind - unavailable, 0))
    if is_new:
        return min(wanted, present), wanted if present < wanted else with_surge
    if present < wanted or (partition, present) == (0, wanted):
        return partition, wanted
    if leaders["metadata"]["annotations"][_REPLICAS] != str(wanted):
        return min(partition, wanted + surge), with_surge
    in_order = [groups[index] for index in range(present)]
    return min(partition, _lowest_partition(in_order, unavailable + present - wanted)), with_surge


def _lowest_partition(groups: list[Group], at_once: int) -> int:
    """Returns how far down the rollout may reach, if `at_once` groups may be out of service."""
    done = len(list(takewhile(lambda group: group.ready and group.updated, reversed(groups))))
    reach = max(len(groups) - done - at_once, 0)
    partition = reach + sum(not group.ready for group in groups[:reach])
    for index in range(min(partition, len(groups) - 1), reach - 1, -1):
        if groups[index].ready and not groups[index].updated:
            break
        partition = index  # replacing this group takes nothing more out of service
    return partition


def _stateful_set(obj: Json, meta: Json, template: Json, selector: Json, **spec: Any) -> Json:
    spec |= {"serviceName": _name(obj), "podManagementPolicy": "Parallel", "template": template}
    inherited = {key: obj["metadata"].get(key, {}) | meta.get(key, {}) for key in ("labels", "annotations")}
    return {
        "apiVersion": STATEFUL_SETS.api_version,
        "kind": STATEFUL_SETS.kind,
        "metadata": meta | inherited,
        "spec": spec | {"selector": {"matchLabels": selector}},
    }


def _leader_set(obj: Json, revision: str, partition: int, replicas: int) -> Json:
    spec, group = obj["spec"], obj["spec"]["leaderWorkerTemplate"]
    selector, labels = {NAME: _name(obj), WORKER: "0"}, {NAME: _name(obj), REVISION: revision}
    template = group.get("leaderTemplate") or group["workerTemplate"]
    template = marked(template, selector | labels, {_SIZE: str(group["size"])})
    meta = child_of(obj, _name(obj)) | {"labels": labels, "annotations": {_REPLICAS: str(spec["replicas"])}}
    partition = max(partition, spec["rolloutStrategy"]["rollingUpdateConfiguration"]["partition"])
    rolling = {"partition": partition, "maxUnavailable": max(sum(_limits(spec)), 1)}
    strategy = {"type": "RollingUpdate", "rollingUpdate": rolling}
    return _stateful_set(obj, meta, template, selector, replicas=replicas, updateStrategy=strategy)


def _worker_set(obj: Json, leader: Json, revision: Json) -> Json:
    """Workers come from their leader's revision, which need not be the newest."""
    group = revision["data"]["spec"]["leaderWorkerTemplate"]
    selector = {key: label(leader, key) for key in (NAME, GROUP, GROUP_KEY)}
    labels = selector | {REVISION: label(leader, REVISION)}
    annotations = {_SIZE: str(group["size"]), PREFIX + "leader-name": _name(leader)}
    template = marked(group["workerTemplate"], labels, annotations)
    meta = child_of(leader, _name(leader)) | {"labels": labels}
    return _stateful_set(obj, meta, template, selector, replicas=group["size"] - 1, ordinals={"start": 1})


def _status(obj: Json, leaders: Json | None, groups: dict[int, Group]) -> Json:
    status = copy.deepcopy(obj.get("status", {})) | {
        "observedGeneration": obj["metadata"]["generation"],
        "replicas": dig(leaders, "status", "replicas") or 0,
        "readyReplicas": sum(group.ready for group in groups.values()),
        "updatedReplicas": sum(group.updated for group in groups.values()),
        "hpaPodSelector": f"{NAME}={_name(obj)},{WORKER}=0",
    }
    wanted = [groups[index] for index in range(obj["spec"]["replicas"])]
    first = obj["spec"]["rolloutStrategy"]["rollingUpdateConfiguration"]["partition"]
    updating = any(group.exists and not group.updated for group in wanted[first:])
    if updating:
        set_condition(status, "UpdateInProgress", True, "GroupsUpdating")
    if updating or not all(group.ready for group in wanted):
        set_condition(status, "Progressing", True, "GroupsProgressing")
        clear_condition(status, "Available", "AllGroupsReady")
    else:
        set_condition(status, "Available", True, "AllGroupsReady")
        clear_condition(status, "Progressing", "GroupsProgressing")
        clear_condition(status, "UpdateInProgress", "GroupsUpdating")
    return status
