"""A gang's annotations, and the demands of its PodGroups, as rules about which ranks stay together."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import orjson

from huddle_operator.api import names, values
from huddle_operator.errors import InputError, within
from huddle_operator.gangs import replicas
from huddle_operator.gangs.seats import Seat
from huddle_operator.raw import Json, dig
from huddle_operator.read.levels import find_level
from huddle_operator.read.requests import requests_of
from huddle_operator.read.workloads.base import mark
from huddle_operator.read.workloads.demands import KAI_REQUIRED
from huddle_operator.read.workloads.kueue import PREFIX as KUEUE
from huddle_operator.read.workloads.podgroups import Demand, group_of
from huddle_operator.words import counted
from huddle_placement.model.cluster import Cluster, Level, is_accelerator
from huddle_placement.model.gang import Together

_REQUIRED, _PREFERRED = KUEUE + "podset-required-topology", KUEUE + "podset-preferred-topology"
_SLICE_LEVEL, _SLICE_SIZE = KUEUE + "podset-slice-required-topology", KUEUE + "podset-slice-size"
_SLICES, _GROUP = _SLICE_LEVEL + "-constraints", KUEUE + "podset-group-name"
_KAI = "kai.scheduler/"
_KAI_SEGMENT_SIZE, _KAI_SEGMENT_LEVEL = _KAI + "segment-size", _KAI + "segment-topology-required-placement"
#: The seats that must share one domain of a level, by what joins them and that level.
_Joined = dict[tuple[object, Level], list[int]]


def together(
    seats: Sequence[Seat],
    pods: Sequence[Json],
    settings: Mapping[str, Any],
    levels: Sequence[Level],
    cluster: Cluster,
    demands: Sequence[Demand],
    *,
    whole: bool,
) -> Iterator[Together]:
    """Yield the gang's rules. `pods` has a spec for each seat.

    `whole` says that the gang is being placed from nothing, so a segment's size must divide it.
    """
    required = None
    if word := settings.get(names.REQUIRED_LEVEL):
        required = find_level(levels, word, names.REQUIRED_LEVEL)
        yield Together(required, tuple(range(len(seats))), len(seats))
    size, word = settings.get(names.SEGMENT_SIZE), settings.get(names.SEGMENT_LEVEL)
    if (size is None) != (word is None):
        raise InputError(f"{names.SEGMENT_SIZE} and {names.SEGMENT_LEVEL} need each other")
    if size and word:
        level = find_level(levels, word, names.SEGMENT_LEVEL)
        yield from _segments(seats, _segmented(seats, pods, size), size, level, names.SEGMENT_SIZE, whole)
    joined = {
        key: places
        for key, places in _of_demands(seats, pods, levels, demands)
        if places and key[1] != required
    }
    if not size:
        joined |= replicas.units(
            seats, pods, levels, cluster, unless=(_SLICE_LEVEL, _SLICES, _KAI_SEGMENT_LEVEL)
        )
    yield from _of_roles(seats, levels, joined, whole)
    yield from _of_pod_sets(seats, pods, levels, joined, whole)
    alike: dict[tuple[Level, int], dict[int, None]] = {}  # equal runs make one rule, which the solver counts
    for (_, level), places in joined.items():
        if (runs := alike.setdefault((level, len(places)), {})).keys().isdisjoint(places):
            runs |= dict.fromkeys(sorted(places))
        else:
            yield Together(level, tuple(places), len(places))
    yield from (Together(level, tuple(places), size) for (level, size), places in alike.items())


def _of_demands(
    seats: Sequence[Seat], pods: Sequence[Json], levels: Sequence[Level], demands: Sequence[Demand]
) -> Iterator[tuple[tuple[object, Level], list[int]]]:
    """Yield the places that each demand keeps in one domain."""
    for demand in (each for each in demands if each.level):
        places = [place for place, pod in enumerate(pods) if demand.selects(pod)]
        if not demand.key and len(places) < demand.least:  # a controller will add the others to the group
            places += (place for place, pod in enumerate(pods) if not (seats[place].pod or group_of(pod)))
        yield (demand, find_level(levels, demand.level, demand.source)), places


def _of_roles(
    seats: Sequence[Seat], levels: Sequence[Level], joined: _Joined, whole: bool
) -> Iterator[Together]:
    """Yield the segments that the workload's own spec asks for, and add its whole roles to `joined`."""
    roles: dict[str, list[int]] = {}
    for place, seat in enumerate(seats):
        if seat.role.within or seat.role.segment:
            roles.setdefault(seat.role.name, []).append(place)
    for name, places in roles.items():
        role = seats[places[0]].role
        if role.within:
            joined[("within", name), find_level(levels, role.within, "exclusive-topology")] = places
        if role.segment:
            level = find_level(levels, role.segment[0], "partitionPolicy")
            yield from _segments(seats, places, max(role.segment[1], 1), level, "partitionSize", whole)


def _of_pod_sets(
    seats: Sequence[Seat], pods: Sequence[Json], levels: Sequence[Level], joined: _Joined, whole: bool
) -> Iterator[Together]:
    """Yield the slices that Kueue's and KAI's annotations ask for, and add their whole pod sets to `joined`."""
    pod_sets: dict[str, list[int]] = {}
    for place, seat in enumerate(seats):
        pod_sets.setdefault(seat.role.group or seat.role.name, []).append(place)
    for name, places in pod_sets.items():
        distinct = {id(pods[place]): pods[place] for place in places}.values()
        annotations = (dig(pod, "metadata", "annotations") or {} for pod in distinct)
        asked = {
            key: text for each in annotations for key, text in each.items() if key.startswith((KUEUE, _KAI))
        }
        if word := asked.get(_PREFERRED):
            find_level(levels, word, _PREFERRED)  # the fewest domains are sought anyway
        if word := asked.get(_REQUIRED):
            level = find_level(levels, word, _REQUIRED)
            joined.setdefault((asked.get(_GROUP) or (name,), level), []).extend(places)
        if word := asked.get(KAI_REQUIRED):
            joined[(KAI_REQUIRED, name), find_level(levels, word, KAI_REQUIRED)] = places
        if word := asked.get(_KAI_SEGMENT_LEVEL):
            with within(_KAI_SEGMENT_SIZE):
                size = values.count(asked.get(_KAI_SEGMENT_SIZE, ""), least=1)
            level = find_level(levels, word, _KAI_SEGMENT_LEVEL)
            # KAI's last segment may be short.
            yield from _segments(seats, places, size, level, _KAI_SEGMENT_SIZE, whole=False)
        for word, size in _slices(asked, seats[places[0]].role.size):
            yield from _segments(
                seats, places, size, find_level(levels, word, _SLICE_LEVEL), _SLICE_SIZE, whole
            )


def _segmented(seats: Sequence[Seat], pods: Sequence[Json], size: int) -> list[int]:
    """Return the places that segments are made of. A launcher or head that would spoil the count is left out."""
    everyone = list(range(len(seats)))
    one_of = {seat.role.name: (seat.role, pod) for seat, pod in zip(seats, pods, strict=True)}
    asking = {s.role.name for s, pod in zip(seats, pods, strict=True) if mark(pod, names.SEGMENT_SIZE)}
    working = {
        name
        for name, (_, pod) in one_of.items()
        if any(is_accelerator(r) for r, _ in requests_of(pod)) or dig(pod, "spec", "resourceClaims")
    }
    present = Counter(seat.role.name for seat in seats)
    for roles in (asking, set(one_of), working):
        if roles and sum(max(one_of[n][0].ranks, present[n]) for n in roles) % size == 0:
            return [place for place in everyone if seats[place].role.name in roles]
    return everyone


def _slices(asked: Json, job_size: int) -> list[tuple[str, int]]:
    key = _SLICES if _SLICES in asked else _SLICE_SIZE
    try:
        if key == _SLICES:
            if len(asked[key]) > names.MAX_ANNOTATION_LENGTH:
                raise InputError(f"is over the limit of {names.MAX_ANNOTATION_LENGTH} characters")
            return [(str(c["topology"]), values.count(c["size"], least=1)) for c in orjson.loads(asked[key])]
        word = asked.get(_SLICE_LEVEL)
        if key in asked and not word:
            raise InputError(f"needs {_SLICE_LEVEL}")
        return [(word, values.count(asked.get(key, job_size), least=1))] if word else []
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f'{key}: must be a JSON list of {{"topology": ..., "size": ...}}') from None


def _segments(
    seats: Sequence[Seat], places: list[int], size: int, level: Level, field: str, whole: bool
) -> Iterator[Together]:
    if whole:
        if len(places) % size:
            raise InputError(f"{field}: {size} does not divide the {counted(len(places), 'pod')}")
        yield Together(level, tuple(places), size, size)
        return
    first = min(seats[place].base for place in places)
    runs: dict[int, list[int]] = {}  # some pods may have finished, so the ranks say where runs begin
    for place in places:
        runs.setdefault((seats[place].rank - first) // size, []).append(place)
    if all(len(run) == size for run in runs.values()):
        yield Together(level, tuple(places), size, size)
    else:
        yield from (Together(level, tuple(run), len(run), size) for run in runs.values())
