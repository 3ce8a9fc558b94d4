"""Builds what CP-SAT minimises, as one expression for each term of a score."""

from ortools.sat.python.cp_model import IntVar, LinearExpr

from huddle_placement.solver import pipeline
from huddle_placement.solver.variables import Variables, total


def domains_used(v: Variables, party: int = 0) -> list[LinearExpr]:
    """Return, for each level, how many domains one gang touches."""
    tree = v.problem.tree
    mine = [b for b, batch in enumerate(v.problem.batches) if batch.party == party]
    counts = {tree.distinct[-1]: _nodes_used(v, mine)}
    above: dict[int, IntVar] = {}
    for coarser, depth in zip([0, *tree.distinct], tree.distinct[:-1], strict=False):
        anchored = set(tree.domain[depth][v.problem.anchors].tolist())
        domains = v.by_domain(tree.domain[depth])
        used = {d: v.flag() for d in domains if d not in anchored}
        for b in mine:
            batch = v.problem.batches[b]
            classes, room_for = v.classes_of(batch.ranks), tree.totals(depth, batch.room_for)
            for d, cells in domains.items():
                if d in used:
                    v.model.add(
                        total(v.pods_in(cells, classes)) <= min(int(room_for[d]), len(batch.ranks)) * used[d]
                    )
        for d, cells in domains.items():
            if d not in used:
                continue
            if (parent := int(tree.domain[coarser][cells[0].node])) in above:
                v.model.add_implication(used[d], above[parent])
            for loading in (
                loading for cell in cells for loading in cell.loadings if depth == tree.distinct[-2]
            ):
                nodes = [n for pattern, n, _ in loading.patterns if any(pattern[b] for b in mine)]
                v.model.add(total(nodes) <= len(loading.group.nodes) * used[d])
        counts[depth], above = total(used.values()) + len(anchored), used
    return [counts[min(d for d in tree.distinct if d >= depth)] for depth in range(len(tree.levels))]


def _nodes_used(v: Variables, mine: list[int]) -> LinearExpr:
    anchored = set(v.problem.fixed.values())
    size = sum(len(v.problem.batches[b].ranks) for b in mine)
    used: list[IntVar] = []
    for loading in (loading for cell in v.cells for loading in cell.loadings):
        if loading.group.nodes[0] not in anchored:
            used += [nodes for pattern, nodes, _ in loading.patterns if any(pattern[b] for b in mine)]
            if loading.pods:
                most = sum(int(v.problem.batches[b].room_for[loading.group.nodes[0]]) for b in mine)
                used.append(v.any_of([loading.pods[b] for b in mine], min(most, size)))
    return total(used) + len(anchored)


def pipeline_measures(v: Variables) -> list[LinearExpr]:
    """Return `pipeline.measure` as an expression for each measured level."""
    problem, measures = v.problem, []
    width, pods, weight = (
        problem.gang.pipeline_size,
        len(problem.gang.pods),
        problem.gang.policy.pipeline_weight,
    )
    for depth in pipeline.measured_depths(problem):
        domain, worst = problem.tree.domain[depth], []
        cells = v.by_domain(domain)
        rows = [range(first, first + width) for first in range(0, pods, width)]
        for groups in (rows, [range(first, pods, width) for first in range(width)]):
            worst.append(v.count(len(groups[0])))
            for ranks in groups:
                anchored = {int(domain[problem.fixed[rank]]) for rank in ranks if rank in problem.fixed}
                touched = {d: v.flag() for d in cells if d not in anchored}
                for d, flag in touched.items():
                    for c in v.classes_of(ranks):
                        v.model.add(total(v.pods_in(cells[d], [c])) <= flag)
                v.model.add(total(touched.values()) + len(anchored) <= worst[-1])
        measures.append(weight * worst[0] + (100 - weight) * worst[1])
    return measures
