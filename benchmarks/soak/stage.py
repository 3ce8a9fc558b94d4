"""The cluster that a soak runs on, and what its workloads, faults and invariants know of it.

A workload has a name, such as `g17`. Its pods carry that name in a label, and its Gang names it too.
"""

import asyncio
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from benchmarks.soak.replicas import Replicas
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import GANGS, JOBS, NODES, PODS, RESERVATIONS, Resource
from huddle_operator.kube.watch import Watch
from huddle_operator.raw import Json, dig
from huddle_operator.sandbox import Sandbox
from tests.cluster.audit import Audit
from tests.cluster.controllers.jobset import JOB_SETS
from tests.cluster.controllers.lws import LEADER_WORKER_SETS, STATEFUL_SETS
from tests.cluster.proxy import Proxy

LABEL = "soak-workload"
STUCK_SECONDS = 180.0
TICK = 0.1
_SUSPENDABLE = (JOBS, JOB_SETS)
_CLUSTER_SCOPED = (NODES, RESERVATIONS)
RESOURCES = {
    each.kind: each for each in (PODS, STATEFUL_SETS, LEADER_WORKER_SETS, *_SUSPENDABLE, *_CLUSTER_SCOPED)
}


class ViolationError(Exception):
    """Raised by a workload or a fault that finds Huddle in the wrong."""


@dataclass(frozen=True)
class Quota:
    gpus: int
    gpus_a_pod: int  # every pod in the namespace asks for this many


class Stage:
    def __init__(
        self, sandbox: Sandbox, proxy: Proxy, audit: Audit, tenant: Kube, backlog: int, lease_seconds: int
    ) -> None:
        self.sandbox, self.proxy, self.audit = sandbox, proxy, audit
        self.kube = replace(sandbox.kube, attempts=None)
        #: A client with the role `edit`.
        self.tenant = replace(tenant, attempts=None)
        self.replicas = Replicas(sandbox, proxy, lease_seconds)
        #: How many gangs the largest backlog has.
        self.backlog = backlog
        #: The shared nodes that no fault has taken.
        self.nodes: list[str] = []
        #: The Gang objects, by namespace and name.
        self.gangs: dict[tuple[str, str], Json] = {}
        #: The Jobs and JobSets that nothing else owns, by name.
        self.suspendable: dict[str, Json] = {}
        #: The workloads that the soak has suspended, as their user.
        self.paused: set[str] = set()
        #: The workloads that Huddle has stopped at some time, with the last cause.
        self.stopped: dict[str, str] = {}
        #: The rivals that must wait, each with the workload that has the only nodes that suit it.
        self.kept_from: dict[str, str] = {}
        #: The same once that workload has been deleted, and the rival must start.
        self.left_to: dict[str, str] = {}
        #: The sizes of the gangs that must end up whole, by workload.
        self.sizes: dict[str, int] = {}
        #: By namespace.
        self.quotas: dict[str, Quota] = {}
        #: The workloads that a fault has taken a pod from, and the bare gangs that were preempted.
        self.bereaved: set[str] = set()
        #: What each invariant now finds wrong but has not yet ruled on, with the time when it first did.
        self.suspects: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self.violations: list[str] = []
        #: The workloads that missed a bind deadline, by the phase that their Gang then had.
        self.late: defaultdict[str, set[str]] = defaultdict(set)
        #: While this is clear, workloads create and delete nothing.
        self.flowing = asyncio.Event()
        self.flowing.set()
        #: Held by a fault that slows or stops all placement.
        self.upheaval = asyncio.Lock()
        self._calm_seconds = 0.0
        self._pods: dict[str, list[Json]] = {}
        self._statuses: dict[str, Json] = {}

    async def run(self) -> None:
        """Keeps current what is known of Gangs, workloads and pods."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Watch(self.kube, GANGS, self._gang_changed, self._gang_deleted).run())
            for resource in _SUSPENDABLE:
                tasks.create_task(Watch(self.kube, resource, self._job_changed, self._job_deleted).run())
            while True:
                began = time.monotonic()
                await asyncio.sleep(TICK)
                self._calm_seconds += 0 if self.upheaval.locked() else time.monotonic() - began
                self._pods = defaultdict(list)
                for each in self.audit.pods.values():
                    self._pods[dig(each, "metadata", "labels", LABEL)].append(each)

    def _gang_changed(self, gang: Json) -> None:
        self.gangs[gang["metadata"]["namespace"], gang["metadata"]["name"]] = gang
        name, status = gang["spec"]["workload"]["name"], gang.get("status", {})
        self._statuses[name] = status
        if status.get("reason") == "BindDeadlineExceeded":
            self.late[status["phase"]].add(name)
        if stopped := status.get("stopped"):
            self.stopped[name] = stopped["cause"]
            if name not in self.suspendable:
                self.bereaved.add(name)

    def _gang_deleted(self, gang: Json) -> None:
        if known := self.gangs.pop((gang["metadata"]["namespace"], gang["metadata"]["name"]), None):
            self._statuses.pop(known["spec"]["workload"]["name"], None)

    def _job_changed(self, job: Json) -> None:
        if not job["metadata"].get("ownerReferences"):
            self.suspendable[job["metadata"]["name"]] = job

    def _job_deleted(self, job: Json) -> None:
        self.suspendable.pop(job["metadata"]["name"], None)

    # Looking

    def pods(self, name: str) -> list[Json]:
        return self._pods.get(name, [])

    def bound(self, name: str) -> int:
        return sum(bool(each["spec"].get("nodeName")) for each in self.pods(name))

    def status(self, name: str) -> Json:
        """Returns the status of the workload's Gang, or an empty one."""
        return self._statuses.get(name, {})

    def phase(self, name: str) -> str:
        return self.status(name).get("phase", "")

    def says(self, name: str) -> str:
        return " ".join(self.status(name).get(key, "") for key in ("phase", "reason", "message")).strip()

    def is_harmed(self, *workloads: str) -> bool:
        """Returns whether any of them has lost a pod to a fault, or has missed a bind deadline."""
        return any(not each.isdisjoint(workloads) for each in (self.bereaved, *self.late.values()))

    def is_suspect(self, subject: str) -> bool:
        return any(subject in each for each in self.suspects.values())

    def violate(self, complaint: str) -> None:
        self.violations.append(complaint)
        print(f"VIOLATION: {complaint}", file=sys.stderr)

    # Waiting

    async def within(self, seconds: float, test: Callable[[], object]) -> bool:
        """Returns whether the test passes in time. Time stands still during an upheaval."""
        deadline = self._calm_seconds + seconds
        while not test():
            if self._calm_seconds > deadline:
                return False
            await asyncio.sleep(TICK)
        return True

    async def expect(self, name: str, test: Callable[[], object], what: str) -> None:
        """Waits until the test passes or the workload loses a pod to a fault. Raises if neither happens."""
        if not await self.within(STUCK_SECONDS, lambda: test() or name in self.bereaved):
            raise ViolationError(f"{name} was never {what}, and its Gang says: {self.says(name)}")

    # Changing the cluster

    async def create(self, resource: Resource, obj: Json, kube: Kube | None = None) -> None:
        try:
            await (kube or self.kube).create(resource, obj)
        except ApiError as error:
            if error.status != 409:  # else an unanswered try got through
                raise

    @asynccontextmanager
    async def having(
        self, objects: Iterable[Json], namespace: str = "default", kube: Kube | None = None
    ) -> AsyncIterator[None]:
        """The objects exist during the block. They come and go only while the stream is flowing."""
        made = []
        await self.flowing.wait()
        try:
            for obj in objects:
                resource = RESOURCES[obj["kind"]]
                meta = obj["metadata"] | ({} if resource in _CLUSTER_SCOPED else {"namespace": namespace})
                await self.create(resource, obj | {"metadata": meta}, kube)
                made.append((resource, meta.get("namespace"), meta["name"]))
            yield
        finally:
            if (task := asyncio.current_task()) and not task.cancelling():
                await self.flowing.wait()
                for each in made:
                    await self.kube.delete(*each, propagationPolicy="Background")
