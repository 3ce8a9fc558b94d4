"""Shares of cards, in the dialect of any device plugin of `read.devices`."""

from dataclasses import replace

from huddle_operator.read import devices
from huddle_operator.read.needs.base import PodInput
from huddle_placement.model.gang import Shape


def read(pod: PodInput, shape: Shape) -> Shape:
    asks = devices.asks_of({"metadata": pod.metadata, "spec": pod.spec}, pod.hami)
    return replace(shape, card_requests=asks) if asks else shape
