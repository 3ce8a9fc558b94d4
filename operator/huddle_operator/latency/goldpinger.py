"""Round trips from Goldpinger's /check_all."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from huddle_operator.files.matrices import LONGEST_MS
from huddle_operator.latency.fetch import fetch, open_session
from huddle_operator.latency.sites import Measurement, Nodes, SourceError
from huddle_operator.raw import Json


async def measure(url: str, nodes: Nodes, places: Mapping[str, str]) -> Measurement:
    async with open_session() as session:
        reply = await fetch(session, url.rstrip("/").removesuffix("/check_all") + "/check_all")
    return await asyncio.to_thread(measurement_in, reply, nodes, places)


def measurement_in(reply: Json, nodes: Nodes, places: Mapping[str, str]) -> Measurement:
    if not isinstance(reply.get("responses"), dict):
        raise SourceError("the reply has no responses; is this Goldpinger's address?")
    owners = Counter(address for _, addresses in nodes.values() for address in set(addresses))
    by_address = {
        address: name
        for name, (_, addresses) in nodes.items()
        for address in addresses
        if owners[address] == 1
    }

    def healthy(results: Any) -> Iterator[tuple[str, Json]]:
        """Yield each successful result with its node. A failed ping has a time too, but that is its timeout."""
        for key, result in results.items() if isinstance(results, dict) else ():
            if isinstance(result, dict) and result.get("OK") is True:
                node = by_address.get(str(result.get("HostIP"))) or str(key)
                if node in places:
                    yield node, result

    heard, times = set(), []
    for source, check in healthy(reply["responses"]):
        if not isinstance(check.get("response"), dict):
            continue
        heard.add(places[source])
        for target, ping in healthy(check["response"].get("podResults")):
            millis = ping.get("response-time-ms", 0)  # left out when under 1 ms
            if target != source and isinstance(millis, int | float) and 0 <= millis <= LONGEST_MS:
                times.append((places[source], places[target], round(millis * 1000)))
    return Measurement(frozenset(heard), times)
