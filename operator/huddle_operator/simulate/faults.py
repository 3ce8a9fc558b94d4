"""Puts recorded faults on the nodes of a replay."""

import random
from collections.abc import Iterator, Sequence

from huddle_operator.files.faults import Fault
from huddle_operator.files.runs import NodesLine
from huddle_operator.simulate.site import Site


def on_site(faults: Sequence[Fault], site: Site, seed: int) -> list[Fault]:
    """Return the faults with the site's node names.

    A server that is no node of the site is given one at random. If nodes run out, its faults are left out.
    """
    named = dict.fromkeys(fault.node for fault in faults)
    spare = [node.name for node in site.cluster.nodes if node.name not in named]
    random.Random(f"faults {seed}").shuffle(spare)
    nodes = {name: name for name in named if name in site.cluster.index}
    nodes |= zip([name for name in named if name not in nodes], spare, strict=False)
    return [fault._replace(node=nodes[fault.node]) for fault in faults if fault.node in nodes]


def as_lines(faults: Sequence[Fault], nodes: NodesLine, seconds: float) -> Iterator[NodesLine]:
    """Yield a line of a file of runs for each fault and repair within so many seconds of the `nodes` line."""
    changes = (change for f in faults for change in ((f.start, False, f.node), (f.end, True, f.node)))
    for time, up, name in sorted(changes):
        if time <= seconds and (host := nodes.hosts.get(name)):
            yield NodesLine(time=nodes.time + time, hosts={name: host.model_copy(update={"in_service": up})})
