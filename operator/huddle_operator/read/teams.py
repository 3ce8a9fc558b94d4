"""Reads Team resources, and the team that a job asks for."""

from collections.abc import Iterable, Mapping

from huddle_operator.api import values
from huddle_operator.api.team import Quantity, QuotaSpec
from huddle_operator.api.team import Team as TeamModel
from huddle_operator.errors import InputError
from huddle_operator.raw import Json, dig, group_of
from huddle_operator.read.levels import find_level
from huddle_operator.read.selectors import Namespaces
from huddle_operator.read.workloads.base import mark
from huddle_placement.model.cluster import Level
from huddle_placement.model.selectors import matches
from huddle_placement.model.teams import Domain, Quota, Team, unit

#: How a job names its queue in Kueue, KAI and Volcano.
_QUEUE_KEYS = (
    "kueue.x-k8s.io/queue-name",
    "kueue.x-k8s.io/local-queue-name",
    "kai.scheduler/queue",
    "runai/queue",
    "scheduling.volcano.sh/queue-name",
    "volcano.sh/queue-name",
)


def queue_named_by(owner: Json | None, pods: Iterable[Json]) -> str:
    """Return the queue that a workload or its pods name for another scheduler, or ""."""
    if (
        owner
        and group_of(owner).endswith("volcano.sh")
        and isinstance(name := dig(owner, "spec", "queue"), str)
    ):
        return name
    return next((name for obj in (owner or {}, *pods) for key in _QUEUE_KEYS if (name := mark(obj, key))), "")


def queue_in(labels: Mapping[str, str]) -> str:
    """Return the queue that a pod's labels name for another scheduler, or an empty string."""
    if labels.keys().isdisjoint(_QUEUE_KEYS):
        return ""
    return queue_named_by(None, [{"metadata": {"labels": labels}}])


def team_of(model: TeamModel, namespaces: Namespaces, levels: tuple[Level, ...]) -> tuple[Team, list[str]]:
    """Return the team, and a sentence for each level of its `domains` that the cluster lacks."""
    spec, unknown = model.spec, list[str]()
    chosen = list(spec.namespaces)
    if spec.namespace_selector:
        selector = spec.namespace_selector.compile()
        chosen += [name for name, labels in namespaces.items() if matches(selector, labels)]
    team = Team(
        model.name,
        tuple(sorted(set(chosen))),
        spec.parent or "",
        spec.weight,
        values.duration(spec.min_run_time or "0"),
        tuple(
            _quota(quota, f"spec.quotas[{i}].domains", levels, unknown) for i, quota in enumerate(spec.quotas)
        ),
        tuple(Domain(domain.name, tuple(domain.nodes)) for domain in model.status.domains),
        aliases=tuple(spec.aliases),
    )
    return team, unknown


def _quota(spec: QuotaSpec, field: str, levels: tuple[Level, ...], unknown: list[str]) -> Quota:
    domains = {}
    for word, count in spec.domains.items():
        try:
            domains[find_level(levels, word, field)] = count
        except InputError as error:
            unknown.append(str(error))
    guarantee = {name: amount for name, amount in _amounts(spec.guarantee).items() if amount}
    return Quota(
        spec.node_selector.compile() if spec.node_selector else (), guarantee, _amounts(spec.limit), domains
    )


def _amounts(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    return {name: values.quantity(value, unit(name)) for name, value in quantities.items()}
