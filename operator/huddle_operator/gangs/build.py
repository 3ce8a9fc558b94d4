"""From a gang's pods, its workload and its record to a View: what it holds, and what is left to place.

    no pod released:  incomplete, invalid or behind another gate -> a Stall; otherwise all seats are placed
    some released:    those are fixed, and the other seats are placed beside them

A seat with an entry in the record is held. That one rule rolls a commit forward after a crash, keeps
room for pods that come in stages, and keeps a lost pod's place for its replacement.
"""

import math
from dataclasses import replace
from typing import Any

from huddle_operator.api import names, values
from huddle_operator.api.gang import Entry
from huddle_operator.api.settings import parse_setting
from huddle_operator.errors import MALFORMED, InputError, NotReady
from huddle_operator.gangs import records
from huddle_operator.gangs.inputs import Inputs
from huddle_operator.gangs.membership import Membership, from_template
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.seats import Seat
from huddle_operator.gangs.state import GangState, NotReadyReason
from huddle_operator.gangs.topology import together
from huddle_operator.raw import Json
from huddle_operator.read.annotations import check_complete, gang_settings
from huddle_operator.read.levels import find_level
from huddle_operator.read.pods import PodRecord, workload_of_gang
from huddle_operator.read.shapes import Shaper
from huddle_operator.read.workloads import statefulset
from huddle_operator.read.workloads.base import ExpectedPods, GangId, owner_of
from huddle_placement.model.gang import Gang, NodeRule, Pod, PodPlacement
from huddle_placement.model.ledger import Claim, ClaimKind, claim_for_seat, seat_claim_id
from huddle_placement.model.selectors import NODE_NAME, Requirement
from huddle_placement.model.snapshot import MonitoredPod


def assemble(inputs: Inputs, gang_id: GangId, members: list[PodRecord], now: float) -> GangState:
    """Never raises: what is wrong with one gang stalls that gang alone."""
    assembly = _Assembly(inputs, gang_id, members, now)
    try:
        assembly.run()
    except NotReady as error:
        assembly.gang_state.not_ready = NotReadyReason(error.reason, str(error))
    except InputError as error:
        assembly.gang_state.not_ready = NotReadyReason("InvalidSpec", str(error))
    except MALFORMED as error:
        assembly.gang_state.not_ready = NotReadyReason(
            "InvalidSpec", f"the {gang_id.kind} cannot be read: {error!r}"
        )
    assembly.charge()
    return assembly.gang_state


class _Assembly:
    def __init__(self, inputs: Inputs, gang_id: GangId, members: list[PodRecord], now: float) -> None:
        self.inputs, self.now = inputs, now
        self.lookup = inputs.lookup_for(gang_id)
        self.record = inputs.records.get(gang_id.key) or GangRecord()
        self.membership = membership = Membership(members, inputs.being_evicted)
        self.gang_state = GangState(
            gang_id, workload_of_gang(gang_id, membership.ours), seats=membership.seats
        )
        self.entries: dict[str, Entry] = {}
        self.duration = math.inf
        self._shaper = Shaper(self.lookup, inputs.namespaces, hami=inputs.nodes.hami, complete=inputs.live)
        # The record speaks for these pods unless all that it was made for have been replaced.
        uids = {pod.uid[: records.UID_PREFIX] for pod in membership.live}
        if membership.released_pods or any(entry.pod in uids for entry in self.record.entries.values()):
            self.entries = self.record.entries

    def run(self) -> None:
        gang_state, inputs, membership = self.gang_state, self.inputs, self.membership
        membership.read_expected_pods(gang_state.id, self.lookup)
        owner = membership.expected_pods.owner
        gang_state.owner = owner or _common_owner(membership.ours)
        if owner and (above := owner_of(owner)) and above.kind in ("TrainJob", "RayJob"):
            gang_state.workload = above.kind, above.name
        if not any(pod.gate for pod in membership.live):
            gang_state.seats = []
            return
        membership.take_seats()
        gang_state.seats, gang_state.size, gang_state.missing = (
            membership.seats,
            membership.size,
            membership.missing,
        )

        annotation_sources = membership.annotation_sources(gang_state.id.namespace)
        gang_state.applied = inputs.policy_of(annotation_sources)
        settings = {key: parse_setting(key, text) for key, text in gang_state.applied.spec.defaults.items()}
        if membership.expected_pods.required:
            settings[names.REQUIRED_LEVEL] = membership.expected_pods.required
        settings |= gang_settings(annotation_sources)
        if not membership.released_pods:
            check_complete(settings, annotation_sources, owner)
        self.duration = settings.get(names.DURATION, membership.duration())

        quiet_at = inputs.last_arrival.get(gang_state.id.key, -math.inf) + inputs.quiet_seconds
        committed = all(seat.key in self.entries for seat in gang_state.seats)
        gang_state.not_ready = membership.not_ready(0 if committed else quiet_at - self.now)
        if gang_state.not_ready and gang_state.not_ready.reason == "AwaitingQuiet":
            gang_state.wake_at = quiet_at
        if (
            gang_state.not_ready
            and gang_state.not_ready.reason == "OtherGate"
            and not membership.released_pods
        ):
            self.entries = {}
        if gang_state.not_ready is None or self.entries:
            self._find_overdue(values.duration(gang_state.applied.spec.bind_deadline))
            gang_state.gang = self._gang(membership.expected_pods, settings)
            gang_state.unmodelled = [
                *self._shaper.unmodelled,
                *membership.expected_pods.unmodelled,
                *gang_state.applied.unlabelled,
            ]

    def _find_overdue(self, deadline: float) -> None:
        for pod in self.membership.released_pods:
            if not pod.node and pod.gate:
                due = pinned_at(pod) + deadline if self.inputs.cluster.node(pod.pin) else -math.inf
                if due <= self.now:
                    self.gang_state.overdue.append(pod)
                else:
                    self.gang_state.wake_at = min(self.gang_state.wake_at, due)

    def _gang(self, expected_pods: ExpectedPods, settings: dict[str, Any]) -> Gang:
        gang_state, inputs = self.gang_state, self.inputs
        assert gang_state.applied is not None
        siblings = {seat.role.name: seat.pod for seat in gang_state.seats if seat.pod and seat.pod.gate}
        gang_state.seats = [
            s for s in gang_state.seats if s.pod or s.role.template or s.role.name in siblings
        ]
        by_role = {name: pod.json for name, pod in siblings.items()}
        specs = [
            s.pod.json if s.pod else self._expected(s, by_role.get(s.role.name), expected_pods)
            for s in gang_state.seats
        ]
        stuck = {pod.uid for pod in gang_state.overdue} if inputs.can_evict(gang_state.overdue) else set()
        self._inherit_unnumbered()

        pods, replaces, failover = [], set(stuck), []
        for seat, spec in zip(gang_state.seats, specs, strict=True):
            shape = self._shaper.shape(
                spec, gang_state.applied.spec, waiting=bool(seat.pod and seat.pod.gated)
            )
            labels = seat.pod.labels if seat.pod else spec["metadata"].get("labels") or {}
            if seat.pod and not seat.pod.gated and seat.pod.uid not in stuck:
                pods.append(Pod(seat.key, shape, labels, fixed=seat.pod.place))
                continue
            held = records.spot_of(self.entries[seat.key]) if seat.key in self.entries else None
            if seat.pod and seat.pod.uid in stuck:
                elsewhere = ((Requirement(NODE_NAME, "NotIn", (seat.pod.pin,)),),)
                shape = replace(
                    shape, node_rules=(*shape.node_rules, NodeRule("nodes it has not failed on", elsewhere))
                )
                held = PodPlacement(seat.pod.pin)
            elif held:
                replaces.add(seat_claim_id(gang_state.id.key, seat.key))
            if seat.pod and shape.backup is not False and (room := inputs.backups.take_over_backup(seat.pod)):
                held = PodPlacement(room.backup)
                replaces.add(room.id)
                failover.append(room.backup)
            pods.append(Pod(seat.key, shape, labels, exists=seat.pod is not None, held=held))

        levels, whole = gang_state.applied.policy.levels, not self.membership.released_pods
        width = settings.get(names.PIPELINE_SIZE, 0)
        if width and len(pods) % width and whole:
            raise InputError(
                f"{names.PIPELINE_SIZE}: {width} does not divide the {len(pods)} pods; "
                "a launcher or head can go without the gate"
            )
        preferred = settings.get(names.PREFERRED_LEVEL)
        unheld = any(not (pod.fixed or pod.held) for pod in pods)
        policy = gang_state.applied.policy
        if policy.preempts and any(spec["spec"].get("preemptionPolicy") == "Never" for spec in specs):
            policy = replace(policy, preempts=False)
        return Gang(
            gang_state.id.key,
            gang_state.id.namespace,
            gang_state.id.name,
            tuple(pods),
            policy,
            self.membership.live[0].workload,
            tuple(together(gang_state.seats, specs, settings, levels, whole=whole)),
            find_level(levels, preferred, names.PREFERRED_LEVEL) if preferred else None,
            settings.get(names.MAX_WAIT, 0.0),
            width if width and len(pods) % width == 0 else 0,
            one_per_node=self.membership.ours[0].gate != names.GATE,
            priority=max(pod.priority for pod in self.membership.live),
            created=min(pod.created for pod in self.membership.live),
            arrival=inputs.arrivals.get(gang_state.id.key, 0),
            duration=self.duration,
            reservation=settings.get(names.RESERVATION) or self._drawn_into(),
            repair=bool(
                failover or (self.membership.released_pods and (self.record.started or unheld or stuck))
            ),
            held_nodes=tuple(self.record.status.held_nodes),
            may_move=self.record.may_move,
            failover=tuple(failover),
            replaces=frozenset(replaces),
        )

    def _drawn_into(self) -> str:
        """A gang that a reservation drew in stays in it, for as long as that reservation lasts."""
        name = self.record.status.reservation
        return name if self.entries and self.inputs.reservation_is_open(name, self.now) else ""

    def _inherit_unnumbered(self) -> None:
        """A pod with no index takes over the entry of one that is gone, or that was only expected."""
        keys = {seat.key for seat in self.gang_state.seats}
        spare = [key for key in self.entries if "/=" in key and key not in keys]
        self.entries = dict(self.entries)
        for seat in self.gang_state.seats if spare else ():
            waiting = seat.index is None and seat.key not in self.entries and (not seat.pod or seat.pod.gated)
            if waiting and (key := next((k for k in spare if k.startswith(f"{seat.role.name}/=")), None)):
                spare.remove(key)
                self.entries[seat.key] = self.entries[key]

    def _expected(self, seat: Seat, sibling: Json | None, expected_pods: ExpectedPods) -> Json:
        """The pod that will take a seat. A sibling shows what admission adds to the template."""
        claims = statefulset.claim_volumes(expected_pods.owner or {}, seat.index or 0)
        model = seat.role.template if claims or not sibling else sibling
        assert model is not None
        pod = from_template(model, seat.key, self.gang_state.id.namespace)
        volumes = [*(pod["spec"].get("volumes") or ()), *claims]
        return {**pod, "spec": {**pod["spec"], "volumes": volumes}}

    def charge(self) -> None:
        """Each pod once: as it is, if it has a node, and else by its seat's entry."""
        gang_state, inputs = self.gang_state, self.inputs
        by_uid = {entry.pod: entry for entry in self.entries.values()}
        for pod in self.membership.ours:
            if claim := inputs.claim_of(pod):
                if not claim.leaving:
                    entry = by_uid.get(pod.uid[: records.UID_PREFIX])
                    ends_at = min(claim.ends_at, pinned_at(pod) + self.duration)
                    claim = replace(claim, ends_at=ends_at, backup=entry.backup if entry else "")
                gang_state.claims[claim.id] = claim
        if (
            gang_state.gang is None
        ):  # it has become invalid since the commit; what was promised to its pods stays
            for pod in (pod for pod in self.membership.live if pod.gated):
                if entry := by_uid.get(pod.uid[: records.UID_PREFIX]):
                    gang_state.claims[pod.uid] = Claim(
                        pod.uid, entry.node, pod.requests, gang_state.id.key, ClaimKind.HELD
                    )
            return
        for seat, pod_to_place in zip(gang_state.seats, gang_state.gang.pods, strict=True):
            shape = pod_to_place.shape
            if (
                seat.pod
                and seat.pod.gate
                and pod_to_place.fixed
                and (shape.bounds or shape.backup is not False)
            ):
                gang_state.monitored.append(
                    MonitoredPod(gang_state.claims[seat.pod.uid], gang_state.gang, shape)
                )
            blocked = seat.pod is not None and (not seat.pod.gated or bool(seat.pod.other_gates))
            if seat.key in self.entries and not blocked and not gang_state.gang.policy.shadow:
                claim = claim_for_seat(
                    gang_state.gang, pod_to_place, records.spot_of(self.entries[seat.key]), self.now
                )
                gang_state.claims[claim.id] = claim


def _common_owner(pods: list[PodRecord]) -> Json | None:
    """The one controller of all the pods, where the adapter names no workload object."""
    owners = {pod.owner for pod in pods}
    if len(owners) != 1 or (owner := owners.pop()) is None:
        return None
    return {
        "apiVersion": owner.api_version,
        "kind": owner.kind,
        "metadata": {"name": owner.name, "uid": owner.uid},
    }


def pinned_at(pod: PodRecord) -> float:
    try:
        return values.timestamp(pod.annotations.get(names.PINNED_AT, ""))
    except InputError:
        return pod.created
