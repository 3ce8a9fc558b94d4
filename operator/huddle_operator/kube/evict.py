"""The only code that evicts. Every eviction is tried as a dry run first, and counted."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from prometheus_client import Counter

from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import PODS
from huddle_operator.words import counted, listed

#: The operator registers this with its other metrics.
EVICTIONS = Counter("huddle_evictions", "Pods evicted.", registry=None)
_REQUESTS_AT_ONCE = 32


class PodRef(Protocol):
    @property
    def namespace(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def uid(self) -> str: ...


P = TypeVar("P", bound=PodRef)


class EvictionRefused(ApiError):
    """Some pods could not be evicted. `status` is the answer for the first of them."""

    def __init__(self, failures: Sequence[tuple[PodRef, ApiError]], total: int, *, dry_run: bool) -> None:
        outcome = (
            "an eviction would be refused, so none was made"
            if dry_run
            else f"{len(failures)} of {counted(total, 'pod')} could not be evicted"
        )
        causes = listed([f"{pod.namespace}/{pod.name} ({error})" for pod, error in failures])
        super().__init__(failures[0][1].status, f"{outcome}: {causes}")


async def evict(
    kube: Kube,
    pods: Sequence[P],
    *,
    after_dry_run: Callable[[], Awaitable[None]] | None = None,
    on_gone: Callable[[P], None] | None = None,
    only_check: bool = False,
) -> None:
    """Evict all the pods together, or none if the dry run of any is refused.

    `after_dry_run` is awaited before the first real eviction, even if there are no pods. `on_gone` gets each
    pod that was evicted or no longer exists. A later pod of the same name is never touched.

    With `only_check`, nothing follows the dry run.

    Raises EvictionRefused. A dry run spends nothing of a disruption budget, so a real eviction can still be
    refused after others have been made.
    """
    once = replace(kube, attempts=1)  # a budget refuses with 429, which would otherwise be retried
    slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    async def one(pod: P, dry_run: bool) -> tuple[PodRef, ApiError] | None:
        try:
            async with slots:
                existed = await _post(once, pod, dry_run=dry_run)
        except ApiError as error:
            return pod, error
        if not dry_run:
            EVICTIONS.inc(existed)
            if on_gone:
                on_gone(pod)
        return None

    async def every(*, dry_run: bool) -> None:
        if failures := list(filter(None, await asyncio.gather(*(one(pod, dry_run) for pod in pods)))):
            raise EvictionRefused(failures, len(pods), dry_run=dry_run)

    await every(dry_run=True)
    if after_dry_run:
        await after_dry_run()
    if not only_check:
        await every(dry_run=False)


async def _post(kube: Kube, pod: PodRef, *, dry_run: bool) -> bool:
    """Post one Eviction, and return whether the pod existed."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        "deleteOptions": {"preconditions": {"uid": pod.uid}, **({"dryRun": ["All"]} if dry_run else {})},
    }
    try:
        await kube.request("POST", PODS.path(pod.namespace, pod.name, "eviction"), eviction)
    except ApiError as error:
        if error.status == 404 or (error.status == 409 and "UID in" in str(error)):
            return False
        raise
    return True
