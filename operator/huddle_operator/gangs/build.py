"""Builds a gang's state from its pods, its workload and its record: what it holds, and what is left to place.

If no pod has been released, all the seats are placed together, or the gang is not ready and says why.
If some have, those stay where they are, and the other seats are placed beside them. Seats that were promised
earlier go first. New seats follow once those are filled, and queue like a new gang.

The record keeps each seat's node until its pod is released. So the next leader can finish a commit after a
crash, and room waits for a pod that has not been created yet or that must be replaced.
It also lets the gang outlive its pods; see `absence`.
"""

import math
import sys
from dataclasses import replace
from typing import Any

from huddle_operator.api import names, values
from huddle_operator.api.gang import Entry, Granted, Hold
from huddle_operator.api.settings import parse_setting
from huddle_operator.errors import MALFORMED, InputError, NotReady
from huddle_operator.gangs import absence, elastic, inheritance, owners, promises
from huddle_operator.gangs.charges import charge, held_spot, pinned_at
from huddle_operator.gangs.inputs import Inputs
from huddle_operator.gangs.membership import Membership
from huddle_operator.gangs.orders import autoscale_for
from huddle_operator.gangs.records import UID_PREFIX, GangRecord
from huddle_operator.gangs.seats import Seat, in_rank_order
from huddle_operator.gangs.spares import with_allowed_spares
from huddle_operator.gangs.state import GangState, NotReadyReason, Promise
from huddle_operator.gangs.topology import together
from huddle_operator.gangs.vacancies import Absentees, Expected
from huddle_operator.raw import Json
from huddle_operator.read.annotations import abridged, check_complete, gang_settings
from huddle_operator.read.levels import find_level
from huddle_operator.read.pods import PodRecord, workload_of_gang
from huddle_operator.read.policy import ResolvedPolicy
from huddle_operator.read.shapes import Shaper
from huddle_operator.read.slowdown import slowdown_by_level
from huddle_operator.read.teams import queue_named_by
from huddle_operator.read.workloads import member_from_key
from huddle_operator.read.workloads.base import Member
from huddle_operator.words import counted
from huddle_placement.model.gang import Gang, NodeRule, Pod, PodPlacement, Policy, Replica, Shape, Together
from huddle_placement.model.ledger import Claim, seat_claim_id
from huddle_placement.model.selectors import NODE_NAME, Requirement

#: A kubelet refuses a pod that does not fit its node within this time. Until then, only a record shows it ran.
_ADMISSION_SECONDS = 60.0
#: With these reasons, a gang that has had pods is between two runs.
_BETWEEN_RUNS = ("AwaitingPods", "OtherGate", "Restarting", "WorkloadStopped")


def assemble(inputs: Inputs, key: str, members: list[PodRecord], now: float) -> GangState | None:
    """Return the gang's state, or None if it has no pod of Huddle's and none is to come.

    Bad input makes that gang not ready, and raises nothing.
    """
    origin = next((pod.member for pod in members if pod.gate), None)
    if origin is None and (record := inputs.records.get(key)) and record.owner:
        is_watched = members and record.status.shadow  # another scheduler has its pods
        origin = None if is_watched else member_from_key(key, record.owner, inputs.kinds)
    if origin is None:
        return None
    builder = _Builder(inputs, origin, members, now)
    state, gang_id = builder.state, origin.gang
    try:
        builder.run()
    except NotReady as error:
        state.not_ready = NotReadyReason(error.reason, str(error))
    except InputError as error:
        state.not_ready = NotReadyReason("InvalidSpec", str(error))
    except MALFORMED as error:
        state.not_ready = NotReadyReason("InvalidSpec", f"the {gang_id.kind} cannot be read: {error!r}")
    if not (builder.membership.ours or state.away):
        return None
    if state.not_ready:
        state.not_ready = state.not_ready._replace(message=abridged(state.not_ready.message))
    if not builder.wants_allowance:
        inputs.allowances.forget(gang_id.key)
    charge(inputs, state, builder.membership.ours, builder.entries, now)
    return state


class _Builder:
    """Fills in one GangState. In its methods, `seats`, `specs` and `pods` run in parallel, in rank order."""

    def __init__(self, inputs: Inputs, origin: Member, members: list[PodRecord], now: float) -> None:
        self.inputs, self.now, gang_id = inputs, now, origin.gang
        self.lookup = inputs.lookup_for(gang_id)
        self.record = inputs.records.get(gang_id.key) or GangRecord()
        self.membership = membership = Membership(origin, members, inputs.being_evicted)
        self.running = bool(membership.released_pods)
        self.state = GangState(gang_id, workload_of_gang(gang_id, membership.ours), seats=membership.seats)
        self.wants_allowance = False
        self._shaper = Shaper(
            self.lookup,
            inputs.namespaces,
            hami=inputs.nodes.hami,
            complete=inputs.live,
            cluster=inputs.cluster,
        )
        self._backups: dict[str, Claim] = {}  # the backup room that a seat takes over, by its key
        # The record is about these pods, unless all that it was made for have been replaced.
        uids = {pod.uid[:UID_PREFIX] for pod in membership.live}
        self._placed = any(entry.pod in uids for entry in self.record.entries.values())
        self.entries: dict[str, Entry] = dict(self.record.entries) if self.running or self._placed else {}
        self._stored = self.record.entries
        self._may_return = False  # whether it has had pods before, and its workload will make more

    def run(self) -> None:
        state, membership = self.state, self.membership
        self._read_workload()
        empty = not any(pod.gate for pod in membership.live)
        if self._may_return or not empty:
            membership.take_seats(
                self._stored if self._may_return else self.entries, resumes=self._may_return
            )
        if empty and not membership.vacancies:
            state.seats, state.lapsed = [], {} if membership.leaving else dict(self._stored)
            return
        if empty:
            state.away = absence.describe(membership)
        state.seats, state.size, state.missing = membership.seats, membership.size, membership.missing

        sources = membership.annotation_sources(state.id.namespace)
        state.applied = applied = self.inputs.policy_of(sources)
        settings = self._settings(applied, sources)
        self._check_ready(applied.policy)
        grace = self._grace(applied) if self._may_return and not self.running else None
        if state.not_ready is None or self.entries or self.running or grace:
            self._find_overdue(values.duration(applied.spec.bind_deadline))
            applied.check_defaults(settings)
            self._build(applied, settings, kept=grace is not None)
        if grace and state.gang:
            absence.keep(state, state.gang, membership, self.entries, grace)
        elif self.running or self.entries:
            absence.end(state, self.record, self.now, in_time=True)
        else:
            state.lapsed = dict(self._stored)
            absence.end(state, self.record, self.now, in_time=state.needs_placing and not self._stored)

    def _read_workload(self) -> None:
        state, membership = self.state, self.membership
        membership.read_expected_pods(self.lookup)
        owner, before = membership.expected_pods.owner, self.record.owner
        owners.set_owner(state, membership)
        if owner and before and not self.running and owners.has_replaced(owner, before):
            self.record, state.lapsed = GangRecord(), dict(self._stored)
        else:
            self._may_return = membership.is_wanted and state.id.key in self.inputs.records
        if self._may_return and membership.suspended:
            membership.end_run()
            self.running = False
        state.standing = absence.standing_of(self.record, membership)

    def _grace(self, applied: ResolvedPolicy) -> absence.Grace | None:
        """Return how long a gang with no running pod keeps what it had, and take up its entries if it does."""
        state = self.state
        lacks_pods = state.not_ready and state.not_ready.reason in _BETWEEN_RUNS
        if state.away or lacks_pods:
            has_room = bool(self._stored or self.record.status.held_nodes)
        else:
            has_room = bool(self._stored) and not (self._placed or state.not_ready)
        grace = absence.grace_of(self.record, self.membership, applied.spec, self.now) if has_room else None
        if has_room:
            self.entries = dict(self._stored) if grace else {}
        return grace

    def _settings(self, applied: ResolvedPolicy, sources: list[Json]) -> dict[str, Any]:
        expected_pods = self.membership.expected_pods
        settings = {key: parse_setting(key, text) for key, text in applied.spec.defaults.items()}
        if expected_pods.required:
            settings[names.REQUIRED_LEVEL] = expected_pods.required
        settings |= gang_settings(sources)
        if not self.running:
            check_complete(settings, sources, expected_pods.owner)
            if names.TEAM in settings:
                self.inputs.teams.check_member(self.state.id.namespace, settings[names.TEAM])
        settings.setdefault(names.TEAM, queue_named_by(expected_pods.owner, sources[:1]))
        return settings

    def _check_ready(self, policy: Policy) -> None:
        state = self.state
        quiet_at = self.inputs.last_change.get(state.id.key, -math.inf) + self.inputs.quiet_seconds
        committed = all(seat.key in self.entries for seat in state.seats)
        state.not_ready = state.away or self.membership.not_ready(0 if committed else quiet_at - self.now)
        reason = state.not_ready.reason if state.not_ready else ""
        if reason == "AwaitingQuiet":
            state.wake_at = quiet_at
        if reason == "OtherGate" and policy.shadow:  # a shadow plan holds nothing, so it need not wait
            state.not_ready = None
        elif reason == "OtherGate" and not self.running:
            self.entries = {}

    def _find_overdue(self, deadline: float) -> None:
        """Note the pinned pods that are still unbound past the deadline, or whose node has gone."""
        state = self.state
        for pod in self.membership.released_pods:
            if not pod.node and pod.gate:
                since = min(pinned_at(pod, self.now), self.record.pinned_at.get(pod.uid, math.inf))
                state.pinned_at[pod.uid] = since
                due = since + deadline if self.inputs.cluster.node(pod.pin) else -math.inf
                if due <= self.now:
                    state.overdue.append(pod)
                else:
                    state.wake_at = min(state.wake_at, due)

    def _build(self, applied: ResolvedPolicy, settings: dict[str, Any], *, kept: bool) -> None:
        """Give the state its gang and its seats. `kept` says that it keeps its room between two runs."""
        state, membership, granted = self.state, self.membership, self._granted()
        may_grow = autoscale_for(state, self.inputs.namespaces) is not None
        absentees = Absentees(self.inputs, state.id, membership, self.now, may_grow=may_grow)
        hold = self._hold(bool(absentees.batches))
        expected = self._seat_absent(absentees, granted, hold, applied.spec.hold_deadline, kept=kept)
        if expected.refusal and not self.running:
            state.not_ready, self.entries = state.not_ready or expected.refusal, {}
            return
        seats = (
            in_rank_order(state.seats + expected.seats, membership.members) if expected.seats else state.seats
        )
        inherited = inheritance.pass_on(self.entries, seats)
        specs = [seat.pod.json if seat.pod else expected.specs[seat.key] for seat in seats]
        pods = self._pods(seats, specs, applied)
        growing = False
        if kept and self.entries:
            pods = self._within(granted, pods)
        division = self._divide(seats, specs, pods, applied, settings)
        seats, specs, pods = self._leave_out(division, seats, specs, pods)
        if self.running and not all(pod.fixed for pod in pods):
            chosen, growing = self._next_to_place(pods, granted)
            seats, specs, pods = [seats[i] for i in chosen], [specs[i] for i in chosen], list(chosen.values())
        gang = self._gang(seats, specs, pods, applied, settings, growing=growing)
        gang, spares = elastic.applied_to(gang, division), len(self.record.status.spares)
        state.gang, due = with_allowed_spares(self.inputs, gang, specs, spares, self.now)
        state.seats, state.wake_at = seats, min(state.wake_at, due)
        state.unmodelled = [
            *self._shaper.unmodelled,
            *dict.fromkeys((*membership.expected_pods.unmodelled, *membership.demands.unmodelled)),
            *applied.unlabelled,
        ]
        exact = membership.is_exact and len(absentees.batches) == len(membership.vacancies)
        exact = exact or bool(expected.refusal) or division.has_enough
        state.promise = self._promise(
            pods, None if division.has_enough else hold, growing=growing, exact=exact
        )
        if exact and self.running and not self.record.status.stopped:
            used = {seat.key for seat in seats}.union(() if division.has_enough else inherited)
            state.lapsed = {seat: entry for seat, entry in self._stored.items() if seat not in used}
        if division.has_enough:
            state.missing = 0
        elif absentees.batches and (not state.gang.unplaced or (growing and expected.too_large)):
            absent = f"{counted(membership.absent, 'pod')} yet to be made; no room is held until one is"
            state.not_ready = state.not_ready or expected.refusal or NotReadyReason("AwaitingPods", absent)

    def _divide(
        self,
        seats: list[Seat],
        specs: list[Json],
        pods: list[Pod],
        applied: ResolvedPolicy,
        settings: dict[str, Any],
    ) -> elastic.Division:
        if not (pods and elastic.is_elastic(self.membership, settings)):
            return elastic.Division()
        _check_pipelines(settings, len(pods), running=self.running)
        rules = self._together(seats, specs, settings, applied.policy)
        pods = elastic.without_stale_holds(seats, pods, self.entries) if self.running else pods
        return elastic.division_of(self.membership, settings, self.record, seats, specs, pods, rules)

    def _together(
        self, seats: list[Seat], specs: list[Json], settings: dict[str, Any], policy: Policy
    ) -> tuple[Together, ...]:
        cluster, demands = self.inputs.cluster, self.membership.demands.rules
        return tuple(
            together(seats, specs, settings, policy.levels, cluster, demands, whole=not self.running)
        )

    def _leave_out(
        self, division: elastic.Division, seats: list[Seat], specs: list[Json], pods: list[Pod]
    ) -> tuple[list[Seat], list[Json], list[Pod]]:
        """Return only the seats that an elastic gang needs or has room for, with their specs and pods."""
        self.state.min_size, self.state.shrinks = division.least, self.membership.expected_pods.shrinks
        if division.elastic is None:
            return seats, specs, pods
        ranks = sorted(present := division.elastic.present)
        self.state.left_out = [seat for rank, seat in enumerate(seats) if rank not in present]
        return [seats[r] for r in ranks], [specs[r] for r in ranks], [pods[r] for r in ranks]

    def _within(self, granted: Granted, pods: list[Pod]) -> list[Pod]:
        """Keep no more room than the gang had, however its template has changed."""
        allowed = promises.promised(pods, granted, self.entries)
        self.entries = {seat: entry for seat, entry in self.entries.items() if seat in allowed}
        return [
            pod if pod.seat in allowed or pod.seat in self._backups else replace(pod, held=None)
            for pod in pods
        ]

    def _granted(self) -> Granted:
        if self.inputs.live or self.state.id.key in self.inputs.records:
            return promises.granted_by(self.record)
        # Files need not include the Gang. Then the size that the running pods state is all there is to go by.
        return Granted(pods=self.membership.size_when_released() or sys.maxsize, accelerators=sys.maxsize)

    def _hold(self, lacks_pods: bool) -> Hold | None:
        """Return the clock on the room of absent pods. It stops only once the gang has had all its pods."""
        membership, hold = self.membership, self.record.status.hold
        if not (self.running and (lacks_pods or (hold and membership.gated))):
            return None
        return promises.renewed(hold, len(membership.released_pods) + membership.succeeded, self.now)

    def _seat_absent(
        self, absentees: Absentees, granted: Granted, hold: Hold | None, deadline: str, *, kept: bool
    ) -> Expected:
        if not absentees.batches:
            return Expected()
        if hold and (expired := absentees.expired(hold, deadline)):
            return Expected(refusal=expired)
        spare = granted.pods - len(self.membership.released_pods) if self.running else len(self.entries)
        spare = spare or (self.membership.absent if kept else 0)
        expected = absentees.seat(max(spare, 0), self.entries, self.lookup)
        self.wants_allowance = True
        expires = promises.expiry(hold, values.duration(deadline)) if hold and expected.seats else math.inf
        self.state.wake_at = min(self.state.wake_at, expected.wake_at, expires)
        return expected

    def _pods(self, seats: list[Seat], specs: list[Json], applied: ResolvedPolicy) -> list[Pod]:
        overdue = self.state.overdue
        stuck = {pod.uid for pod in overdue} if self.inputs.can_evict(overdue) else set()
        shapes: dict[int, Shape] = {}  # by the identity of a spec, which expected pods share
        pods = []
        for seat, spec in zip(seats, specs, strict=True):
            pod = seat.pod
            if (shape := shapes.get(id(spec))) is None:
                shape = self._shaper.shape(spec, applied.spec, waiting=bool(pod and pod.gated))
                shape = shapes[id(spec)] = self._off_slotted_nodes(shape)
            labels = pod.labels if pod else spec["metadata"].get("labels") or {}
            if pod and not pod.gated and pod.uid not in stuck:
                pods.append(Pod(seat.key, shape, labels, fixed=pod.place))
                continue
            held = held_spot(self.entries[seat.key], shape) if seat.key in self.entries else None
            if pod and pod.uid in stuck:
                shape, held = (
                    _avoiding(shape, (pod.pin,), "nodes it has not failed on"),
                    PodPlacement(pod.pin),
                )
            if pod and shape.backup is not False and (room := self.inputs.backups.take_over_backup(pod)):
                self._backups[seat.key], held = room, PodPlacement(room.backup)
            pods.append(Pod(seat.key, shape, labels, exists=pod is not None, held=held))
        return pods

    def _off_slotted_nodes(self, shape: Shape) -> Shape:
        """Keep a pod that wants whole GPUs off the nodes that count HAMi's slots as GPUs."""
        slotted = self.inputs.nodes.slotted
        if slotted and not shape.card_requests and "nvidia.com/gpu" in dict(shape.requests):
            return self.inputs.cluster.memo(
                ("plain GPUs", shape),
                lambda: _avoiding(shape, slotted, "need for a node that HAMi does not share"),
            )
        return shape

    def _next_to_place(self, pods: list[Pod], granted: Granted) -> tuple[dict[int, Pod], bool]:
        """Return a running gang's fixed pods and those to place now, by position, and whether that is growth."""
        promised = promises.promised(pods, granted, self.entries) | self._backups.keys()
        unplaced = [pod.seat for pod in pods if not pod.fixed]
        if self.membership.overlaps:  # one at a time; see `deployments`
            first = min(unplaced, key=lambda seat: (seat not in promised, seat not in self.entries))
            chosen = {i: pod for i, pod in enumerate(pods) if pod.fixed or pod.seat == first}
            if first in promised:
                return chosen, False
            self.entries.pop(first, None)
            return {i: replace(pod, held=None) for i, pod in chosen.items()}, True
        new = set(unplaced) - promised
        for seat in new:
            self.entries.pop(seat, None)
        if promised or not any(pod.exists and pod.seat in new for pod in pods):
            return {i: pod for i, pod in enumerate(pods) if pod.seat not in new}, False
        return {i: replace(pod, held=None) if pod.held else pod for i, pod in enumerate(pods)}, True

    def _gang(
        self,
        seats: list[Seat],
        specs: list[Json],
        pods: list[Pod],
        applied: ResolvedPolicy,
        settings: dict[str, Any],
        *,
        growing: bool,
    ) -> Gang:
        gang_id, membership, policy = self.state.id, self.membership, applied.policy
        width = settings.get(names.PIPELINE_SIZE, 0)
        _check_pipelines(settings, len(pods), running=self.running)
        if policy.preempts and any(spec["spec"].get("preemptionPolicy") == "Never" for spec in specs):
            policy = replace(policy, preempts=False)
        preferred = settings.get(names.PREFERRED_LEVEL)
        unplaced = [(seat.pod, pod) for seat, pod in zip(seats, pods, strict=True) if not pod.fixed]
        stuck = {record.uid for record, _ in unplaced if record and not record.gated}
        held = {seat_claim_id(gang_id.key, pod.seat) for _, pod in unplaced if pod.seat in self.entries}
        mends = self.record.started or stuck or any(not pod.held for _, pod in unplaced)
        standing = self.state.standing
        age = min(values.timestamp(standing.since) if standing else self.now, membership.created)
        return Gang(
            gang_id.key,
            gang_id.namespace,
            gang_id.name,
            tuple(pods),
            policy,
            membership.live[0].workload if membership.live else gang_id.workload,
            self._together(seats, specs, settings, policy),
            find_level(policy.levels, preferred, names.PREFERRED_LEVEL) if preferred else None,
            settings.get(names.MAX_WAIT, 0.0),
            width if width and len(pods) % width == 0 else 0,
            one_per_node=membership.gate != names.GATE,
            priority=standing.priority if standing else 0,
            created=min(pod.created for pod, _ in unplaced if pod) if growing else age,
            arrival=sys.maxsize if growing else self.inputs.arrivals.get(gang_id.key, 0),
            duration=settings.get(names.DURATION, membership.duration()),
            slowdown=slowdown_by_level(policy.levels, settings.get(names.SLOWDOWN, {}), names.SLOWDOWN),
            restart_cost=settings.get(names.RESTART_COST, math.inf),
            replica=self._replica(settings.get(names.SPREAD_LEVEL), policy),
            spares=settings.get(names.SPARES, 0),
            team=settings[names.TEAM],
            reservation=settings.get(names.RESERVATION) or self._drawn_into(),
            repair=bool(self._backups or (self.running and not growing)),
            starting=self.running and not mends,
            held_nodes=tuple(self.record.status.held_nodes),
            may_move=self.record.may_move,
            failover=tuple(room.backup for room in self._backups.values()),
            replaces=frozenset(stuck | held | {room.id for room in self._backups.values()}),
        )

    def _replica(self, word: str | None, policy: Policy) -> Replica | None:
        if not word:
            return None
        workload = "/".join((self.state.id.namespace, *self.state.workload))
        return Replica(
            workload, self.membership.revision, find_level(policy.levels, word, names.SPREAD_LEVEL)
        )

    def _drawn_into(self) -> str:
        """Return the reservation that drew the gang in. The gang stays in it for as long as it lasts."""
        name = self.record.status.reservation
        return name if self.entries and self.inputs.reservation_is_open(name, self.now) else ""

    def _promise(self, pods: list[Pod], hold: Hold | None, *, growing: bool, exact: bool) -> Promise:
        """Work out the gang's grant. It shrinks only if `exact` says that no other pod is still wanted."""
        before = self.record.status.granted
        recorded = {entry.pod for entry in self.entries.values()}
        running = [
            pod.shape.requests
            for seat, pod in zip(self.state.seats, pods, strict=True)
            if pod.fixed and seat.pod and (seat.pod.uid[:UID_PREFIX] in recorded or self._has_run(seat.pod))
        ]

        def grant(*more: Pod) -> Granted:
            found = promises.total([*running, *(pod.shape.requests for pod in more)])
            if exact or not (before and self.running):
                return found
            return Granted(
                pods=max(found.pods, before.pods), accelerators=max(found.accelerators, before.accelerators)
            )

        if_placed = grant(*(pod for pod in pods if not pod.fixed))
        return Promise(grant() if growing else if_placed if self.running else before, if_placed, hold)

    def _has_run(self, pod: PodRecord) -> bool:
        return bool(pod.node) and pod.created + _ADMISSION_SECONDS <= self.now


def _check_pipelines(settings: dict[str, Any], pods: int, *, running: bool) -> None:
    if pods % (width := settings.get(names.PIPELINE_SIZE, 1)) and not running:
        raise InputError(
            f"{names.PIPELINE_SIZE}: {width} does not divide the {pods} pods; "
            "a launcher or head can go without the gate"
        )


def _avoiding(shape: Shape, nodes: tuple[str, ...], source: str) -> Shape:
    rule = NodeRule(source, ((Requirement(NODE_NAME, "NotIn", nodes),),))
    return replace(shape, node_rules=(*shape.node_rules, rule))
