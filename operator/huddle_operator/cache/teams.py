"""Keeps the teams that the stored Team resources give, and what is amiss in them."""

import math
from dataclasses import replace

from huddle_operator.api import names, values
from huddle_operator.api.team import Team as TeamModel
from huddle_operator.cache import team_faults
from huddle_operator.cache.objects import Store
from huddle_operator.cache.team_faults import Fault
from huddle_operator.errors import InputError
from huddle_operator.read.selectors import Namespaces
from huddle_operator.read.teams import team_of
from huddle_operator.read.workloads.base import ResourceKind
from huddle_operator.words import listed
from huddle_placement.model.cluster import Cluster, Level
from huddle_placement.model.ledger import LedgerView
from huddle_placement.model.teams import PastUse, Team, Teams, unit
from huddle_placement.teams.domains import with_domains

TEAM = ResourceKind(names.GROUP, "Team", TeamModel.plural)
#: Every cluster has this namespace. Files that lack it do not list all namespaces, so none counts as missing.
_ALWAYS_THERE = "kube-system"


class TeamCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        #: The teams without their promised domains, or None if there is no valid Team.
        self.declared: Teams | None = None
        self.faults: list[Fault] = []  # those that `declared` has been mended for
        #: The leader's meter keeps this up to date. Until it does, this is what the Teams' statuses say.
        self.past_use: PastUse = {}
        self.metered = False
        self._disbanded: dict[str, float] = {}
        self._meant: set[str] = set()
        self._levels: tuple[Level, ...] = ()
        self._current: Teams | None = None
        self._chosen_for: object = None  # the teams and the nodes for which the domains were last chosen

    def refresh(
        self, namespaces: Namespaces, cluster: Cluster, levels: tuple[Level, ...], now: float
    ) -> set[str]:
        """Read the Teams again, and return the namespaces that have gained or lost one."""
        models = sorted(self._store.models(TeamModel).values(), key=_age)
        teams, unknown = dict[str, Team](), list[Fault]()
        for model in models:
            team, problems = team_of(model, namespaces, levels)
            missing = (n for n in team.namespaces if n not in namespaces and _ALWAYS_THERE in namespaces)
            teams[team.name] = replace(team, promised=(), missing=tuple(missing))
            unknown += [Fault(team.name, team_faults.GUARANTEE, "UnknownLevel", text) for text in problems]
        doubts = [*team_faults.broken_parents(teams), *team_faults.empty_guarantees(teams, cluster)]
        for fault in doubts:
            parent = "" if fault.condition == team_faults.PARENT else teams[fault.team].parent
            teams[fault.team] = replace(teams[fault.team], parent=parent, in_doubt=True)
        near = list(team_faults.near_misses(teams, namespaces))
        self.faults = [*doubts, *unknown, *team_faults.empty_limits(teams, cluster), *(f for _, f in near)]
        self._levels = levels
        return self._declare(list(teams.values()), {name for name, _ in near}, namespaces, now)

    def _declare(self, teams: list[Team], meant: set[str], namespaces: Namespaces, now: float) -> set[str]:
        """Replace `declared` if it has changed. `meant` has the namespaces whose names seem to be mistyped."""
        if (teams, meant) == (list(self.declared.by_name.values() if self.declared else ()), self._meant):
            return set()
        before, after = self.declared.selecting if self.declared else {}, Teams(teams).selecting
        lost = (name for name, its in before.items() if not set(its) <= set(after.get(name, ())))
        disbanded = self._disbanded | dict.fromkeys(lost, now)
        self._disbanded = {name: when for name, when in disbanded.items() if name in namespaces}
        self._meant = meant
        self.declared = Teams(teams, self._disbanded | dict.fromkeys(meant, math.inf)) if teams else None
        return {name for name in before | after if before.get(name) != after.get(name)}

    def current(self, room: LedgerView) -> Teams | None:
        """Return the teams with their promised domains. While nothing changes, it is the same object."""
        declared = self.declared
        if declared is None:
            return None
        if self._chosen_for != (declared, room.cluster):
            self.past_use = self.past_use if self.metered else stored_past_use(self._store)
            self._chosen_for = declared, room.cluster
            teams = with_domains(map(self._with_last_domains, declared.by_name.values()), room, self._levels)
            old = self._current
            if not (old and list(old.by_name.values()) == teams and old.disbanded == declared.disbanded):
                self._current = Teams(teams, declared.disbanded)
        return self._current

    def _with_last_domains(self, team: Team) -> Team:
        if not any(quota.domains for quota in team.quotas):
            return team
        if self._current and team.name in self._current.by_name:
            return replace(team, promised=self._current.by_name[team.name].promised)
        model = self._store.models(TeamModel).get(team.name)
        return replace(team, promised=team_of(model, {}, self._levels)[0].promised) if model else team

    def min_run_time(self, namespace: str, team: str) -> float:
        return self.declared.min_run_time(self.declared.path(namespace, team)) if self.declared else 0.0

    def on_record(self, namespace: str, team: str, recorded: str, *, running: bool) -> str:
        """Return the Team for a gang's status. One that has dropped a running gang stays, and so shelters it."""
        if (
            running
            and recorded
            and not (self.declared and recorded in self.declared.selecting.get(namespace, ()))
        ):
            return recorded
        return self.declared.named(namespace, team) if self.declared else ""

    def check_member(self, namespace: str, name: str) -> None:
        """Raise InputError if there are Teams, and the one named does not select the namespace."""
        if self.declared and name not in (selecting := self.declared.selecting.get(namespace, [])):
            cause = (
                "does not select" if name in self.declared.by_name else "does not exist, so it cannot select"
            )
            cure = (
                f"name {listed(selecting)}, or remove the annotation"
                if selecting
                else "remove the annotation"
            )
            raise InputError(
                f"{names.TEAM}: the Team {values.shown(name)} {cause} the namespace {namespace}; {cure}"
            )

    def all_faults(self, room: LedgerView) -> list[Fault]:
        teams = self.current(room)
        return [*self.faults, *faults_of(teams, room.cluster)] if teams else []


def faults_of(teams: Teams, cluster: Cluster) -> list[Fault]:
    """Return the faults that put no team in doubt."""

    def derive() -> list[Fault]:
        short = (*team_faults.oversubscribed(teams, cluster), *team_faults.short_of_domains(teams, cluster))
        return [*short, *team_faults.shared_namespaces(teams)]

    return cluster.memo(("team faults", teams), derive)


def stored_past_use(store: Store) -> PastUse:
    statuses = ((name, model.status) for name, model in store.models(TeamModel).items())
    return {(name, r.name): r.past_use * unit(r.name) for name, status in statuses for r in status.resources}


def _age(model: TeamModel) -> tuple[float, str]:
    created = model.metadata.get("creationTimestamp")
    return values.timestamp(created) if created else math.inf, model.name
