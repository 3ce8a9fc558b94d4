"""Latency bounds, and whether the pod wants a backup node."""

from dataclasses import replace

from huddle_operator.api import names, values
from huddle_operator.errors import InputError
from huddle_operator.read.needs.base import PodInput
from huddle_placement.model.gang import LatencyBound, Shape

#: A label such as `delay_edge-1: "25"` is a bound of 25 ms from edge-1.
DELAY_LABEL = "delay_"


def read(pod: PodInput, shape: Shape) -> Shape:
    limits: dict[str, int] = dict(pod.settings.get(names.MAX_LATENCY, {}))
    delays = {
        key: text for key, text in (pod.metadata.get("labels") or {}).items() if key.startswith(DELAY_LABEL)
    }
    for key, text in delays.items():
        try:
            origin, limit = key.split("_")[1], 1000 * values.count(text)
        except InputError as error:
            raise InputError(f"label {key}: {error}; it counts milliseconds") from None
        limits[origin] = min(limit, limits.get(origin, limit))
    bounds = tuple(LatencyBound(origin, limit) for origin, limit in sorted(limits.items()))
    return replace(shape, bounds=bounds, backup=pod.settings.get(names.BACKUP, None if delays else False))
