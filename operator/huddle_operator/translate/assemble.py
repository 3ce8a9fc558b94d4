"""From a gang's pods, its workload and its record to a View: what it holds, and what is left to place.

    no pod released:  incomplete, invalid or behind another gate -> a Stall; otherwise all seats are placed
    some released:    those are fixed, and the other seats are placed beside them

A seat with an entry in the record is held. That one rule rolls a commit forward after a crash, keeps
room for pods that come in stages, and keeps a lost pod's place for its replacement.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from huddle_operator.api import names, values
from huddle_operator.api.gang import Entry
from huddle_operator.api.settings import parse_setting
from huddle_operator.errors import MALFORMED, InputError
from huddle_operator.raw import Json
from huddle_operator.translate import records, rules
from huddle_operator.translate.levels import find_level
from huddle_operator.translate.muster import Muster, from_template
from huddle_operator.translate.pods import PodRecord, workload_of_gang
from huddle_operator.translate.records import Record
from huddle_operator.translate.seats import Seat
from huddle_operator.translate.shapes import Shaper
from huddle_operator.translate.view import NotReady, Stall, View
from huddle_operator.translate.workloads import statefulset
from huddle_operator.translate.workloads.base import GangId, Roster, owner_of
from huddle_placement.gang import Gang, NodeRule, Pod, Spot
from huddle_placement.ledger import Claim, Kind, hold, seat_claim_id
from huddle_placement.selectors import NODE_NAME, Requirement
from huddle_placement.snapshot import Resident

if TYPE_CHECKING:
    from huddle_operator.translate.world import World


def assemble(world: "World", gang_id: GangId, members: list[PodRecord], now: float) -> View:
    """Never raises: what is wrong with one gang stalls that gang alone."""
    assembly = _Assembly(world, gang_id, members, now)
    try:
        assembly.run()
    except NotReady as error:
        assembly.view.stall = Stall(error.reason, str(error))
    except InputError as error:
        assembly.view.stall = Stall("InvalidSpec", str(error))
    except MALFORMED as error:
        assembly.view.stall = Stall("InvalidSpec", f"the {gang_id.kind} cannot be read: {error!r}")
    assembly.charge()
    return assembly.view


class _Assembly:
    def __init__(self, world: "World", gang_id: GangId, members: list[PodRecord], now: float) -> None:
        self.world, self.now = world, now
        self.lookup = world.lookup_for(gang_id)
        self.record = world.records.get(gang_id.key) or Record()
        self.muster = muster = Muster(members, world.doomed)
        self.view = View(gang_id, workload_of_gang(gang_id, muster.ours), seats=muster.seats)
        self.entries: dict[str, Entry] = {}
        self.duration = math.inf
        self._shaper = Shaper(self.lookup, world.namespaces, hami=world.nodes.hami, complete=world.live)
        # The record speaks for these pods unless all that it was made for have been replaced.
        uids = {pod.uid[: records.UID_PREFIX] for pod in muster.live}
        if muster.survivors or any(entry.pod in uids for entry in self.record.entries.values()):
            self.entries = self.record.entries

    def run(self) -> None:
        view, world, muster = self.view, self.world, self.muster
        muster.read_roster(view.id, self.lookup)
        owner = muster.roster.owner
        view.owner = owner or _common_owner(muster.ours)
        if owner and (above := owner_of(owner)) and above.kind in ("TrainJob", "RayJob"):
            view.workload = above.kind, above.name
        if not any(pod.gate for pod in muster.live):
            view.seats = []
            return
        muster.take_seats()
        view.seats, view.size, view.missing = muster.seats, muster.size, muster.missing

        voices = muster.voices(view.id.namespace)
        view.applied = world.policy_of(voices)
        settings = {key: parse_setting(key, text) for key, text in view.applied.spec.defaults.items()}
        if muster.roster.required:
            settings[names.REQUIRED_LEVEL] = muster.roster.required
        settings |= rules.gang_settings(voices)
        if not muster.survivors:
            rules.check_complete(settings, voices, owner)
        self.duration = settings.get(names.DURATION, muster.duration())

        quiet_at = world.last_arrival.get(view.id.key, -math.inf) + world.quiet_seconds
        committed = all(seat.key in self.entries for seat in view.seats)
        view.stall = muster.stall(0 if committed else quiet_at - self.now)
        if view.stall and view.stall.reason == "AwaitingQuiet":
            view.wake_at = quiet_at
        if view.stall and view.stall.reason == "OtherGate" and not muster.survivors:
            self.entries = {}
        if view.stall is None or self.entries:
            self._find_overdue(values.duration(view.applied.spec.bind_deadline))
            view.gang = self._gang(muster.roster, settings)
            view.unmodelled = [*self._shaper.unmodelled, *muster.roster.unmodelled, *view.applied.unlabelled]

    def _find_overdue(self, deadline: float) -> None:
        for pod in self.muster.survivors:
            if not pod.node and pod.gate:
                due = pinned_at(pod) + deadline if self.world.cluster.node(pod.pin) else -math.inf
                if due <= self.now:
                    self.view.overdue.append(pod)
                else:
                    self.view.wake_at = min(self.view.wake_at, due)

    def _gang(self, roster: Roster, settings: dict[str, Any]) -> Gang:
        view, world = self.view, self.world
        assert view.applied is not None
        siblings = {seat.role.name: seat.pod for seat in view.seats if seat.pod and seat.pod.gate}
        view.seats = [s for s in view.seats if s.pod or s.role.template or s.role.name in siblings]
        by_role = {name: pod.json for name, pod in siblings.items()}
        specs = [
            s.pod.json if s.pod else self._expected(s, by_role.get(s.role.name), roster) for s in view.seats
        ]
        stuck = {pod.uid for pod in view.overdue} if world.can_evict(view.overdue) else set()
        self._inherit_unnumbered()

        pods, lifts, failover = [], set(stuck), []
        for seat, spec in zip(view.seats, specs, strict=True):
            shape = self._shaper.shape(spec, view.applied.spec, waiting=bool(seat.pod and seat.pod.gated))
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
                held = Spot(seat.pod.pin)
            elif held:
                lifts.add(seat_claim_id(view.id.key, seat.key))
            if seat.pod and shape.backup is not False and (room := world.backups.inherit(seat.pod)):
                held = Spot(room.backup)
                lifts.add(room.id)
                failover.append(room.backup)
            pods.append(Pod(seat.key, shape, labels, exists=seat.pod is not None, held=held))

        levels, whole = view.applied.policy.levels, not self.muster.survivors
        width = settings.get(names.PIPELINE_SIZE, 0)
        if width and len(pods) % width and whole:
            raise InputError(
                f"{names.PIPELINE_SIZE}: {width} does not divide the {len(pods)} pods; "
                "a launcher or head can go without the gate"
            )
        preferred = settings.get(names.PREFERRED_LEVEL)
        unheld = any(not (pod.fixed or pod.held) for pod in pods)
        policy = view.applied.policy
        if policy.preempts and any(spec["spec"].get("preemptionPolicy") == "Never" for spec in specs):
            policy = replace(policy, preempts=False)
        return Gang(
            view.id.key,
            view.id.namespace,
            view.id.name,
            tuple(pods),
            policy,
            self.muster.live[0].workload,
            tuple(rules.together(view.seats, specs, settings, levels, whole=whole)),
            find_level(levels, preferred, names.PREFERRED_LEVEL) if preferred else None,
            settings.get(names.MAX_WAIT, 0.0),
            width if width and len(pods) % width == 0 else 0,
            one_per_node=self.muster.ours[0].gate != names.GATE,
            priority=max(pod.priority for pod in self.muster.live),
            created=min(pod.created for pod in self.muster.live),
            arrival=world.arrivals.get(view.id.key, 0),
            duration=self.duration,
            reservation=settings.get(names.RESERVATION) or self._drawn_into(),
            repair=bool(failover or (self.muster.survivors and (self.record.started or unheld or stuck))),
            held_nodes=tuple(self.record.status.held_nodes),
            may_move=self.record.may_move,
            failover=tuple(failover),
            lifts=frozenset(lifts),
        )

    def _drawn_into(self) -> str:
        """A gang that a reservation drew in stays in it, for as long as that reservation lasts."""
        name = self.record.status.reservation
        return name if self.entries and self.world.reservation_is_open(name, self.now) else ""

    def _inherit_unnumbered(self) -> None:
        """A pod with no index takes over the entry of one that is gone, or that was only expected."""
        keys = {seat.key for seat in self.view.seats}
        spare = [key for key in self.entries if "/=" in key and key not in keys]
        self.entries = dict(self.entries)
        for seat in self.view.seats if spare else ():
            waiting = seat.index is None and seat.key not in self.entries and (not seat.pod or seat.pod.gated)
            if waiting and (key := next((k for k in spare if k.startswith(f"{seat.role.name}/=")), None)):
                spare.remove(key)
                self.entries[seat.key] = self.entries[key]

    def _expected(self, seat: Seat, sibling: Json | None, roster: Roster) -> Json:
        """The pod that will take a seat. A sibling shows what admission adds to the template."""
        claims = statefulset.claim_volumes(roster.owner or {}, seat.index or 0)
        model = seat.role.template if claims or not sibling else sibling
        assert model is not None
        pod = from_template(model, seat.key, self.view.id.namespace)
        volumes = [*(pod["spec"].get("volumes") or ()), *claims]
        return {**pod, "spec": {**pod["spec"], "volumes": volumes}}

    def charge(self) -> None:
        """Each pod once: as it is, if it has a node, and else by its seat's entry."""
        view, world = self.view, self.world
        by_uid = {entry.pod: entry for entry in self.entries.values()}
        for pod in self.muster.ours:
            if claim := world.claim_of(pod):
                if not claim.leaving:
                    entry = by_uid.get(pod.uid[: records.UID_PREFIX])
                    ends_at = min(claim.ends_at, pinned_at(pod) + self.duration)
                    claim = replace(claim, ends_at=ends_at, backup=entry.backup if entry else "")
                view.claims[claim.id] = claim
        if view.gang is None:  # it has become invalid since the commit; what was promised to its pods stays
            for pod in (pod for pod in self.muster.live if pod.gated):
                if entry := by_uid.get(pod.uid[: records.UID_PREFIX]):
                    view.claims[pod.uid] = Claim(pod.uid, entry.node, pod.requests, view.id.key, Kind.HELD)
            return
        for seat, pod_to_place in zip(view.seats, view.gang.pods, strict=True):
            shape = pod_to_place.shape
            if (
                seat.pod
                and seat.pod.gate
                and pod_to_place.fixed
                and (shape.bounds or shape.backup is not False)
            ):
                view.residents.append(Resident(view.claims[seat.pod.uid], view.gang, shape))
            blocked = seat.pod is not None and (not seat.pod.gated or bool(seat.pod.other_gates))
            if seat.key in self.entries and not blocked and not view.gang.policy.shadow:
                claim = hold(view.gang, pod_to_place, records.spot_of(self.entries[seat.key]), self.now)
                view.claims[claim.id] = claim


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
