"""What a workload's controller and webhook add to a pod that bears on where it may run.

Exclusive placement works this way. Each unit of pods, such as a JobSet's Job, gets a label with a value of
its own, and an anti-affinity to every other value. A pod that does not exist yet must be planned with both.
"""

import hashlib
from typing import NamedTuple

from huddle_operator.raw import Json, dig
from huddle_operator.read.selectors import REQUIRED, required_terms


class Stamp(NamedTuple):
    """Makes a pod part of one unit."""

    label: str
    value: str
    topology: str = ""  # the node label of the domain that the unit has to itself, if this pod enforces that
    attracts: bool = False  # the pod also has an affinity to its unit
    #: A label of the pod. If it is set, only the pods that share it are kept out, in any namespace.
    rivals: tuple[str, str] | None = None


def unit_key(*parts: str) -> str:
    """Return the label value that JobSet and LeaderWorkerSet give a unit."""
    return hashlib.sha1("/".join(parts).encode(), usedforsecurity=False).hexdigest()


def stamped(pod: Json, stamps: tuple[Stamp, ...]) -> Json:
    """Return the pod with the stamps. They replace those that it has, as a copy of a sibling may."""
    for stamp in stamps:
        labels = (pod["metadata"].get("labels") or {}) | {stamp.label: stamp.value}
        labels |= dict([stamp.rivals] if stamp.rivals else [])
        spec = _with_terms(pod["spec"], stamp) if stamp.topology else pod["spec"]
        pod = {**pod, "metadata": pod["metadata"] | {"labels": labels}, "spec": spec}
    return pod


def _with_terms(spec: Json, stamp: Stamp) -> Json:
    own = {"key": stamp.label, "operator": "In", "values": [stamp.value]}
    others = [{"key": stamp.label, "operator": "Exists"}, own | {"operator": "NotIn"}]
    scope: Json = {"topologyKey": stamp.topology}
    if stamp.rivals:
        others.append({"key": stamp.rivals[0], "operator": "In", "values": [stamp.rivals[1]]})
        scope["namespaceSelector"] = {}
    affinity = dict(spec.get("affinity") or {})
    for kind, tests in (("podAntiAffinity", others), *([("podAffinity", [own])] * stamp.attracts)):
        kept = [term for term in required_terms(spec, kind) if not _tests_label(term, stamp.label)]
        affinity[kind] = {REQUIRED: [*kept, scope | {"labelSelector": {"matchExpressions": tests}}]}
    return spec | {"affinity": affinity}


def _tests_label(term: Json, label: str) -> bool:
    return any(test["key"] == label for test in dig(term, "labelSelector", "matchExpressions") or ())
