"""What must hold throughout a soak. Each function returns what is wrong now, by the name of its subject.

Huddle may be wrong for a moment, as it cannot know of a change at once. So each invariant has a patience:
a subject is a violation once it has been wrong at every look for that many seconds.
"""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import orjson

from benchmarks.soak.replicas import LEASE_SECONDS
from benchmarks.soak.stage import Stage
from huddle_operator.api import names
from huddle_operator.api.gang import unpack
from huddle_operator.raw import dig
from huddle_operator.sandbox.operator_process import HUDDLE
from tests.cluster.audit import GPUS_A_NODE, pinned_to

Look = Callable[[Stage], Awaitable[dict[str, str]]]
_LOOK_SECONDS = 0.5


@dataclass
class Invariant:
    look: Look
    patience: float
    #: Whether it is checked only in a lull, when no workload comes or goes.
    in_lull: bool
    looks: int = 0
    #: The longest that a subject stayed wrong, in seconds.
    longest: float = 0.0
    _ruled_on: set[str] = field(default_factory=set)

    def patience_on(self, stage: Stage) -> float:
        """Returns the patience, which grows with the Lease unless it is 0."""
        return self.patience and self.patience + max(stage.replicas.lease_seconds - LEASE_SECONDS, 0)

    async def check(self, stage: Stage) -> bool:
        """Looks once, and reports the subjects that have run out of time. Returns whether none is left."""
        wrong, now, before = await self.look(stage), time.monotonic(), stage.suspects[self.look.__name__]
        suspects = {subject: before.get(subject, now) for subject in wrong.keys() - self._ruled_on}
        for subject, since in suspects.items():
            self.longest = max(self.longest, now - since)
            if now - since >= self.patience_on(stage):
                self._ruled_on.add(subject)
                stage.violate(wrong[subject])
        stage.suspects[self.look.__name__] = suspects
        self.looks += 1
        return suspects.keys() <= self._ruled_on

    async def keep_checking(self, stage: Stage) -> None:
        while True:
            await self.check(stage)
            await asyncio.sleep(_LOOK_SECONDS)

    async def settle(self, stage: Stage) -> None:
        """Looks until every subject has been cleared or reported."""
        while not await self.check(stage):
            await asyncio.sleep(_LOOK_SECONDS)


INVARIANTS: list[Invariant] = []


def invariant(patience: float, *, in_lull: bool = False) -> Callable[[Look], Look]:
    def register(look: Look) -> Look:
        INVARIANTS.append(Invariant(look, patience, in_lull))
        return look

    return register


@invariant(patience=0)
async def no_node_is_booked_twice(stage: Stage) -> dict[str, str]:
    return {each: f"double booking of {each}" for each in stage.audit.double_bookings}


@invariant(patience=0)
async def no_replica_exits_unharmed(stage: Stage) -> dict[str, str]:
    """The complaint gives the machine's load, because a leader that gets no CPU loses its Lease too."""
    load = f"under a load of {os.getloadavg()[0]:.0f} on {os.cpu_count()} cores"
    return {
        str(each.pid): f"the operator exited with status {each.returncode} {load}:\n{each.logs(8)}"
        for each in stage.replicas.crashed
    }


@invariant(patience=45)  # covers a start on a busy machine
async def every_replica_answers(stage: Stage) -> dict[str, str]:
    return {
        str(each.pid): f"the operator does not answer on /healthz:\n{each.logs(8)}"
        for each in set(stage.replicas.running) - stage.replicas.harmed
        if (await each.get("/healthz"))[0] == 0
    }


@invariant(patience=60)  # covers a change of leader during a restart of the API server
async def no_half_gang_goes_unreported(stage: Stage) -> dict[str, str]:
    """A half gang has some pods released and some not bound."""
    return {
        name: f"{name} is half bound, and its Gang says: {stage.says(name)}"
        for name, size in stage.sizes.items()
        if any(map(pinned_to, stage.pods(name))) and stage.bound(name) < size
        if stage.phase(name) not in ("Degraded", "Withdrawn")
    }


@invariant(patience=20)  # covers a change of leader, or the 10 s for which room outlasts a shortage
async def no_namespace_holds_more_than_its_quota(stage: Stage) -> dict[str, str]:
    """A namespace holds the seats that its Gangs assign to nodes, with or without a pod, and held nodes."""
    held: Counter[str] = Counter()
    for (namespace, _), gang in stage.gangs.items():
        if quota := stage.quotas.get(namespace):
            seats = unpack(gang["status"].get("assignment", "")).values()
            nodes = set(gang["status"].get("heldNodes", ())) - {seat.node for seat in seats}
            held[namespace] += len(seats) * quota.gpus_a_pod + len(nodes) * GPUS_A_NODE
    return {
        namespace: f"namespace {namespace} holds {gpus} GPUs, with a quota of {stage.quotas[namespace].gpus}"
        for namespace, gpus in held.items()
        if gpus > stage.quotas[namespace].gpus
    }


@invariant(patience=120)  # covers the garbage collector's work after a backlog
async def no_gang_outlives_its_pods(stage: Stage) -> dict[str, str]:
    return {
        gang["metadata"]["uid"]: f"Gang {namespace}/{name} outlived its pods"
        for (namespace, name), gang in stage.gangs.items()
        if not stage.pods(workload := gang["spec"]["workload"]["name"]) and workload not in stage.sizes
        if not stage.pods(namespace)  # a backlog's pods carry the name of their namespace
    }


@invariant(patience=0)
async def no_room_is_lost_to_a_restart(stage: Stage) -> dict[str, str]:
    return {
        rival: f"{rival} took the room of {owner}, whose Gang says: {stage.says(owner)}"
        for rival, owner in stage.kept_from.items()
        if any(map(pinned_to, stage.pods(rival))) and not stage.is_harmed(owner)
    }


@invariant(patience=90)  # covers an outage and its backlog, and is far less than the soak's `restartGrace`
async def no_room_is_held_for_a_workload_that_has_gone(stage: Stage) -> dict[str, str]:
    return {
        rival: f"{owner} has gone, but the Gang of {rival} says: {stage.says(rival)}"
        for rival, owner in stage.left_to.items()
        if not any(map(pinned_to, stage.pods(rival))) and not stage.is_harmed(rival)
    }


@invariant(patience=0)
async def no_victim_fails(stage: Stage) -> dict[str, str]:
    """A Job counts its failed pods, and a JobSet its restarts."""
    return {
        name: f"{name} was stopped ({stage.stopped[name]}), and has counted a failure: {job['status']}"
        for name, job in stage.suspendable.items()
        if name in stage.stopped and not stage.is_harmed(name)
        if any(dig(job, "status", key) for key in ("failed", "restarts", "terminalState"))
    }


@invariant(patience=90)  # covers an outage and its backlog
async def no_victim_is_left_suspended(stage: Stage) -> dict[str, str]:
    return {
        name: f"{name} is still suspended or marked, and its Gang says: {stage.says(name)}"
        for name, job in stage.suspendable.items()
        if (job["spec"].get("suspend") and name not in stage.paused)
        or dig(job, "metadata", "labels", names.STOPPED)
    }


@invariant(patience=30, in_lull=True)  # covers a silent watch, and then a change of leader
async def no_gang_waits_that_plan_would_place(stage: Stage) -> dict[str, str]:
    """`huddle plan` starts from nothing, so it shows what the leader has missed or wrongly remembered."""
    command = (*HUDDLE, "plan", "-o", "json", f"--kubeconfig={stage.sandbox.kubeconfig}")
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)
    try:
        async with asyncio.timeout(120):
            output, errors = await child.communicate()
    except TimeoutError:
        output, errors = b"", b"it took over 120 s"
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if child.returncode:
        stage.violate(f"`huddle plan` failed: {errors.decode()[-500:]}")
        return {}
    gated = {
        (each["metadata"]["namespace"], each["metadata"]["name"])
        for each in stage.audit.pods.values()
        if each["spec"].get("schedulingGates")
    }
    return {
        name: f"`huddle plan` would place {name}, but its Gang says: {stage.says(name)}"
        for gang in orjson.loads(output)["gangs"]
        if gang["state"] == "Placed"
        and any((gang["namespace"], pod["name"]) in gated for pod in gang["pods"])
        for name in (gang["workload"]["name"],)
    }
