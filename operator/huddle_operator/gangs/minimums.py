"""Checks a gang against the least numbers of pods that its PodGroups ask for."""

from collections.abc import Sequence

from huddle_operator.api import names
from huddle_operator.gangs.seats import is_live
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.workloads.base import Role
from huddle_operator.read.workloads.podgroups import Demand
from huddle_operator.words import counted


def shortfall(demands: Sequence[Demand], roles: Sequence[Role], members: Sequence[PodRecord]) -> str:
    """Return a sentence about the first minimum that neither the pods nor their workloads meet, if any."""
    pods = [pod.json for pod in members if is_live(pod, ())] if demands else []
    for demand in (each for each in demands if each.least):
        counting = [role for role in roles if not demand.key or _is_about(demand, role)]
        expected = sum((role.completions or role.size) * role.times for role in counting)
        have = max(expected, sum(map(demand.selects, pods)) if demand.key else len(pods))
        if have >= demand.least:
            continue
        if demand.key:
            return (
                f"{demand.source} needs {counted(demand.least, 'pod')} of {demand.values[0]}, and has {have}"
            )
        hint = f", but its workload makes {have}; to start several workloads together, give them one {names.GANG}"
        return f"{demand.source} needs {counted(demand.least, 'pod')}{hint if roles else f', and has {have}'}"
    return ""


def _is_about(demand: Demand, role: Role) -> bool:
    return role.name.rpartition(" ")[2] in demand.values or demand.selects(role.template or {})
