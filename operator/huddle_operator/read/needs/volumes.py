"""The nodes from which a pod's volumes can be reached."""

from collections.abc import Iterator
from dataclasses import replace

from huddle_operator.errors import NotReady
from huddle_operator.raw import Json, dig
from huddle_operator.read.kinds import STORAGE_CLASS, VOLUME, VOLUME_CLAIM
from huddle_operator.read.needs.base import PodInput
from huddle_operator.read.selectors import node_terms
from huddle_placement.model.gang import NodeRule, Shape
from huddle_placement.model.selectors import Requirement

_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


def read(pod: PodInput, shape: Shape) -> Shape:
    rules: list[NodeRule] = []
    for volume in pod.spec.get("volumes") or ():
        if ephemeral := volume.get("ephemeral"):
            rules += _class_rules(pod, volume["name"], dig(ephemeral, "volumeClaimTemplate") or {}, False)
        if name := dig(volume, "persistentVolumeClaim", "claimName"):
            rules += _claim_rules(pod, name)
    return replace(shape, node_rules=(*shape.node_rules, *rules)) if rules else shape


def _claim_rules(pod: PodInput, name: str) -> Iterator[NodeRule]:
    claim, must_be_ready = pod.lookup(VOLUME_CLAIM, name), pod.waiting and pod.complete
    bound_to = dig(claim, "spec", "volumeName")
    if bound_to and (volume := pod.lookup(VOLUME, bound_to)):
        if required := dig(volume, "spec", "nodeAffinity", "required"):
            yield NodeRule(f"volume {name}", node_terms(required))
        for key in _ZONE_LABELS:
            if zones := dig(volume, "metadata", "labels", key):
                there = (Requirement(key, "In", tuple(zones.split("__"))),)
                yield NodeRule(f"volume {name}", (there, (Requirement(key, "DoesNotExist"),)))
    elif claim and not bound_to:
        yield from _class_rules(pod, name, claim, must_be_ready)
    elif must_be_ready:
        raise NotReady("VolumeNotReady", f"the volume claim {name} or its volume does not exist")
    elif pod.waiting:
        pod.note_unmodelled(f"volume claim {name}, which is not in the input")


def _class_rules(pod: PodInput, name: str, claim: Json, must_be_ready: bool) -> Iterator[NodeRule]:
    storage = pod.lookup(STORAGE_CLASS, dig(claim, "spec", "storageClassName") or "") or {}
    if must_be_ready and storage.get("volumeBindingMode") != "WaitForFirstConsumer":
        raise NotReady("VolumeNotReady", f"the volume claim {name} is not bound yet")
    pod.note_unmodelled("room for volumes that are made when the pod is bound")
    if places := storage.get("allowedTopologies"):
        tests = (place.get("matchLabelExpressions") or () for place in places)
        terms = tuple(tuple(Requirement(t["key"], "In", tuple(t["values"])) for t in each) for each in tests)
        yield NodeRule(f"storage class of volume {name}", terms)
