"""Keeps a sandbox busy with made-up teams and jobs, for `huddle sandbox --busy`.

Jobs arrive only while the demand is below a fixed multiple of the cluster, and finished ones are deleted.
So the number of objects stays bounded, however long it runs.
"""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import NamedTuple

from huddle_operator import clock
from huddle_operator.api import names, values
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import JOBS, NAMESPACES, POLICIES, RESERVATIONS, TEAMS, Resource
from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads.base import has_ended
from huddle_operator.sandbox import workloads
from huddle_operator.sandbox.kubelet import RUN_SECONDS
from huddle_operator.sandbox.nodes import GPU, tree_names
from huddle_operator.sandbox.start import SERVICE_ACCOUNTS

log = logging.getLogger(__name__)

#: The part of the cluster that each team is guaranteed. Its namespace has the same name.
GUARANTEES = {"language": 3 / 8, "vision": 1 / 4, "speech": 1 / 8}
MOST_JOBS = 200
_DEMAND = 1.6  # the GPUs of the jobs that run or wait, as a multiple of the cluster's
_STEP_SECONDS = 2.0
_LABEL = "sandbox.huddle.dev/busy"  # on the Jobs made here; the user's own are left alone
_POLICY = {"starvation": {"after": "20s", "minPods": 4, "maxHolds": 2}, "minRunTime": "1m"}


class Shape(NamedTuple):
    """The size of the sandbox."""

    blocks: int
    racks: int  # in each block
    nodes: int  # in each rack
    gpus: int  # on each node

    @property
    def all_gpus(self) -> int:
        return self.blocks * self.racks * self.nodes * self.gpus


class _Sort(NamedTuple):
    """One sort of job."""

    name: str
    weight: int  # how common it is
    racks: tuple[float, ...]  # its possible sizes
    minutes: tuple[int, int]  # its shortest and longest run
    level: str = ""  # it must fit in one domain of this level
    whole_nodes: bool = True


_SORTS = (
    _Sort("pretrain", 2, (1.5, 2), (5, 10), "block"),
    _Sort("finetune", 4, (0.5, 0.75, 1), (3, 7), "rack"),
    _Sort("distil", 2, (0.75, 1.25), (2, 6), "block"),
    _Sort("evaluate", 3, (0.25, 0.5), (1, 4), "rack"),
    _Sort("notebook", 2, (0,), (2, 8), whole_nodes=False),
)


class Busy:
    def __init__(self, kube: Kube, shape: Shape, seed: int = 0) -> None:
        self._kube, self._shape = replace(kube, attempts=None), shape
        self._jobs = _jobs(shape, Random(seed))

    async def start(self) -> None:
        """Make the teams, the policy and the windows, and then enough jobs for a full cluster and a queue."""
        for team, part in GUARANTEES.items():
            quota = {"guarantee": {GPU: int(part * self._shape.all_gpus)}}
            if not await self._kube.get(NAMESPACES, None, team):
                await self._kube.create(NAMESPACES, {"metadata": {"name": team}})
            await self._create(TEAMS, team, {"namespaces": [team], "quotas": [quota]})
        await self._create(POLICIES, "busy", _POLICY)
        for team in GUARANTEES:
            while not await self._kube.get(SERVICE_ACCOUNTS, team, "default"):  # pods need it
                await clock.sleep(0.05)
        await self.step(MOST_JOBS)

    async def run(self) -> None:
        while True:
            await clock.sleep(_STEP_SECONDS)
            try:
                await self.step(1)
            except ApiError as error:  # the user may have deleted a namespace, for example
                log.warning("--busy: %s", error)

    async def step(self, arrivals: int) -> None:
        """Renew the windows that have closed, delete the finished jobs, and submit at most this many new ones."""
        for name, spec in _windows(self._shape, clock.now()).items():
            old = await self._kube.get(RESERVATIONS, None, name)
            if old and (end := dig(old, "spec", "end")) and values.timestamp(end) < clock.now():
                await self._kube.delete(RESERVATIONS, None, name)
            elif not old:
                await self._create(RESERVATIONS, name, spec)
        live = []
        for job in await self._kube.items(JOBS, labelSelector=_LABEL):
            if has_ended(job):
                meta = job["metadata"]
                await self._kube.delete(JOBS, meta["namespace"], meta["name"], propagationPolicy="Background")
            else:
                live.append(_gpus_of(job))
        for _ in range(min(arrivals, MOST_JOBS - len(live))):
            if sum(live) < _DEMAND * self._shape.all_gpus:
                live.append(_gpus_of(await self._kube.create(JOBS, next(self._jobs))))

    async def _create(self, resource: Resource, name: str, spec: Json) -> None:
        head = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": name}}
        await self._kube.create(resource, head | {"spec": spec})


def _windows(shape: Shape, now: float) -> dict[str, Json]:
    """Return the specs of a reservation and of a maintenance window, each for half a rack of the last block."""

    def minutes(start: int, end: int) -> Json:
        return {"start": values.rfc3339(now + 60 * start), "end": values.rfc3339(now + 60 * end)}

    nodes, half = tree_names(*shape[:3]), max(shape.nodes // 2, 1)
    reserved = {"nodeNames": nodes[-half:], "namespaces": ["speech"], "fill": {}}
    return {
        "speech-launch": reserved | minutes(0, 9),
        "firmware-update": {"nodeNames": nodes[-2 * shape.nodes :][:half], "maintenance": True}
        | minutes(11, 15),
    }


def _jobs(shape: Shape, random: Random) -> Iterator[Json]:
    """Yield Jobs without end. Each would fit the empty cluster, and ends a little before its declared duration."""
    teams = itertools.cycle(GUARANTEES)
    for number in itertools.count(1):
        (sort,) = random.choices(_SORTS, [each.weight for each in _SORTS])
        pods = min(max(round(random.choice(sort.racks) * shape.nodes), 1), shape.racks * shape.nodes)
        minutes = random.randint(*sort.minutes)
        annotations = {
            names.DURATION: f"{minutes}m",
            names.RESTART_COST: "30s",
            RUN_SECONDS: str(round(60 * minutes * random.uniform(0.7, 0.95))),
        }
        if sort.level:
            annotations[names.REQUIRED_LEVEL] = sort.level
        gpus = shape.gpus if sort.whole_nodes else max(shape.gpus // random.choice((2, 4)), 1)
        job = workloads.job(f"{sort.name}-{number}", pods, gpus=gpus, annotations=annotations)
        job["metadata"] |= {"namespace": next(teams), "labels": {_LABEL: "true"}}
        yield job


def _gpus_of(job: Json) -> int:
    limits = job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]
    return int(job["spec"]["parallelism"]) * int(limits[GPU])
