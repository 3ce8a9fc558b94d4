"""The Lingjun tree, with its levels called block and rack."""

from pathlib import Path

from huddle_operator.files import traces
from huddle_operator.simulate.site import Site, of_hosts

FILE = "lingjun/topo.csv"


def site(path: Path, block: str = "") -> Site:
    """All of it, or one block. Each host is given 8 GPUs."""
    hosts = traces.topology(traces.read_table(str(path))).hosts
    kept = [traces.Host(host.name, host.path[-2:]) for host in hosts if block in ("", host.path[-2])]
    return of_hosts(("block", "rack"), kept, 8)
