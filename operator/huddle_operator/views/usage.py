"""How much of each node is taken, in one unit: GPUs, or CPUs on a cluster that has no accelerators."""

from dataclasses import dataclass

from huddle_placement.cluster import Cluster, Node
from huddle_placement.ledger import Claim


@dataclass(frozen=True, slots=True)
class Meter:
    """Amounts are in thousandths of the unit."""

    unit: str
    accelerators: tuple[str, ...]

    @staticmethod
    def of(cluster: Cluster) -> "Meter":
        accelerators = tuple(name for name in cluster.accelerators() if cluster.allocatable(name).any())
        return Meter("GPU" if accelerators or any(n.cards for n in cluster.nodes) else "CPU", accelerators)

    def capacity(self, node: Node) -> int:
        if self.unit == "CPU":
            return node.offers("cpu")
        return 1000 * (len(node.cards) or sum(map(node.offers, self.accelerators)))

    def taken(self, claim: Claim) -> int:
        return dict(claim.resources).get("cpu", 0) if self.unit == "CPU" else claim.milli_gpus

    def words(self, amount: int) -> str:
        return f"{units(amount)} {self.unit}{'' if amount == 1000 else 's'}"


def units(amount: int) -> int | float:
    return amount / 1000 if amount % 1000 else amount // 1000


def outage(node: Node) -> str:
    """Why the node takes no pods at all, or else empty."""
    return node.fault or ("not ready" if not node.ready else "cordoned" if node.cordoned else "")
