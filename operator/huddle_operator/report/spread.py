"""Compares the domains that each running job uses with the fewest that it needs, whoever placed it.

A job is the pods of one holder that have a node and a GPU. It needs no gate and no Gang. This reads no cache, so
it may run on a thread.

Only a gang's node selectors are known. Any other job is taken to need every label that all its nodes share, apart
from the labels of the levels. No job is taken to tolerate a taint that its nodes lack.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from huddle_operator.gangs.state import GangState
from huddle_operator.report.usage import Meter, outage
from huddle_placement.model.cluster import NODE, Ints, Level, Mask, Memo, Resources, resources
from huddle_placement.model.gang import NodeRule
from huddle_placement.model.ledger import Claim, ClaimKind, LedgerView
from huddle_placement.model.price import least_domains
from huddle_placement.model.selectors import Taint
from huddle_placement.solver.uniform import fewest_domains

#: Kubernetes sets the taints with this prefix on a node that is out of service for a while.
_PASSING_TAINT = "node.kubernetes.io/"


@dataclass(frozen=True, slots=True)
class _Needs:
    """What one pod of a job needs. Where its pods differ, each is taken to be as large as the largest."""

    requests: Resources
    share: int  # if it uses shared cards: how much of them, in thousandths
    one_per_node: bool
    rules: tuple[NodeRule, ...]
    labels: frozenset[tuple[str, str]]
    tolerated: frozenset[Taint]


@dataclass(frozen=True, slots=True)
class RunningJob:
    claims: list[Claim]
    amount: int  # its GPUs, as a `Meter` counts them
    used: tuple[int, ...]  # domains, by level
    least: tuple[int, ...]  # the fewest that would hold it on an empty cluster
    needs: _Needs

    @property
    def holder(self) -> str:
        return self.claims[0].holder

    @property
    def is_scattered(self) -> bool:
        return self.used != self.least


class Spreads(Memo):
    def __init__(
        self,
        room: LedgerView,
        levels: tuple[Level, ...],
        gangs: Mapping[str, GangState],
        spares: Iterable[str],
    ) -> None:
        """`room` has the holds and the open reservations. `spares` are the names of the spare nodes."""
        super().__init__()
        self._room, self._cluster, self._spares = room, room.cluster, spares
        self._gangs = gangs
        self._tree, self._meter = room.cluster.tree(levels), Meter(room.cluster)

    def jobs(self) -> Iterator[RunningJob]:
        """Yield each job that runs on more than one node."""
        by_holder: dict[str, list[Claim]] = {}
        for claim in self._room.claims():
            runs = claim.kind is ClaimKind.BOUND and not (claim.leaving or claim.permanent)
            if runs and claim.node in self._cluster.index and self._meter.taken(claim):
                by_holder.setdefault(claim.holder, []).append(claim)
        for claims in by_holder.values():
            if any(claim.node != claims[0].node for claim in claims):
                yield self._job(claims)

    def tighter_now(self, job: RunningJob) -> tuple[int, ...] | None:
        """Return the best spread that the job could restart with in free room, or None if that is no better."""
        own = self._places(job.claims)
        room_for = self._free_room(job.needs, own)
        for place, count in self._room_on_own_nodes(job).items():
            room_for[place] = count
        room_for = np.minimum(room_for, self._if_empty(job.needs)) * self._in_service()
        found = fewest_domains(self._tree, room_for, len(job.claims), {})
        spread = self._tree.spread(np.fromiter(found, np.int64)) if found else job.used
        return spread if spread < job.used else None

    def _job(self, claims: list[Claim]) -> RunningJob:
        needs, used = self._needs(claims), self._tree.spread(self._places(claims))
        least = self.memo(
            ("least", needs, len(claims)),
            lambda: least_domains(self._tree, self._if_empty(needs), len(claims)),
        )
        return RunningJob(claims, self._meter.total(claims), used, tuple(map(min, used, least)), needs)

    def _places(self, claims: Iterable[Claim]) -> Ints:
        return np.array([self._cluster.index[claim.node] for claim in claims], np.int64)

    def _needs(self, claims: list[Claim]) -> _Needs:
        largest: Counter[str] = Counter()
        for requests in {claim.resources for claim in claims}:
            largest |= Counter(dict(requests))
        nodes = [self._cluster.nodes[place] for place in set(self._places(claims).tolist())]
        labels = frozenset(nodes[0].labels.items()).intersection(*(node.labels.items() for node in nodes))
        of_levels = {level.label for level in self._tree.levels}
        gang = state.gang if (state := self._gangs.get(claims[0].holder)) else None
        repel = (t.key == NODE.label and t.selects(c.namespace, c.labels) for c in claims for t in c.repels)
        return _Needs(
            resources(largest),
            max((self._meter.taken(c) for c in claims if c.cards or c.milli_cards), default=0),
            any(repel) or bool(gang and gang.one_per_node),
            gang.largest_shape.node_rules if gang else (),
            frozenset(() if gang else (label for label in labels if label[0] not in of_levels)),
            frozenset(nodes[0].taints).intersection(*(node.taints for node in nodes)),
        )

    def _if_empty(self, needs: _Needs) -> Ints:
        """Return how many such pods each node of an empty cluster would hold."""

        def derive() -> Ints:
            room_for = self._room.daemons_only(self._cluster).room_for(needs.requests)
            if needs.share:
                cards = np.array([self._meter.capacity(node) // 1000 for node in self._cluster.nodes])
                whole = needs.share > 1000
                room_for = np.minimum(
                    room_for, cards // -(-needs.share // 1000) if whole else cards * (1000 // needs.share)
                )
            return (np.minimum(room_for, 1) if needs.one_per_node else room_for) * self._alike(needs)

        return self.memo(("if empty", needs), derive)

    def _alike(self, needs: _Needs) -> Mask:
        def lasting_taints() -> dict[Taint, Mask]:
            names: dict[Taint, list[str]] = {}
            for node in self._cluster.nodes:
                for taint in node.taints:
                    if not taint.key.startswith(_PASSING_TAINT):
                        names.setdefault(taint, []).append(node.name)
            return {taint: self._cluster.named(its) for taint, its in names.items()}

        alike = np.ones(len(self._cluster), np.bool_)
        for rule in needs.rules:
            alike &= rule.nodes(self._cluster)
        for label in needs.labels:
            alike &= self._labelled(*label)
        for taint, nodes in self.memo("taints", lasting_taints).items():
            if taint not in needs.tolerated:
                alike &= ~nodes
        return alike

    def _labelled(self, key: str, value: str) -> Mask:
        return self.memo((key, value), lambda: self._cluster.where(lambda n: n.labels.get(key) == value))

    def _free_room(self, needs: _Needs, own: Ints) -> Ints:
        """Return how many such pods fit on each node now. A job inside a reservation stays inside it."""
        keepers = self.memo("keepers", self._keepers)
        ours = keepers[own[0]] if (keepers[own] == keepers[own[0]]).all() else 0
        usable = keepers == max(ours, 0)
        if needs.share:  # the free parts of used cards may be too small
            usable &= self.memo("idle", self._without_gpu_pods)
        room_for: Ints = self._room.room_for(needs.requests) * usable
        return room_for

    def _room_on_own_nodes(self, job: RunningJob) -> dict[int, int]:
        """Return how many of its pods each of the job's nodes would hold, once it has stopped."""
        by_place: dict[int, list[Claim]] = {}
        for claim in job.claims:
            by_place.setdefault(self._cluster.index[claim.node], []).append(claim)
        keepers, found = self.memo("keepers", self._keepers), {}
        for place, claims in by_place.items():
            freed: Counter[str] = sum((Counter(dict(claim.resources)) for claim in claims), Counter())
            fit = min((self._room.free(name)[place] + freed[name]) // n for name, n in job.needs.requests)
            others = self._meter.total(self._room.load(claims[0].node).claims) > self._meter.total(claims)
            grows = keepers[place] >= 0 and not (job.needs.share and others)
            found[place] = max(int(fit if grows else min(fit, len(claims))), 0)
        return found

    def _keepers(self) -> Ints:
        """Return a number for each node's reservation, 0 where it has none, and -1 where it is kept for a gang."""
        keepers, numbers = np.zeros(len(self._cluster), np.int64), dict[str, int]()
        kept = list(self._spares)
        for claim in self._room.special_claims.values():
            if claim.kind is ClaimKind.STARVATION:
                kept.append(claim.node)
            elif claim.kind is ClaimKind.RESERVED and claim.node in self._cluster.index:
                keepers[self._cluster.index[claim.node]] = numbers.setdefault(claim.holder, len(numbers) + 1)
        keepers[self._cluster.named(kept)] = -1
        return keepers

    def _without_gpu_pods(self) -> Mask:
        return self._cluster.where(lambda node: not self._meter.total(self._room.load(node.name).claims))

    def _in_service(self) -> Mask:
        return self.memo("in service", lambda: self._cluster.where(lambda node: not outage(node)))
