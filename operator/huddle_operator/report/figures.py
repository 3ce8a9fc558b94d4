"""The figures behind the cluster's metrics. They are worked out from a `Sample`, so that this can run on a thread.

Amounts are thousandths of a GPU. A team is named as its Team, or else as `namespace/NAME`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from huddle_operator.api import values
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.settings import reservations
from huddle_operator.gangs.promises import accelerators
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.state import GangState
from huddle_operator.report.capacity import Use, summed, uses_by_node, with_holds
from huddle_operator.report.spread import RunningJob, Spreads
from huddle_operator.report.usage import Meter
from huddle_operator.report.wording import holder_name
from huddle_placement.model.cluster import Level
from huddle_placement.model.ledger import Claim, ClaimKind, LedgerView, Load
from huddle_placement.model.price import price
from huddle_placement.model.snapshot import Reservation
from huddle_placement.model.teams import Teams, is_card
from huddle_placement.teams.amounts import asked_by

#: Stands for whatever belongs to no single team. No Team or namespace can have this name.
OTHER = "(other)"


def team_of(teams: Teams | None, namespace: str, wanted: str) -> str:
    """Return the team of a pod that asks for the team `wanted`, which may be none."""
    return (teams.named(namespace, wanted) if teams else "") or f"namespace/{namespace}"


class Sample(NamedTuple):
    """A shallow copy of the parts of a cache that the figures need."""

    room: LedgerView
    levels: tuple[Level, ...]
    reservations: tuple[Reservation, ...]
    gang_states: Mapping[str, GangState]
    records: Mapping[str, GangRecord]
    teams: Teams | None
    namespaces: Mapping[str, object]
    now: float


def sample_of(cache: ClusterCache, now: float) -> Sample:
    booked = tuple(reservations(cache.store, cache.levels))
    states, records = cache.gang_states.copy(), cache.records.copy()
    return Sample(
        cache.room, cache.levels, booked, states, records, cache.teams.declared, cache.namespaces, now
    )


@dataclass(slots=True)
class TeamFigures:
    gpus: Counter[str] = field(default_factory=Counter)  # by state: used, idle or held
    guaranteed: int = 0
    waiting_gangs: int = 0
    waiting_gpus: int = 0
    oldest_wait: float = 0.0  # seconds
    lost_to_spread: float = 0.0  # the part of its used GPUs whose time goes to the price of their spread

    def add(self, other: "TeamFigures") -> None:
        self.gpus.update(other.gpus)
        self.guaranteed += other.guaranteed
        self.waiting_gangs += other.waiting_gangs
        self.waiting_gpus += other.waiting_gpus
        self.oldest_wait = max(self.oldest_wait, other.oldest_wait)
        self.lost_to_spread += other.lost_to_spread


class Figures:
    def __init__(self, sample: Sample) -> None:
        self._sample, self._meter = sample, Meter(sample.room.cluster)
        #: The teams that have or wait for anything, and each Team.
        self.teams: defaultdict[str, TeamFigures] = defaultdict(TeamFigures)
        #: The cluster's GPUs, by state.
        self.gpus: Counter[str] = Counter()
        #: By level: the most GPUs and the most whole nodes that are free in one domain.
        self.largest_free: dict[str, tuple[int, int]] = {}
        #: By level: the GPUs of the jobs that use more of its domains than they need.
        self.scattered: Counter[str] = Counter()
        #: The GPUs of each degraded gang, by namespace/name. The one that has been so longest comes first.
        self.degraded: Counter[str] = Counter()

        self._statuses = {
            key: sample.records[key].status for key in sample.gang_states if key in sample.records
        }
        self._spares = {node: key for key, status in self._statuses.items() for node in status.spares}
        self._broken = {
            key
            for key, s in self._statuses.items()
            if s.phase == "Degraded" and s.reason != "LatencyExceeded"
        }
        self._count_guarantees()
        self._count_gangs()
        if self._meter.unit == "GPU":
            room = with_holds(
                sample.room, sample.reservations, sample.records, sample.gang_states, sample.now
            )
            self._count_room(room)
            for job in Spreads(room, sample.levels, sample.gang_states, self._spares).jobs():
                self._count_spread(job)

    def _count_guarantees(self) -> None:
        """A parent's guarantee is left out, as it would count its children's again."""
        teams = self._sample.teams
        for name, by_resource in teams.guarantees.items() if teams else ():
            if teams and name not in teams.parents:
                cards = (by_pool for resource, by_pool in by_resource.items() if is_card(resource))
                self.teams[name].guaranteed = sum(sum(by_pool.values()) for by_pool in cards)

    def _count_gangs(self) -> None:
        degraded = []
        for key, status in self._statuses.items():
            state = self._sample.gang_states[key]
            if status.phase == "Degraded":
                since = next((c.last_transition_time for c in status.conditions if c.type == "Bound"), None)
                degraded.append((values.timestamp(since) if since else self._sample.now, key))
            elif status.phase == "Waiting" and (gated := [pod for pod in state.pods if pod.gated]):
                team = self.teams[self._team_of_gang(key)]
                team.waiting_gangs += 1
                team.waiting_gpus += _asked(state)
                team.oldest_wait = max(team.oldest_wait, self._sample.now - min(pod.created for pod in gated))
        for _, key in sorted(degraded):
            claims = self._sample.gang_states[key].claims.values()
            staying = (claim for claim in claims if claim.kind is not ClaimKind.HELD and not claim.leaving)
            self.degraded[holder_name(key)] += self._meter.gpus(staying)

    def _count_room(self, room: LedgerView) -> None:
        uses = uses_by_node(room, self._spares)
        for node, use in zip(room.cluster.nodes, uses, strict=True):
            for team, state, amount in self._shares(node.name, room.load(node.name), use):
                self.teams[team].gpus[state] += amount
                self.gpus[state] += amount
        whole, by_level = summed(room.cluster.tree(self._sample.levels), uses)
        self.gpus.update(free=whole.free, down=whole.down)
        for level, domains in zip(self._sample.levels, by_level, strict=True):
            self.largest_free[level.name] = max(d.free for d in domains), max(d.free_nodes for d in domains)

    def _shares(self, node: str, load: Load, use: Use) -> Iterator[tuple[str, str, int]]:
        """Yield a team, a state and an amount for all that is used or held on the node."""
        pods = (c for c in load.claims if c.kind in (ClaimKind.BOUND, ClaimKind.PINNED))
        for claim, amount in self._divided(use.used, pods):
            yield self._team_of(claim), "idle" if claim.holder in self._broken else "used", amount
        if not use.held:
            return
        seats = (claim for claim in load.claims if claim.kind is ClaimKind.HELD)
        for claim, amount in (*self._divided(use.placed, seats), *self._divided(use.backup, load.backed_up)):
            yield self._team_of(claim), "held", amount
        holders = {claim.kind: claim.holder for claim in load.claims}
        if use.reserved:
            yield self._team_of_reservation(holders[ClaimKind.RESERVED]), "held", use.reserved
        if use.waiting:
            yield self._team_of_gang(holders[ClaimKind.STARVATION]), "held", use.waiting
        if use.spare:
            yield self._team_of_gang(self._spares[node]), "held", use.spare

    def _divided(self, amount: int, claims: Iterable[Claim]) -> Iterator[tuple[Claim, int]]:
        """Divide an amount among the claims. They may ask for more than the node has."""
        for claim in claims:
            if part := min(self._meter.taken(claim), amount):
                amount -= part
                yield claim, part

    def _count_spread(self, job: RunningJob) -> None:
        levels = self._sample.levels
        for level, used, least in zip(levels, job.used, job.least, strict=True):
            self.scattered[level.name] += job.amount if used > least else 0
        gang = state.gang if (state := self._sample.gang_states.get(job.holder)) else None
        if gang and gang.slowdown and job.holder not in self._broken:
            by_label = {level.label: n for level, n in zip(gang.policy.levels, gang.slowdown, strict=False)}
            paid = price([by_label.get(level.label, 0.0) for level in levels], job.used, job.least)
            self.teams[self._team_of(job.claims[0])].lost_to_spread += job.amount * paid / (1 + paid)

    def _team_of(self, claim: Claim) -> str:
        return team_of(self._sample.teams, claim.namespace, claim.team)

    def _team_of_gang(self, key: str) -> str:
        state = self._sample.gang_states[key]
        return team_of(self._sample.teams, state.id.namespace, state.gang.team if state.gang else "")

    def _team_of_reservation(self, name: str) -> str:
        (reservation,) = (each for each in self._sample.reservations if each.name == name)
        teams = {team_of(self._sample.teams, namespace, "") for namespace in reservation.namespaces}
        return teams.pop() if len(teams) == 1 and not reservation.maintenance else OTHER


def _asked(state: GangState) -> int:
    """Return the GPUs that a waiting gang asks for."""
    if state.gang is None:
        return 1000 * sum(accelerators(pod.requests) for pod in state.pods)
    amounts = ((asked_by(shape), pods) for shape, pods in state.gang.kind.pods)
    return sum(n * pods for asked, pods in amounts for resource, n in asked.items() if is_card(resource))
