"""The Lingjun tree, with its levels called block and rack."""

from collections import Counter
from pathlib import Path

from huddle_operator.files import traces
from huddle_operator.simulate.site import Site, of_hosts

FILE = "lingjun/topo.csv"
#: For each block, how many racks have each number of hosts.
_RACKS = (
    {8: 35, 7: 8, 6: 3, 5: 1, 3: 1},
    {8: 28, 7: 7, 6: 4, 5: 1, 2: 2},
    {8: 5, 7: 8, 6: 8, 5: 5, 4: 2, 2: 1},
)


def shape() -> Site:
    """Return a tree with Lingjun's blocks and racks. It needs no file."""
    hosts = [
        traces.Host(f"b{block}-r{rack}-n{node}", (f"b{block}", f"r{rack}"))
        for block, racks in enumerate(_RACKS)
        for rack, size in enumerate(Counter(racks).elements())
        for node in range(size)
    ]
    return of_hosts(("block", "rack"), hosts, 8)


def site(path: Path, block: str = "") -> Site:
    """All of it, or one block. Each host is given 8 GPUs."""
    hosts = traces.topology(traces.parse_trace(path.read_text(), path.name)).hosts
    kept = [traces.Host(host.name, host.path[-2:]) for host in hosts if block in ("", host.path[-2])]
    return of_hosts(("block", "rack"), kept, 8)
