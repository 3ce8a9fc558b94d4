"""Runs a stream of workloads on the real control plane, under random faults. Exits 1 on any violation.

The seed fixes the workloads and the faults, but not how they interleave.
"""

import argparse
import asyncio
import itertools
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from random import Random
from typing import TypeVar

from benchmarks.markdown import section, table
from benchmarks.soak.faults import FAULTS, Fault
from benchmarks.soak.invariants import INVARIANTS
from benchmarks.soak.life_cycles import PREEMPTING
from benchmarks.soak.replicas import LEASE_SECONDS
from benchmarks.soak.stage import TICK, Stage, ViolationError
from benchmarks.soak.steps import WORKLOADS, Workload
from benchmarks.soak.workloads import URGENT
from huddle_operator.api import names
from huddle_operator.kube.client import connect
from huddle_operator.kube.resources import NODES, POLICIES
from huddle_operator.sandbox import open_sandbox
from huddle_operator.sandbox.nodes import tree
from tests.cluster.audit import auditing
from tests.cluster.controllers.base import running
from tests.cluster.controllers.jobset import JobSetController
from tests.cluster.controllers.lws import LeaderWorkerSetController
from tests.cluster.proxy import open_proxy

T = TypeVar("T")
_NODES = tree(2, 4, 5)
_POLICY = {"bindDeadline": "4s", "preemption": True, "restartGrace": "30m"}
_AFTERMATH_SECONDS = 20  # how long a run goes on after its first violation, to show what else is wrong


@asynccontextmanager
async def open_stage(backlog: int, lease_seconds: int) -> AsyncIterator[Stage]:
    async with (
        open_sandbox() as sandbox,
        running(sandbox, JobSetController()) as jobsets,
        running(sandbox, LeaderWorkerSetController()) as groups,
        open_proxy(sandbox) as proxy,
        auditing(sandbox.kube) as audit,
    ):
        await sandbox.create_all(NODES, _NODES)
        policy = {"apiVersion": names.API_VERSION, "kind": POLICIES.kind, "metadata": {"name": "all"}}
        await sandbox.kube.create(POLICIES, policy | {"spec": _POLICY})
        await sandbox.kubectl("create", "priorityclass", URGENT, "--value=1000", "--preemption-policy=Never")
        await sandbox.kubectl("create", "priorityclass", PREEMPTING, "--value=500")
        role = ("--clusterrole=edit", "--serviceaccount=default:default")
        await sandbox.kubectl("create", "clusterrolebinding", "tenant", *role)
        token = await sandbox.token("default", "default")
        async with connect(sandbox.write_kubeconfig(sandbox.group.folder / "tenant", token)) as tenant:
            stage = Stage(sandbox, proxy, audit, tenant, backlog, lease_seconds)
            stage.nodes += [each["metadata"]["name"] for each in _NODES]
            for double in (jobsets, groups):
                double.add_done_callback(
                    lambda task: task.cancelled() or stage.violate("a double has failed")
                )
            yield stage


class Soak:
    def __init__(self, stage: Stage, args: argparse.Namespace) -> None:
        self.outcomes: Counter[tuple[str, str]] = Counter()
        self.injected: Counter[str] = Counter()
        self._stage, self._args = stage, args
        self._workloads = enumerate(_dealt(_workloads(args.only), Random(args.seed)))
        self._faults = list(itertools.islice(_dealt(_faults(args.only), Random(args.seed)), args.faults))
        self._began = time.monotonic()

    async def run(self) -> None:
        """Returns once the work is done and the cluster is empty, or soon after a violation."""
        stage = self._stage
        async with asyncio.TaskGroup() as tasks:
            checks = (each.keep_checking(stage) for each in INVARIANTS if not each.in_lull)
            helpers = [tasks.create_task(each) for each in (stage.run(), stage.replicas.supervise(), *checks)]
            work = tasks.create_task(self._work())
            while not work.done() and not stage.violations:
                await asyncio.sleep(TICK)
            await asyncio.wait([work], timeout=_AFTERMATH_SECONDS)
            for task in (work, *helpers):
                task.cancel()

    async def _work(self) -> None:
        await self._stage.replicas.leader()
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._args.at_once):
                tasks.create_task(self._submit())
            for number, fault in enumerate(self._faults):
                while self.outcomes.total() < number * self._stream_length() / len(self._faults):
                    await asyncio.sleep(TICK)
                tasks.create_task(self._inject(fault, number))
        await asyncio.sleep(1)  # for the watches to report the last deletions
        for each in INVARIANTS:
            await each.settle(self._stage)

    def _stream_length(self) -> int:
        """Returns how many workloads end before the stream starts to thin out."""
        return max(self._args.gangs - self._args.at_once, 0)

    async def _submit(self) -> None:
        """Runs one workload after another. The stream goes on until the last fault has met it."""
        for number, life in self._workloads:
            if number >= self._args.gangs and self.injected.total() == len(self._faults):
                return
            try:
                outcome = await life(self._stage, f"g{number}", Random(f"{self._args.seed} {number}"))
            except ViolationError as error:
                outcome = "violation"
                self._stage.violate(str(error))
            self.outcomes[_words(life), outcome] += 1

    async def _inject(self, fault: Fault, number: int) -> None:
        async with self._stage.upheaval if fault.upheaval else nullcontext():
            elapsed, done = time.monotonic() - self._began, self.outcomes.total()
            print(f"{elapsed:4.0f} s, {done} workloads done: {_words(fault.harm)}", file=sys.stderr)
            try:
                await fault.harm(self._stage, Random(f"{self._args.seed} fault {number}"))
            except ViolationError as error:
                self._stage.violate(str(error))
        self.injected[_words(fault.harm)] += 1

    def report(self) -> str:
        late, stops = self._stage.late, Counter(self._stage.stopped.values())
        checks = [
            (_words(i.look), i.looks, f"{i.longest:.1f}", f"{i.patience_on(self._stage):g}")
            for i in INVARIANTS
        ]
        return section(
            "Soak",
            f"Seed {self._args.seed}: {self.outcomes.total():,} workloads and {self.injected.total()} faults on "
            f"{len(_NODES)} nodes, in {time.monotonic() - self._began:.0f} s. Violations: "
            f"{len(self._stage.violations)}. After a missed bind deadline, {len(late['Degraded'])} gangs were "
            f"Degraded and {len(late['Withdrawn'])} Withdrawn. Huddle preempted {stops['Preempted']} gangs "
            f"and moved {stops['Moved']}.",
            table(("workload", "outcome", "count"), [(*key, n) for key, n in sorted(self.outcomes.items())]),
            table(("fault", "count"), self.injected.most_common()),
            table(("invariant", "looks", "longest wrong, s", "patience, s"), checks),
        )


def _words(entry: Callable[..., object]) -> str:
    return entry.__name__.replace("_", " ")


def _workloads(only: Sequence[str]) -> Counter[Workload]:
    return Counter({life: times for life, times in WORKLOADS.items() if life.__name__ in only} or WORKLOADS)


def _faults(only: Sequence[str]) -> Counter[Fault]:
    return Counter({fault: times for fault, times in FAULTS.items() if fault.harm.__name__ in only} or FAULTS)


def _dealt(mix: Counter[T], chance: Random) -> Iterator[T]:
    """Yields the mix over and over, shuffled each time, so that no long run misses a rare entry."""
    while True:
        yield from chance.sample(list(mix.elements()), mix.total())


async def soak(args: argparse.Namespace) -> int:
    async with open_stage(args.backlog, args.lease_seconds) as stage:
        run = Soak(stage, args)
        try:
            await run.run()
        finally:  # an interrupted run has a report too
            print(run.report(), *stage.violations, sep="\n")
        return 1 if stage.violations else 0


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    for flag, default, meaning in (
        ("--seed", 1, "fixes the random choices"),
        ("--gangs", 1000, "the least number of workloads to run"),
        ("--faults", sum(FAULTS.values()), "how many faults to inject"),
        ("--backlog", 2000, "how many small gangs pile up in an outage"),
        ("--at-once", 48, "how many workloads are alive; 48 want about twice the cluster"),
        ("--lease-seconds", LEASE_SECONDS, "the Lease; lengthen it if a busy machine starves the leader"),
    ):
        parser.add_argument(
            flag, type=int, default=default, metavar="N", help=f"{meaning} (default: {default})"
        )
    entries = [each.__name__ for each in (*WORKLOADS, *(fault.harm for fault in FAULTS))]
    meaning = "run only these workloads, if any is named, and only these faults, if any is: %(choices)s"
    parser.add_argument("--only", nargs="+", default=[], choices=entries, metavar="NAME", help=meaning)
    args = parser.parse_args(argv)
    if min(args.gangs, args.at_once, args.lease_seconds) < 1 or min(args.faults, args.backlog) < 0:
        parser.error("--faults and --backlog must be 0 or more, and the other sizes 1 or more")
    return asyncio.run(soak(args))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
