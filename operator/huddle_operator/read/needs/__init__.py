"""Readers of what a pod needs from its node. Each has the name of the rule that meets the need."""

from huddle_operator.read.needs import affinity, cards, devices, latency, nodes, volumes
from huddle_operator.read.needs.base import Reader

READERS: tuple[Reader, ...] = (
    volumes.read,
    nodes.read,
    affinity.read,
    cards.read,
    devices.read,
    latency.read,
)
