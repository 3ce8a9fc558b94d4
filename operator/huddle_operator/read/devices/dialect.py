"""The interface for one device plugin. Any module of this package that defines `DIALECT` is loaded."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from huddle_operator.api import names
from huddle_operator.raw import Json
from huddle_operator.read.devices import fields
from huddle_operator.read.devices.chips import Templates
from huddle_operator.read.devices.fields import Annotations as Annotations
from huddle_placement.model.cards import Card, CardGrant, CardRequest

#: The bind phases. Huddle writes the first, and the device plugin one of the others.
ALLOCATING, SUCCESS, FAILED = "allocating", "success", "failed"
#: Marks a pod that stayed `allocating` too long and could not be evicted. The value is when that happened.
STALLED = f"devices.{names.GROUP}/stalled"


@dataclass(frozen=True, slots=True)
class Keys:
    """The annotations that hand a pod to its device plugin. The lock is on the node, and the rest on the pod."""

    lock: str
    node: str
    allocated: str  # stays, and usage is rebuilt from it
    to_allocate: str  # the same at first; the plugin consumes it container by container
    bind_phase: str
    bind_time: str
    ticks: int = 1  # of the bind time, in a second


class Dialect(ABC):
    """One device plugin's formats."""

    family: str
    keys: Keys
    node_annotations: tuple[str, ...]
    count_resource: str  # the one that the plugin advertises to the kubelet
    #: Whether another plugin, which shares nothing, advertises `count_resource` too.
    count_is_ambiguous = False

    @abstractmethod
    def describes_share(self, resource: str) -> bool:
        """Return whether the resource says how much of a card a container wants, rather than how many cards."""

    @abstractmethod
    def cards(self, annotations: Annotations, templates: Templates) -> Iterator[Card | str]:
        """Yield the node's cards, and a sentence about each record that is left out."""

    @abstractmethod
    def ask(self, annotations: Annotations, container: "Container") -> CardRequest:
        """Return the request of a container that wants cards, or raise InputError with the rule that it breaks."""

    @abstractmethod
    def grant(
        self, record: list[str], entry: int, annotations: Annotations, cards: Mapping[str, Card]
    ) -> CardGrant:
        """Read one record of a pod's allocation, or raise InputError. `entry` numbers the container."""

    @abstractmethod
    def encode(self, pod: Json, grants: Sequence[CardGrant], cards: Mapping[str, Card]) -> str:
        """Write a pod's grants in the form that the plugin reads."""

    def decode(self, annotations: Annotations, cards: Mapping[str, Card]) -> Iterator[CardGrant]:
        """Yield the shares that a pod holds. Semicolons separate the containers in an allocation."""
        for entry, text in enumerate(annotations[self.keys.allocated].split(";")):
            for record in fields.records(text):
                yield self.grant(record, entry, annotations, cards)

    def stamps(self, now: float) -> dict[str, str]:
        return {self.keys.bind_time: str(int(now * self.keys.ticks))}


@dataclass(frozen=True, slots=True)
class Container:
    """What one container asks of one device plugin."""

    index: int  # init containers come first
    init: bool
    privileged: bool
    count: int
    shares: Mapping[str, int]  # by resource
