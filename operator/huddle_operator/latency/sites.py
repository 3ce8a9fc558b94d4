"""Turns measured times into a matrix of places. A place is a site, or a node if the map has no `siteLabel`."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from statistics import median_high

import numpy as np

from huddle_operator.errors import HuddleError
from huddle_operator.files.matrices import UNKNOWN, Matrix
from huddle_operator.latency.stored import MAX_NAMES, Stored

#: Each node's labels and addresses, by name.
Nodes = Mapping[str, tuple[Mapping[str, str], Collection[str]]]


class SourceError(HuddleError):
    """A source gave no usable data this time."""


@dataclass(frozen=True, slots=True)
class Measurement:
    heard: frozenset[str]  # the places that reported, even if they reached nobody
    times: list[tuple[str, str, int]]  # from one place to another, in microseconds


def places_of(nodes: Nodes, site_label: str | None) -> dict[str, str]:
    """Return each node's place. A node that lacks the label is left out."""
    if site_label is None:
        return {name: name for name in nodes}
    return {name: labels[site_label] for name, (labels, _) in nodes.items() if labels.get(site_label)}


def aggregate(
    measurement: Measurement, places: Mapping[str, str], site_label: str | None, kept: Stored | None, now: int
) -> Stored:
    """Build the matrix from the median of each pair's times. A place that did not report keeps its `kept` row."""
    samples = defaultdict(list)
    for source, target, micros in measurement.times:
        samples[source, target].append(micros)
    sizes = Counter(places.values())
    silent = _rows_of(kept, sizes.keys() - measurement.heard)
    names = sorted({place for pair in samples for place in pair} | measurement.heard | silent.keys())
    if len(names) > MAX_NAMES:
        raise SourceError(
            f"{len(names):,} places are over the limit of {MAX_NAMES:,}; set a coarser siteLabel"
        )
    index = {name: at for at, name in enumerate(names)}
    matrix = np.full((len(names), len(names)), UNKNOWN, np.int64)
    measured = [now if name in measurement.heard else 0 for name in names]
    if kept:
        shared = [(index[name], old) for old, name in enumerate(kept.matrix.names) if name in index]
        new_columns, old_columns = [new for new, _ in shared], [old for _, old in shared]
        for name, row in silent.items():
            matrix[index[name], new_columns] = kept.matrix.micros[row, old_columns]
            measured[index[name]] = kept.measured[row]
    for (source, target), values in samples.items():
        matrix[index[source], index[target]] = median_high(values)
    for name, at in index.items():
        if sizes[name] == 1:
            matrix[at, at] = 0
    return Stored(Matrix(tuple(names), matrix), site_label, tuple(measured))


def _rows_of(kept: Stored | None, wanted: Collection[str]) -> dict[str, int]:
    if kept is None:
        return {}
    return {name: row for row, name in enumerate(kept.matrix.names) if name in wanted and kept.measured[row]}


def coverage(matrix: Matrix, places: Iterable[str]) -> tuple[int, list[str]]:
    """Return the percentage of pairs that are known in both directions, and the places in no such pair."""
    wanted = set(places)
    rows = [row for row, name in enumerate(matrix.names) if name in wanted]
    if len(wanted) < 2:
        return (100, []) if rows else (0, sorted(wanted))
    known = (matrix.micros != UNKNOWN)[np.ix_(rows, rows)]
    known = (known & known.T) & ~np.eye(len(rows), dtype=bool)
    linked = {matrix.names[row] for row, any_known in zip(rows, known.any(axis=1), strict=True) if any_known}
    return 100 * int(known.sum()) // (len(wanted) * (len(wanted) - 1)), sorted(wanted - linked)
