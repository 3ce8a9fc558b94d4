"""Reads descriptions of a network: `ibnetdiscover`, Slurm's topologies, and a table of hosts."""

from huddle_operator.files.fabrics import infiniband, slurm
from huddle_operator.files.fabrics.wiring import Wiring


def parse_wiring(text: str, source: str) -> Wiring | None:
    """Return the wiring in a file of Slurm's or from `ibnetdiscover`, or None if the text is neither."""
    if slurm.is_conf(text):
        return slurm.parse_conf(text, source)
    if infiniband.is_dump(text):
        return infiniband.parse_dump(text, source)
    return slurm.parse_yaml(text, source) if slurm.is_yaml(text) else None
