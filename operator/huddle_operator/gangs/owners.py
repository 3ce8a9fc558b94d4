"""Works out which object owns a gang, and which workload its user knows it by."""

from huddle_operator.gangs.membership import Membership
from huddle_operator.gangs.state import GangState
from huddle_operator.raw import Json
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.workloads.base import Owner, owner_of

#: The user makes one of these, and it makes the object that owns the pods.
_WRAPPERS = ("TrainJob", "RayJob", "RayService", "SparkApplication")


def set_owner(state: GangState, membership: Membership) -> None:
    """Fill in the state's owner, and correct the name of its workload. The expected pods must have been read."""
    owner = membership.expected_pods.owner
    state.owner = owner or _common_owner(membership.ours)
    if owner and (above := owner_of(owner)) and above.kind in _WRAPPERS:
        state.workload = above.kind, above.name
    elif owner and state.id.kind == "Pod" and not membership.ours:
        state.workload = owner["kind"], owner["metadata"]["name"]


def has_replaced(obj: Json, earlier: Owner) -> bool:
    """Return whether the workload is a new one with the name of an earlier one."""
    meta = obj["metadata"]
    same_name = (obj["kind"], meta["name"]) == (earlier.kind, earlier.name)
    return same_name and (meta.get("uid") or earlier.uid) != (earlier.uid or meta.get("uid"))


def _common_owner(pods: list[PodRecord]) -> Json | None:
    """Return the controller that all the pods share, as an object with just a name and a UID."""
    owners = {pod.owner for pod in pods}
    if len(owners) != 1 or (owner := owners.pop()) is None:
        return None
    return {
        "apiVersion": owner.api_version,
        "kind": owner.kind,
        "metadata": {"name": owner.name, "uid": owner.uid},
    }
