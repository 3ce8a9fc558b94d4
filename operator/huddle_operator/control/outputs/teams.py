"""Meters what each team uses, and writes it to the Team's status, from which the next leader carries on."""

import asyncio
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from huddle_operator import clock
from huddle_operator.api import values
from huddle_operator.api.base import with_condition
from huddle_operator.api.team import TeamStatus
from huddle_operator.cache.snapshot import snapshot_for
from huddle_operator.cache.team_faults import CONDITIONS, Fault
from huddle_operator.cache.teams import TEAM, faults_of
from huddle_operator.control.leader import Leader
from huddle_operator.kube.client import ApiError
from huddle_operator.kube.lease import LeaseLost
from huddle_operator.kube.resources import TEAMS
from huddle_operator.raw import Json
from huddle_operator.report.teams import figures
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.model.teams import PastUse, is_card, unit
from huddle_placement.teams.accounts import Account, accounts_of, past_use_after
from huddle_placement.teams.shares import HALF_LIFE

log = logging.getLogger(__name__)

# These three are seconds.
_TICK = 2.0
_STORE_EVERY = 60.0  # for a team whose use stays the same
_LONGEST_GAP = 600.0  # a team is taken to have used what it does now during a gap that is no longer
_WRITES_A_TICK, _MONTHS, _MOST_FAULTS = 20, 24, 3


@dataclass
class _Meter:
    """One Team's GPU-hours."""

    uid: str
    hours: dict[str, float]
    until: float
    stored_at: float = -math.inf


@dataclass
class Meters:
    """Works out the statuses. It runs on a thread, and touches nothing that the event loop changes."""

    past_use: PastUse = field(default_factory=dict)
    _meters: dict[str, _Meter] = field(default_factory=dict)
    _read_at: float | None = None

    def read(
        self, snapshot: Snapshot, objects: Mapping[str, Json], faults: Sequence[Fault], now: float
    ) -> list[tuple[Json, Json]]:
        """Count up to now. Return each Team that is due a write, with its new status, the stalest first."""
        assert snapshot.teams is not None
        past = dict(self.past_use)
        self._meters = {name: self._meter(obj, past, now) for name, obj in objects.items()}
        seconds, self._read_at = max(now - (self._read_at or now), 0.0), now
        self.past_use = past_use_after(past, snapshot.teams, snapshot.room, seconds)
        accounts = accounts_of(replace(snapshot, past_use=self.past_use))
        due: list[tuple[Json, Json]] = []
        for name, meter in sorted(self._meters.items(), key=lambda item: item[1].stored_at):
            gpus = (
                sum(each.used for resource, each in accounts[name].balances.items() if is_card(resource))
                / 1000
            )
            for month, hours in _hours_by_month(max(meter.until, now - _LONGEST_GAP), now) if gpus else ():
                meter.hours[month] = meter.hours.get(month, 0.0) + gpus * hours
            meter.until = now
            old = TeamStatus.model_validate(objects[name].get("status") or {})
            new = _status(
                old, figures(snapshot.teams, accounts[name]), [f for f in faults if f.team == name], now
            )
            is_due = _gist(new) != _gist(old) or (
                _is_active(accounts[name]) and now >= meter.stored_at + _STORE_EVERY
            )
            if is_due and len(due) < _WRITES_A_TICK:
                meter.stored_at = now
                kept = {month: round(meter.hours[month], 6) for month in sorted(meter.hours)[-_MONTHS:]}
                counted = {
                    "gpuHours": dict.fromkeys(old.gpu_hours) | kept,
                    "meteredAt": values.rfc3339(now, "milliseconds"),
                }
                due.append((objects[name], new.dump() | counted))
        return due

    def _meter(self, obj: Json, past: dict[tuple[str, str], float], now: float) -> _Meter:
        """Return the Team's meter. For a Team that is new here, also put its stored past use in `past`."""
        name, uid = obj["metadata"]["name"], obj["metadata"]["uid"]
        if (known := self._meters.get(name)) and known.uid == uid:
            return known
        status = TeamStatus.model_validate(obj.get("status") or {})
        until = min(values.timestamp_or(status.metered_at, now), now)
        kept = 0.5 ** ((now - until) / HALF_LIFE)
        past |= {(name, each.name): each.past_use * unit(each.name) * kept for each in status.resources}
        return _Meter(uid, dict(status.gpu_hours), until)


def _is_active(account: Account) -> bool:
    return any(each.used for each in account.balances.values())


def _hours_by_month(start: float, end: float) -> Iterator[tuple[str, float]]:
    """Split a stretch of less than a month at the turn of the month, in UTC."""
    month = values.rfc3339(end)[:7]
    turn = max(values.timestamp(f"{month}-01T00:00:00Z"), start)
    if turn > start:
        yield values.rfc3339(start)[:7], (turn - start) / 3600
    yield month, max(end - turn, 0.0) / 3600


def _status(old: TeamStatus, found: Json, faults: Sequence[Fault], now: float) -> TeamStatus:
    conditions = old.conditions
    for kind in CONDITIONS:
        its = [fault for fault in faults if fault.condition == kind][:_MOST_FAULTS]
        reason, message = its[0].reason if its else "", "; ".join(fault.message for fault in its)
        conditions = with_condition(conditions, kind, not its, reason, values.rfc3339(now), message=message)
    return TeamStatus(conditions=conditions, message=faults[0].message if faults else "", **found)


def _gist(status: TeamStatus) -> object:
    """Return all of a status that time alone does not change."""
    resources = [each.model_copy(update={"past_use": 0}) for each in status.resources]
    problems = status.conditions, status.message, status.missing_namespaces
    return problems, resources, status.waiting_gangs, status.domains


async def keep_team_statuses(leader: Leader) -> None:
    cache, meters = leader.cache, Meters()
    while True:
        if cache.teams.declared and leader.watches.current:
            try:
                await _tick(leader, meters)
            except LeaseLost:
                raise
            except Exception as error:  # planning goes on with the past use that it has
                cache.failures.report("", error, "metering the teams")
        await clock.sleep(_TICK)


async def _tick(leader: Leader, meters: Meters) -> None:
    cache = leader.cache
    snapshot, doubts = snapshot_for(cache, tuple(cache.queue.values())), cache.teams.faults
    teams, cluster = snapshot.teams, snapshot.room.cluster
    assert teams is not None
    objects = {name: obj for name in teams.by_name if (obj := cache.store.get(TEAM, "", name))}

    def read(now: float) -> list[tuple[Json, Json]]:
        return meters.read(snapshot, objects, [*doubts, *faults_of(teams, cluster)], now)

    due = await asyncio.to_thread(read, clock.now())
    cache.teams.past_use, cache.teams.metered = meters.past_use, True
    for obj, status in due:
        meta = obj["metadata"]
        patch = {"metadata": {"resourceVersion": meta["resourceVersion"]}, "status": status}
        try:
            await leader.kube.patch(TEAMS, None, meta["name"], patch, "status")
        except ApiError as error:
            if error.status not in (404, 409):  # then the next tick has a newer version, or none
                log.warning("cannot write the status of Team %s: %s", meta["name"], error)
