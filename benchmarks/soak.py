"""`python -m benchmarks.soak`: a stream of gangs on the real control plane, under random faults.

It fails if a node is double-booked, if a half gang goes unreported for long, if the operator exits for any
reason but a lost Lease, or if any gang is not bound whole in the end. The seed fixes the gangs and the
faults, but not how they interleave.
"""

import argparse
import asyncio
import random
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace

from benchmarks.markdown import section, table
from benchmarks.soak_faults import GANG_LABEL, Chaos
from huddle_operator.api import names
from huddle_operator.kube.client import ApiError
from huddle_operator.kube.resources import GANGS, JOBS, NODES, PODS, POLICIES
from huddle_operator.kube.watch import Watch
from huddle_operator.raw import Json, dig
from huddle_operator.sandbox import Sandbox, open_sandbox
from huddle_operator.sandbox.nodes import tree
from huddle_operator.sandbox.workloads import job, pod
from tests.cluster.audit import Audit, auditing, pinned_to
from tests.cluster.proxy import open_proxy

_AT_ONCE = 48  # gangs alive; together they want about twice the cluster
_UNREPORTED_SECONDS = 60.0  # covers a change of leader during a restart of the API server
_STUCK_SECONDS = 180.0
_TOLERANT = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


def workload(name: str, chance: random.Random) -> tuple[int, list[Json]]:
    """A gang's size, and its Job or its bare pods."""
    size, gpus = chance.choice((1, 1, 2, 2, 2, 4)), chance.choice((2, 4, 8, 8))
    annotations = {names.REQUIRED_LEVEL: chance.choice(("rack", "block"))} if chance.random() < 0.3 else {}
    if chance.random() < 0.35:
        spec = {"podFailurePolicy": _TOLERANT, "backoffLimit": 100}
        return size, [
            job(name, size, job_spec=spec, gpus=gpus, annotations=annotations, labels={GANG_LABEL: name})
        ]
    annotations |= {names.GANG: name, names.GANG_SIZE: str(size)}
    return size, [
        pod(f"{name}-{rank}", gpus=gpus, annotations=annotations, labels={GANG_LABEL: name})
        for rank in range(size)
    ]


class Soak:
    def __init__(self, sandbox: Sandbox, audit: Audit, bereaved: Container[str]) -> None:
        """`bereaved` are the gangs that a fault has taken a pod or a node from."""
        self._bereaved = bereaved
        self.outcomes: Counter[str] = Counter()
        self.violations: list[str] = []
        self.longest_half = 0.0
        self.reported: defaultdict[str, set[str]] = defaultdict(set)  # gangs, by the phases they have had
        self._kube, self._audit = replace(sandbox.kube, attempts=None), audit
        self._statuses: dict[str, Json] = {}  # by workload
        self._pods: dict[str, list[Json]] = {}  # by gang
        self._sizes: dict[str, int] = {}  # of the gangs alive
        self.gangs = Watch(self._kube, GANGS, self._gang_changed, self._gang_deleted)

    def _gang_changed(self, gang: Json) -> None:
        name = gang["spec"]["workload"]["name"]
        self._statuses[name] = gang["status"]
        if gang["status"].get("reason") == "BindDeadlineExceeded":
            self.reported[gang["status"]["phase"]].add(name)

    def _gang_deleted(self, gang: Json) -> None:
        self._statuses.pop(gang["metadata"]["name"], None)

    async def check(self) -> None:
        """A half gang has some pods released and some not bound. It must end, or be called Degraded."""
        since: dict[str, float] = {}
        while True:
            await asyncio.sleep(0.1)
            self._pods, now = defaultdict(list), time.monotonic()
            for each in self._audit.pods.values():
                self._pods[dig(each, "metadata", "labels", GANG_LABEL)].append(each)
            since = {name: since.get(name, now) for name in self._sizes if self._is_unreported_half(name)}
            for name, began in since.items():
                self.longest_half = max(self.longest_half, now - began)
                if now - began > _UNREPORTED_SECONDS:
                    self.violations.append(f"{name} is half bound, and says {self._statuses.get(name)}")
                    del self._sizes[name]

    def _bound(self, name: str) -> int:
        return sum(bool(each["spec"].get("nodeName")) for each in self._pods.get(name, ()))

    def _is_unreported_half(self, name: str) -> bool:
        half = any(map(pinned_to, self._pods.get(name, ()))) and self._bound(name) < self._sizes[name]
        return half and dig(self._statuses, name, "phase") not in ("Degraded", "Withdrawn")

    async def live(self, name: str, chance: random.Random) -> None:
        """One gang: created, bound, left to run for a moment, deleted. One in 20 is deleted at any point."""
        size, objects = workload(name, chance)
        resource = JOBS if objects[0]["kind"] == "Job" else PODS
        patience = chance.uniform(0, 1) if chance.random() < 0.05 else _STUCK_SECONDS
        self._sizes[name] = size
        for obj in objects:
            await self._insist("POST", resource.path("default"), obj)
        try:
            async with asyncio.timeout(patience):
                outcome = await self._outcome(name, size, bare=resource is PODS)
            await asyncio.sleep(chance.uniform(0, 1))
        except TimeoutError:
            outcome = "deleted early"
            if patience == _STUCK_SECONDS and await self._backs_off(name):
                outcome = "held up by its Job's back-off"
            elif patience == _STUCK_SECONDS:
                outcome = "stuck"
                self.violations.append(f"{name} was never bound, and says {self._statuses.get(name)}")
        self.outcomes[outcome] += 1
        self._sizes.pop(name, None)
        for obj in objects:
            path = resource.path("default", obj["metadata"]["name"])
            await self._insist("DELETE", path, {"propagationPolicy": "Background"})

    async def _outcome(self, name: str, size: int, *, bare: bool) -> str:
        while True:
            await asyncio.sleep(0.1)
            phase, reason = (dig(self._statuses, name, key) for key in ("phase", "reason"))
            if phase == "Bound" and self._bound(name) == size:
                return "bound whole"
            if bare and (phase, reason) == ("Degraded", "PodsMissing"):
                return "lost a bare pod, and said so"
            if bare and phase in (None, "Forming", "Withdrawn", "Bound") and self._lost_a_pod(name, size):
                return "lost a bare pod before it ran, or all of them"

    async def _backs_off(self, name: str) -> bool:
        """The Job controller doubles its delay with each pod that is lost, even one that its policy ignores."""
        owner = await self._kube.get(JOBS, "default", name)
        return owner is not None and len(self._pods.get(name, ())) < owner["spec"]["parallelism"]

    def _lost_a_pod(self, name: str, size: int) -> bool:
        return name in self._bereaved and len(self._pods.get(name, ())) < size

    async def _insist(self, method: str, path: str, body: Json) -> None:
        """A repeat of a request that got through unanswered finds its work done."""
        try:
            await self._kube.request(method, path, body)
        except ApiError as error:
            if error.status not in (404, 409):
                raise


async def soak(seed: int, gangs: int, faults: int) -> tuple[str, list[str]]:
    """Returns the report, and the violations."""
    async with open_sandbox() as sandbox, open_proxy(sandbox) as proxy, auditing(sandbox.kube) as audit:
        nodes = await sandbox.create_all(NODES, tree(2, 4, 5))
        policy = {"apiVersion": names.API_VERSION, "kind": POLICIES.kind, "metadata": {"name": "all"}}
        await sandbox.kube.create(POLICIES, policy | {"spec": {"bindDeadline": "4s"}})
        chaos = Chaos(sandbox, proxy, audit, nodes, random.Random(seed))
        run = Soak(sandbox, audit, chaos.bereaved)
        numbers, began = iter(range(gangs)), time.monotonic()

        async def submit() -> None:
            for number in numbers:
                await run.live(f"g{number}", random.Random(f"{seed} {number}"))

        async with asyncio.TaskGroup() as tasks:
            helpers = [tasks.create_task(each) for each in (run.gangs.run(), run.check(), chaos.supervise())]
            work = [tasks.create_task(submit()) for _ in range(_AT_ONCE)]
            for number, fault in enumerate(chaos.schedule(faults)):
                while run.outcomes.total() < number * max(gangs - _AT_ONCE, 0) / faults:
                    await asyncio.sleep(0.05)
                elapsed, done = time.monotonic() - began, run.outcomes.total()
                print(f"{elapsed:4.0f} s, {done} gangs done: {fault.__name__}", file=sys.stderr)
                work.append(tasks.create_task(chaos.inject(fault)))
            await asyncio.wait(work)
            with suppress(TimeoutError):
                async with asyncio.timeout(_UNREPORTED_SECONDS):
                    while await sandbox.kube.items(GANGS):
                        await asyncio.sleep(0.2)
            left = [
                f"Gang {each['metadata']['name']} outlived its pods"
                for each in await sandbox.kube.items(GANGS)
            ]
            for task in helpers:
                task.cancel()
    violations = [*(f"double booking of {each}" for each in audit.double_bookings), *run.violations]
    violations += [*chaos.crashes, *left]
    return section(
        "Soak",
        f"Seed {seed}: {gangs:,} gangs and {chaos.injected.total()} faults on {len(nodes)} nodes, in "
        f"{time.monotonic() - began:.0f} s. Violations: {len(violations)}. The longest that a half gang went "
        f"unreported was {run.longest_half:.1f} s. After a missed bind deadline, "
        f"{len(run.reported['Degraded'])} gangs were Degraded and {len(run.reported['Withdrawn'])} Withdrawn.",
        table(("gangs", "count"), run.outcomes.most_common()),
        table(("fault", "count"), chaos.injected.most_common()),
    ), violations


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    for flag, default in (("--seed", 1), ("--gangs", 1000), ("--faults", 100)):
        parser.add_argument(flag, type=int, default=default, metavar="N", help="default: %(default)s")
    args = parser.parse_args(argv)
    if args.gangs < 1 or args.faults < 0:
        parser.error("--gangs must be 1 or more, and --faults 0 or more")
    report, violations = asyncio.run(soak(args.seed, args.gangs, args.faults))
    print(report, *violations, sep="\n")
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
