"""Finds which version of a kind the server offers."""

from collections.abc import AsyncIterator

from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import Resource
from huddle_operator.raw import Json, has_condition

NO_CRDS = "Huddle's CRDs are not installed; run `kubectl apply -k manifests`"
GroupKindPlural = tuple[str, str, str]


def established(crd: Json) -> bool:
    return has_condition(crd, "Established")


async def find(kube: Kube, group: str, kind: str, plural: str) -> Resource | None:
    """Return the kind in the server's preferred version, or None if it is not installed."""
    if not group:
        return Resource("", "v1", plural, kind)
    try:
        offered = await kube.request("GET", f"/apis/{group}")
        for version in (offered["preferredVersion"], *offered["versions"]):
            listing = await kube.request("GET", f"/apis/{version['groupVersion']}")
            if any(resource["name"] == plural for resource in listing["resources"]):
                return Resource(group, version["version"], plural, kind)
    except ApiError as error:
        if error.status != 404:
            raise
    return None


async def objects_of(
    kube: Kube, kind: GroupKindPlural, namespace: str | None = None, **params: str
) -> AsyncIterator[Json]:
    """Yield the objects of a kind. There are none if it is not installed."""
    if resource := await find(kube, *kind):
        async for page in kube.pages(resource, namespace, **params):
            for obj in page["items"]:
                yield obj
