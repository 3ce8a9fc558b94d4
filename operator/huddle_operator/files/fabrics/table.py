"""Reads a table of hosts as wiring, in which each domain is a switch."""

from collections import Counter
from itertools import pairwise

from huddle_operator.api.names import TOPOLOGY_LEVELS
from huddle_operator.errors import InputError
from huddle_operator.files import traces
from huddle_operator.files.fabrics.wiring import Wiring


def parse_hosts(text: str, source: str) -> Wiring:
    table = traces.parse_trace(text, source)
    topology = traces.topology(table)
    titles, paths = topology.levels, [host.path for host in topology.hosts]
    if set(titles) <= set(TOPOLOGY_LEVELS):  # the titles say which level is which
        order = sorted(range(len(titles)), key=lambda at: -TOPOLOGY_LEVELS.index(titles[at]))
        titles, paths = tuple(titles[at] for at in order), [tuple(path[at] for at in order) for path in paths]
    for at, (coarse, fine) in enumerate(pairwise(titles)):
        if (
            1
            < len({path[at + 1] for path in paths})
            < len({path[at] for path in paths})
            == len({path[at : at + 2] for path in paths})
        ):
            raise InputError(
                f"{source}:{table.header.line}: each {coarse} is within one {fine}, so {fine} is the coarser "
                "level; title and order the columns as in host,block,rack"
            )
    prefixes = {path[:depth] for path in paths for depth in range(1, len(titles) + 1)}
    uses = Counter(prefix[-1] for prefix in prefixes)
    name = {prefix: " ".join(prefix) if uses[prefix[-1]] > 1 else prefix[-1] for prefix in prefixes}
    if len(set(name.values())) < len(name):
        name = {prefix: repr(prefix) for prefix in prefixes}
    remarks = [
        f"the column {title} is the level {level}"
        for title, level in zip(reversed(titles), TOPOLOGY_LEVELS, strict=False)
        if title != level
    ]
    if any(len(prefix) > 1 and uses[prefix[-1]] > 1 for prefix in prefixes):
        remarks.append("where several domains have one name, the names of those above them are put in front")
    return Wiring(
        {host.name: {name[path]} for host, path in zip(topology.hosts, paths, strict=True)},
        {name[prefix]: {name[prefix[:-1]]} for prefix in prefixes if len(prefix) > 1},
        remarks,
    )
