"""Finding the probes. They are the pods of one DaemonSet in Huddle's namespace."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass

from huddle_operator import clock
from huddle_operator.api import names
from huddle_operator.kube.client import Kube
from huddle_operator.kube.resources import PODS
from huddle_operator.raw import Json, dig, has_condition

LABEL, LABEL_VALUE = "app.kubernetes.io/name", "huddle-probe"
PORT_NAME = "http"  # the echo has the same number, in UDP

_REMEMBER_SECONDS = 600
_MOST_SINGLE_READS = 64  # for more peers than this, one list is cheaper


@dataclass(frozen=True, slots=True)
class Peer:
    pod: str
    node: str
    host: str
    port: int

    @property
    def url(self) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


def peer_of(pod: Json) -> Peer | None:
    """Return the pod's address if it is a probe that is ready, and otherwise None."""
    ports = [
        port["containerPort"]
        for container in pod["spec"]["containers"]
        for port in container.get("ports") or ()
        if port.get("name") == PORT_NAME
    ]
    node, host = dig(pod, "spec", "nodeName"), dig(pod, "status", "podIP")
    if (
        dig(pod, "metadata", "labels", LABEL) == LABEL_VALUE
        and not dig(pod, "metadata", "deletionTimestamp")
        and has_condition(pod, "Ready")
        and node
        and host
        and ports
    ):
        return Peer(pod["metadata"]["name"], node, host, ports[0])
    return None


async def list_peers(kube: Kube) -> list[Peer]:
    pages = kube.pages(PODS, names.SYSTEM_NAMESPACE, labelSelector=f"{LABEL}={LABEL_VALUE}")
    return [peer async for page in pages for pod in page["items"] if (peer := peer_of(pod))]


class Directory:
    """Looks up other probes by pod name. Callers never give an address, so they cannot aim a probe elsewhere."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._known: dict[str, tuple[Peer, float]] = {}  # with when it was read

    async def resolve(self, pods: Collection[str]) -> dict[str, Peer]:
        now = clock.elapsed()
        self._known = {pod: entry for pod, entry in self._known.items() if now - entry[1] < _REMEMBER_SECONDS}
        unknown = set(pods) - self._known.keys()
        if len(unknown) > _MOST_SINGLE_READS:
            found = await list_peers(self._kube)
        else:
            read = await asyncio.gather(
                *(self._kube.get(PODS, names.SYSTEM_NAMESPACE, pod) for pod in unknown)
            )
            found = [peer for pod in read if pod and (peer := peer_of(pod))]
        self._known |= {peer.pod: (peer, now) for peer in found if peer.pod in unknown}
        return {pod: self._known[pod][0] for pod in pods if pod in self._known}

    def forget(self, pod: str) -> None:
        """Drop a peer that did not answer, as its address may have changed."""
        self._known.pop(pod, None)
