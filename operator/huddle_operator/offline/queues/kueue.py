"""Kueue's ClusterQueues and Cohorts as Teams. ResourceFlavors give the nodes, and LocalQueues the namespaces."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from fractions import Fraction

from pydantic import AliasChoices, Field

from huddle_operator.api import names
from huddle_operator.api.selectors import Expression, LabelSelector
from huddle_operator.errors import within
from huddle_operator.offline import schema
from huddle_operator.offline.queues.draft import EVERYWHERE, Draft, Pool, Quantity, Spec, ancestors, name_of
from huddle_operator.raw import Json, describe, group_of

GROUP = "kueue.x-k8s.io"
#: What the API server fills in. These are not worth a remark.
_DEFAULTS = {
    "queueingStrategy": ["BestEffortFIFO"],
    "stopPolicy": ["None"],
    "borrowWithinCohort": [{"policy": "Never"}],
    "whenCanBorrow": ["Borrow", "MayStopSearch"],
    "whenCanPreempt": ["TryNextFlavor"],
}


class _Resource(Spec):
    name: str
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class _FlavorQuotas(Spec):
    name: str
    resources: list[_Resource]


class _Group(Spec):
    covered_resources: list[str] = Field(default_factory=list)
    flavors: list[_FlavorQuotas]


class _FairSharing(Spec):
    weight: Quantity = Fraction(1)


class _Preemption(Spec):
    reclaim_within_cohort: str = "Never"
    within_cluster_queue: str = "Never"


class _Queue(Spec):
    """A ClusterQueue or a Cohort, in v1beta2 or earlier."""

    parent: str | None = Field(
        None, validation_alias=AliasChoices("cohortName", "cohort", "parentName", "parent")
    )
    resource_groups: list[_Group] | None = None
    namespace_selector: LabelSelector | None = None
    fair_sharing: _FairSharing | None = None
    preemption: _Preemption | None = None
    flavor_fungibility: Spec | None = None


class _Flavor(Spec):
    node_labels: dict[str, str] | None = None


class _LocalQueue(Spec):
    cluster_queue: str


@dataclass(slots=True)
class _Quotas:
    """By flavor and resource."""

    nominal: dict[tuple[str, str], Fraction] = field(default_factory=lambda: defaultdict(Fraction))
    borrowing: dict[tuple[str, str], Fraction] = field(default_factory=dict)


def drafts(objects: Sequence[Json], remarks: list[tuple[str, str]]) -> list[Draft]:
    """Return the Teams. What is lost from objects that make no Team is added to `remarks`, with each object."""
    kinds = defaultdict[str, list[Json]](list)
    for obj in objects:
        kinds[obj["kind"] if group_of(obj) == GROUP else ""].append(obj)
    queues = {name_of(obj): _Queue.of(obj) for obj in kinds["ClusterQueue"]}
    cohorts = {name_of(obj): _Queue.of(obj) for obj in kinds["Cohort"]}
    parents = (spec.parent for spec in (*queues.values(), *cohorts.values()))
    # A Cohort object is optional.
    cohorts |= {name: _Queue() for name in parents if name and name not in cohorts}
    renamed = {name: f"{name}-cohort" if name in queues else name for name in cohorts}
    teams = [
        *((_draft(f"Cohort {name}", renamed[name], spec, renamed), spec) for name, spec in cohorts.items()),
        *((_draft(f"ClusterQueue {name}", name, spec, renamed), spec) for name, spec in queues.items()),
    ]
    pools = {}
    for obj in kinds["ResourceFlavor"]:
        pools[name_of(obj)] = frozenset(((flavor := _Flavor.of(obj)).node_labels or {}).items())
        remarks += [(describe(obj), remark) for remark in flavor.unread()]
    _add_quotas(teams, pools)
    users = _users(kinds["LocalQueue"], {d.name: d for d, _ in teams[len(cohorts) :]}, remarks)
    labels = {name_of(obj): _labels_of(obj) for obj in objects if obj["kind"] == "Namespace"}
    for draft, spec in teams[len(cohorts) :]:
        _add_namespaces(
            draft, spec.namespace_selector, users[draft.name] if kinds["LocalQueue"] else None, labels
        )
        draft.remarks += _preemption_remarks(spec)
        if draft.guarantee and all(pool for pool, _ in draft.guarantee):
            draft.remarks.append(
                "its jobs are not kept to its flavors' nodes; give them a nodeSelector if they must be"
            )
    return [draft for draft, _ in teams]


def _labels_of(namespace: Json) -> Json:
    with within(describe(namespace)):
        schema.check(namespace)
    return namespace["metadata"].get("labels") or {}


def _draft(origin: str, name: str, spec: _Queue, cohorts: Mapping[str, str]) -> Draft:
    weight = float(spec.fair_sharing.weight) if spec.fair_sharing else 1.0
    return Draft(origin, name, cohorts.get(spec.parent or "", ""), weight, remarks=spec.unread(_DEFAULTS))


def _preemption_remarks(spec: _Queue) -> list[str]:
    rules, remarks = spec.preemption or _Preemption(), []
    if spec.parent and rules.reclaim_within_cohort != "Any":
        remarks.append(
            f"reclaimWithinCohort: {rules.reclaim_within_cohort} is not carried over; a Team takes its guarantee "
            "back from any borrower"
        )
    if rules.within_cluster_queue != "Never":
        remarks.append("withinClusterQueue is not carried over; set preemption: true in a PlacementPolicy")
    return remarks


def _add_quotas(teams: Sequence[tuple[Draft, _Queue]], pools: Mapping[str, Pool]) -> None:
    """A Cohort's own quota adds to its children's. Nothing can be borrowed from outside the topmost."""
    by_name = {draft.name: draft for draft, _ in teams}
    quotas = {name: _Quotas() for name in by_name}
    for draft, spec in teams:
        above = ancestors(draft, by_name)
        for flavor in (flavor for group in spec.resource_groups or () for flavor in group.flavors):
            if flavor.name not in pools:
                draft.remarks.append(
                    f"the ResourceFlavor {flavor.name} is not in the input, so it stands for all nodes"
                )
            for resource in flavor.resources:
                for each in (draft, *above):
                    quotas[each.name].nominal[flavor.name, resource.name] += resource.nominal_quota
                if resource.borrowing_limit is not None:
                    quotas[draft.name].borrowing[flavor.name, resource.name] = resource.borrowing_limit
                if resource.lending_limit is not None:
                    draft.remarks.append(
                        "lendingLimit is not carried over; a Team lends all of its idle guarantee"
                    )
    for draft, _ in teams:
        _set_amounts(draft, quotas[draft.name], pools)


def _set_amounts(draft: Draft, quotas: _Quotas, pools: Mapping[str, Pool]) -> None:
    placed = [(pools.get(key[0], EVERYWHERE), key) for key in quotas.nominal]
    for pool, (_, resource) in placed:
        same = [key for other, key in placed if other == pool and key[1] == resource]
        draft.guarantee[pool, resource] = sum((quotas.nominal[key] for key in same), Fraction())
        # A limit also counts the flavors that lie within the pool.
        inside = [key for other, key in placed if other >= pool and key[1] == resource]
        if not draft.parent or all(key in quotas.borrowing for key in inside):
            most = (quotas.nominal[key] + (quotas.borrowing[key] if draft.parent else 0) for key in inside)
            draft.limit[pool, resource] = sum(most, Fraction())


def _users(
    local_queues: Sequence[Json], queues: Mapping[str, Draft], remarks: list[tuple[str, str]]
) -> dict[str, set[str]]:
    """Return the namespaces that have a LocalQueue for each ClusterQueue.

    Where a namespace has several ClusterQueues, the names of its LocalQueues become their aliases.
    """
    users, choices = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    found = [
        (obj, _LocalQueue.of(obj), str(obj["metadata"].get("namespace") or "default")) for obj in local_queues
    ]
    for obj, spec, namespace in found:
        remarks += [(describe(obj), remark) for remark in spec.unread(_DEFAULTS)]
        if spec.cluster_queue in queues:
            users[spec.cluster_queue].add(namespace)
            choices[namespace].add(spec.cluster_queue)
        else:
            remarks.append((describe(obj), f"the ClusterQueue {spec.cluster_queue} is not in the input"))
    for obj, spec, namespace in found:
        name, queue = name_of(obj), spec.cluster_queue
        if len(choices[namespace]) < 2 or name == queue or queue not in queues:
            continue
        if name in choices[namespace]:
            remarks.append(
                (describe(obj), f"its name is another Team's, so annotate its jobs {names.TEAM}: {queue}")
            )
        else:
            queues[queue].aliases.add(f"{namespace}/{name}")
        if name == "default":
            remarks.append(
                (describe(obj), "jobs that name no queue go to the namespace's oldest Team instead")
            )
    return users


def _add_namespaces(
    draft: Draft,
    selector: LabelSelector | None,
    users: Set[str] | None,
    labels: Mapping[str, Json],
) -> None:
    """A namespace needs both a LocalQueue and the selector. `users` is None if the input has no LocalQueue at all."""
    if selector is None:
        return
    tested = {requirement.key for requirement in selector.compile()}
    if not users:
        draft.selector = _as_written(selector) if tested or users is None else None
    elif tested <= {names.NAMESPACE_NAME} or users <= labels.keys():
        draft.namespaces = {
            name
            for name in users
            if selector.matches({**(labels.get(name) or {}), names.NAMESPACE_NAME: name})
        }
    else:
        tests = [
            *selector.match_expressions,
            Expression(key=names.NAMESPACE_NAME, operator="In", values=sorted(users)),
        ]
        draft.selector = _as_written(selector.model_copy(update={"match_expressions": tests}))


def _as_written(selector: LabelSelector) -> Json:
    return selector.model_dump(by_alias=True, exclude_defaults=True)
