"""Round trips from Huddle's probes: one probe of each place measures to one probe of every other."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence

import aiohttp

from huddle_operator.api import names
from huddle_operator.files.matrices import LONGEST_MS
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.latency.fetch import fetch, open_session
from huddle_operator.latency.peers import Peer, list_peers
from huddle_operator.latency.probe_server import CANDIDATES, MAX_PLACES
from huddle_operator.latency.sites import Measurement, SourceError

_PROBES_AT_ONCE = 64


async def measure(kube: Kube, samples: int, places: Mapping[str, str]) -> Measurement:
    probes = await _probes_by_place(kube, places)
    slots = asyncio.Semaphore(_PROBES_AT_ONCE)
    failures: list[SourceError] = []

    async def row(session: aiohttp.ClientSession, place: str) -> dict[str, int] | None:
        async with slots:
            for probe in probes[place]:
                try:
                    return await _ask(session, probe, probes, samples)
                except SourceError as error:
                    failures.append(error)
        return None

    async with open_session() as session:
        replies = await asyncio.gather(*(row(session, place) for place in probes))
    rows = {place: reply for place, reply in zip(probes, replies, strict=True) if reply is not None}
    if not rows:
        raise SourceError(f"no probe answered: {failures[0]}")
    times = [(source, target, micros) for source, reply in rows.items() for target, micros in reply.items()]
    return Measurement(frozenset(rows), times)


async def _probes_by_place(kube: Kube, places: Mapping[str, str]) -> dict[str, list[Peer]]:
    """Choose a few probes in each place, by node name, so that each refresh measures between the same nodes."""
    try:
        peers = await list_peers(kube)
    except ApiError as error:
        raise SourceError(f"cannot list the probes: {error}") from None
    if not peers:
        raise SourceError(f"no probe is ready in {names.SYSTEM_NAMESPACE}; apply manifests/probe")
    probes: dict[str, list[Peer]] = defaultdict(list)
    for peer in sorted({peer.node: peer for peer in peers}.values(), key=lambda peer: peer.node):
        if peer.node in places and len(probes[places[peer.node]]) < CANDIDATES:
            probes[places[peer.node]].append(peer)
    if not probes:
        raise SourceError("no probe runs on a node of this map")
    if len(probes) > MAX_PLACES:
        raise SourceError(
            f"{len(probes):,} places are over the probe's limit of {MAX_PLACES}; set a coarser siteLabel"
        )
    return probes


async def _ask(
    session: aiohttp.ClientSession, probe: Peer, probes: Mapping[str, Sequence[Peer]], samples: int
) -> dict[str, int]:
    """Ask one probe for its time to every place. The time to its own site is the time inside that site."""
    peers = {place: [peer.pod for peer in listed if peer != probe] for place, listed in probes.items()}
    reply = await fetch(session, f"{probe.url}/measure", {"samples": samples, "peers": peers})
    if not isinstance(reply.get("micros"), dict):
        raise SourceError(f"{probe.url} is not a probe")
    return {
        place: micros
        for place, micros in reply["micros"].items()
        if place in probes and isinstance(micros, int) and 0 <= micros <= LONGEST_MS * 1000
    }
