"""A gang's seats: who should be in it, matched with the pods that are."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from huddle_operator.api import names
from huddle_operator.errors import InputError
from huddle_operator.raw import Json
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.workloads.base import ExpectedPods, Role, index_in
from huddle_operator.read.workloads.job import INDEX

_ORDER_HINTS = (
    INDEX,
    "training.kubeflow.org/replica-index",
    "ray.io/worker-group-replica-index",
    "ray.io/replica-host-index",
)

_NO_ROLE = Role("", ())


@dataclass(slots=True)
class Seat:
    key: str  # role/index, which a replacement inherits; for a pod with no index, role/=name
    role: Role = _NO_ROLE
    index: int | None = None
    pod: PodRecord | None = None  # None: expected
    rank: int = 0
    base: int = 0  # the lowest rank of its role, whether or not that pod is still there

    @property
    def name(self) -> str:
        return self.pod.name if self.pod else f"(expected: {self.key.strip('/')})"


def is_live(pod: PodRecord, being_evicted: Collection[str]) -> bool:
    return not pod.finished and math.isinf(pod.deleted_at) and pod.uid not in being_evicted


def seats_of(
    expected_pods: ExpectedPods, pods: Sequence[PodRecord], being_evicted: Collection[str]
) -> list[Seat]:
    """In rank order. A seat whose pod has succeeded is gone, but its rank is not given to another."""
    roles = {role.name: role for role in expected_pods.roles}
    by_role: dict[str, list[PodRecord]] = {name: [] for name in roles}
    for pod in sorted(pods, key=lambda pod: (pod.role, _order(pod))):
        by_role.setdefault(pod.role, []).append(pod)

    seats: list[Seat] = []
    offset = 0
    for name, members in by_role.items():
        role = roles.get(name) or Role(name, ())
        found = _seats_of_role(role, members, being_evicted)
        for place, seat in enumerate(found):
            seat.base = offset
            seat.rank = offset + (place if seat.index is None else max(seat.index - role.first, 0))
        offset = max(offset + (role.width or len(role.indices)), found[-1].rank + 1 if found else 0)
        seats += found
    if not expected_pods.roles and len({seat.index for seat in seats} - {None}) == len(seats):
        for seat in seats:  # numbered across roles
            seat.rank, seat.base = seat.index or 0, 0
    _apply_stated_ranks(seats, [pod.rank for pod in pods if pod.rank is not None])
    return sorted(seats, key=lambda seat: seat.rank)


def _seats_of_role(role: Role, members: list[PodRecord], being_evicted: Collection[str]) -> list[Seat]:
    numbered: dict[int, PodRecord | None] = {}
    unnumbered = []
    for pod in sorted((p for p in members if is_live(p, being_evicted)), key=lambda pod: pod.gated):
        index = pod.member.index if pod.member else None
        if index is None or index in numbered:
            unnumbered.append(pod)
        else:
            numbered[index] = pod
    done = [pod.member.index for pod in members if pod.finished == "Succeeded" and pod.member]
    absent = 0
    if role.numbered and not unnumbered:
        numbered = dict.fromkeys(set(role.indices) - set(done)) | numbered
    else:
        wanted = min(len(role.indices), (role.completions or len(role.indices)) - len(done))
        absent = wanted - len(numbered) - len(unnumbered)
    return [
        *(Seat(f"{role.name}/{index}", role, index, numbered[index]) for index in sorted(numbered)),
        *(Seat(f"{role.name}/={pod.name}", role, None, pod) for pod in sorted(unnumbered, key=_order)),
        *(Seat(f"{role.name}/=+{n}", role, None, None) for n in range(absent)),
    ]


def _apply_stated_ranks(seats: list[Seat], ever_stated: list[int]) -> None:
    """`huddle.dev/rank` wins. Pods that state none take the lowest ranks left."""
    stated = [seat.pod.rank if seat.pod else None for seat in seats]
    taken = Counter(rank for rank in stated if rank is not None)
    if not taken:
        return
    rank, times = taken.most_common(1)[0]
    if times > 1:
        both = [seat.pod.name for seat, its in zip(seats, stated, strict=True) if seat.pod and its == rank]
        raise InputError(f"{names.RANK}: pods {both[0]} and {both[1]} both have rank {rank}")
    left = (rank for rank in range(len(seats)) if rank not in taken)
    for seat, its in zip(seats, stated, strict=True):
        seat.rank = next(left) if its is None else its
    lowest = min(*ever_stated, *(seat.rank for seat in seats))
    for seat in seats:
        seat.base = lowest


def _order(pod: PodRecord) -> tuple[list[float], str, int]:
    """By any index it carries, then by name, with pod2 before pod10."""
    meta: Json = pod.raw or pod.json
    hints = [index if (index := index_in(meta, key)) is not None else math.inf for key in _ORDER_HINTS]
    suffix = re.search(r"\d{0,18}$", pod.name)
    digits = suffix.group() if suffix else ""
    return hints, pod.name.removesuffix(digits), int(digits or 0)
