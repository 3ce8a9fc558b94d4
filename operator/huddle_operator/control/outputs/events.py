"""Kubernetes Events. Losing one is no reason to stop."""

import logging

from huddle_operator import clock
from huddle_operator.api.gang import GangStatus
from huddle_operator.api.values import rfc3339
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import EVENTS
from huddle_operator.raw import Json

log = logging.getLogger(__name__)


def namespace_is_going(error: ApiError) -> bool:
    """Return whether an object could not be created because its namespace is deleted or terminating."""
    return (error.status == 404 and "namespaces" in str(error)) or (
        error.status == 403 and "is being terminated" in str(error)
    )


def is_warning(status: GangStatus) -> bool:
    """Return whether a gang in this state needs someone to act."""
    return status.phase in ("Degraded", "Withdrawn") or status.reason in ("InvalidSpec", "NeverFits")


async def post(kube: Kube, about: Json, mark: str, reason: str, message: str, *, warning: bool) -> None:
    """Post an Event. `mark` is part of its name, so that a retry makes no second Event."""
    meta, now = about["metadata"], rfc3339(clock.now())
    reference = {key: meta[key] for key in ("namespace", "name", "uid")}
    event = {
        "metadata": {"namespace": meta["namespace"], "name": f"{meta['uid']}.{mark}"},
        "involvedObject": {"apiVersion": about["apiVersion"], "kind": about["kind"], **reference},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:1024],
        "source": {"component": "huddle"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await kube.create(EVENTS, event)
    except ApiError as error:
        if error.status != 409 and not namespace_is_going(error):
            log.warning("cannot post an Event: %s", error)
