"""What the cluster's recent gangs were like: their sizes, how long they ran, and which of them were moved.

A tenant is a namespace. Only its latest runs are kept, and each busy tenant has an equal say in what is
learnt about the cluster. So a tenant that floods the queue changes its own share and no more.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from typing import NamedTuple

from huddle_placement.model.gang import Gang
from huddle_placement.model.price import scarce_resource

RUNS_A_TENANT, MOST_TENANTS = 256, 64
#: A gang is moved at most once in this many seconds, so moves cannot cycle.
MOVE_MEMORY = 24 * 3600.0

_FULL_SAY = 32  # a tenant with this many runs has as much say as any other
_ENOUGH_RUNS = 5  # fewer say too little about run times
_MOST_SIZES = 32
_BRIEF = 60.0  # seconds; a shorter run is likely a crash or a probe, and its size is not counted
#: Until it has seen better, Huddle expects gangs of these numbers of nodes. They have the say of one run.
_USUAL_NODES = tuple(1 << power for power in range(11))


class PastRun(NamedTuple):
    resource: str  # the scarce one, such as nvidia.com/gpu
    amount: int  # of all its pods
    seconds: float = inf  # infinite if the run was interrupted, and so tells only its size
    declared: float = inf


@dataclass(frozen=True, eq=False)
class Tenant:
    runs: tuple[PastRun, ...] = ()  # the latest last

    @cached_property
    def sizes(self) -> dict[str, Counter[int]]:
        """How many runs had each amount, by resource."""
        found: dict[str, Counter[int]] = {}
        counted = [(name, amount) for name, amount, ran, _ in self.runs if amount and ran >= _BRIEF]
        for (resource, amount), runs in Counter(counted).items():
            found.setdefault(resource, Counter())[amount] = runs
        return found

    @cached_property
    def seconds(self) -> list[float]:
        return [seconds for _, _, seconds, _ in self.runs if seconds < inf]

    @cached_property
    def shares(self) -> list[float]:
        """The run times of the gangs that declared one, as shares of what they declared."""
        return [ran / declared for _, _, ran, declared in self.runs if ran < inf and 0 < declared < inf]

    def samples(self, *, shares: bool) -> list[float]:
        return self.shares if shares else self.seconds


@dataclass(frozen=True, eq=False)
class History:
    """It never changes: each `with_` method returns a new one."""

    tenants: Mapping[str, Tenant] = field(default_factory=dict)  # the one that ran last comes last
    moves: Mapping[str, float] = field(default_factory=dict)  # when each gang was moved, by `mover_name`
    _demand: dict[tuple[str, int], list[tuple[int, float]]] = field(default_factory=dict, init=False)
    _samples: dict[tuple[str, bool], list[float]] = field(default_factory=dict, init=False)

    def with_run(self, tenant: str, run: PastRun) -> "History":
        others = [item for item in self.tenants.items() if item[0] != tenant][1 - MOST_TENANTS :]
        runs = (*self.tenants.get(tenant, Tenant()).runs[1 - RUNS_A_TENANT :], run)
        return replace(self, tenants={**dict(others), tenant: Tenant(runs)})

    def with_moves(self, gangs: Iterable[Gang], now: float) -> "History":
        recent = {name: when for name, when in self.moves.items() if now < when + MOVE_MEMORY}
        return replace(self, moves=recent | {mover_name(gang): now for gang in gangs})

    @cached_property
    def move_times(self) -> list[float]:
        """When the moves were made. The earliest comes first."""
        return sorted(self.moves.values())

    def movable_from(self, gang: Gang) -> float:
        return self.moves.get(mover_name(gang), -inf) + MOVE_MEMORY

    def demand(self, resource: str, per_node: int) -> list[tuple[int, float]]:
        """Return the commonest gang sizes, each with a weight for how much of the demand comes in that size."""
        if (resource, per_node) not in self._demand:
            weights = {nodes * per_node: 1 / len(_USUAL_NODES) for nodes in _USUAL_NODES}
            for tenant in self.tenants.values():
                sizes = tenant.sizes.get(resource, Counter())
                say, total = min(sizes.total(), _FULL_SAY), sum(size * runs for size, runs in sizes.items())
                for size, runs in sizes.items():
                    weights[size] = weights.get(size, 0.0) + say * size * runs / total
            self._demand[resource, per_node] = sorted(weights.items(), key=lambda w: -w[1])[:_MOST_SIZES]
        return self._demand[resource, per_node]

    def run_times(self, tenant: str, declared: float) -> tuple[Sequence[float], float]:
        """Return the times that a tenant's gang may run for, as sorted samples and a factor for them all.

        A declared duration is believed until enough runs show how far it is off. With none declared and too
        few past runs, there are no samples.
        """
        if declared == inf:
            return self._sorted(tenant, shares=False), 1.0
        return self._sorted(tenant, shares=True) or (1.0,), declared

    def _sorted(self, tenant: str, *, shares: bool) -> list[float]:
        """Return the tenant's own samples, or everyone's latest if it has too few."""
        own = self.tenants[tenant].samples(shares=shares) if tenant in self.tenants else []
        key = (tenant if len(own) >= _ENOUGH_RUNS else "", shares)
        if key not in self._samples:
            pooled = (x for each in self.tenants.values() for x in each.samples(shares=shares)[-_FULL_SAY:])
            found = sorted(own if key[0] else pooled)
            self._samples[key] = found if len(found) >= _ENOUGH_RUNS else []
        return self._samples[key]


def past_run(gang: Gang, seconds: float) -> PastRun:
    """Return what is learnt from a gang that has ended."""
    demand = Counter[str]()
    for requests, pods in Counter(pod.shape.requests for pod in gang.pods).items():
        demand.update({name: amount * pods for name, amount in requests})
    resource = scarce_resource(demand)
    return PastRun(resource, demand[resource], seconds, gang.duration)


def mover_name(gang: Gang) -> str:
    """Return a name that the gang still has after a restart, which its key may not."""
    return f"{gang.namespace}/{gang.name}"
