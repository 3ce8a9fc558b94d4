"""The lock annotation by which a device plugin learns which pod the kubelet is admitting."""

from typing import NamedTuple

from huddle_operator.api import values
from huddle_operator.errors import InputError
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import NODES
from huddle_operator.raw import Json, dig


class Lock(NamedTuple):
    """A lock, written as `<time>,<namespace>,<pod>`.

    Other schedulers may leave out the pod. `since` is None if they write the time in an unknown format.
    """

    since: float | None
    namespace: str = ""
    pod: str = ""

    def __str__(self) -> str:
        return f"{values.rfc3339(self.since or 0)},{self.namespace},{self.pod}"


def read(node: Json, key: str) -> Lock | None:
    text = dig(node, "metadata", "annotations", key)
    if text is None:
        return None
    time, *holder = text.split(",")
    try:
        since = values.timestamp(time) if "T" in time else None
    except InputError:
        since = None
    return Lock(since, *holder) if len(holder) == 2 and all(holder) else Lock(since)


async def write(kube: Kube, node: Json, key: str, lock: Lock | None) -> bool:
    """Set the lock, or remove it if `lock` is None. Return False if the node has changed since it was read."""
    meta = node["metadata"]
    patch = {"resourceVersion": meta["resourceVersion"], "annotations": {key: lock and str(lock)}}
    try:
        await kube.patch(NODES, None, meta["name"], {"metadata": patch})
    except ApiError as error:
        if error.status not in (404, 409):
            raise
        return False
    return True
