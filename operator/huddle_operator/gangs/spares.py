"""Limits a gang's spare nodes to those that its namespace's quotas could fill.

A spare counts as the pods of the gang that it has room for. Spares get only the quota that is left once
every gang has room for its absent pods, so they never make a gang wait.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from huddle_operator.gangs.allowances import QUOTA_LAG_SECONDS, SPARES, Request
from huddle_operator.gangs.inputs import Inputs
from huddle_operator.raw import Json
from huddle_operator.read.quotas import usage_of
from huddle_placement.model.cluster import Cluster
from huddle_placement.model.gang import Gang

_LAST = 2  # the order of any request for absent pods begins with less


def with_allowed_spares(
    inputs: Inputs, gang: Gang, specs: Sequence[Json], kept: int, now: float
) -> tuple[Gang, float]:
    """Return the gang with only as many spares as it may have, and the time at which to ask again.

    `specs` are its pods', by rank. The `kept` spares that it has now outlast a short lack of quota. A quota
    still counts a pod that has just failed, and that is when a spare is needed.
    """
    if not (wanted := min(gang.spares, len(gang.pods))):
        inputs.allowances.forget(gang.key + SPARES)
        return gang, math.inf
    rank = next(rank for rank, pod in enumerate(gang.pods) if pod.shape is gang.largest_shape)
    each = _pods_a_node(inputs.cluster, gang)
    order = (_LAST, not any(pod.node for pod in gang.pods), -gang.priority, gang.created, gang.key)
    usage = usage_of(specs[rank])
    present = sum(pod.exists and pod.shape is gang.largest_shape for pod in gang.pods)
    request = Request(order, ((usage, wanted * each),), (), whole=False, present=((usage, present),))
    share, short_since = inputs.allowances.share(gang.key + SPARES, request, now)
    allowed, until = share.pods[0] // each, short_since + QUOTA_LAG_SECONDS
    if inputs.live and allowed < kept and now < until:
        return replace(gang, spares=min(kept, wanted)), until
    return replace(gang, spares=allowed), math.inf


def _pods_a_node(cluster: Cluster, gang: Gang) -> int:
    """Return how many of the gang's largest pods one node could take."""
    room_for = np.full(len(cluster), 1 if gang.one_per_node else len(gang.pods))
    for name, amount in gang.largest_shape.requests:
        room_for = np.minimum(room_for, cluster.allocatable(name) // amount)
    return int(room_for.max(initial=1))
