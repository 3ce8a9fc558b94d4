"""Who is in a gang, who is still to come, and whether it is ready to be placed."""

import math
from collections.abc import Collection
from dataclasses import replace

from huddle_operator.api import names
from huddle_operator.errors import InputError, NotReady
from huddle_operator.gangs.seats import Seat, is_live, seats_of
from huddle_operator.gangs.state import NotReadyReason
from huddle_operator.raw import Json, dig
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.workloads.base import ExpectedPods, GangId, Lookup, Member, has_ended, stated_size
from huddle_operator.words import counted, listed


class Membership:
    def __init__(self, members: list[PodRecord], being_evicted: Collection[str]) -> None:
        self.members, self._doomed = members, being_evicted
        self.ours = [pod for pod in members if pod.gate]
        # A pod that something else placed counts if it is like ours. A launcher with no gate does not.
        roles = {pod.role for pod in self.ours}
        counting = (pod for pod in members if pod.gate or (pod.place and pod.role in roles))
        self.live = sorted((pod for pod in counting if is_live(pod, being_evicted)), key=lambda pod: pod.name)
        self.gated = [pod for pod in self.live if pod.gated]
        self.released_pods = [pod for pod in self.live if not pod.gated]
        #: The pods whose annotations are the gang's. Newcomers outvote survivors, so that a gang can grow.
        self.speaking = [pod.json for pod in self.gated or [p for p in self.live if p.gate] or self.ours[:1]]
        self.seats = [Seat(f"={pod.name}", pod=pod) for pod in self.live]  # until the roster is read
        self.expected_pods = ExpectedPods()
        self.size: int | None = None
        self.absent = 0
        self.ended = False

    def read_expected_pods(self, gang: GangId, lookup: Lookup) -> None:
        member = self.members[0].member
        assert member is not None
        self.expected_pods = member.adapter.expected_pods(gang, self.speaking, lookup)
        bases = {pod.member.base.gang: pod.member.base for pod in self.ours if pod.member and pod.member.base}
        parts = [
            (base, base.adapter.expected_pods(base.gang, self.speaking, lookup)) for base in bases.values()
        ]
        if (
            parts
            and all(pod.member and pod.member.base for pod in self.ours)
            and all(r.roles for _, r in parts)
        ):
            self.expected_pods = _joined(self.expected_pods, sorted(parts, key=lambda part: part[0].gang))

    def take_seats(self) -> None:
        expected_pods, present = self.expected_pods, len(self.live)
        stated = stated_size(self.speaking, names.GANG_SIZE)
        if (largest := max(stated or expected_pods.count or 0, present)) > names.MAX_GANG_SIZE:
            raise NotReady("GangTooLarge", f"{largest} pods is over the limit of {names.MAX_GANG_SIZE}")
        if stated and present > stated and not self.released_pods:
            raise InputError(f"{names.GANG_SIZE}: is {stated}, but there are {present} pods")
        self.ended = expected_pods.owner is not None and has_ended(expected_pods.owner)
        stated = None if expected_pods.roles and stated == expected_pods.count else stated
        if stated or self.ended:  # then no pod is expected from a template
            expected_pods = self.expected_pods = replace(
                expected_pods, roles=[replace(r, indices=()) for r in expected_pods.roles], staged=False
            )
        seats = seats_of(expected_pods, self.members, self._doomed)
        counting = {pod.uid for pod in self.live}
        bypassing = self._bypassing_roles()
        self.seats = [s for s in seats if (s.pod.uid in counting if s.pod else s.role.name not in bypassing)]
        if (size := stated or (len(seats) if expected_pods.roles else expected_pods.size)) is not None:
            self.size = max(size - (len(seats) - len(self.seats)), len(self.seats))
            self.absent = self.size - present
            if (stated or not expected_pods.roles) and (self.released_pods or expected_pods.roles):
                self.absent -= sum(pod.finished == "Succeeded" for pod in self.members)

    def _bypassing_roles(self) -> set[str]:
        """Roles whose template has no gate, where others' do. If none does, the webhook adds it to all."""
        gate = {"name": self.ours[0].gate}
        gated = {
            r.name
            for r in self.expected_pods.roles
            if gate in (dig(r.template, "spec", "schedulingGates") or ())
        }
        return {r.name for r in self.expected_pods.roles if gated} - gated - {pod.role for pod in self.ours}

    def annotation_sources(self, namespace: str) -> list[Json]:
        """All that can set the gang's rules: its pods, and the templates of roles that have none yet."""
        silent = {s.role.name: s.role.template for s in self.seats if s.role.template}
        for pod in self.live:
            silent.pop(pod.role, None)
        return self.speaking + [from_template(template, role, namespace) for role, template in silent.items()]

    @property
    def missing(self) -> int:
        """Pods that are gone from a running gang, with no template to expect new ones from."""
        return max(self.absent - sum(seat.pod is None for seat in self.seats), 0) if self.released_pods else 0

    def not_ready(self, quiet_for: float) -> NotReadyReason | None:
        """`quiet_for` is how much longer more pods may come, where the size is not known."""
        expected_pods = self.expected_pods
        if self.gated and self.ended:
            return NotReadyReason("WorkloadStopped", "the workload is suspended, finished or being deleted")
        if self.gated and expected_pods.missing:
            return NotReadyReason(
                "WorkloadNotFound", f"the {expected_pods.missing} does not exist", "Forming"
            )
        from_templates = expected_pods.staged and all(seat.pod or seat.role.template for seat in self.seats)
        if self.absent > 0 and not (self.released_pods or from_templates):
            return NotReadyReason(
                "AwaitingPods", f"{len(self.live)} of {counted(self.size or 0, 'pod')} exist", "Forming"
            )
        if self.gated and self.size is None and quiet_for > 0:
            return NotReadyReason(
                "AwaitingQuiet", "its size is not known, so it waits until no more pods come", "Forming"
            )
        if others := sorted({gate for pod in self.gated for gate in pod.other_gates}):
            hint = f"; did you mean {names.GATE}?" if others[0].startswith(names.PREFIX) else ""
            return NotReadyReason(
                "OtherGate", f"waits for the gate {listed(others)}, and holds nothing meanwhile{hint}"
            )
        for pod in self.gated:
            if lacks_profile(pod.annotations):
                return NotReadyReason(
                    "NetworkProfileMissing", f"pod {pod.name} {profile_problem(pod.annotations)}"
                )
        return None

    def duration(self) -> float:
        """By the workload's deadline, or else that of its longest-lived pod."""
        specs = (seat.pod.raw if seat.pod else seat.role.template for seat in self.seats)
        deadlines = [dig(spec, "spec", "activeDeadlineSeconds") or math.inf for spec in specs]
        return float(min(self.expected_pods.deadline or math.inf, max(deadlines)))


def _joined(group: ExpectedPods, parts: list[tuple[Member, ExpectedPods]]) -> ExpectedPods:
    """A group that spans workloads has all their pods. Its own size is a floor: more workloads may come."""
    roles = [
        replace(role, name=base.role_in_group(role.name), group=base.role_in_group(role.group or role.name))
        for base, part in parts
        for role in part.roles
        if not (part.owner and has_ended(part.owner) and len(parts) > 1)
    ]
    if sum(role.completions or len(role.indices) for role in roles) < (group.size or 0):
        return group
    rosters = [part for _, part in parts]
    deadlines = [part.deadline or 0 for part in rosters]
    return replace(
        group,
        roles=roles,
        owner=rosters[0].owner if len(parts) == 1 else group.owner,
        staged=any(part.staged for part in rosters),
        required=group.required or rosters[0].required,
        deadline=max(deadlines) if all(deadlines) else None,
    )


def from_template(template: Json, name: str, namespace: str) -> Json:
    meta = {**(template.get("metadata") or {}), "name": f"(template of {name})", "namespace": namespace}
    return {"metadata": meta, "spec": template["spec"]}


def lacks_profile(annotations: Json) -> bool:
    wanted = annotations.get(names.NETWORK_PROFILE)
    return bool(wanted) and wanted != annotations.get(names.PROFILE_APPLIED)


def profile_problem(annotations: Json) -> str:
    cause = annotations.get(names.PROFILE_ERROR) or "the webhook did not see it; use it, or `huddle inject`"
    return f"asks for the network profile {annotations[names.NETWORK_PROFILE]} but did not get it: {cause}"
