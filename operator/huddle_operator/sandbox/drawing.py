"""The simulated nodes as a tree, with what runs on each."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from rich.text import Text
from rich.tree import Tree

_CELL = 10


def draw(nodes: Sequence[str], occupants: Mapping[str, Text]) -> Tree:
    """Draw one line for each rack. `nodes` are named like b1-r2-n3, and sorted by block and rack."""
    root = Tree("cluster")
    for block, in_block in groupby(nodes, lambda name: name.split("-")[0]):
        branch = root.add(f"block {block}")
        for rack, in_rack in groupby(in_block, lambda name: name.rpartition("-")[0]):
            line = Text(f"rack {rack} ")
            for name in in_rack:
                cell = occupants.get(name, Text("free", "green")).copy()
                cell.align("center", _CELL)
                line += Text.assemble(" [", cell, "]")
            branch.add(line)
    return root
