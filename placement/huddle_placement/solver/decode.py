"""Turns the model's counts back into a node for each rank, with ranks in network order."""

from collections import deque

from ortools.sat.python.cp_model import CpSolver

from huddle_placement.model.cluster import Ints
from huddle_placement.solver.problem import Assignment
from huddle_placement.solver.reduce import coarse_first
from huddle_placement.solver.variables import Cell, Variables

#: Where a rank must be: for each of its rules, the domain of every node and the one that its run was given.
_Homes = list[tuple[Ints, int]]


def assignment_of(v: Variables, solver: CpSolver) -> Assignment:
    """Return the node of each rank in the solver's solution."""
    slots = _slots(v, solver)
    homes = _homes(v, solver, slots)
    assignment = {}
    for rank in sorted(v.class_of):
        nodes = slots[v.class_of[rank]]
        assignment[rank] = node = next(node for node in nodes if _is_at_home(node, homes[rank]))
        nodes.remove(node)
    return assignment


def _slots(v: Variables, solver: CpSolver) -> dict[int, deque[int]]:
    """Return a node for each pod of each class: in network order, but the lowest ranks' domains first."""
    slots: dict[int, list[int]] = {c: [] for c in range(len(v.classes))}
    for cell in v.cells:
        room = _room_by_batch(v, cell, solver)
        for c, pods in cell.pods.items():
            slots[c] += [room[v.classes[c][0]].popleft() for _ in range(solver.value(pods))]
    lowest: dict[tuple[int, int], int] = {}  # the first class in each domain, by depth and domain
    turn: dict[int, list[tuple[int, int]]] = {}
    for c, nodes in slots.items():
        for node in set(nodes) - turn.keys():
            path = [int(domains[node]) for domains in v.problem.tree.domain]
            turn[node] = [(lowest.setdefault((depth, d), c), d) for depth, d in enumerate(path)]
    return {c: deque(sorted(nodes, key=turn.__getitem__)) for c, nodes in slots.items()}


def _homes(v: Variables, solver: CpSolver, slots: dict[int, deque[int]]) -> dict[int, _Homes]:
    """Give each run of ranks one of the domains that the solver has counted for its type."""
    homes: dict[int, _Homes] = {rank: [] for rank in v.class_of}
    for i in coarse_first(v.problem):
        rule = v.problem.together[i]
        left = {key: solver.value(runs) for key, runs in v.runs[i].items()}
        open_nodes = {c: deque(nodes) for c, nodes in slots.items()}
        for run, kind in zip(rule.runs, v.run_types[i], strict=True):
            nodes = open_nodes[v.class_of[run[0]]]
            while not left[kind, int(rule.domain[nodes[0]])]:
                nodes.popleft()
            options = (int(rule.domain[node]) for node in nodes if _is_at_home(node, homes[run[0]]))
            domain = next(domain for domain in options if left[kind, domain])
            left[kind, domain] -= 1
            for rank in run:
                homes[rank].append((rule.domain, domain))
    return homes


def _is_at_home(node: int, homes: _Homes) -> bool:
    return all(domains[node] == domain for domains, domain in homes)


def _room_by_batch(v: Variables, cell: Cell, solver: CpSolver) -> list[deque[int]]:
    room: list[deque[int]] = [deque() for _ in v.problem.batches]
    for loading in cell.loadings:
        loads = [pattern for pattern, nodes, _ in loading.patterns for _ in range(solver.value(nodes))]
        if loading.pods:
            loads = [tuple(solver.value(pods) for pods in loading.pods)]
        for node, pattern in zip(loading.group.nodes, loads, strict=False):
            for slots, pods in zip(room, pattern, strict=True):
                slots.extend([node] * pods)
    return room
