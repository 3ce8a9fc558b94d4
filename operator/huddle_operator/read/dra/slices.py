"""Reads ResourceSlices into a compact form, in which slices share all that they have in common."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakValueDictionary

from huddle_operator.api import values
from huddle_operator.errors import InputError, within
from huddle_operator.raw import Json, dig
from huddle_operator.read.dra import thousandths, unknown_fields
from huddle_operator.read.selectors import node_terms
from huddle_placement.model.devices import Amounts, Capacity, Column, Device, Layout, Slice, Value
from huddle_placement.model.selectors import Selector, Taint

#: The nodes that can reach a device: one by name, or all that match any of some selectors.
Reach = str | tuple[Selector, ...]

_REACH_FIELDS = {"nodeName", "nodeSelector", "allNodes"}
_SLICE_FIELDS = {"driver", "pool", "devices", "sharedCounters", "perDeviceNodeSelection", *_REACH_FIELDS}
_DEVICE_FIELDS = {"name", "attributes", "capacity", "consumesCounters", "taints", "allowMultipleAllocations"}
_DEVICE_FIELDS |= _REACH_FIELDS
_TYPES = {"string": str, "version": str, "int": int, "bool": bool}

_layouts: WeakValueDictionary[object, Layout] = WeakValueDictionary()
_columns: WeakValueDictionary[object, Column] = WeakValueDictionary()


class Published(NamedTuple):
    """One ResourceSlice. It has several parts only if its devices differ in reach."""

    pool: str
    generation: int
    slice_count: int  # how many slices its pool has at that generation
    counters: Amounts
    parts: tuple[tuple[Reach, Slice], ...]


class TaintRule(NamedTuple):
    """A DeviceTaintRule. An empty driver, pool or device matches any."""

    driver: str
    pool: str
    device: str
    taints: tuple[Taint, ...]
    unmodelled: tuple[str, ...]


def slice_of(obj: Json) -> Published:
    spec = obj["spec"]
    driver, pool = sys.intern(spec["driver"]), f"{spec['driver']}/{spec['pool']['name']}"
    by_reach: dict[Reach, list[Json]] = {} if spec.get("devices") else {_reach(spec): []}
    for listed in spec.get("devices") or ():
        device = {"name": listed["name"], **listed["basic"]} if "basic" in listed else listed  # as in v1beta1
        by_reach.setdefault(_reach(device if spec.get("perDeviceNodeSelection") else spec), []).append(device)
    unknown = tuple(unknown_fields(spec, _SLICE_FIELDS))
    parts = tuple((reach, _slice(driver, pool, devices, unknown)) for reach, devices in by_reach.items())
    generation, count = (
        values.count(spec["pool"].get(key, 1)) for key in ("generation", "resourceSliceCount")
    )
    return Published(pool, generation, count, _counters(spec.get("sharedCounters"), "name"), parts)


def taint_rule_of(obj: Json) -> TaintRule:
    chosen = dig(obj, "spec", "deviceSelector")
    taints = () if chosen is None else _taints([obj["spec"]["taint"]])
    unknown = tuple(
        f"{f} of a DeviceTaintRule" for f in unknown_fields(chosen or {}, {"driver", "pool", "device"})
    )
    driver, pool, device = (dig(chosen, key) or "" for key in ("driver", "pool", "device"))
    return TaintRule(driver, pool, device, () if unknown else taints, unknown)


def in_pool(part: Slice, counters: Amounts, rules: Iterable[TaintRule], *, networked: bool) -> Slice:
    """Return the slice with what it gets from the rest of its pool, and with the taints that rules put on it."""
    layout, pool = part.layout, part.pool.partition("/")[2]
    devices, unmodelled = layout.devices, layout.unmodelled
    for rule in (r for r in rules if r.driver in ("", layout.driver) and r.pool in ("", pool)):
        devices = tuple(
            d._replace(taints=d.taints + rule.taints) if rule.device in ("", d.name) else d for d in devices
        )
        unmodelled += rule.unmodelled
    if devices is layout.devices and not (counters or networked):
        return part
    if networked:
        devices = tuple(device._replace(counts_as="") for device in devices)
    return replace(part, layout=_shared(Layout(layout.driver, devices, counters, networked, unmodelled)))


def _reach(where: Json) -> Reach:
    if where.get("allNodes"):
        return ((),)
    return str(where["nodeName"]) if where.get("nodeName") else node_terms(where.get("nodeSelector") or {})


def _shared(layout: Layout) -> Layout:
    return _layouts.setdefault(tuple(vars(layout).values()), layout)


def _slice(driver: str, pool: str, listed: Sequence[Json], unknown: tuple[str, ...]) -> Slice:
    columns: dict[str, list[Value | None]] = {}
    devices, unmodelled = [], dict.fromkeys(unknown)
    for i, each in enumerate(listed):
        with within(f"device {each['name']}"):
            for name, typed in (each.get("attributes") or {}).items():
                column = columns.setdefault(name if "/" in name else f"{driver}/{name}", [None] * len(listed))
                if (value := _value(name, typed)) is None:
                    unmodelled[f"the list attribute {name}"] = None
                column[i] = value
            devices.append(_device(driver, each))
        unmodelled |= dict.fromkeys(unknown_fields(each, _DEVICE_FIELDS))
    made = (Column(sys.intern(name), tuple(found)) for name, found in columns.items())
    attributes = {column.name: _columns.setdefault((column.name, column.values), column) for column in made}
    return Slice(pool, _shared(Layout(driver, tuple(devices), unmodelled=tuple(unmodelled))), attributes)


def _value(name: str, typed: Json) -> Value | None:
    for kind, value in typed.items():
        if kind in _TYPES:
            if type(value) is not _TYPES[kind]:
                raise InputError(f"attributes[{name}].{kind}: {values.shown(value)} is of another type")
            return str(value) if kind == "string" else (kind, typed[kind])
    return None


def _device(driver: str, device: Json) -> Device:
    """Read a device. Whole devices of a driver such as gpu.nvidia.com count as nvidia.com/gpu."""
    kind = str(dig(device, "attributes", "type", "string") or "")
    whole = kind not in ("mig", "vfio") and "partition" not in kind
    return Device(
        str(device["name"]),
        tuple(_capacities(device.get("capacity") or {})),
        bool(device.get("allowMultipleAllocations")),
        _counters(device.get("consumesCounters"), "counterSet"),
        _taints(device.get("taints") or ()),
        gpu_resource(driver) if whole else "",
    )


def gpu_resource(driver: str) -> str:
    """Return the resource that the driver's GPUs count as, or an empty string if it is no driver of GPUs."""
    return f"{driver.removeprefix('gpu.')}/gpu" if driver.startswith("gpu.") else ""


def _capacities(capacity: Json) -> Iterator[Capacity]:
    for name, amount in thousandths(capacity, "capacity"):
        policy = dig(capacity, name, "requestPolicy") or {}
        stated = {"default": policy.get("default"), **(policy.get("validRange") or {})}
        n = dict(thousandths({k: v for k, v in stated.items() if v is not None}, "requestPolicy"))
        allowed = tuple(values.quantity(each, 1000) for each in policy.get("validValues") or ())
        yield Capacity(
            name, amount, n.get("default"), allowed, n.get("min", 0), n.get("max"), n.get("step", 0)
        )


def _counters(sets: Sequence[Json] | None, key: str) -> Amounts:
    found = ((each[key], thousandths(each.get("counters"), "counters")) for each in sets or ())
    return tuple((f"{group}/{name}", amount) for group, amounts in found for name, amount in amounts)


def _taints(taints: Iterable[Json]) -> tuple[Taint, ...]:
    barring = (taint for taint in taints if taint["effect"] in ("NoSchedule", "NoExecute"))
    return tuple(
        Taint(str(taint["key"]), str(taint.get("value") or ""), taint["effect"]) for taint in barring
    )
