"""Makes a problem small. Interchangeable nodes merge, and the ways to load a node become a few patterns."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, islice, permutations

import numpy as np

from huddle_placement.model.cluster import NODE, Ints
from huddle_placement.model.ledger import LedgerView
from huddle_placement.model.ties import Ranks
from huddle_placement.solver.problem import OutOfTimeError, Problem

#: How many pods of each batch one node takes.
Pattern = tuple[int, ...]

_MOST_PATTERNS = 48  # beyond this a node is modelled by itself, with sums of resources
_MOST_VISITS, _VISITS_A_CHECK = 1500, 50
MOST_BATCHES = 32  # listing patterns takes time cubic in this


@dataclass(frozen=True, slots=True, eq=False)
class Group:
    """Interchangeable nodes."""

    nodes: list[int]
    patterns: list[Pattern] | None  # None: too many to list
    victims: tuple[str, ...] = ()  # the holders on these nodes that may be evicted
    spared: list[Pattern] | None = None  # with victims: the patterns if none is evicted


def _kinds(problem: Problem, room: LedgerView) -> Ints:
    """Return a number for each node. Nodes that the problem's pods cannot tell apart get the same one."""
    columns = [np.minimum(batch.room_for, len(batch.ranks)) for batch in problem.batches]
    pods = np.array(columns)
    if len(columns) > 1 or room is not problem.state.room:
        for name in sorted({name for batch in problem.batches for name, _ in batch.shape.requests}):
            amounts = [dict(batch.shape.requests).get(name, 0) for batch in problem.batches]
            step = max(int(np.gcd.reduce(amounts)), 1)
            wanted = np.minimum(np.array(amounts, float) @ pods, 2.0**62)
            columns.append(np.minimum(room.free(name), wanted.astype(np.int64)).clip(0) // step)
        columns += _packing_kinds(problem, room)
    return number_rows(columns)


def _packing_kinds(problem: Problem, room: LedgerView) -> Iterator[Ints]:
    """Yield numbers for the nodes that tell them apart in what is not a sum."""
    state, packed = replace(problem.state, room=room), [problem.batches[b] for b in problem.packed]
    if len(packed) == 1:
        yield np.minimum(state.capacity(packed[0].shape), len(packed[0].ranks))
        return
    for rule in dict.fromkeys(rule for batch in packed for rule in batch.packers):
        numbers: dict[Hashable, int] = {}
        values = rule.likeness(state, [batch.shape for batch in packed])
        yield np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)


def number_rows(columns: Sequence[Ints]) -> Ints:
    """Return a number for each row, in the rows' sorted order. Equal rows get the same number."""
    table = np.array(columns)
    order = np.lexsort(table[::-1])
    table, numbers = table[:, order], np.zeros(len(order), np.int64)
    numbers[order[1:]] = (table[:, 1:] != table[:, :-1]).any(axis=0).cumsum()
    return numbers


def rivals_on_a_node(problem: Problem) -> list[tuple[set[int], set[int]]]:
    """Return pairs of sets of batches. A pod of one set may not share a node with another pod of the other."""

    def batches_of(ranks: Ranks) -> set[int]:
        return {b for b, batch in enumerate(problem.batches) if batch.ranks[0] in ranks}

    return [(batches_of(tie.these), batches_of(tie.those)) for tie in problem.apart if tie.key == NODE.label]


def patterns(problem: Problem, room: LedgerView, node: int) -> list[Pattern] | None:
    """Return the fullest ways to load a node, for each set of gangs that could share it.

    Return None if there are too many to list.
    """
    batches = problem.batches
    if len(batches) > MOST_BATCHES:
        return None
    limits = [min(int(batch.room_for[node]), len(batch.ranks)) for batch in batches]
    if len(batches) == 1 and room is problem.state.room:
        return [(limits[0],)]
    fits, feasible = _fit_test(problem, room, node), [(0,) * len(batches)]
    for i, limit in enumerate(limits):
        for pattern in list(feasible):
            while pattern[i] < limit and fits(pattern := _with_one_more(pattern, i)):
                feasible.append(pattern)
                if len(feasible) > _MOST_VISITS:
                    return None
    known = set(feasible)

    def is_full(pattern: Pattern) -> bool:
        parties = {batch.party for pods, batch in zip(pattern, batches, strict=True) if pods}
        return not any(
            _with_one_more(pattern, i) in known for i, b in enumerate(batches) if b.party in parties
        )

    fullest = list(islice(filter(is_full, feasible[1:]), _MOST_PATTERNS + 1))
    return fullest if len(fullest) <= _MOST_PATTERNS else None


def _with_one_more(pattern: Pattern, i: int) -> Pattern:
    return (*pattern[:i], pattern[i] + 1, *pattern[i + 1 :])


def _fit_test(problem: Problem, room: LedgerView, node: int) -> Callable[[Pattern], bool]:
    """Return a function that says whether a pattern fits the node. It raises once the time is up."""
    batches, calls = problem.batches, count(1)
    clashing = {(a, b) for these, those in rivals_on_a_node(problem) for a in these for b in those if a != b}
    state, host = replace(problem.state, room=room), room.cluster.nodes[node]
    free = {name: int(room.free(name)[node]) for batch in batches for name, _ in batch.shape.requests}

    def fits(pattern: Pattern) -> bool:
        if next(calls) % _VISITS_A_CHECK == 0:
            problem.check_time()
        present, used = [b for b, pods in enumerate(pattern) if pods], dict.fromkeys(free, 0)
        for b in present:
            for name, amount in batches[b].shape.requests:
                used[name] += pattern[b] * amount
                if used[name] > free[name]:
                    return False
        if clashing and not clashing.isdisjoint(permutations(present, 2)):
            return False
        packed = [batches[b].shape for b in present if batches[b].packers for _ in range(pattern[b])]
        return not packed or state.fit_together(host, room.load(host.name), packed)

    return fits


def heaviest(problem: Problem, weights: Sequence[int]) -> Ints:
    """Return, for each node, an upper bound on the total weight of the pods that it can take."""
    counted = [(w, b) for w, b in zip(weights, problem.batches, strict=True) if w]
    if len(counted) == 1:
        return counted[0][0] * counted[0][1].room_for
    alone = np.array([b.room_for for _, b in counted])
    np.minimum(alone, np.array([len(b.ranks) for _, b in counted])[:, None], out=alone)
    alone *= np.array([w for w, _ in counted])[:, None]
    bound: Ints = alone.sum(axis=0)
    for rivals in (tie.these & tie.those for tie in problem.apart if tie.key == NODE.label):
        rows = alone[[b.ranks[0] in rivals for _, b in counted]]  # a node takes only one of these pods
        bound = np.minimum(bound, alone.sum(axis=0) - rows.sum(axis=0) + rows.max(axis=0, initial=0))
    wants = [(w, dict(b.shape.requests)) for w, b in counted]
    for name in set.intersection(*(set(amounts) for _, amounts in wants)):
        most = problem.state.room.free(name).clip(0) * max(w / amounts[name] for w, amounts in wants)
        bound = np.minimum(bound, most + 1e-6).astype(np.int64)
    if len(problem.batches) > MOST_BATCHES:
        return bound
    kinds = _kinds(problem, problem.state.room)
    examples = np.unique(kinds, return_index=True)[1]
    by_kind = bound[examples]
    with suppress(OutOfTimeError):  # the bound above will do for the kinds that are not reached
        for kind, node in enumerate(examples.tolist()[:200]):
            if kind:
                problem.check_time()
            if options := patterns(problem, problem.state.room, node):
                by_kind[kind] = (np.array(options) @ weights).max()
    exact: Ints = by_kind[kinds]
    return exact


def cells(
    problem: Problem, partitions: Sequence[Ints], victims: Mapping[int, tuple[str, ...]], before: LedgerView
) -> list[list[Group]]:
    """Return the usable nodes as groups within cells. A cell is a set of nodes that share all their domains.

    `victims` are by node, and `before` is the ledger with the victims still there.
    """
    room = problem.state.room
    cell = number_rows([np.zeros(len(room.cluster), np.int64), *partitions]).tolist()
    kinds = _kinds(problem, room).tolist()
    kinds_before = _kinds(problem, before).tolist() if victims else kinds
    anchored = set(problem.fixed.values())
    alike: dict[tuple[object, ...], list[int]] = {}
    for node in problem.tree.order[problem.usable[problem.tree.order]].tolist():
        there = victims.get(node, ())
        own = node if node in anchored or len(there) > 1 else -1
        alike.setdefault((cell[node], kinds[node], kinds_before[node], there, own), []).append(node)

    known: dict[tuple[bool, int], list[Pattern] | None] = {}

    def listed(view: LedgerView, node: int) -> list[Pattern] | None:
        key = (view is room, (kinds if view is room else kinds_before)[node])
        if key not in known:
            problem.check_time()
            known[key] = patterns(problem, view, node)
        return known[key]

    by_cell: dict[int, list[Group]] = {}
    packed = problem.packed
    for nodes in alike.values():
        there, options = victims.get(nodes[0], ()), listed(room, nodes[0])
        spared = listed(before, nodes[0]) if there else None
        groups = by_cell.setdefault(cell[nodes[0]], [])
        if options is None or (there and spared is None) or (len(there) > 1 and not packed):
            groups += [Group([node], None, there) for node in nodes]
        else:
            groups.append(Group(nodes, options, there, spared))
    return list(by_cell.values())


def classes(problem: Problem, singly: bool) -> tuple[list[tuple[int, list[int]]], list[list[int]]]:
    """Return the classes of pods, as (batch, ranks), and for each rule the type of each of its runs.

    Pods of one class can be swapped without breaking a rule. Runs of one type are made of the same classes, so
    the model counts them instead of placing each. Where rules do not nest, each run is a type of its own.
    """
    colour = {r: (i, r if singly else 0) for i, batch in enumerate(problem.batches) for r in batch.ranks}
    numbers = {value: i for i, value in enumerate(dict.fromkeys(colour.values()))}
    number = {rank: numbers[value] for rank, value in colour.items()}
    nested = _nested(problem)
    while True:
        problem.check_time()
        types = []
        traits: dict[int, list[object]] = {rank: [colour[rank]] for rank in colour}
        for which, rule in enumerate(problem.together):
            seen: dict[object, int] = {}
            made_of = [tuple(sorted(number[rank] for rank in run)) if nested else run for run in rule.runs]
            types.append([seen.setdefault(parts, len(seen)) for parts in made_of])
            for run, kind in zip(rule.runs, types[-1], strict=True):
                for rank in run:
                    traits[rank].append((which, kind))
        members: dict[object, list[int]] = {}
        for rank in sorted(traits):
            members.setdefault(tuple(traits[rank]), []).append(rank)
        if len(members) == len(set(number.values())):
            return [(colour[ranks[0]][0], ranks) for ranks in members.values()], types
        number = {rank: i for i, ranks in enumerate(members.values()) for rank in ranks}


def coarse_first(problem: Problem) -> list[int]:
    """Return the indices of the rules, in the order in which their runs are given domains."""
    rules = problem.together
    return sorted(range(len(rules)), key=lambda i: (rules[i].depth or 0, -len(rules[i].runs[0])))


def _nested(problem: Problem) -> bool:
    """Return whether each run lies inside one run of every coarser rule that it shares a rank with."""
    rules = [problem.together[i] for i in coarse_first(problem)]
    for i, outer in enumerate(rules):
        run_of = {rank: n for n, run in enumerate(outer.runs) for rank in run}
        for inner in rules[i + 1 :]:
            homes = [{run_of.get(rank) for rank in run} for run in inner.runs]
            meets = any(home != {None} for home in homes)
            if any(len(home) > 1 for home in homes) or (meets and None in (outer.depth, inner.depth)):
                return False
    return True
