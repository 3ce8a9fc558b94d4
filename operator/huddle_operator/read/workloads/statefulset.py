"""StatefulSet. By default it makes each pod only when the one before is ready."""

import sys
from collections.abc import Sequence

from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads.base import (
    ExpectedPods,
    GangId,
    Lookup,
    Member,
    Owner,
    ResourceKind,
    Role,
    current,
    number,
)

STATEFUL_SET = ResourceKind("apps", "StatefulSet", "statefulsets")


def member(pod: Json, owner: Owner | None) -> Member | None:
    ordinal = pod["metadata"]["name"].rpartition("-")[2]
    if owner is None or (owner.group, owner.kind) != STATEFUL_SET[:2] or not ordinal.isdigit():
        return None
    gang = GangId(pod["metadata"]["namespace"], "StatefulSet", owner.name, owner.uid)
    return Member(gang, sys.modules[__name__], index=int(ordinal))


def expected_pods(gang: GangId, pods: Sequence[Json], lookup: Lookup) -> ExpectedPods:
    if (obj := current(lookup, STATEFUL_SET, gang.workload, gang.run)) is None:
        return ExpectedPods()
    first = number(obj, "spec", "ordinals", "start", default=0)
    indices = range(first, first + number(obj, "spec", "replicas", default=1))
    role = Role("", indices, dig(obj, "spec", "template"), first=first)
    return ExpectedPods([role], owner=obj, staged=dig(obj, "spec", "podManagementPolicy") != "Parallel")


def claim_volumes(obj: Json, index: int) -> list[Json]:
    """Return the volumes that the controller will add to the pod with this ordinal."""
    templates = dig(obj, "spec", "volumeClaimTemplates") or () if obj.get("kind") == "StatefulSet" else ()
    claims = (f"{each['metadata']['name']}-{obj['metadata']['name']}-{index}" for each in templates)
    return [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]
