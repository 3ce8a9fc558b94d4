"""RayCluster, and so RayJob and RayService, which make one. A RayJob's submitter is a Job, and a gang of its own."""

import math
import sys
from collections.abc import Sequence

from huddle_operator.api import values
from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads.base import (
    ExpectedPods,
    GangId,
    Lookup,
    Member,
    Owner,
    ResourceKind,
    Role,
    mark,
    number,
    owner_of,
)

RAY_CLUSTER = ResourceKind("ray.io", "RayCluster", "rayclusters")
RAY_JOB = ResourceKind("ray.io", "RayJob", "rayjobs")
REPLICA = "ray.io/worker-group-replica-index"  # the hosts of one replica share this label
_HEAD = "head"


def member(pod: Json, owner: Owner | None) -> Member | None:
    name, node_type = mark(pod, "ray.io/cluster"), mark(pod, "ray.io/node-type")
    if not name or node_type not in (_HEAD, "worker"):
        return None
    gang = GangId(pod["metadata"]["namespace"], "RayCluster", name, owner.uid if owner else "")
    if node_type == _HEAD:
        return Member(gang, sys.modules[__name__], _HEAD, 0)
    return Member(gang, sys.modules[__name__], f"{mark(pod, 'ray.io/group')}-worker")  # replicas come and go


def expected_pods(gang: GangId, pods: Sequence[Json], lookup: Lookup) -> ExpectedPods:
    if (obj := lookup(RAY_CLUSTER, gang.workload)) is None:
        return ExpectedPods()
    roles = [Role(_HEAD, [0], dig(obj, "spec", "headGroupSpec", "template"))]
    for group in dig(obj, "spec", "workerGroupSpecs") or ():
        replicas = max(number(group, "replicas", default=0), number(group, "minReplicas", default=0))
        replicas = (
            0 if group.get("suspend") else min(replicas, number(group, "maxReplicas", default=replicas))
        )
        hosts, fewest = number(group, "numOfHosts", default=1), number(group, "minReplicas", default=0)
        # The API server fills in 0, so that is the owner's choice only with Ray's autoscaler.
        least = fewest * hosts if fewest or dig(obj, "spec", "enableInTreeAutoscaling") else None
        name, template = f"{group['groupName']}-worker", group.get("template")
        roles.append(Role(name, range(replicas * hosts), template, numbered=False, least=least, hosts=hosts))
    return ExpectedPods(roles, owner=obj, since=_submitted(obj, lookup))


def _submitted(cluster: Json, lookup: Lookup) -> float:
    """Return when the cluster's RayJob was created. A RayJob makes a new cluster each time it is resumed."""
    owner = owner_of(cluster)
    job = lookup(RAY_JOB, owner.name) if owner and owner[:2] == RAY_JOB[:2] else None
    created = dig(job, "metadata", "creationTimestamp")
    is_its_own = owner and dig(job, "metadata", "uid") == owner.uid
    return values.timestamp_or(created, math.inf) if is_its_own else math.inf
