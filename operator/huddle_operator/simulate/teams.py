"""The teams of a replay. Each has one namespace, of its own name, so a job's `team` is its namespace too."""

import random
from collections.abc import Sequence
from dataclasses import replace

from huddle_operator.api.names import NAMESPACE_NAME
from huddle_operator.cache.objects import Store
from huddle_operator.cache.teams import TEAM, TeamCache
from huddle_operator.errors import InputError
from huddle_operator.files.manifests import read_objects
from huddle_operator.offline import schema
from huddle_operator.raw import dig, group_of
from huddle_operator.simulate.jobs import Job, Trace
from huddle_operator.simulate.site import Site
from huddle_operator.words import listed
from huddle_placement.model.ledger import LedgerView
from huddle_placement.model.teams import PastUse, Team, Teams
from huddle_placement.teams.accounts import past_use_after
from huddle_placement.teams.domains import with_domains


def join(trace: Trace, source: str, site: Site) -> tuple[Trace, tuple[Team, ...]]:
    """Read a file of Teams. Return the trace with each job in its Team, and the Teams.

    A job belongs to the Team that it names, or else to the one that selects a namespace of that name.
    The trace's remarks gain what is amiss in the Teams.
    """
    store, labels = _read(source)
    named = sorted({job.team for job in trace.jobs})
    cache, room = TeamCache(store), LedgerView(site.cluster)
    namespaces = {name: labels.get(name, {}) | {NAMESPACE_NAME: name} for name in (*labels, *named)}
    cache.refresh(namespaces, site.cluster, site.levels, 0.0)
    if (teams := cache.declared) is None:
        raise InputError(f"{source}: it has no Team; `huddle import teams` converts other schedulers' queues")
    team_of = {name: name if name in teams.by_name else teams.named(name) for name in named}
    faults = (fault for fault in cache.all_faults(room) if fault.condition)  # a replay shelters no namespace
    remarks = [*trace.remarks, *(f"Team {fault.team}: {fault.message}" for fault in faults)]
    jobs = [replace(job, team=team_of[job.team] or job.team) for job in trace.jobs]
    if any(team_of.values()) and (alone := [name for name in named if not team_of[name]]):
        remarks.append(f"no Team has the jobs of {listed(alone)}, so they only borrow")
    in_own_namespaces = tuple(replace(team, namespaces=(team.name,)) for team in teams.by_name.values())
    return replace(trace, jobs=jobs, remarks=remarks), in_own_namespaces


def _read(source: str) -> tuple[Store, dict[str, dict[str, str]]]:
    """Return the file's Teams, and the labels of its Namespaces."""
    store, labels = Store(), {}
    for where, obj in read_objects([source]):
        if (group_of(obj), obj["kind"]) not in (TEAM[:2], ("", "Namespace")):
            continue
        try:
            schema.check(obj)
            if not (name := obj["metadata"].get("name")):
                raise InputError("metadata.name: is missing")
            if obj["kind"] == "Namespace":
                labels[name] = dig(obj, "metadata", "labels") or {}
            elif store.put(obj):
                raise InputError(f"{name} is defined twice")
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    return store, labels


def leaves(teams: Sequence[Team]) -> list[str]:
    """Return the names of the teams that are no other's parent."""
    parents = {team.parent for team in teams}
    return [team.name for team in teams if team.name not in parents]


def dealt(jobs: Sequence[Job], teams: Sequence[Team], seed: int) -> list[Job]:
    """Return the jobs, each given at random to a team that is not a parent."""
    rng, names = random.Random(f"teams {seed}"), leaves(teams)
    return [replace(job, team=rng.choice(names)) for job in jobs]


class Sharing:
    """What the operator keeps about teams between passes: their promised domains and their past use."""

    def __init__(self, teams: Sequence[Team], site: Site) -> None:
        self.teams = Teams(teams) if teams else None
        self.past_use: PastUse = {}
        self._levels, self._metered_at = site.levels, 0.0
        self.promise_domains(LedgerView(site.cluster))

    def promise_domains(self, room: LedgerView) -> None:
        """Choose the promised domains again, as nodes have failed or come back."""
        if self.teams:
            before = list(self.teams.by_name.values())
            if (after := with_domains(before, room, self._levels)) != before:
                self.teams = Teams(after)

    def meter(self, room: LedgerView, now: float) -> None:
        """Count what the teams have borrowed since the last call. `room` is the ledger of all that time."""
        if self.teams and now > self._metered_at:
            self.past_use = past_use_after(self.past_use, self.teams, room, now - self._metered_at)
            self._metered_at = now

    def min_run_time(self, team: str) -> float:
        return self.teams.min_run_time(self.teams.path(team)) if self.teams else 0.0
