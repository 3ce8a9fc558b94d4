"""Reads a table of hosts as wiring, in which each domain is a switch."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from huddle_operator.api.names import TOPOLOGY_LEVELS
from huddle_operator.api.values import shown
from huddle_operator.errors import InputError, within
from huddle_operator.files import traces
from huddle_operator.files.fabrics.wiring import Wiring
from huddle_operator.words import listed

_Path = tuple[str, ...]


def parse_hosts(text: str, source: str) -> Wiring:
    table = traces.parse_trace(text, source)
    topology = traces.topology(table)
    titles, paths = topology.levels, [host.path for host in topology.hosts]
    if set(titles) <= set(TOPOLOGY_LEVELS):  # the titles say which level is which
        order = sorted(range(len(titles)), key=lambda at: -TOPOLOGY_LEVELS.index(titles[at]))
        titles, paths = tuple(titles[at] for at in order), [tuple(path[at] for at in order) for path in paths]
    with within(f"{source}:{table.header.line}"):
        _check_order(titles, paths)
    domains = {path[:depth] for path in paths for depth in range(1, len(titles) + 1)}
    uses = Counter(domain[-1] for domain in domains)
    name = {domain: " ".join(domain) if uses[domain[-1]] > 1 else domain[-1] for domain in domains}
    if len(set(name.values())) < len(name):  # a cell is spelt like a joined name
        name = {domain: repr(domain) for domain in domains}
    return Wiring(
        {host.name: {name[path]} for host, path in zip(topology.hosts, paths, strict=True)},
        {name[domain]: {name[domain[:-1]]} for domain in domains if len(domain) > 1},
        list(_remarks(titles, name)),
    )


def _check_order(titles: Sequence[str], paths: Sequence[_Path]) -> None:
    for at, (coarse, fine) in enumerate(pairwise(titles)):
        pairs = {path[at : at + 2] for path in paths}
        lefts, rights = (len(set(column)) for column in zip(*pairs, strict=True))
        if 1 < rights < lefts == len(pairs):
            raise InputError(
                f"each {coarse} is within one {fine}, so {fine} is the coarser level; "
                "title and order the columns as in host,block,rack"
            )


def _remarks(titles: Sequence[str], names: Mapping[_Path, str]) -> Iterator[str]:
    for title, level in zip(reversed(titles), TOPOLOGY_LEVELS, strict=False):
        if title != level:
            yield f"the column {title} is the level {level}"
    if any(name != domain[-1] for domain, name in names.items()):
        yield "where several domains have one name, the names of those above them are put in front"
    spellings = defaultdict[_Path, list[str]](list)
    for *parents, last in sorted(names):
        spellings[*parents, unicodedata.normalize("NFKC", last).casefold().strip(".*_ ")].append(shown(last))
    if alike := [" and ".join(each) for each in spellings.values() if len(each) > 1]:
        yield f"kept apart, although they may be one domain that is spelt two ways: {listed(alike, 20)}"
