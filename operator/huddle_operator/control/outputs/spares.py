"""Records each gang's spare nodes in its Gang."""

from collections.abc import Mapping

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.gangs.records import GangRecord


def record_spares(cache: ClusterCache, spares: Mapping[str, tuple[str, ...]]) -> None:
    """Note the nodes that a pass has chosen, by gang. A gang whose spares change is built and stored again."""
    for key, nodes in spares.items():
        if key in cache.gang_states:
            record = cache.records.setdefault(key, GangRecord())
            if record.status.spares != list(nodes):
                record.update(spares=list(nodes))
                cache.touch(key)
