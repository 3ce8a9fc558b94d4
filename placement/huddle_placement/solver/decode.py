"""Turns the model's counts back into a node for each rank, with ranks in network order."""

from collections import deque

from ortools.sat.python.cp_model import CpSolver

from huddle_placement.solver.problem import Assignment
from huddle_placement.solver.reduce import coarse_first
from huddle_placement.solver.variables import Cell, Variables


def assignment_of(v: Variables, solver: CpSolver) -> Assignment:
    slots: dict[int, list[int]] = {c: [] for c in range(len(v.classes))}
    for cell in v.cells:
        room = _room_by_batch(v, cell, solver)
        for c, pods in cell.pods.items():
            slots[c] += [room[v.classes[c][0]].popleft() for _ in range(solver.value(pods))]

    # Domains are walked in network order, except that those with the lowest ranks come first.
    tree = v.problem.tree
    lowest: dict[tuple[int, int], int] = {}
    for c, nodes in slots.items():
        for node in set(nodes):
            for depth, domains in enumerate(tree.domain):
                lowest.setdefault((depth, int(domains[node])), c)
    turn = {
        node: [
            (lowest[depth, int(domain[node])], int(domain[node])) for depth, domain in enumerate(tree.domain)
        ]
        for nodes in slots.values()
        for node in nodes
    }
    for nodes in slots.values():
        nodes.sort(key=turn.__getitem__)

    homes: dict[int, list[tuple[int, int]]] = {rank: [] for rank in v.class_of}  # (rule, domain)

    def at_home(rank: int, node: int) -> bool:
        return all(v.problem.together[rule].domain[node] == domain for rule, domain in homes[rank])

    for i in coarse_first(v.problem):
        rule = v.problem.together[i]
        left = {key: solver.value(runs) for key, runs in v.runs[i].items()}
        for run, kind in zip(rule.runs, v.run_types[i], strict=True):
            options = (int(rule.domain[node]) for node in slots[v.class_of[run[0]]] if at_home(run[0], node))
            domain = next(domain for domain in options if left[kind, domain])
            left[kind, domain] -= 1
            for rank in run:
                homes[rank].append((i, domain))

    assignment = {}
    for rank in sorted(v.class_of):
        nodes = slots[v.class_of[rank]]
        assignment[rank] = nodes.pop(next(i for i, node in enumerate(nodes) if at_home(rank, node)))
    return assignment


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
