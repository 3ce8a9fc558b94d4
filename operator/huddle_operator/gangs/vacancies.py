"""Decides which of a gang's absent pods get seats, and so may have room held for them.

Three things limit that: the size of the cluster, the namespace's quotas, and the policy's `holdDeadline`.
All three are checked on counts, before any seat is made.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from huddle_operator.api import values
from huddle_operator.api.gang import Hold
from huddle_operator.gangs import promises
from huddle_operator.gangs.allowances import QUOTA_LAG_SECONDS, Request
from huddle_operator.gangs.inputs import Inputs
from huddle_operator.gangs.membership import Membership, from_template
from huddle_operator.gangs.seats import Seat, Vacancies
from huddle_operator.gangs.state import NotReadyReason
from huddle_operator.raw import Json
from huddle_operator.read.kinds import VOLUME_CLAIM
from huddle_operator.read.quotas import Usage, usage_of
from huddle_operator.read.requests import requests_of
from huddle_operator.read.workloads import statefulset
from huddle_operator.read.workloads.base import GangId, Lookup
from huddle_operator.read.workloads.stamps import Stamp, stamped
from huddle_operator.words import counted

#: A gang that lacks no more pods than this goes to the planner, whose account of a misfit is fuller.
_FEW = 64


@dataclass(slots=True)
class Expected:
    """The absent pods that get seats."""

    seats: list[Seat] = field(default_factory=list)
    specs: dict[str, Json] = field(default_factory=dict)  # by seat key; the seats of a role share one
    refusal: NotReadyReason | None = None  # why some get none
    too_large: bool = False  # the cluster could never run them all
    wake_at: float = math.inf


class Absentees:
    """The pods that one gang lacks, where a template or a sibling shows what they will be."""

    def __init__(
        self, inputs: Inputs, gang: GangId, membership: Membership, now: float, *, may_grow: bool
    ) -> None:
        """`may_grow` says that the gang may ask for new nodes, so that the size of the cluster is no limit."""
        self._may_grow = may_grow
        self._inputs, self._gang, self._membership, self._now = inputs, gang, membership, now
        self.batches = list(self._batches()) if membership.vacancies else []

    def _batches(self) -> Iterator[tuple[Vacancies, Json]]:
        """Pair each role's vacancies with a model pod. A sibling shows what admission adds to the template."""
        siblings = {pod.role: pod for pod in self._membership.live if pod.gate}
        has_claims = statefulset.claim_volumes(self._membership.expected_pods.owner or {}, 0)
        models: dict[int, Json] = {}
        for vacancies in self._membership.vacancies:
            role = vacancies.role
            sibling = None if has_claims or role.copies else siblings.get(role.name)
            if sibling:
                yield vacancies, from_template(sibling.json, role.name, self._gang.namespace)
            elif role.template:
                if id(role.template) not in models:
                    models[id(role.template)] = from_template(role.template, role.name, self._gang.namespace)
                yield vacancies, models[id(role.template)]

    def expired(self, hold: Hold, deadline: str) -> NotReadyReason | None:
        """Return what to tell the user, if the time for holding room is over."""
        if self._now < (when := promises.expiry(hold, values.duration(deadline))):
            return None
        return NotReadyReason(
            "HoldExpired",
            f"{counted(self._count, 'pod')} did not come within the holdDeadline of {deadline}, so the room "
            f"was given up at {values.rfc3339(when)}; any that come now wait their turn",
        )

    def seat(self, spare: int, recorded: Collection[str], lookup: Lookup) -> Expected:
        """Give out the seats. Room for `spare` absent pods was promised earlier, at the `recorded` seats."""
        membership, result = self._membership, Expected()
        indexes = _indexes_by_role(recorded)
        self.batches.sort(key=lambda batch: batch[0].role.name not in indexes)
        wanted = [vacancies.count for vacancies, _ in self.batches]
        kept = [min(count, spare) for count in wanted]
        if refusal := self._exceeds_cluster():
            result.refusal, result.too_large = refusal, True
            wanted = kept if membership.released_pods else [0] * len(wanted)
        admitted = self._within_quota(wanted, kept, result)
        if membership.released_pods and not membership.gated:  # growth begins with its first pod
            admitted = list(map(min, admitted, kept))
        for (vacancies, model), most in zip(self.batches, admitted, strict=True):
            seats = vacancies.seats(most, indexes.get(vacancies.role.name, ()))
            result.seats += seats
            result.specs |= self._stamped(seats, model)
            result.specs |= self._with_claims(seats, model, lookup)
        return result

    @property
    def _count(self) -> int:
        return sum(vacancies.count for vacancies, _ in self.batches)

    def _exceeds_cluster(self) -> NotReadyReason | None:
        if self._count <= _FEW or self._may_grow:
            return None
        pods = Counter(pod.requests for pod in self._membership.live)
        requests = {key: requests_of(model) for key, model in self._models().items()}
        for vacancies, model in self.batches:
            pods[requests[id(model)]] += vacancies.count
        demand: Counter[str] = Counter()
        for each, count in pods.items():
            demand.update({name: amount * count for name, amount in each})
        if not (lacking := self._inputs.allowances.lacking(self._gang.key, demand, self._inputs.cluster)):
            return None
        name, offered = lacking
        unit = "m" if name == "cpu" else ""
        return NotReadyReason(
            "NeverFits",
            f"never fits this cluster, even when it is empty: its {counted(pods.total(), 'pod')} need "
            f"{demand[name]}{unit} {name}, and all nodes together have {offered}{unit}",
        )

    def _models(self) -> dict[int, Json]:
        return {id(model): model for _, model in self.batches}

    def _within_quota(self, wanted: list[int], kept: list[int], result: Expected) -> list[int]:
        inputs, membership, now = self._inputs, self._membership, self._now
        usages = {key: usage_of(model) for key, model in self._models().items()}
        leaving = [pod for pod in membership.leaving if now < pod.deleted_at] if any(kept) else []
        request = Request(
            (not any(kept), -membership.priority, membership.created, self._gang.key),
            tuple((usages[id(model)], count) for (_, model), count in zip(self.batches, wanted, strict=True)),
            tuple(usage_of(pod.json) for pod in leaving),
            whole=not membership.released_pods,
            present=self._present(),
        )
        share, short_since = inputs.allowances.share(self._gang.key, request, now)
        result.wake_at = min((pod.deleted_at for pod in leaving), default=math.inf)
        if not share.cause:
            return wanted
        if inputs.live and any(kept) and now < short_since + QUOTA_LAG_SECONDS:
            result.wake_at = min(result.wake_at, short_since + QUOTA_LAG_SECONDS)
            return wanted if request.whole else list(map(max, share.pods, kept))
        result.refusal = result.refusal or NotReadyReason(
            "OverQuota",
            f"{share.cause} for {counted(self._count, 'more pod')}; raise the quota, or make the workload smaller",
        )
        return list(share.pods)

    def _present(self) -> tuple[tuple[Usage, int], ...]:
        """Return what the gang's pods use of a quota. One pod stands for all with its role and requests."""
        pods = [pod for pod in self._membership.live if pod.gate]
        models = {(pod.role, pod.requests): pod for pod in pods}
        counts = Counter((pod.role, pod.requests) for pod in pods)
        return tuple((usage_of(models[kind].json), count) for kind, count in counts.items())

    def _stamped(self, seats: list[Seat], model: Json) -> Iterator[tuple[str, Json]]:
        """Give each seat the model with what admission will add to its pod. Seats with the same share one."""
        stamps_of, priority = self._membership.expected_pods.stamps, self._membership.priority
        specs: dict[tuple[Stamp, ...], Json] = {}
        for seat in seats:
            if (stamps := stamps_of(seat.role, seat.index or 0, priority)) not in specs:
                specs[stamps] = stamped(model, stamps)
            yield seat.key, specs[stamps]

    def _with_claims(self, seats: list[Seat], model: Json, lookup: Lookup) -> Iterator[tuple[str, Json]]:
        """Give a StatefulSet's seats their volume claims. Those are made in order, so the first gap ends them."""
        for seat in seats:
            claims = statefulset.claim_volumes(self._membership.expected_pods.owner or {}, seat.index or 0)
            if not [claim for claim in claims if lookup(VOLUME_CLAIM, claim["name"])]:
                return
            volumes = [*(model["spec"].get("volumes") or ()), *claims]
            yield seat.key, {**model, "spec": {**model["spec"], "volumes": volumes}}


def _indexes_by_role(seat_keys: Collection[str]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for key in seat_keys:
        role, _, index = key.rpartition("/")
        found.setdefault(role, []).extend([int(index)] if index.isdecimal() and len(index) < 19 else ())
    return found
