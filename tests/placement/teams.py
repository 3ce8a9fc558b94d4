"""Small clusters shared by teams. Each team has one namespace, of its own name, and a gang's name begins with it."""

import time
from dataclasses import replace

from huddle_placement.cycle import decide
from huddle_placement.model.cluster import Cluster
from huddle_placement.model.gang import PodPlacement
from huddle_placement.model.history import History
from huddle_placement.model.ledger import ClaimKind, LedgerView, claim_for_seat
from huddle_placement.model.plan import Placed
from huddle_placement.model.snapshot import EvictionCandidate, Snapshot
from huddle_placement.model.teams import Quota, Team, Teams
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.teams.domains import with_domains
from tests.placement.clusters import GPU, POLICY, by_name, gang, shape


def team(name, guarantee=0, limit=None, domains=None, pool=(), **fields):
    """The guarantee and the limit are in nodes of 8 GPUs."""
    amounts = [{} if nodes is None else {GPU: round(8000 * nodes)} for nodes in (guarantee or None, limit)]
    return Team(name, (name,), **{"quotas": (Quota(pool, *amounts, domains or {}),), **fields})


def job(name, size, gpus=8, **fields):
    shapes = [shape(gpus)] * size if isinstance(size, int) else size
    return replace(gang(name, shapes, **fields), namespace=name.partition("-")[0])


class Site:
    """Runs passes, and carries them out at once. A victim queues again."""

    def __init__(self, nodes, *teams, past_use=None):
        self.room, self.now, self.past_use = LedgerView(Cluster(nodes)), 0.0, past_use or {}
        self.teams = Teams(with_domains(teams, self.room, POLICY.levels)) if teams else None
        self.waiting, self.running, self.evictions = {}, {}, []
        self._memory, self._arrivals, self.history = RefusalCache(), 0, History()

    def run(self, gang, *on):
        """Have the gang running on these nodes from now."""
        self._start(gang, list(map(PodPlacement, on)))

    def submit(self, *gangs):
        for each in gangs:
            self._arrivals += 1
            self.waiting[each.key] = replace(each, created=self.now, arrival=self._arrivals)
        return self.settle()

    def finish(self, key):
        self.room = self.room.change(remove=[claim for claim in self.room.claims() if claim.holder == key])
        return self.running.pop(key).restart

    def settle(self, most=50):
        """Run passes until one changes nothing, and return each gang's last decision."""
        decided = {}
        for _ in range(most):
            decided |= (last := self.step())
            if not any(isinstance(decision, Placed) for decision in last.values()):
                return decided
        raise AssertionError(f"it does not settle: {self.evictions[-10:]}")

    def snapshot(self):
        gangs = tuple(self.waiting.values())
        fields = {"evictable": dict(self.running), "teams": self.teams, "past_use": self.past_use}
        return Snapshot(self.room, gangs, time.perf_counter, history=self.history, **fields)

    def step(self):
        decisions = decide(self.snapshot(), self.now, self._memory)
        for plan in decisions.state.plans.values():
            for eviction in plan.evictions:
                self.evictions.append((eviction.holder, eviction.cause.value))
                stopped = self.finish(eviction.holder)
                if eviction.destination:
                    self._start(stopped, eviction.destination.spots)
                    self.history = self.history.with_moves([stopped] * eviction.is_automatic, self.now)
                else:
                    self.waiting[stopped.key] = stopped
            self._start(self.waiting.pop(plan.gang.key), plan.spots)
        return by_name(decisions)

    def _start(self, gang, spots):
        seats = zip(gang.pods, spots, strict=True)
        self.room = self.room.change(claim_for_seat(gang, *seat, self.now, ClaimKind.BOUND) for seat in seats)
        least = self.teams.min_run_time(self.teams.path(gang.namespace, gang.team)) if self.teams else 0.0
        self.running[gang.key] = EvictionCandidate(
            gang.priority, restart=gang, started=self.now, restart_cost=gang.restart_cost, min_run_time=least
        )

    def nodes_of(self, prefix):
        """Return how many nodes' worth of GPUs the gangs whose names begin so have."""
        return sum(c.milli_gpus for c in self.room.claims() if c.holder.startswith(prefix)) / 8000
