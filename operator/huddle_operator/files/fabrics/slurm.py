"""Reads Slurm's `topology.conf` and `topology.yaml`, and the output of `scontrol show topology`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from huddle_operator.api import values
from huddle_operator.api.base import causes_of
from huddle_operator.api.values import shown
from huddle_operator.errors import InputError, within
from huddle_operator.files.documents import parse_data
from huddle_operator.files.fabrics.hostlists import MOST_HOSTS, HostLists
from huddle_operator.files.fabrics.wiring import Wiring
from huddle_operator.words import listed

_NOT_A_TREE = "has no levels to import; give a tree or blocks, or a table of hosts"
_KEYS = {
    *("switchname", "switches", "nodes", "linkspeed", "level"),
    *("blockname", "aggregatedblock", "blockindex", "blocksize", "blocksizes"),
}
_PAIR = re.compile(r'\s*+(\w++)\s*+=\s*+(?:"([^"]*+)"|((?:(?!\w++\s*+=)[^\s="]++\s*+)*+))')


class _Unit(NamedTuple):
    """A switch or a block."""

    where: str
    name: str
    nodes: str
    children: str = ""


def is_conf(text: str) -> bool:
    return bool(re.search(r"(?im)^[ \t]*+(Switch|Block|Ring)Name[ \t]*+=", text))


def is_yaml(text: str) -> bool:
    def has(key: str) -> bool:
        return bool(re.search(rf"""\b({key})["']? *:""", text))

    return not has("kind") and has("topology") and has("tree|block|flat|ring|torus3d")


def parse_conf(text: str, source: str) -> Wiring:
    """Read `topology.conf`, or what `scontrol show topology` prints."""
    switches, blocks = list[_Unit](), list[_Unit]()
    sizes, printed_sizes = list[int](), set[int]()
    for number, line in _statements(text):
        with within(where := f"{source}:{number}"):
            said = _pairs(line)
            if "switchname" in said:
                switches.append(
                    _Unit(where, said["switchname"], said.get("nodes", ""), said.get("switches", ""))
                )
            elif "blockname" in said:
                blocks.append(_Unit(where, said["blockname"], said.get("nodes", "")))
            elif "blocksizes" in said and not sizes:
                sizes = _checked([values.count(size.strip(), 1) for size in said["blocksizes"].split(",")])
            elif "aggregatedblock" not in said:
                raise InputError(f"{shown(line)} needs SwitchName or BlockName, or repeats BlockSizes")
            if "blocksize" in said:
                printed_sizes.add(values.count(said["blocksize"], 1))
    if switches and blocks:
        raise InputError(f"{blocks[0].where}: a block, in a file that has switches too; keep one topology")
    with within(source):
        sizes = sizes or _checked(sorted(printed_sizes))
    return _blocks(blocks, sizes) if blocks else _tree(switches)


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line without its comment or a shell's prompt. A backslash at the end joins it to the next."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        line = line.partition("#")[0].rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if (whole := "".join(parts).strip()) and not re.search(r"scontrol show topo|^[^=]*\$$", whole):
                yield number - len(parts) + 1, whole
            parts = []


def _pairs(line: str) -> dict[str, str]:
    found: dict[str, str] = {}
    at = 0
    while at < len(line):
        if not (pair := _PAIR.match(line, at)):
            raise InputError(f"{shown(line[at:])} is not Key=value; put # before a comment")
        key, at = pair[1].lower(), pair.end()
        if key == "ringname":
            raise InputError(f"a ring {_NOT_A_TREE}")
        if key not in _KEYS or key in found:
            raise InputError(
                f"{shown(pair[1])} is {'given twice' if key in found else 'not a key of topology.conf'}"
            )
        found[key] = (pair[2] or pair[3] or "").strip().replace("(null)", "")
    return found


def _checked(sizes: Sequence[int]) -> list[int]:
    for small, large in pairwise(sizes):
        if large <= small or large % small or (large // small).bit_count() != 1:
            raise InputError(f"the block size {large} is not {small} times 2, 4, 8 or a higher power of two")
    return list(sizes)


def _by_name(units: Sequence[_Unit]) -> dict[str, _Unit]:
    found: dict[str, _Unit] = {}
    for unit in units:
        if len(unit.name.split()) != 1:
            raise InputError(f"{unit.where}: the name {shown(unit.name)} is not one word")
        if (first := found.setdefault(unit.name, unit))[1:] != unit[1:]:
            raise InputError(f"{unit.where}: {shown(unit.name)} is also at {first.where}; keep one of them")
    return found


def _tree(units: Sequence[_Unit]) -> Wiring:
    switches, lists = _by_name(units), HostLists()
    hosts, above = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    repeated: dict[str, _Unit] = {}  # scontrol lists each host under the upper switches too
    for unit in switches.values():
        with within(unit.where):
            for child in lists.expand(unit.children):
                if child not in switches:
                    raise InputError(f"the switch {shown(child)} is not defined; add it, or remove it here")
                above[child].add(unit.name)
            for host in lists.expand(unit.nodes):
                if unit.children:
                    repeated[host] = unit
                else:
                    hosts[host].add(unit.name)
                if len(hosts) > MOST_HOSTS:
                    raise InputError(
                        f"with {shown(unit.nodes)}, there are over {MOST_HOSTS:,} hosts; check the ranges"
                    )
    for host, unit in repeated.items():
        if host not in hosts:
            raise InputError(
                f"{unit.where}: {shown(host)} is on a switch that has switches too; give it a leaf"
            )
    try:
        TopologicalSorter(above).prepare()
    except CycleError as error:
        loop = error.args[1][1:]
        raise InputError(
            f"{switches[loop[0]].where}: a loop of switches: {listed(loop, 8)}; break it"
        ) from None
    return Wiring(dict(hosts), dict(above))


def _blocks(units: Sequence[_Unit], sizes: Sequence[int]) -> Wiring:
    """Treat each block as a leaf. Each larger size is a level that joins consecutive blocks."""
    names, above = list(_by_name(units)), dict[str, set[str]]()
    for at, name in enumerate(names):
        larger = [f"{names[at - at % (size // sizes[0])]} x{size // sizes[0]}" for size in sizes[1:]]
        above |= {child: {parent} for child, parent in pairwise([name, *larger])}
    return Wiring(_tree(units).hosts, above)


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _Switch(_Part):
    switch: str
    children: str | None = None
    nodes: str | None = None


class _Tree(_Part):
    switches: list[_Switch]


class _Block(_Part):
    block: str
    nodes: str | None = None


class _Blocks(_Part):
    blocks: list[_Block]
    block_sizes: list[int] | None = None


class _Topology(BaseModel):
    topology: str
    cluster_default: bool | None = False
    tree: _Tree | None = None
    block: _Blocks | None = None


def parse_yaml(text: str, source: str) -> Wiring:
    """Read the cluster's default topology in `topology.yaml`, or else the only one that has levels."""
    data = parse_data(text, source)
    try:
        every = TypeAdapter(list[_Topology]).validate_python(data if isinstance(data, list) else [data])
    except ValidationError as error:
        raise InputError(f"{source}: {causes_of(error)}") from None
    usable = [each for each in every if each.tree or each.block]
    if not usable:
        raise InputError(f"{source}: a flat, ring or torus topology {_NOT_A_TREE}")
    chosen, *rivals = [each for each in usable if each.cluster_default] or usable
    if rivals:
        both = f"{shown(chosen.topology)} or {shown(rivals[0].topology)}"
        raise InputError(f"{source}: the topology may be {both}; set cluster_default: true on one only")
    where = f"{source}: topology {shown(chosen.topology)}"
    others = [each.topology for each in every if each is not chosen]
    wiring = _wiring_of(chosen, where)
    remarks = [f"read the topology {chosen.topology}, and not {listed(others, 20)}"] if others else []
    return Wiring(wiring.hosts, wiring.links, remarks)


def _wiring_of(topology: _Topology, where: str) -> Wiring:
    if topology.block and topology.tree:
        raise InputError(f"{where}: it has both a tree and blocks; keep one")
    if topology.block:
        with within(where):
            sizes = _checked([values.count(size, 1) for size in topology.block.block_sizes or ()])
        blocks = enumerate(topology.block.blocks, start=1)
        return _blocks([_Unit(f"{where}: block {n}", b.block, b.nodes or "") for n, b in blocks], sizes)
    switches = enumerate(topology.tree.switches if topology.tree else (), start=1)
    return _tree(
        [_Unit(f"{where}: switch {n}", s.switch, s.nodes or "", s.children or "") for n, s in switches]
    )
