"""How far the rows and columns of a gang with `pipeline-size` are spread."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from huddle_operator.raw import Json
from huddle_operator.report.wording import spread_words
from huddle_placement.model.cluster import Cluster, Level
from huddle_placement.model.gang import Gang


class PipelineSpread(NamedTuple):
    """By level: the most domains that any one pipeline touches, and any one data-parallel group."""

    levels: Sequence[Level]
    pipeline: Sequence[int]
    data_parallel: Sequence[int]

    def words(self) -> str:
        return (
            f"the worst pipeline spans {spread_words(self.levels, self.pipeline)}; "
            f"the worst data-parallel group spans {spread_words(self.levels, self.data_parallel)}"
        )

    def json(self) -> Json:
        labels = [level.label for level in self.levels]
        return {
            "pipeline": dict(zip(labels, self.pipeline, strict=True)),
            "dataParallel": dict(zip(labels, self.data_parallel, strict=True)),
        }


def pipeline_spread(cluster: Cluster, gang: Gang, nodes: Sequence[str]) -> PipelineSpread | None:
    """Return the spread on these nodes, which are by rank. Return None unless the gang is whole and has pipelines."""
    if not (width := gang.pipeline_size) or len(nodes) != len(gang.pods):
        return None
    tree = cluster.tree(gang.policy.levels)

    def worst(groups: Iterable[Sequence[str]]) -> list[int]:
        rows = ([cluster.index[node] for node in group if node in cluster.index] for group in groups)
        spreads = (tree.spread(np.array(each, np.int64)) for each in rows)
        return [max(counts) for counts in zip(*spreads, strict=True)]

    return PipelineSpread(
        tree.levels,
        worst(nodes[first : first + width] for first in range(0, len(nodes), width)),
        worst(nodes[position::width] for position in range(width)),
    )
