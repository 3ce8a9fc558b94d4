"""Reads a LatencyMap's source once, and says what its status should be. It writes nothing."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace

from huddle_operator.api.latency import LatencyMap
from huddle_operator.errors import InputError
from huddle_operator.kube.client import Kube
from huddle_operator.latency import goldpinger, probes, status
from huddle_operator.latency.current import last_good, written_matrix
from huddle_operator.latency.sites import Measurement, Nodes, SourceError, aggregate, places_of
from huddle_operator.latency.stored import Stored, pack
from huddle_operator.raw import Json


async def refresh(
    kube: Kube, latency_map: LatencyMap, nodes: Nodes, config_maps: Mapping[str, Json], now: float
) -> Json:
    """Return the whole status as a merge patch. A source that fails is reported in the status, not raised."""
    nodes = dict(nodes)  # the caller's may change while this waits
    places = places_of(nodes, latency_map.spec.site_label)
    try:
        if (measurement := await _measure(kube, latency_map, nodes, places)) is None:
            data, packed = await asyncio.to_thread(_store_written, latency_map, config_maps)
        else:
            data, packed = await asyncio.to_thread(
                _store_measured, latency_map, measurement, places, int(now)
            )
    except (SourceError, InputError) as error:
        return status.failed(latency_map, error, places.values(), now)
    return status.refreshed(latency_map, data, packed, places.values(), now)


async def _measure(
    kube: Kube, latency_map: LatencyMap, nodes: Nodes, places: Mapping[str, str]
) -> Measurement | None:
    source, label = latency_map.spec.source, latency_map.spec.site_label
    if (source.goldpinger or source.probe) and not places:
        raise SourceError(f"no node has the label {label}" if label else "the cluster has no nodes")
    if source.goldpinger:
        return await goldpinger.measure(source.goldpinger.url, nodes, places)
    if source.probe:
        return await probes.measure(kube, source.probe.samples, places)
    return None


def _store_written(latency_map: LatencyMap, config_maps: Mapping[str, Json]) -> tuple[Stored, str | None]:
    """Return a written matrix and its packed copy. One too large to pack is still used, but has no copy."""
    matrix = written_matrix(latency_map, config_maps)
    assert matrix is not None
    data = Stored(matrix, latency_map.spec.site_label, (0,) * len(matrix.names))
    return data, pack(data)


def _store_measured(
    latency_map: LatencyMap, measurement: Measurement, places: Mapping[str, str], now: int
) -> tuple[Stored, str]:
    if not measurement.heard:
        raise SourceError("no node of this map reported")
    if not measurement.times and len(places) > 1:
        raise SourceError("no node reached another")
    if kept := last_good(latency_map):
        oldest = now - latency_map.spec.stale_seconds
        kept = replace(kept, measured=tuple(when if when >= oldest else 0 for when in kept.measured))
    data = aggregate(measurement, places, latency_map.spec.site_label, kept, now)
    if (packed := pack(data)) is None:
        raise SourceError(
            f"the times of {len(data.measured):,} places do not fit the status; set a coarser siteLabel"
        )
    return data, packed
