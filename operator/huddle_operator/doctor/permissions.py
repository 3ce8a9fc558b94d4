"""Asks the API server what the operator's ServiceAccount may do, and what the user may."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import product
from typing import NamedTuple

from huddle_operator.api import names
from huddle_operator.doctor.findings import REINSTALL, Finding, ok, problem, warning
from huddle_operator.doctor.site import Site, shipped
from huddle_operator.kube.client import Kube
from huddle_operator.kube.resources import Resource
from huddle_operator.raw import Json
from huddle_operator.words import listed

_REVIEWS = Resource("authorization.k8s.io", "v1", "subjectaccessreviews", "SubjectAccessReview")
_OWN_REVIEWS = Resource("authorization.k8s.io", "v1", "selfsubjectaccessreviews", "SelfSubjectAccessReview")
_OPERATOR = {
    "user": f"system:serviceaccount:{names.SYSTEM_NAMESPACE}:huddle",
    "groups": [
        "system:serviceaccounts",
        f"system:serviceaccounts:{names.SYSTEM_NAMESPACE}",
        "system:authenticated",
    ],
}
_REVIEWS_AT_ONCE = 16


class Right(NamedTuple):
    verb: str
    group: str
    resource: str  # with any subresource, as in `pods/eviction`
    namespace: str = ""  # empty for all
    name: str = ""


_TO_INSTALL = (
    Right("create", "apiextensions.k8s.io", "customresourcedefinitions"),
    Right("create", "rbac.authorization.k8s.io", "clusterroles"),
    Right("create", "rbac.authorization.k8s.io", "clusterrolebindings"),
    Right("create", "admissionregistration.k8s.io", "validatingadmissionpolicies"),
    Right("create", "apps", "deployments", names.SYSTEM_NAMESPACE),
)


async def of_operator(site: Site) -> AsyncIterator[Finding]:
    """Check each right that this release's roles give, however the cluster grants it."""
    if lacking := await _lacking(site.kube, list(_operator_rights()), _OPERATOR):
        yield problem(f"The operator's ServiceAccount may not {_in_words(lacking)}.", REINSTALL)
    yield ok("The operator's ServiceAccount has every right that it needs.")


async def of_user(site: Site) -> AsyncIterator[Finding]:
    """Say which commands the user cannot use. The cluster is no worse for that, so these are warnings."""
    here, admin = site.namespace, "Ask an administrator for those rights, if you need them."
    if await site.is_installed():
        purposes = {
            f"run `huddle explain` in {here}": (
                [Right("list", "", "pods", here), Right("list", names.GROUP, "gangs", here)],
                f"Ask for the role `view` in {here}, or name your own namespace with -n.",
            )
        }
    else:
        purposes = {
            "install Huddle": (list(_TO_INSTALL), "Ask an administrator of the cluster to install it.")
        }
    purposes["run `huddle top`"] = [Right("list", "", "nodes"), Right("list", "", "pods")], admin
    purposes[f"run `huddle release` in {here}"] = [Right("patch", "", "pods", here)], admin
    for purpose, (rights, remedy) in purposes.items():
        if lacking := await _lacking(site.kube, rights):
            yield warning(f"You cannot {purpose}, as you may not {_in_words(lacking)}.", remedy)
    *first, last = purposes
    yield ok(f"You can {', '.join(first)}, and {last}.")


def _operator_rights() -> Iterator[Right]:
    for role in shipped("rbac.yaml"):
        namespace = role["metadata"].get("namespace", "")
        for rule in role.get("rules", ()):
            parts = (
                rule["verbs"],
                rule["apiGroups"],
                rule["resources"],
                [namespace],
                rule.get("resourceNames", [""]),
            )
            yield from map(Right._make, product(*parts))


async def _lacking(kube: Kube, rights: list[Right], subject: Json | None = None) -> list[Right]:
    """Return the rights that the subject does not have. With no subject, ask about the user."""
    slots = asyncio.Semaphore(_REVIEWS_AT_ONCE)

    async def has(right: Right) -> bool:
        resource, _, subresource = right.resource.partition("/")
        attributes = right._asdict() | {"resource": resource, "subresource": subresource}
        review = {"metadata": {}, "spec": {"resourceAttributes": attributes, **(subject or {})}}
        async with slots:
            reply = await kube.create(_REVIEWS if subject else _OWN_REVIEWS, review)
        return bool(reply["status"]["allowed"])

    # The first goes alone, so that a user who may not ask is refused once.
    answers = [await has(rights[0]), *await asyncio.gather(*map(has, rights[1:]))]
    return [right for right, allowed in zip(rights, answers, strict=True) if not allowed]


def _in_words(rights: Iterable[Right]) -> str:
    """Return words such as `list/watch teams.huddle.dev, create leases.coordination.k8s.io in huddle-system`."""
    verbs: defaultdict[str, list[str]] = defaultdict(list)
    for right in rights:
        what = f"{right.resource}.{right.group}".rstrip(".") + (f" {right.name}" if right.name else "")
        verbs[what + (f" in {right.namespace}" if right.namespace else "")].append(right.verb)
    return listed([f"{'/'.join(its)} {what}" for what, its in verbs.items()], 5)
