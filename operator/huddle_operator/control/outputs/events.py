"""Kubernetes Events. Losing one is no reason to stop."""

import logging
import time

from huddle_operator.api.values import rfc3339
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import EVENTS
from huddle_operator.raw import Json

log = logging.getLogger(__name__)


async def post(kube: Kube, about: Json, mark: str, reason: str, message: str, *, warning: bool) -> None:
    """`mark` tells this Event from the object's others, so that a retry makes no second one."""
    meta, now = about["metadata"], rfc3339(time.time())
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
        if error.status != 409:
            log.warning("cannot post an Event: %s", error)
