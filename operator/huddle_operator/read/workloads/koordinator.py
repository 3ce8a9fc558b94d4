"""Koordinator's gangs, which pods declare in annotations. The gangs of one *gang group* start together."""

import sys
from collections.abc import Sequence
from functools import lru_cache

import orjson

from huddle_operator.api import names
from huddle_operator.errors import InputError
from huddle_operator.raw import Json
from huddle_operator.read.workloads.base import ExpectedPods, GangId, Lookup, Member, Owner, mark, stated_size

GROUP = "koordinator.sh"
_PREFIX = "gang.scheduling.koordinator.sh/"
NAME, GROUPS, _LEAST, _TOTAL = (_PREFIX + key for key in ("name", "groups", "min-available", "total-number"))


def member(pod: Json, owner: Owner | None) -> Member | None:
    """Name the gang after the first of its gang group. Each of Koordinator's gangs is a role."""
    if not (name := mark(pod, NAME)):
        return None
    namespace = pod["metadata"]["namespace"]
    here = (each for space, each in _listed(mark(pod, GROUPS)) or () if space == namespace)
    first = min(name, min(here, default=name))[: names.MAX_ANNOTATION_LENGTH]
    return Member(GangId(namespace, "PodGroup", first, GROUP), sys.modules[__name__], name)


def spans_gangs(pod: Json) -> bool:
    return len(_listed(mark(pod, GROUPS)) or ()) > 1


def expected_pods(gang: GangId, pods: Sequence[Json], lookup: Lookup) -> ExpectedPods:
    sizes = [stated_size(its, _TOTAL) or stated_size(its, _LEAST) for its in _by_gang(pods).values()]
    return ExpectedPods(size=sum(filter(None, sizes)) if sizes and all(sizes) else None)


def minimums(pods: Sequence[Json]) -> tuple[dict[str, int], list[str]]:
    """Return the fewest pods of each gang that these pods are tied to, and those gangs that are in other namespaces."""
    by_gang = _by_gang(pods)
    least = {name: stated_size(its, _LEAST) or 1 for name, its in by_gang.items()}
    elsewhere = set()
    for pod in (its[0] for its in by_gang.values()):
        if (listed := _listed(mark(pod, GROUPS))) is None:
            raise InputError(
                f'pod {pod["metadata"]["name"]}: {GROUPS}: must be a JSON list of "namespace/name"'
            )
        for namespace, name in listed:
            if namespace == pod["metadata"]["namespace"]:
                least.setdefault(name, 1)
            else:
                elsewhere.add(f"{namespace}/{name}")
    return least, sorted(elsewhere)


def _by_gang(pods: Sequence[Json]) -> dict[str, list[Json]]:
    found: dict[str, list[Json]] = {}
    for pod in pods:
        if name := mark(pod, NAME):
            found.setdefault(name, []).append(pod)
    return found


def _listed(text: str) -> tuple[tuple[str, str], ...] | None:
    """Return the namespace and name of each gang in a `groups` annotation, or None if it is malformed."""
    return _parse(text) if len(text) <= names.MAX_ANNOTATION_LENGTH else None


@lru_cache(maxsize=256)
def _parse(text: str) -> tuple[tuple[str, str], ...] | None:
    try:
        listed = orjson.loads(text or "[]")
    except ValueError:
        return None
    if not isinstance(listed, list) or not all(isinstance(each, str) and "/" in each for each in listed):
        return None
    return tuple(each.partition("/")[::2] for each in listed)
