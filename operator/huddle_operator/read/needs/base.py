"""What a reader is given, and what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from huddle_operator.api.policy import PolicySpec
from huddle_operator.raw import Json
from huddle_operator.read.selectors import Namespaces
from huddle_operator.read.workloads.base import Lookup
from huddle_placement.model.cluster import Cluster
from huddle_placement.model.gang import Shape


@dataclass(frozen=True, slots=True)
class PodInput:
    """One pod, with all else that its needs depend on."""

    metadata: Json
    spec: Json
    status: Json  # only what names its device claims
    settings: Mapping[str, Any]  # its own `huddle.dev/` annotations, parsed, over the policy's defaults
    policy: PolicySpec
    waiting: bool  # it exists and is gated
    cluster: Cluster
    lookup: Lookup
    complete: bool  # an object that `lookup` cannot find does not exist
    namespaces: Namespaces
    hami: bool  # a plain GPU request is for a card that HAMi shares
    note_unmodelled: Callable[[str], None]


#: Returns the shape with one kind of need added. It may raise InputError or NotReady.
Reader = Callable[[PodInput, Shape], Shape]
