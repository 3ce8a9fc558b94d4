"""A gang's required level and segments keep runs of ranks in one domain. It may also want one pod a node."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from huddle_placement.model.cluster import NODE, Node
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Cause
from huddle_placement.model.seams import Rule, Seated
from huddle_placement.model.state import State
from huddle_placement.model.ties import Apart, Barred, Exclusion, Runs, Tie


class Topology(Rule):
    def ties(self, state: State, gang: Gang) -> Iterator[Tie]:
        cluster = state.cluster
        if gang.one_per_node:
            everyone = frozenset(gang.unplaced)
            yield Apart(everyone, everyone, NODE.label)
            if taken := [pod.fixed for pod in gang.pods if pod.fixed]:
                yield Barred(everyone, Exclusion(Cause.OTHER_PODS, "one pod a node", cluster.named(taken)))
        tree = cluster.tree(gang.policy.levels)
        for rule in gang.together:
            depth, open_runs = tree.depth(rule.level), []
            for run in rule.runs():
                members = tuple(rank for rank in run if not gang.pods[rank].fixed)
                beside = [cluster.index[node] for r in run if (node := gang.pods[r].fixed) in cluster.index]
                if members and beside:
                    away = ~np.isin(tree.domain[depth], tree.domain[depth][beside])
                    why = f"{rule.level.name} of its running pods"
                    yield Barred(frozenset(members), Exclusion(Cause.SELECTOR, why, away))
                elif len(members) > 1:
                    open_runs.append(members)
            if open_runs:
                yield Runs(open_runs, tree.domain[depth], depth)

    def check(self, state: State, gang: Gang, new: Seated) -> Iterator[str]:
        if not (gang.together or gang.one_per_node):
            return
        placed = iter(new)
        nodes = [pod.fixed or next(placed)[1].node for pod in gang.pods]
        labels = [level.label for level in gang.policy.levels[:-1]]
        known = {name: node for name in set(nodes) if (node := state.cluster.node(name))}
        for rule in gang.together:
            depth = gang.policy.levels.index(rule.level)
            domain = {name: _path(node, labels, depth) for name, node in known.items()}
            for run in rule.runs():
                old = {domain[nodes[r]] for r in run if gang.pods[r].fixed in known}
                added = {domain[nodes[r]] for r in run if not gang.pods[r].fixed}
                if added - old if old else len(added) > 1:
                    yield f"ranks {run[0]} to {run[-1]} are not in one {rule.level.name}"
        if gang.one_per_node:
            on_node = Counter(nodes)
            yield from (f"{spot.node} has several pods" for _, spot in new if on_node[spot.node] > 1)


def _path(node: Node, labels: Sequence[str], depth: int) -> object:
    """Return what the nodes of one domain have in common. A node with no label from there down is alone."""
    values = [node.labels.get(label) for label in labels]
    return tuple(values[: depth + 1]) if any(value is not None for value in values[depth:]) else node.name
