"""The requests that suspend and resume a workload, or the Workload object by which Kueue runs it."""

from collections.abc import Callable
from typing import NamedTuple

from huddle_operator.api import names
from huddle_operator.kube import discovery
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import Resource
from huddle_operator.raw import Json, describe, dig, has_condition
from huddle_operator.read.suspension import KUEUE, Switch
from huddle_operator.read.workloads.base import Owner, owner_of

_FIELD_MANAGER = "huddle"
_CONFLICTS = 8  # in a row; a running workload's status changes often
_JOB_UID = "kueue.x-k8s.io/job-uid"


class Target(NamedTuple):
    """An object that stops a workload, as it was last read."""

    switch: Switch
    resource: Resource
    obj: Json

    @property
    def uid(self) -> str:
        return str(self.obj["metadata"]["uid"])

    @property
    def is_marked(self) -> bool:
        """Whether Huddle stopped it. The mark is the object's own UID, so a copy of the object has none."""
        return bool(dig(self.obj, "metadata", "labels", names.STOPPED) == self.uid)

    @property
    def holder(self) -> str:
        """The key of the gang that it was stopped for. It is always of the object's own namespace."""
        meta = self.obj["metadata"]
        return f"{meta['namespace']}/{dig(meta, 'annotations', names.STOPPED_GANG)}"

    @property
    def has_quota(self) -> bool:
        """Whether it is a Workload for which Kueue has reserved quota."""
        return self.switch is KUEUE and has_condition(self.obj, "QuotaReserved")


async def locate(kube: Kube, switch: Switch, namespace: str, workload: Owner) -> Target | None:
    """Return what stops this workload, or None if it has gone or its controller would reject a suspension."""
    resource = await discovery.find(kube, *switch.kind)
    obj = resource and await kube.get(resource, namespace, workload.name)
    if not (resource and obj and obj["metadata"]["uid"] == workload.uid):
        return None
    for target in await targets(kube, KUEUE, namespace, f"{_JOB_UID}={workload.uid}"):
        if (owner := owner_of(target.obj)) and owner.uid == workload.uid:
            return target
    return Target(switch, resource, obj) if not switch.needs or dig(obj, *switch.needs) else None


async def targets(kube: Kube, switch: Switch, namespace: str | None, selector: str) -> list[Target]:
    """Return the objects of one kind that have these labels. There are none if the kind is not installed."""
    if (resource := await discovery.find(kube, *switch.kind)) is None:
        return []
    return [
        Target(switch, resource, obj) for obj in await kube.items(resource, namespace, labelSelector=selector)
    ]


async def marked(kube: Kube, switch: Switch, namespace: str | None = None) -> list[Target]:
    """Return the objects of one kind that Huddle has stopped."""
    return [each for each in await targets(kube, switch, namespace, names.STOPPED) if each.is_marked]


async def read_again(kube: Kube, target: Target) -> Target | None:
    """Return the target as it is now, or None if it has gone."""
    meta = target.obj["metadata"]
    obj = await kube.get(target.resource, meta["namespace"], meta["name"])
    return target._replace(obj=obj) if obj and obj["metadata"]["uid"] == target.uid else None


async def suspend(kube: Kube, target: Target, holder: str, *, dry_run: bool = False) -> None:
    """Stop and mark the workload in one write. One that is stopped already is left as it is."""
    marks = {
        "labels": {names.STOPPED: target.uid},
        "annotations": {names.STOPPED_GANG: holder.partition("/")[2]},
    }

    def patch(now: Target) -> Json | None:
        return None if now.switch.is_stopped(now.obj) else now.switch.patch(stop=True) | {"metadata": marks}

    await _change(kube, target, patch, {"dryRun": "All"} if dry_run else {})


async def resume(kube: Kube, target: Target) -> None:
    """Remove Huddle's mark, and resume the workload unless someone else has suspended it too."""
    marks = {"labels": {names.STOPPED: None}, "annotations": {names.STOPPED_GANG: None}}

    def patch(now: Target) -> Json | None:
        ours = now.switch.is_stopped(now.obj) and not _is_set_by_another(now)
        return (now.switch.patch(stop=False) if ours else {}) | {"metadata": marks} if now.is_marked else None

    await _change(kube, target, patch, {})


def _is_set_by_another(target: Target) -> bool:
    """Return whether someone has written the field since Huddle did. The API server keeps track of that."""
    path = [f"f:{key}" for key in target.switch.path]
    entries = target.obj["metadata"].get("managedFields") or ()
    return any(e.get("manager") != _FIELD_MANAGER and dig(e, "fieldsV1", *path) is not None for e in entries)


async def _change(
    kube: Kube, target: Target, patch_for: Callable[[Target], Json | None], params: dict[str, str]
) -> None:
    """Send the patch that the object calls for. It applies only to the version for which it was made."""
    now: Target | None = target
    for _ in range(_CONFLICTS):
        if now is None or (patch := patch_for(now)) is None:
            return
        meta = now.obj["metadata"]
        try:
            await kube.request(
                "PATCH",
                now.resource.path(meta["namespace"], meta["name"]),
                patch | {"metadata": patch["metadata"] | {"resourceVersion": meta["resourceVersion"]}},
                params={"fieldManager": _FIELD_MANAGER, **params},
                content_type="application/merge-patch+json",
            )
            return
        except ApiError as error:
            if error.status not in (404, 409):
                raise
        now = await read_again(kube, now)
    raise ApiError(409, f"someone else keeps changing {describe(target.obj)}")
