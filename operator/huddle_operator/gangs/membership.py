"""Who is in a gang, who is still to come, and whether it is ready to be placed."""

import math
from collections.abc import Collection
from dataclasses import replace

from huddle_operator.api import names
from huddle_operator.errors import InputError, NotReady
from huddle_operator.gangs import deployments
from huddle_operator.gangs.minimums import shortfall
from huddle_operator.gangs.promises import accelerators
from huddle_operator.gangs.seats import Seat, Vacancies, in_rank_order, is_live, seating_of
from huddle_operator.gangs.state import NotReadyReason
from huddle_operator.raw import Json, dig
from huddle_operator.read.annotations import agreeing
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.workloads.base import (
    ExpectedPods,
    Lookup,
    Member,
    Role,
    has_ended,
    index_in,
    is_over,
    is_suspended,
    stated_size,
    unfold,
)
from huddle_operator.read.workloads.demands import Demands, demands_of
from huddle_operator.read.workloads.stamps import Stamp
from huddle_operator.words import counted, listed

#: With these annotations a pod asks the KAI scheduler for part of a GPU, and requests none in its spec.
_KAI_SHARES = ("gpu-fraction", "gpu-memory")


class Membership:
    def __init__(self, origin: Member, members: list[PodRecord], being_evicted: Collection[str]) -> None:
        """`origin` says which gang and adapter the pods have, even if there are none."""
        self.origin, self._being_evicted = origin, being_evicted
        self.ours = [pod for pod in members if pod.gate]
        self.gate = self.ours[0].gate if self.ours else names.GATE
        self.evicted = {pod.uid for pod in self.ours if pod.uid in being_evicted}
        self.vacancies: list[Vacancies] = []
        self.expected_pods, self.demands = ExpectedPods(), Demands()
        self._shortfall = ""  # which of the demands lacks pods
        self.size: int | None = None
        self.absent = 0
        self.is_exact = False  # whether the workload's spec tells just which pods it wants now
        self._sort(deployments.of_whole_revision(_of_current_attempt(members, being_evicted), being_evicted))
        #: Whether old pods serve on while new ones start, as a Deployment's do.
        self.overlaps = deployments.owns_all(members)

    def _sort(self, members: list[PodRecord]) -> None:
        """Take these as the pods of the gang's present run."""
        self.members, being_evicted = members, self._being_evicted
        # A pod that something else placed counts if it is like ours. A launcher with no gate does not.
        roles = {pod.role for pod in self.ours}
        counting = (pod for pod in members if pod.gate or (pod.place and pod.role in roles))
        self.live = sorted((pod for pod in counting if is_live(pod, being_evicted)), key=lambda pod: pod.name)
        self.gated = [pod for pod in self.live if pod.gated]
        self.released_pods = [pod for pod in self.live if not pod.gated]
        #: The pods whose annotations are the gang's. Newer pods overrule older ones, so that a gang can grow.
        self.deciding_pods = [pod.json for pod in self.gated] or self._newest_first()
        self.seats = [Seat(f"={pod.name}", pod=pod) for pod in self.live]  # until `take_seats`
        live = {pod.uid for pod in self.live}
        #: Huddle's pods that still exist, and that are going or are about to be deleted.
        self.leaving = [pod for pod in self.ours if not pod.finished and pod.uid not in live]
        self.superseded = any(is_live(pod, being_evicted) for pod in self.leaving)  # some are not yet deleted

    def end_run(self) -> None:
        """Stop counting the released pods, because their controller is about to delete them."""
        self._sort([pod for pod in self.members if pod.gated or pod.finished])

    @property
    def suspended(self) -> bool:
        return (owner := self.expected_pods.owner) is not None and is_suspended(owner)

    @property
    def over(self) -> bool:
        return (owner := self.expected_pods.owner) is not None and is_over(owner)

    @property
    def is_wanted(self) -> bool:
        """Whether a workload lives on that will make this gang's pods again."""
        expected = self.expected_pods
        return bool(expected.owner and expected.roles) and not (self.over or expected.dropped)

    def _newest_first(self) -> list[Json]:
        pods = [pod for pod in self.live if pod.gate] or self.ours[:1]
        pods.sort(key=lambda pod: (pod.created, pod.annotations.get(names.PINNED_AT, "")), reverse=True)
        return agreeing([pod.json for pod in pods])

    @property
    def priority(self) -> int:
        return max((pod.priority for pod in self.live), default=0)

    @property
    def created(self) -> float:
        return min([self.expected_pods.since, *(pod.created for pod in self.live)])

    @property
    def presence(self) -> str:
        return f"{len(self.live)} of {counted(self.size or 0, 'pod')} exist"

    @property
    def revision(self) -> str:
        """What tells the workload's newest pods from those of its other revisions."""
        pod = max(self.live, key=lambda pod: (pod.gated, pod.created), default=None)
        if pod and pod.owner and self.overlaps:
            return pod.owner.name
        return pod.member.attempt if pod and pod.member else ""

    @property
    def succeeded(self) -> int:
        return sum(pod.finished == "Succeeded" for pod in self.members)

    def size_when_released(self) -> int:
        """Return the largest `gang-size` that a released pod states, or 0."""
        return max((index_in(pod.json, names.GANG_SIZE) or 0 for pod in self.released_pods), default=0)

    def read_expected_pods(self, lookup: Lookup) -> None:
        self.expected_pods = self.origin.adapter.expected_pods(self.origin.gang, self.deciding_pods, lookup)
        members = [pod.member for pod in self.ours if pod.member] or [self.origin]
        bases = {member.base.gang: member.base for member in members if member.base}
        parts = [
            (base, base.adapter.expected_pods(base.gang, self.deciding_pods, lookup))
            for base in bases.values()
        ]
        if parts and all(member.base for member in members) and all(r.roles for _, r in parts):
            self.expected_pods = _joined(self.expected_pods, sorted(parts, key=lambda part: part[0].gang))
        pods = [pod.raw for pod in self.live if pod.raw]
        templates = [role.template for role in self.expected_pods.roles if role.template]
        if self.gate == names.GATE and not self.expected_pods.missing:  # GKE's scheduler reads no groups
            self.demands = demands_of(pods, templates, self.expected_pods.owner, lookup)
        if self.gated and not (self.released_pods or self.succeeded):
            self._shortfall = shortfall(self.demands.rules, self.expected_pods.roles, self.members)

    def take_seats(self, recorded: Collection[str], *, resumes: bool) -> None:
        """Check the gang's size, seat its pods and count its vacancies. `recorded` are its record's seats.

        A suspended workload has vacancies only if it is known to have had pods, and so `resumes`.
        """
        expected_pods, present = self.expected_pods, len(self.live)
        stated = stated_size(self.deciding_pods, names.GANG_SIZE)
        if (largest := max(stated or expected_pods.count or 0, present)) > names.MAX_GANG_SIZE:
            raise NotReady("GangTooLarge", f"{largest} pods is over the limit of {names.MAX_GANG_SIZE}")
        if stated and present > stated and not self.released_pods:
            raise InputError(f"{names.GANG_SIZE}: is {stated}, but there are {present} pods")
        ended = self.over or (self.suspended and not resumes)
        stated = None if expected_pods.roles and stated == expected_pods.count else stated
        if stated or ended:  # then no pod is expected from a template
            expected_pods = self.expected_pods = replace(
                expected_pods, roles=[replace(r, indices=()) for r in expected_pods.roles], staged=False
            )
        in_use = {pod.role for pod in self.members} | {key.rpartition("/")[0] for key in recorded}
        roles = unfold(expected_pods.roles, in_use)
        seating = seating_of(roles, self.members, self._being_evicted)
        counting, bypassing = {pod.uid for pod in self.live}, self._bypassing(roles)
        ranked = in_rank_order(seating.seats, self.members)
        self.seats = [seat for seat in ranked if seat.pod and seat.pod.uid in counting]
        self.vacancies = [each for each in seating.vacancies if id(each.role) not in bypassing]
        self.is_exact = bool(roles) and not (stated or ended or seating.finishing)

        everyone = len(ranked) + sum(each.count for each in seating.vacancies)
        seated = len(self.seats) + sum(each.count for each in self.vacancies)
        if (size := stated or (everyone if roles else expected_pods.size)) is not None:
            self.size = max(size - (everyone - seated), seated)
            self.absent = self.size - present
            if (stated or not roles) and (self.released_pods or roles):
                self.absent -= self.succeeded

    def _bypassing(self, roles: list[Role]) -> set[int]:
        """Return the identities of the roles that are left to kube-scheduler, as their templates lack the gate.

        If no template has the gate, the webhook adds it to all of them.
        """
        gate, ours = {"name": self.gate}, {pod.role for pod in self.ours}
        ungated = [
            role for role in roles if gate not in (dig(role.template, "spec", "schedulingGates") or ())
        ]
        return {id(role) for role in ungated if role.name not in ours} if len(ungated) < len(roles) else set()

    def annotation_sources(self, namespace: str) -> list[Json]:
        """Return all that can set the gang's rules: its pods, and the templates of roles that have none yet."""
        present = {pod.role for pod in self.live}
        silent = {
            id(each.role.template): each.role for each in self.vacancies if each.role.name not in present
        }
        return self.deciding_pods + [
            from_template(role.template, role.name, namespace) for role in silent.values() if role.template
        ]

    @property
    def missing(self) -> int:
        """Pods that are gone from a running gang, with no template to expect new ones from."""
        return max(self.absent - sum(each.count for each in self.vacancies), 0) if self.released_pods else 0

    def not_ready(self, quiet_for: float) -> NotReadyReason | None:
        """Return why the gang cannot be placed yet. One of unknown size waits `quiet_for` more seconds."""
        expected_pods = self.expected_pods
        if self.gated and (self.over or self.suspended):
            return NotReadyReason("WorkloadStopped", "the workload is suspended, finished or being deleted")
        if self.gated and (missing := expected_pods.missing or self.demands.missing):
            return NotReadyReason("WorkloadNotFound", f"the {missing} does not exist", "Forming")
        from_templates = expected_pods.staged and all(each.role.template for each in self.vacancies)
        if self.absent > 0 and not (self.released_pods or from_templates):
            hint = deployments.SURGE_HINT if self.overlaps and self.origin.gang.kind != "Deployment" else ""
            return NotReadyReason("AwaitingPods", self.presence + hint, "Forming")
        if self._shortfall:
            return NotReadyReason("AwaitingPods", self._shortfall, "Forming")
        if self.superseded and not (self.released_pods or self.overlaps):
            return NotReadyReason("Restarting", "it waits for the pods of its last run to go")
        if self.gated and self.size is None and quiet_for > 0:
            return NotReadyReason(
                "AwaitingQuiet", "its size is not known, so it waits until no more pods come or go", "Forming"
            )
        if others := sorted({gate for pod in self.gated for gate in pod.other_gates}):
            hint = f"; did you mean {names.GATE}?" if others[0].startswith(names.PREFIX) else ""
            return NotReadyReason(
                "OtherGate", f"waits for the gate {listed(others)}, and holds nothing meanwhile{hint}"
            )
        return next(filter(None, map(_unservable, self.gated)), None)

    def duration(self) -> float:
        """Return how long the gang can run, by its workload's deadline or that of its longest-lived pod."""
        specs = [*(pod.raw for pod in self.live), *(each.role.template for each in self.vacancies)]
        deadlines = [dig(spec, "spec", "activeDeadlineSeconds") or math.inf for spec in specs]
        return float(min(self.expected_pods.deadline or math.inf, max(deadlines)))


def _of_current_attempt(pods: list[PodRecord], being_evicted: Collection[str]) -> list[PodRecord]:
    """Leave out the pods of a workload's earlier restarts or revisions."""
    numbered = [(pod, own) for pod in pods if pod.member and (own := pod.member.base or pod.member).attempt]
    if len({own.attempt for _, own in numbered}) < 2:
        return pods
    numbered.sort(key=lambda p: (is_live(p[0], being_evicted), p[1].precedence, p[0].created, p[0].gated))
    current = {own.gang: own.attempt for _, own in numbered}
    earlier = {pod.uid for pod, own in numbered if own.attempt != current[own.gang]}
    return [pod for pod in pods if pod.uid not in earlier]


def _unservable(pod: PodRecord) -> NotReadyReason | None:
    annotations = pod.annotations
    if lacks_profile(annotations):
        return NotReadyReason("NetworkProfileMissing", f"pod {pod.name} {profile_problem(annotations)}")
    for key in _KAI_SHARES:
        if key in annotations and not accelerators(pod.requests):
            return NotReadyReason(
                "InvalidSpec",
                f"pod {pod.name}: {key}: this kind of share is not supported; request nvidia.com/gpu instead",
            )
    return None


def _joined(group: ExpectedPods, parts: list[tuple[Member, ExpectedPods]]) -> ExpectedPods:
    """Return all the pods of a group's workloads. If they are fewer than its own size, more workloads are due."""
    roles = [
        replace(role, name=base.role_in_group(role.name), group=base.role_in_group(role.group or role.name))
        for base, part in parts
        for role in part.roles
        if not (part.owner and has_ended(part.owner) and len(parts) > 1)
    ]
    if sum((role.completions or role.size) * role.times for role in roles) < (group.size or 0):
        return group

    def stamps(role: Role, index: int, priority: int) -> tuple[Stamp, ...]:
        workload, _, name = role.name.partition(" ")
        return (
            by_name[workload].stamps(replace(role, name=name), index, priority) if workload in by_name else ()
        )

    workloads, by_name = [part for _, part in parts], {base.gang.name: part for base, part in parts}
    deadlines = [part.deadline or 0 for part in workloads]
    return replace(
        group,
        roles=roles,
        owner=workloads[0].owner if len(parts) == 1 else group.owner,
        staged=any(part.staged for part in workloads),
        required=group.required or workloads[0].required,
        deadline=max(deadlines) if all(deadlines) else None,
        unmodelled=tuple(line for part in (group, *workloads) for line in part.unmodelled),
        stamps=stamps,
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
