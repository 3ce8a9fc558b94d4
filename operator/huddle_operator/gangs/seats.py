"""Matches the pods that a gang should have with those that it has.

A seat is one pod's place in the gang, such as `worker/3`. The seats of absent pods are only counted here, so
a workload of 10,000 replicas with one pod costs as little as one of two.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, filterfalse, islice

from huddle_operator.api import names
from huddle_operator.errors import InputError
from huddle_operator.raw import Json
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.workloads.base import Role, index_in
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
    position: int = 0  # its rank by role and index alone, whatever rank the pods state

    @property
    def name(self) -> str:
        return self.pod.name if self.pod else f"(expected: {self.key.strip('/')})"


@dataclass(frozen=True, slots=True)
class Vacancies:
    """The seats of one role that have no pod."""

    role: Role
    count: int
    base: int  # the role's lowest rank
    taken: Collection[int] | None  # the indexes that need no pod; None if the seats have no index
    present: int  # how many pods the role has

    def seats(self, most: int, recorded: Collection[int] = ()) -> list[Seat]:
        """Return at most so many of the seats: first those with a `recorded` index, then the lowest."""
        if most >= self.count or self.taken is None or not recorded:
            return list(islice(self._seats(self.role.indices), min(most, self.count)))
        first = dict.fromkeys(sorted(_among(self.role.indices, recorded)))
        return list(
            islice(self._seats(chain(first, filterfalse(first.__contains__, self.role.indices))), most)
        )

    def _seats(self, indices: Iterable[int]) -> Iterator[Seat]:
        for n, role in enumerate(self.role.unfolded()):
            base = self.base + n * role.ranks
            if self.taken is None:
                for k in range(self.count // self.role.times):
                    yield _seat(f"=+{k}", role, None, None, base, self.present + k)
            else:
                for index in filterfalse(self.taken.__contains__, indices):
                    yield _seat(str(index), role, index, None, base, 0)


@dataclass(slots=True)
class Seating:
    seats: list[Seat]  # of the live pods
    vacancies: list[Vacancies]
    finishing: bool = False  # a pod has succeeded that its workload still lists as wanted


def is_live(pod: PodRecord, being_evicted: Collection[str]) -> bool:
    return not pod.finished and math.isinf(pod.deleted_at) and pod.uid not in being_evicted


def seating_of(roles: Sequence[Role], pods: Sequence[PodRecord], being_evicted: Collection[str]) -> Seating:
    """Seat the pods. A seat whose pod has succeeded is gone, but its rank is not given to another."""
    known = {role.name: role for role in roles if not role.copies}
    by_role: dict[str, list[PodRecord]] = {}
    for pod in sorted(pods, key=lambda pod: (pod.role, _order(pod))):
        by_role.setdefault(pod.role, []).append(pod)
    listed = [role for role in roles if role.copies or known[role.name] is role]

    seating, base = Seating([], []), 0
    for role in (*listed, *(Role(name, ()) for name in by_role if name not in known)):
        members = [] if role.copies else by_role.get(role.name, [])
        base = _seat_role(seating, role, members, base, being_evicted)
    if not roles and len({seat.index for seat in seating.seats} - {None}) == len(seating.seats):
        for seat in seating.seats:  # numbered across roles
            seat.position, seat.base = seat.index or 0, 0
    return seating


def _seat_role(
    seating: Seating, role: Role, members: list[PodRecord], base: int, being_evicted: Collection[str]
) -> int:
    """Add the role's seats and vacancies, and return the lowest rank of the next role."""
    numbered: dict[int, PodRecord] = {}
    unnumbered = []
    for pod in sorted((p for p in members if is_live(p, being_evicted)), key=lambda pod: pod.gated):
        index = pod.member.index if pod.member else None
        if index is None or index in numbered:
            unnumbered.append(pod)
        else:
            numbered[index] = pod
    seats = [_seat(str(index), role, index, numbered[index], base, 0) for index in sorted(numbered)]
    for pod in sorted(unnumbered, key=_order):
        seats.append(_seat(f"={pod.name}", role, None, pod, base, len(seats)))

    done = [pod.member.index for pod in members if pod.finished == "Succeeded" and pod.member]
    taken = None
    if role.numbered and not unnumbered:
        succeeded = {index for index in done if index is not None}
        taken = numbered.keys() | succeeded
        vacant = role.size - len(_among(role.indices, taken))
        seating.finishing |= bool(_among(role.indices, succeeded))
    else:
        vacant = min(role.size, (role.completions or role.size) - len(done)) - len(seats)
    seating.seats += seats
    if vacant > 0:
        seating.vacancies.append(Vacancies(role, vacant * role.times, base, taken, len(seats)))
    return max(base + role.ranks * role.times, seats[-1].position + 1 if seats else 0)


def _seat(name: str, role: Role, index: int | None, pod: PodRecord | None, base: int, place: int) -> Seat:
    rank = base + (place if index is None else max(index - role.first, 0))
    return Seat(f"{role.name}/{name}", role, index, pod, rank, base, rank)


def _among(indices: Sequence[int], candidates: Collection[int]) -> list[int]:
    wanted = indices if isinstance(indices, range) or not candidates else set(indices)
    return [index for index in candidates if index in wanted]


def in_rank_order(seats: list[Seat], pods: Sequence[PodRecord]) -> list[Seat]:
    """Rank and sort the seats. `huddle.dev/rank` wins, and pods that state none take the lowest ranks left."""
    seats = sorted(seats, key=lambda seat: seat.position)
    stated = [seat.pod.rank if seat.pod else None for seat in seats]
    if not (taken := Counter(rank for rank in stated if rank is not None)):
        for seat in seats:
            seat.rank = seat.position
        return seats
    rank, times = taken.most_common(1)[0]
    if times > 1:
        both = [seat.pod.name for seat, its in zip(seats, stated, strict=True) if seat.pod and its == rank]
        raise InputError(f"{names.RANK}: pods {both[0]} and {both[1]} both have rank {rank}")
    left = (rank for rank in range(len(seats)) if rank not in taken)
    for seat, its in zip(seats, stated, strict=True):
        seat.rank = next(left) if its is None else its
    lowest = min(*(pod.rank for pod in pods if pod.rank is not None), *(seat.rank for seat in seats))
    for seat in seats:
        seat.base = lowest
    return sorted(seats, key=lambda seat: seat.rank)


def _order(pod: PodRecord) -> tuple[list[float], str, int]:
    """Return a key that sorts by any index that the pod carries, then by name, with pod2 before pod10."""
    meta: Json = pod.raw or pod.json
    hints = [index if (index := index_in(meta, key)) is not None else math.inf for key in _ORDER_HINTS]
    suffix = re.search(r"\d{0,18}$", pod.name)
    digits = suffix.group() if suffix else ""
    return hints, pod.name.removesuffix(digits), int(digits or 0)
