"""Reads descriptions of a network: `ibnetdiscover`, Slurm's topologies, and a table of hosts."""

from huddle_operator.errors import InputError
from huddle_operator.files.fabrics import infiniband, slurm
from huddle_operator.files.fabrics.wiring import Wiring

_FORMATS = (
    (slurm.is_conf, slurm.parse_conf),
    (infiniband.is_dump, infiniband.parse_dump),
    (slurm.is_yaml, slurm.parse_yaml),
)


def parse_wiring(text: str, source: str) -> Wiring | None:
    """Return the wiring in a file of Slurm's or from `ibnetdiscover`, or None if the text is neither."""
    text = text.replace("\xa0", " ")  # as copied from a web page
    for fits, parse in _FORMATS:
        if fits(text):
            if not (wiring := parse(text, source)).without_doubtful().hosts:
                raise InputError(
                    "; ".join([f"{source}: the file names no host", *wiring.without_doubtful().remarks])
                )
            return wiring
    return None
