"""Tells a Volcano PodGroup why its gang waits, where Volcano's users look for that."""

import logging

from huddle_operator import clock
from huddle_operator.api.gang import GangStatus
from huddle_operator.api.values import rfc3339
from huddle_operator.control.leader import Leader
from huddle_operator.control.sources import Source
from huddle_operator.gangs.state import GangState
from huddle_operator.kube.client import ApiError
from huddle_operator.raw import dig
from huddle_operator.read.workloads.podgroups import VOLCANO, volcano_group

log = logging.getLogger(__name__)

_OURS = "huddle"


async def tell(leader: Leader, gang_state: GangState, status: GangStatus) -> None:
    resource = leader.watches.resource(Source(VOLCANO))
    name = volcano_group(gang_state.pods[0].raw or {}) if resource and gang_state.pods else ""
    group = leader.cache.store.get(VOLCANO, gang_state.id.namespace, name)
    shadow = leader.cache.shadow or (gang_state.applied and gang_state.applied.policy.shadow)
    if not resource or not group or shadow:
        return
    before = dig(group, "status", "conditions") or []
    conditions = [each for each in before if each.get("transitionID") != _OURS]
    if status.phase == "Waiting":
        conditions = [each for each in conditions if each.get("type") != "Unschedulable"]
        fields = {
            "type": "Unschedulable",
            "status": "True",
            "reason": "NotEnoughResources",
            "transitionID": _OURS,
        }
        conditions.append(fields | {"message": status.message, "lastTransitionTime": rfc3339(clock.now())})
    elif status.phase == "Forming":
        return
    try:
        if conditions != before or status.phase == "Placed":
            await leader.kube.patch(
                resource, gang_state.id.namespace, name, {"status": {"conditions": conditions}}
            )
    except ApiError as error:
        log.warning("cannot write to the PodGroup %s: %s", name, error)
