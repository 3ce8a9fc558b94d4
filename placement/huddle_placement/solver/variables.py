"""The variables of CP-SAT's model. They count pods and nodes, which keeps the model small."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ortools.sat.python.cp_model import CpModel, IntVar, LinearExpr

from huddle_placement.model.cluster import NODE, Ints
from huddle_placement.model.ledger import LedgerView
from huddle_placement.solver import pipeline, reduce
from huddle_placement.solver.problem import Problem
from huddle_placement.solver.reduce import Group, Pattern


@dataclass(frozen=True, slots=True)
class Evictable:
    """Holders that have been taken out of the problem's ledger. The model may choose to keep each of them."""

    before: LedgerView
    by_node: Mapping[int, tuple[str, ...]]


@dataclass(slots=True)
class Loading:
    """How a group's nodes are loaded: how many take each pattern, or, for a lone node, its pods by batch."""

    group: Group
    patterns: list[tuple[Pattern, IntVar, bool]] = field(default_factory=list)  # True: needs its victims gone
    pods: list[IntVar] = field(default_factory=list)


@dataclass(slots=True)
class Cell:
    node: int  # any one of its nodes
    loadings: list[Loading]
    pods: dict[int, IntVar]  # by class


def total(terms: Iterable[LinearExpr | int]) -> LinearExpr:
    return LinearExpr.sum(list(terms))


class Variables:
    def __init__(self, problem: Problem, evictable: Evictable | None = None, *, ranked: bool = True) -> None:
        """With `ranked` false, the tree does not matter to the objective and more nodes merge."""
        problem.check_time()
        self.problem, self.evictable, self.model = problem, evictable, CpModel()
        cluster, tree = problem.state.cluster, problem.tree
        measured = pipeline.measured_depths(problem) if ranked else []
        self.classes, self.run_types = reduce.classes(problem, singly=bool(measured))
        self.class_of = {rank: c for c, (_, ranks) in enumerate(self.classes) for rank in ranks}
        self.partitions: list[Ints] = [
            *(tree.domain[depth] for depth in (*tree.distinct[:-1], *measured) if ranked),
            *(rule.domain for rule in problem.together),
            *(cluster.partition(tie.key) for tie in problem.apart if tie.key != NODE.label),
            *(cluster.partition(tie.key) for ties in (problem.near, problem.even) for tie in ties),
            *(tie.satisfied.astype(int) for tie in problem.near),
        ]
        by_node = evictable.by_node if evictable else {}
        self.groups = reduce.cells(
            problem, self.partitions, by_node, evictable.before if evictable else problem.state.room
        )
        self.cells: list[Cell] = []
        self.evict: dict[str, IntVar] = {}
        #: For each rule: how many runs of each type each domain takes.
        self.runs: list[dict[tuple[int, int], IntVar]] = []
        #: False if the model may miss placements, and so proves nothing.
        self.exact = True

    @property
    def size(self) -> int:
        """Roughly how many variables `create` would make."""
        loadings = sum(len(g.patterns or self.problem.batches) for groups in self.groups for g in groups)
        return loadings + len(self.groups) * len(self.classes)

    def create(self) -> None:
        for groups in self.groups:
            self.problem.check_time()
            nodes = [node for group in groups for node in group.nodes]
            room_for = [int(batch.room_for[nodes].sum()) for batch in self.problem.batches]
            pods = {
                c: self.count(min(len(ranks), room_for[batch]))
                for c, (batch, ranks) in enumerate(self.classes)
                if room_for[batch]
            }
            self.cells.append(Cell(nodes[0], [self._loading(group) for group in groups], pods))

    def count(self, most: int) -> IntVar:
        return self.model.new_int_var(0, most, "") if most != 1 else self.flag()

    def flag(self) -> IntVar:
        return self.model.new_bool_var("")

    def _loading(self, group: Group) -> Loading:
        self.problem.check_time()
        for holder in group.victims:
            if holder not in self.evict:
                self.evict[holder] = self.flag()
        if group.patterns is None:
            limits = (min(int(b.room_for[group.nodes[0]]), len(b.ranks)) for b in self.problem.batches)
            return Loading(group, pods=[self.count(limit) for limit in limits])
        spared = group.spared or []
        options = [(p, False) for p in spared] + [
            (p, bool(group.victims)) for p in group.patterns if p not in spared
        ]
        return Loading(
            group, [(pattern, self.count(len(group.nodes)), evicts) for pattern, evicts in options]
        )

    def by_domain(self, domain: Ints) -> dict[int, list[Cell]]:
        cells: dict[int, list[Cell]] = {}
        for cell in self.cells:
            cells.setdefault(int(domain[cell.node]), []).append(cell)
        return cells

    def classes_of(self, ranks: Iterable[int]) -> list[int]:
        return sorted({self.class_of[rank] for rank in ranks if rank in self.class_of})

    def pods_in(self, cells: Sequence[Cell], classes: Sequence[int]) -> list[IntVar]:
        """Return the counts of these pods in these cells. Most constraints call this, so it checks the time."""
        self.problem.check_time()
        return [cell.pods[c] for cell in cells for c in classes if c in cell.pods]

    def any_of(self, counts: Sequence[IntVar], most: int) -> IntVar:
        """Return a flag that is set if any of the counts is above zero. They must sum to at most `most`."""
        flag = self.flag()
        self.model.add(total(counts) <= most * flag)
        return flag
