"""Devices that pods claim through Dynamic Resource Allocation (DRA).

A driver publishes devices in slices, and a pod's device claims ask for some of them. kube-scheduler allocates
the devices, so Huddle only predicts whether it will succeed. Amounts of capacity are in thousandths.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from huddle_placement.model.selectors import Taint, Toleration

#: An attribute's value. Text is itself, and any other value comes with its type, as in `("int", 3)`.
Value = str | tuple[str, int | str]
Amounts = tuple[tuple[str, int], ...]

#: Kubernetes' limits on one device claim.
MOST_DEVICES, MOST_CONSUMERS = 32, 256


class Capacity(NamedTuple):
    """Something that a device has an amount of, and how a request for a share of it is rounded up."""

    name: str
    amount: int
    default: int | None = None
    allowed: tuple[int, ...] = ()
    least: int = 0
    most: int | None = None
    step: int = 0

    def share(self, asked: int | None) -> int | None:
        """Return what a request for this amount takes, or None if the device's policy refuses it."""
        if asked is None:
            return self.amount if self.default is None else self.default
        if self.allowed:
            return min((amount for amount in self.allowed if amount >= asked), default=None)
        asked = max(asked, self.least)
        asked += (self.least - asked) % self.step if self.step else 0
        return asked if self.most is None or asked <= self.most else None


class Device(NamedTuple):
    name: str
    capacity: tuple[Capacity, ...] = ()
    shareable: bool = False  # several claims may each take a part of its capacity
    counters: Amounts = ()  # what it draws from its pool's counters while it is in use
    taints: tuple[Taint, ...] = ()
    counts_as: str = ""  # for a whole GPU, the resource that it is counted under, such as nvidia.com/gpu


@dataclass(frozen=True, eq=False)
class Layout:
    """All about a slice but its pool and its attributes. Slices that are alike share one Layout."""

    driver: str
    devices: tuple[Device, ...]
    counters: Amounts = ()  # of the whole pool
    networked: bool = False  # pods on several nodes compete for these devices
    unmodelled: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Column:
    """One attribute of each device of a slice. Slices with equal values share one Column."""

    name: str
    values: tuple[Value | None, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Slice:
    pool: str  # with its driver, as in gpu.nvidia.com/node-1
    layout: Layout
    attributes: Mapping[str, Column]

    def columns(self, names: Iterable[str] | None) -> tuple[Column, ...]:
        """Return the attributes of these names that the slice has. None stands for all names."""
        found = self.attributes
        return tuple(found.values() if names is None else filter(None, map(found.get, names)))


class DeviceSelector(Protocol):
    """A test of one device. Selectors are compared by identity."""

    @property
    def reads(self) -> frozenset[str] | None:
        """The attributes that the answer depends on, or None if it may depend on any."""

    def __call__(self, driver: str, device: Device, attributes: Mapping[str, Value]) -> bool | str:
        """Return whether the device matches, or else why the test cannot be made."""

    def __hash__(self) -> int: ...


class Option(NamedTuple):
    """One way to meet a request. A request with `firstAvailable` has several."""

    device_class: str
    selectors: tuple[DeviceSelector, ...]  # those of the class come first
    number: int | None = 1  # None: all that match
    capacity: Amounts = ()
    tolerations: tuple[Toleration, ...] = ()
    admin: bool = False  # it may have devices that are in use, and leaves them free for others
    constraints: tuple[int, ...] = ()  # which of its claim's constraints apply to it


class Constraint(NamedTuple):
    """The devices all have the same value of an attribute, or all have different values."""

    attribute: str
    distinct: bool = False


class DeviceClaim(NamedTuple):
    """A ResourceClaim that has not been allocated."""

    requests: tuple[tuple[Option, ...], ...]
    constraints: tuple[Constraint, ...] = ()
    shared: str = ""  # its namespace and name, if pods refer to it by name and so may share it

    @property
    def options(self) -> list[Option]:
        return [option for request in self.requests for option in request]


class DeviceGrant(NamedTuple):
    """A device that kube-scheduler has allocated."""

    pool: str
    device: str
    share: str = ""  # tells apart the allocations of a shareable device
    consumed: Amounts = ()


class DeviceUse(NamedTuple):
    """A pod's devices. It is one of the `needs` of a shape, or of a claim in the ledger."""

    pending: tuple[DeviceClaim, ...] = ()
    granted: tuple[DeviceGrant, ...] = ()
    counted: Amounts = ()  # how much of the pod's resources stands for these devices
    places_left: Amounts = ()  # how many more pods each of its shared claims may serve
    parts: Amounts = ()  # thousandths of GPUs that it takes besides `counted`, as shares or as MIG devices


NO_USE = DeviceUse()


def use_in(needs: Iterable[Hashable]) -> DeviceUse:
    for need in needs:
        if isinstance(need, DeviceUse):
            return need
    return NO_USE


@dataclass(frozen=True, eq=False)
class Outfit:
    """Is shared by the nodes whose devices differ only in attributes that identify them, such as UUIDs."""

    identifiers: frozenset[str] = frozenset()


class NodeDevices(NamedTuple):
    """The devices that one node can reach."""

    slices: tuple[Slice, ...] = ()
    #: The node's resources that are counts of these devices. Each has the class that serves a plain request
    #: for it, or None if only a device claim can have it.
    counted: tuple[tuple[str, Option | None], ...] = ()
    incomplete: str = ""  # a pool that lacks some of its slices, and is left out
    fault: str = ""  # why kube-scheduler would allocate nothing here
    outfit: Outfit = Outfit()

    def sort(self, names: Iterable[str] | None) -> Hashable:
        """Return a value that nodes share if their devices are alike in these attributes. None stands for all."""
        return self.outfit if names is not None and self.outfit.identifiers.isdisjoint(names) else id(self)


NO_DEVICES = NodeDevices()
