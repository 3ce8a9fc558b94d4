"""Watches every version of every pod for a double booking. It reads pods without Huddle's own code."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from huddle_operator.api import names
from huddle_operator.kube.client import Kube
from huddle_operator.kube.resources import PODS
from huddle_operator.kube.watch import Watch
from huddle_operator.raw import Json, dig
from huddle_operator.sandbox.nodes import GPU

GPUS_A_NODE = 8
#: A test puts this label on a pod that it has itself made to look pinned.
FORGED = "forged-pin"


def pinned_to(pod: Json) -> str:
    """Returns the node that Huddle has pinned the pod to, or else an empty string."""
    meta = pod["metadata"]
    if not dig(meta, "annotations", names.RELEASED_GATE) or dig(meta, "labels", FORGED):
        return ""
    required = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return str(required["nodeSelectorTerms"][0]["matchFields"][-1]["values"][0])


class Audit:
    """A node is double-booked when the pods pinned to it want more GPUs than it has."""

    def __init__(self, kube: Kube) -> None:
        self.double_bookings: set[str] = set()
        self.pods: dict[str, Json] = {}  # those that take room or wait for it, by UID
        self.watch = Watch(kube, PODS, self._changed, self._deleted, on_current=self._check_all)
        self._pinned: defaultdict[str, dict[str, Json]] = defaultdict(dict)  # by node and UID

    def _changed(self, pod: Json) -> None:
        self._deleted(pod)
        never_runs = "deletionTimestamp" in pod["metadata"] and not pod["spec"].get("nodeName")
        if never_runs or pod["status"]["phase"] in ("Succeeded", "Failed"):
            return
        self.pods[pod["metadata"]["uid"]] = pod
        if node := pinned_to(pod):
            self._pinned[node][pod["metadata"]["uid"]] = pod
            if self.watch.synced.is_set():  # during a list, some of the others may be gone
                self._check(node)

    def _deleted(self, pod: Json) -> None:
        if known := self.pods.pop(pod["metadata"]["uid"], None):
            self._pinned[pinned_to(known)].pop(pod["metadata"]["uid"], None)

    def _check_all(self) -> None:
        for node in self._pinned if self.watch.synced.is_set() else ():
            self._check(node)

    def _check(self, node: str) -> None:
        pods = self._pinned[node].values()
        gpus = (dig(pod["spec"]["containers"][0], "resources", "limits", GPU) or 0 for pod in pods)
        if sum(map(int, gpus)) > GPUS_A_NODE:
            self.double_bookings.add(f"{node}: {sorted(map(_described, pods))}")


def _described(pod: Json) -> str:
    state = "bound" if pod["spec"].get("nodeName") else "not bound"
    state += ", terminating" * ("deletionTimestamp" in pod["metadata"])
    return f"{pod['metadata']['name']} (pinned at {pod['metadata']['annotations'].get(names.PINNED_AT)}, {state})"


@asynccontextmanager
async def auditing(kube: Kube) -> AsyncIterator[Audit]:
    audit = Audit(kube)
    task = asyncio.create_task(audit.watch.run())
    try:
        await audit.watch.synced.wait()
        yield audit
    finally:
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()  # raises what ended it early
