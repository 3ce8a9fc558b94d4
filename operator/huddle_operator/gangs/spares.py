"""Limits a gang's spare nodes to those that its namespace's quotas could fill.

A spare counts as the pods of the gang that it has room for. Spares get only the quota that is left once
every gang has room for its absent pods, so they never make a gang wait.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from huddle_operator.gangs.allowances import SPARES, Request
from huddle_operator.gangs.inputs import Inputs
from huddle_operator.raw import Json
from huddle_operator.read.quotas import usage_of
from huddle_placement.model.cluster import Cluster
from huddle_placement.model.gang import Gang

_LAST = 2  # the order of any request for absent pods begins with less


def with_allowed_spares(inputs: Inputs, gang: Gang, specs: Sequence[Json], now: float) -> Gang:
    """Return the gang with only as many spares as it may have. `specs` are its pods', by rank."""
    if not (wanted := min(gang.spares, len(gang.pods))):
        inputs.allowances.forget(gang.key + SPARES)
        return gang
    rank = next(rank for rank, pod in enumerate(gang.pods) if pod.shape is gang.largest_shape)
    each = _pods_a_node(inputs.cluster, gang)
    order = (_LAST, not any(pod.node for pod in gang.pods), -gang.priority, gang.created, gang.key)
    request = Request(order, ((usage_of(specs[rank]), wanted * each),), (), whole=False)
    share, _ = inputs.allowances.share(gang.key + SPARES, request, now)
    return replace(gang, spares=share.pods[0] // each)


def _pods_a_node(cluster: Cluster, gang: Gang) -> int:
    """Return how many of the gang's largest pods one node could take."""
    room_for = np.full(len(cluster), 1 if gang.one_per_node else len(gang.pods))
    for name, amount in gang.largest_shape.requests:
        room_for = np.minimum(room_for, cluster.allocatable(name) // amount)
    return int(room_for.max(initial=1))
