"""Finds which version of a kind the server offers."""

from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import Resource
from huddle_operator.raw import Json, has_condition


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
