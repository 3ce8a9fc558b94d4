"""The map of the cluster as JSON, for `--html` and for `huddle ui`. views/web/map.js draws it.

tree     the domains, nested. Each has a `name`, and either `domains` or the names of its `nodes`.
nodes    by name: what is on the node, as `text` and as `bars` of a holder and a percentage.
holders  by name: each gang, pod or reservation that takes or keeps room.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import groupby

from huddle_operator.raw import Json
from huddle_operator.report.ranks import runs
from huddle_operator.report.usage import Meter, outage, units
from huddle_operator.report.wording import holder_name
from huddle_operator.words import counted
from huddle_placement.model.cluster import Level, Node, Tree
from huddle_placement.model.ledger import Claim, ClaimKind, LedgerView

_MOST_LINES = 12
_KEPT = {
    ClaimKind.RESERVED: "reserved by",
    ClaimKind.STARVATION: "held for",
    ClaimKind.BACKUP: "backup room of",
}
_STAGES = {ClaimKind.HELD: "planned", ClaimKind.PINNED: "pinned"}


def cluster_map(
    room: LedgerView,
    levels: tuple[Level, ...],
    ranks: Mapping[str, int] = {},
    names: Mapping[str, str] = {},
    *,
    every_pod: bool = True,
) -> Json:
    """Return the map. `ranks` is keyed by claim id, and `names` by holder.

    Without `every_pod`, the room lacks the pods that the user may not read, so nothing is called free.
    """
    survey, tree = _Survey(room, ranks, names, every_pod), room.cluster.tree(levels)
    nodes = {node.name: survey.node(node) for node in room.cluster.nodes}
    return {
        "unit": survey.meter.unit,
        "everyPod": every_pod,
        "tree": _contents(tree, tree.order.tolist(), tree.distinct[:-1]),
        "nodes": nodes,
        "holders": {
            name: {"amount": units(amount), "planned": name in survey.planned}
            for name, amount in survey.amounts.items()
        },
    }


def _contents(tree: Tree, rows: list[int], depths: list[int]) -> Json:
    """Return these nodes, grouped by the levels at those depths."""
    nodes = tree.cluster.nodes
    if not depths:
        return {"nodes": [nodes[row].name for row in rows]}
    level, domain, domains = tree.levels[depths[0]], tree.domain[depths[0]], []
    # Nodes with no label are each a domain, but share one box.
    for _, group in groupby(rows, lambda row: domain[row] if level.label in nodes[row].labels else -1):
        inside = list(group)
        if (value := nodes[inside[0]].labels.get(level.label)) is None:
            domains.append({"name": f"no {level.name}", **_contents(tree, inside, [])})
        else:
            domains.append({"name": f"{level.name} {value}", **_contents(tree, inside, depths[1:])})
    return {"domains": domains}


class _Survey:
    """Describes one node after another, and adds up what each holder has."""

    def __init__(
        self, room: LedgerView, ranks: Mapping[str, int], names: Mapping[str, str], every_pod: bool
    ) -> None:
        self._room, self._ranks, self._names, self._every_pod = room, ranks, names, every_pod
        self.meter = Meter(room.cluster)
        self.amounts: Counter[str] = Counter()
        self.planned: set[str] = set()

    def node(self, node: Node) -> Json:
        """Return the node's entry. Pods that take no GPU are left out, unless they are in a gang."""
        pods: dict[str, list[Claim]] = {}
        kept: dict[str, ClaimKind] = {}
        taken: Counter[str] = Counter()
        for claim in self._room.load(node.name).claims:
            if not claim.is_pod:
                kept[self._name(claim)] = claim.kind
            elif (amount := self.meter.taken(claim)) or claim.id in self._ranks:
                pods.setdefault(name := self._name(claim), []).append(claim)
                taken[name] += amount
                if claim.kind is ClaimKind.HELD:
                    self.planned.add(name)
        self.amounts.update({**dict.fromkeys(kept, 0), **taken})
        capacity, used = self.meter.capacity(node), taken.total()
        room = (
            f"{self.meter.words(max(capacity - used, 0))} free"
            if self._every_pod
            else self.meter.words(capacity)
        )
        lines = [f"{node.name}: {outage(node) or room}"]
        lines += [f"{_KEPT[kind]} {name}" for name, kind in kept.items()]
        lines += [self._line(name, claims, taken[name]) for name, claims in pods.items()]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES - 1 :] = [f"and {len(lines) - _MOST_LINES + 1} more"]
        return {
            "text": "\n".join(lines),
            "bars": [[name, round(100 * n / max(capacity, used, 1), 1)] for name, n in sorted(taken.items())],
            "keptFor": list(kept),
            "out": bool(outage(node)),
        }

    def _name(self, claim: Claim) -> str:
        return self._names.get(claim.holder) or holder_name(claim.holder)

    def _line(self, name: str, claims: list[Claim], amount: int) -> str:
        ranks = [self._ranks[claim.id] for claim in claims if claim.id in self._ranks]
        who = f"rank{'s' if len(ranks) > 1 else ''} {runs(ranks)}" if ranks else counted(len(claims), "pod")
        stage = "leaving" if claims[0].leaving else _STAGES.get(claims[0].kind, "")
        return f"{name}: {', '.join(filter(None, (who, self.meter.words(amount), stage)))}"
