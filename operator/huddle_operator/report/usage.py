"""How much of each node is taken, in one unit: GPUs, or CPUs on a cluster that has no accelerators."""

from collections.abc import Iterable

from huddle_placement.model.cluster import Cluster, Node
from huddle_placement.model.ledger import Claim


class Meter:
    """Amounts are in thousandths of the unit."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.accelerators = [name for name in cluster.accelerators() if cluster.allocatable(name).any()]
        self.unit = "GPU" if self.accelerators or any(node.cards for node in cluster.nodes) else "CPU"

    def capacity(self, node: Node) -> int:
        if self.unit == "CPU":
            return node.offers("cpu")
        return 1000 * (len(node.cards) or sum(map(node.offers, self.accelerators)))

    def taken(self, claim: Claim) -> int:
        """A share of a card counts as the larger of its parts of the cores and of the memory."""
        if self.unit == "CPU":
            return dict(claim.resources).get("cpu", 0)
        if not claim.cards or not (node := self._cluster.node(claim.node)):
            return claim.milli_gpus
        return sum(
            max(1000 * grant.cores // max(card.cores, 1), 1000 * grant.memory // max(card.memory, 1), 1)
            for grant in claim.cards
            for card in node.cards
            if card.id == grant.card
        )

    def total(self, claims: Iterable[Claim]) -> int:
        return sum(map(self.taken, claims))

    def gpus(self, claims: Iterable[Claim]) -> int:
        """Return the total of the claims if the unit is the GPU, or else 0."""
        return self.total(claims) if self.unit == "GPU" else 0

    def words(self, amount: int) -> str:
        return f"{units(amount)} {self.unit}{'' if amount == 1000 else 's'}"


def units(amount: int) -> int | float:
    """Convert thousandths to whole units, as an integer where that is exact."""
    return amount / 1000 if amount % 1000 else amount // 1000


def outage(node: Node) -> str:
    """Return why the node takes no pods at all, or an empty string if it is in service."""
    return node.fault or ("not ready" if not node.ready else "cordoned" if node.cordoned else "")
