"""Describes a gang as batches of interchangeable pods, with the nodes they may use and the ties among them."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from huddle_placement.model.cluster import NODE, Ints, Mask, Tree
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.seams import Rule
from huddle_placement.model.state import State, allowed
from huddle_placement.model.ties import Apart, Barred, Even, Exclusion, Near, Ranks, Runs

#: The node of each rank, as an index into the cluster.
Assignment = dict[int, int]

#: A gang with up to this many shapes gets a bound and one try at a placement, however little time is left.
FEW_SHAPES = 100


class OutOfTimeError(Exception):
    """The deadline has passed, or would pass. The solver catches this and returns the best that it has."""


@dataclass(frozen=True, slots=True, eq=False)
class Batch:
    """Pods of one shape that every rule treats alike."""

    shape: Shape
    ranks: tuple[int, ...]
    excluded: list[Exclusion]
    room_for: Ints  # how many each node takes; 0 where they are excluded
    party: int = 0  # which gang of a joint problem
    packers: Sequence[Rule] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Problem:
    state: State
    gang: Gang
    tree: Tree
    batches: list[Batch]
    fixed: Assignment  # pods already released
    together: list[Runs] = field(default_factory=list)
    apart: list[Apart] = field(default_factory=list)
    near: list[Near] = field(default_factory=list)
    even: list[Even] = field(default_factory=list)
    what_if: bool = False  # nothing will run on the answer, so the costlier tie-breaks are left out
    deadline: float = math.inf  # on the state's stopwatch

    @property
    def seconds_left(self) -> float:
        return self.deadline - self.state.stopwatch()

    def check_time(self) -> None:
        if self.seconds_left < 0:
            raise OutOfTimeError

    @property
    def size(self) -> int:
        return sum(len(batch.ranks) for batch in self.batches)

    @property
    def is_simple(self) -> bool:
        """Whether any placement is valid that gives no node more pods than it has room for."""
        tied = self.together or self.apart or self.near or self.even
        return len(self.batches) == 1 and not tied and not self.packed

    @property
    def packed(self) -> list[int]:
        """The batches whose pods take something that is not a sum; see `Rule.packs`."""
        return [b for b, batch in enumerate(self.batches) if batch.packers]

    @property
    def anchors(self) -> Ints:
        return np.array(list(self.fixed.values()), np.int64)

    @property
    def usable(self) -> Mask:
        mask: Mask = np.any([batch.room_for > 0 for batch in self.batches], axis=0)
        return mask

    def confined(self, nodes: Mask) -> "Problem":
        """Return the same problem on these nodes only."""
        self.check_time()
        return replace(self, batches=[replace(b, room_for=b.room_for * nodes) for b in self.batches])


def build_problem(
    state: State, gang: Gang, neighbours: State | None = None, deadline: float = math.inf
) -> Problem:
    """Ask every rule about the gang. Ties to other pods are judged against `neighbours`, if that is given.

    This raises OutOfTimeError only for a gang of many shapes.
    """
    cluster = state.cluster
    fixed = {r: cluster.index[pod.fixed] for r, pod in enumerate(gang.pods) if pod.fixed in cluster.index}
    ties = [tie for rule in state.rulebook.rules for tie in rule.ties(neighbours or state, gang)]
    apart = [tie for tie in ties if isinstance(tie, Apart)]
    near = [tie for tie in ties if isinstance(tie, Near)]
    even = [tie for tie in ties if isinstance(tie, Even)]
    barred: dict[int, list[Exclusion]] = {}
    for tie in (tie for tie in ties if isinstance(tie, Barred)):
        for rank in tie.these:
            barred.setdefault(rank, []).append(tie.exclusion)

    tied = {tie.those for kind in (apart, near, even) for tie in kind}
    alone = [tie.these & tie.those for tie in apart if tie.key == NODE.label]
    batches: list[Batch] = []
    for shape, ranks in gang.by_shape.items():
        if len(batches) >= FEW_SHAPES and state.stopwatch() > deadline:
            raise OutOfTimeError
        common = state.exclusions(gang, shape)
        for group in _alike(ranks, barred, tied):
            excluded = common + barred.get(group[0], [])
            room_for = (
                state.capacity(shape) * allowed(cluster, excluded) if excluded else state.capacity(shape)
            )
            if any(group[0] in ranks for ranks in alone):
                room_for = np.minimum(room_for, 1)
            batches.append(Batch(shape, tuple(group), excluded, room_for, packers=state.packers(shape)))
    batches.sort(key=lambda batch: batch.ranks[0])
    together = [tie for tie in ties if isinstance(tie, Runs)]
    tree = cluster.tree(gang.policy.levels)
    return Problem(state, gang, tree, batches, fixed, together, apart, near, even, deadline=deadline)


def _alike(
    ranks: list[int], barred: Mapping[int, list[Exclusion]], tied: Collection[Ranks]
) -> Iterable[list[int]]:
    """Split the ranks of one shape into groups that no tie tells apart."""
    if not (barred or tied):
        return [ranks]
    groups: dict[object, list[int]] = {}
    for rank in ranks:
        traits = (tuple(map(id, barred.get(rank, ()))), tuple(rank in those for those in tied))
        groups.setdefault(traits, []).append(rank)
    return groups.values()


def placement_costs(problem: Problem, batch: Batch) -> list[Ints]:
    """Return the scores' cost of using each domain, by depth. A node's cost outweighs any domain's."""
    state, tree, gang = problem.state, problem.tree, problem.gang
    if problem.what_if and gang.duration < math.inf:
        gang = replace(gang, duration=math.inf)
    costs = [np.zeros(len(starts), np.int64) for starts in tree.starts]
    for score in state.rulebook.scores:
        score(state, gang, batch.shape, batch.room_for, costs)
    costs[-1] = costs[-1][tree.order] * (1 + sum(int(cost.max(initial=0)) for cost in costs[:-1]))
    return costs


def merge(problems: Sequence[Problem]) -> Problem:
    """Return several gangs as one problem. The ranks of each follow those of the one before."""
    batches: list[Batch] = []
    together: list[Runs] = []
    apart: list[Apart] = []
    first = 0
    for party, problem in enumerate(problems):
        batches += [replace(b, ranks=tuple(first + r for r in b.ranks), party=party) for b in problem.batches]
        for rule in problem.together:
            together.append(replace(rule, runs=[tuple(first + r for r in run) for run in rule.runs]))
        for tie in problem.apart:
            these, those = (frozenset(first + r for r in ranks) for ranks in (tie.these, tie.those))
            apart.append(Apart(these, those, tie.key))
        first += len(problem.gang.pods)
    return replace(problems[-1], batches=batches, together=together, apart=apart)
