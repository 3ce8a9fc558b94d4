"""A gang as counts of interchangeable pods, on the nodes each may use, with the rules that tie them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from huddle_placement.affinity import Apart, Even, Near, ties_of
from huddle_placement.eligibility import Exclusion, allowed, exclusions
from huddle_placement.model.cluster import NODE, Ints, Mask, Tree
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.plan import Cause
from huddle_placement.model.state import State
from huddle_placement.packing import capacity

#: The node of each rank, as an index into the cluster.
Assignment = dict[int, int]


@dataclass(frozen=True, slots=True, eq=False)
class Batch:
    """Pods that no node can tell apart."""

    shape: Shape
    ranks: tuple[int, ...]
    excluded: list[Exclusion]
    room_for: Ints  # how many each node takes; 0 where they are excluded
    party: int = 0  # which gang of a joint problem


@dataclass(frozen=True, slots=True, eq=False)
class Runs:
    """Each run of ranks sits in one domain."""

    runs: list[tuple[int, ...]]
    domain: Ints  # by node
    depth: int | None  # in the tree, unless the domains come from some other label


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

    @property
    def size(self) -> int:
        return sum(len(batch.ranks) for batch in self.batches)

    @property
    def anchors(self) -> Ints:
        return np.array(list(self.fixed.values()), np.int64)

    @property
    def usable(self) -> Mask:
        mask: Mask = np.any([batch.room_for > 0 for batch in self.batches], axis=0)
        return mask

    def confined(self, nodes: Mask) -> "Problem":
        return replace(self, batches=[replace(b, room_for=b.room_for * nodes) for b in self.batches])


def build_problem(state: State, gang: Gang, neighbours: State | None = None) -> Problem:
    """`neighbours`, if given, is the scene whose pods the rules between pods are judged against."""
    cluster = state.cluster
    tree = cluster.tree(gang.policy.levels)
    fixed = {r: cluster.index[pod.fixed] for r, pod in enumerate(gang.pods) if pod.fixed in cluster.index}
    shapes = by_shape(gang)
    ties = ties_of(neighbours or state, gang, shapes)

    together = [Runs([tuple(sorted(ranks))], cluster.partition(key), None) for ranks, key in ties.same_domain]
    for rule in gang.together:
        depth = tree.depth(rule.level)
        open_runs = []
        for run in rule.runs():
            members = tuple(rank for rank in run if not gang.pods[rank].fixed)
            if members and fixed and (beside := [fixed[rank] for rank in run if rank in fixed]):
                away = ~np.isin(tree.domain[depth], tree.domain[depth][beside])
                exclusion = Exclusion(Cause.SELECTOR, f"{rule.level.name} of its running pods", away)
                for rank in members:
                    ties.excluded[rank].append(exclusion)
            elif len(members) > 1:
                open_runs.append(members)
        if open_runs:
            together.append(Runs(open_runs, tree.domain[depth], depth))

    tied = [rule.those for rules in (ties.apart, ties.near, ties.even) for rule in rules]
    batches = []
    for shape, ranks in shapes.items():
        alike: dict[object, list[int]] = {(): ranks}
        if tied or ties.excluded:
            alike = {}
            for rank in ranks:
                traits = (tuple(map(id, ties.excluded[rank])), tuple(rank in those for those in tied))
                alike.setdefault(traits, []).append(rank)
        for group in alike.values():
            excluded = exclusions(state, gang, shape) + ties.excluded[group[0]]
            room_for = capacity(state.room, shape) * allowed(cluster, excluded)
            if any(r.key == NODE.label and group[0] in r.these and group[0] in r.those for r in ties.apart):
                room_for = np.minimum(room_for, 1)
            batches.append(Batch(shape, tuple(group), excluded, room_for))
    batches.sort(key=lambda batch: batch.ranks[0])
    return Problem(state, gang, tree, batches, fixed, together, ties.apart, ties.near, ties.even)


def by_shape(gang: Gang) -> dict[Shape, list[int]]:
    """The ranks still to be placed."""
    by_identity: dict[int, list[int]] = {}  # hashing a shape for each of thousands of pods is slow
    for rank, pod in enumerate(gang.pods):
        if not pod.fixed:
            by_identity.setdefault(id(pod.shape), []).append(rank)
    found: dict[Shape, list[int]] = {}
    for ranks in by_identity.values():
        found.setdefault(gang.pods[ranks[0]].shape, []).extend(ranks)
    return {shape: sorted(ranks) for shape, ranks in found.items()}


def merge(problems: Sequence[Problem]) -> Problem:
    """Several gangs as one problem. The ranks of each follow those of the one before."""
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
