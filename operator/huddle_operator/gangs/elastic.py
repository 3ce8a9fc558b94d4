"""Works out which of an elastic gang's seats it needs, from `min-size` or else from its workload.

The *leaders* are always needed. They are the first pod of each role, such as a launcher, a head or worker 0.
`huddle_placement.model.sizes` does the dividing.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from huddle_operator.api import names, values
from huddle_operator.api.gang import Entry
from huddle_operator.gangs.membership import Membership
from huddle_operator.gangs.records import UID_PREFIX, GangRecord
from huddle_operator.gangs.seats import Seat
from huddle_operator.raw import Json
from huddle_operator.read.workloads import ray
from huddle_operator.read.workloads.base import mark
from huddle_placement.model.gang import Elastic, Gang, Pod, Together
from huddle_placement.model.sizes import Group, Quorum, divide


class Division(NamedTuple):
    elastic: Elastic | None = None  # None if the gang needs every seat that it has now
    least: int | None = None  # the fewest pods with which it runs, if it could do with fewer than its size
    has_enough: bool = False  # it runs, and lacks no pod that it needs


def is_elastic(membership: Membership, settings: Mapping[str, Any]) -> bool:
    """A stated `gang-size` overrules the workload's range. A Deployment's pods are placed one by one anyway."""
    expected = membership.expected_pods
    has_range = expected.least is not None or any(
        role.least is not None and role.least < role.size for role in expected.roles
    )
    wanted = names.MIN_SIZE in settings or (has_range and names.GANG_SIZE not in settings)
    return wanted and not membership.overlaps


def without_stale_holds(
    seats: Sequence[Seat], pods: Sequence[Pod], entries: Mapping[str, Entry]
) -> list[Pod]:
    """Return a running gang's pods with no room held for a replacement. Only a seat that it needs keeps that."""

    def is_stale(seat: Seat) -> bool:
        planned_for = entries[seat.key].pod if seat.key in entries else ""
        return planned_for not in ("", seat.pod.uid[:UID_PREFIX] if seat.pod else "")

    return [replace(p, held=None) if p.held and is_stale(s) else p for s, p in zip(seats, pods, strict=True)]


def division_of(
    membership: Membership,
    settings: Mapping[str, Any],
    record: GangRecord,
    seats: Sequence[Seat],
    specs: Sequence[Json],
    pods: Sequence[Pod],
    together: Sequence[Together],
) -> Division:
    """Divide the whole gang. `seats`, `specs` and `pods` are in rank order."""
    quorums = list(_quorums(membership, settings.get(names.MIN_SIZE), seats, specs))
    elastic = divide(pods, together, quorums, _groups(seats, pods, settings.get(names.PIPELINE_SIZE)))
    if elastic and (resized := record.status.resized):
        elastic = replace(elastic, resized_at=values.timestamp(resized.time))
    has_enough = (
        all(pods[rank].fixed for rank in (elastic.present if elastic else range(len(pods))))
        and all(len(ranks) >= least for ranks, least in quorums)
        and not _lacks_leader(membership)
    )
    least = elastic.least if elastic else len(pods) if has_enough else math.inf
    return Division(elastic, int(least) if least < (membership.size or len(pods)) else None, has_enough)


def applied_to(gang: Gang, division: Division) -> Gang:
    """Return the gang with its other sizes. If it must place a pod above its minimum again, it evicts nobody."""
    if (elastic := division.elastic) is None:
        return gang
    above = any(not elastic.pods[rank].fixed for step in elastic.surplus for rank in step)
    return replace(
        gang, elastic=elastic, policy=replace(gang.policy, preempts=False) if above else gang.policy
    )


def _quorums(
    membership: Membership, stated: int | None, seats: Sequence[Seat], specs: Sequence[Json]
) -> Iterator[Quorum]:
    expected = membership.expected_pods
    for ranks in _by([seat.role.group or seat.role.name for seat in seats]):
        first = seats[ranks[0]]
        if first.role.least != 0 or ranks[0] == 0:
            is_ranked = first.index is not None or (first.pod and first.pod.rank is not None)
            yield Quorum(ranks[:1] if is_ranked else ranks, 1)
    by_role = {seats[ranks[0]].role.name: ranks for ranks in _by([seat.role.name for seat in seats])}
    for role in expected.roles if stated is None else ():
        if role.least is not None or expected.least is None:
            least = role.size if role.least is None else min(role.least, role.size)
            yield Quorum(by_role.get(role.name, ()), least)
    for demand in membership.demands.rules:  # another scheduler binds no fewer, whatever `min-size` says
        if demand.least and (ranks := [rank for rank, spec in enumerate(specs) if demand.selects(spec)]):
            yield Quorum(ranks, demand.least)
    yield Quorum(range(len(seats)), stated or expected.least or 1)


def _lacks_leader(membership: Membership) -> bool:
    return any(
        each.base == 0 and each.taken is not None and each.role.indices[0] not in each.taken
        for each in membership.vacancies
    )


def _groups(seats: Sequence[Seat], pods: Sequence[Pod], pipeline_size: int | None) -> Iterator[Group]:
    """Yield the pipelines, and the replicas that are made of several pods."""
    if pipeline_size:
        yield from (Group(r, pipeline_size) for r in _by([s.rank // pipeline_size for s in seats]))
    roles = _by([seat.role.name for seat in seats])
    families = [seats[ranks[0]].role.group for ranks in roles]
    replicated = {families[each[0]] for each in _by(families) if len(each) > 1} - {""}
    for ranks in roles:
        role = seats[ranks[0]].role
        if role.group in replicated:  # one of a JobSet's Jobs
            yield Group(ranks, role.size)
        elif role.hosts > 1:
            ranks.sort(key=lambda rank: not pods[rank].node)
            named = [mark(pod.json, ray.REPLICA) if (pod := seats[rank].pod) else "" for rank in ranks]
            unnamed = iter(range(len(ranks)))
            replicas = _by([name or next(unnamed) // role.hosts for name in named])
            yield from (Group([ranks[n] for n in replica], role.hosts) for replica in replicas)


def _by(keys: Sequence[object]) -> list[list[int]]:
    """Return the positions that have each distinct key."""
    found: dict[object, list[int]] = {}
    for position, key in enumerate(keys):
        found.setdefault(key, []).append(position)
    return list(found.values())
