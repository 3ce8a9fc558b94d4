"""Checks disruption budgets for pods that a suspension is about to delete, as the API server will not."""

import asyncio
from collections.abc import Collection, Sequence

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.errors import InputError
from huddle_operator.gangs.seats import is_live
from huddle_operator.raw import Json, describe, dig
from huddle_operator.read.kinds import BUDGET
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.selectors import label_selector
from huddle_operator.words import counted
from huddle_placement.model.selectors import matches


async def check_budgets(cache: ClusterCache, going: Sequence[PodRecord]) -> None:
    """Raise InputError unless every budget lets all these pods go together.

    A budget's status lags behind its pods. So the pods that stay are counted too, leaving out every pod that
    is terminating or that some gang lists as a victim.
    """
    namespaces = {pod.namespace for pod in going}
    if budgets := [obj for obj in cache.store.all(BUDGET) if obj["metadata"]["namespace"] in namespaces]:
        await asyncio.to_thread(_check, budgets, going, list(cache.pods.values()), set(cache.being_evicted))


def _check(
    budgets: list[Json], going: Sequence[PodRecord], pods: list[PodRecord], victims: Collection[str]
) -> None:
    for budget in budgets:
        if taken := len(_covered(budget, going)):
            staying = sum(is_live(pod, victims) for pod in _covered(budget, pods))
            allowed, desired = (
                dig(budget, "status", key) or 0 for key in ("disruptionsAllowed", "desiredHealthy")
            )
            if taken > allowed or staying < desired:
                raise InputError(
                    f"{describe(budget)} does not let {counted(taken, 'pod')} go, so none was stopped"
                )


def _covered(budget: Json, pods: Sequence[PodRecord]) -> list[PodRecord]:
    namespace, selector = budget["metadata"]["namespace"], label_selector(dig(budget, "spec", "selector"))
    return [pod for pod in pods if pod.namespace == namespace and pod.node and matches(selector, pod.labels)]
