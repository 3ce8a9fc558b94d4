"""A Node object as a node to place on."""

from huddle_operator.api import names, values
from huddle_operator.raw import Json, dig
from huddle_operator.read import devices
from huddle_operator.read.requests import amounts
from huddle_placement.model.cluster import Node
from huddle_placement.model.selectors import Taint

_USUAL_POD_SLOTS = 110  # for a hand-written node that leaves them out
#: The taints with which Cluster Autoscaler and Karpenter begin to remove a node. No toleration overrides them.
_LEAVING = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption")


def node_of(obj: Json, templates: devices.Templates | None = None) -> Node:
    """Read a Node. One with no Ready condition, such as one written by hand, counts as ready."""
    meta, spec, status = obj["metadata"], obj.get("spec") or {}, obj.get("status") or {}
    field = "allocatable" if status.get("allocatable") else "capacity"
    allocatable = {"pods": _USUAL_POD_SLOTS} | amounts(status.get(field), f"status.{field}")
    cards, card_fault = devices.cards_of(
        meta.get("annotations") or {}, templates or devices.templates_from((), None)
    )
    leaving = any(taint["key"] in _LEAVING for taint in spec.get("taints") or ())
    return Node(
        meta["name"],
        meta.get("labels") or {},
        {name: amount for name, amount in allocatable.items() if not devices.is_share_resource(name)},
        tuple(
            Taint(taint["key"], taint.get("value") or "", taint["effect"])
            for taint in spec.get("taints") or ()
            # The ledger knows whom a reservation keeps off, and its own pods are given the toleration.
            if taint["effect"] != "PreferNoSchedule" and taint["key"] != names.RESERVED_TAINT
        ),
        ready=all(c["status"] == "True" for c in status.get("conditions") or () if c["type"] == "Ready"),
        cordoned=bool(spec.get("unschedulable") or meta.get("deletionTimestamp")),
        cards=cards,
        card_fault=card_fault,
        fault="an autoscaler is removing it" if leaving else "",
        created=values.timestamp_or(meta.get("creationTimestamp"), 0.0),
    )


def essentials(obj: Json) -> Json:
    """Return the parts of a Node that Huddle reads, without its heartbeats and image lists."""
    meta, conditions = obj["metadata"], dig(obj, "status", "conditions") or ()
    annotations = {
        k: v for k, v in (meta.get("annotations") or {}).items() if devices.is_device_annotation(k)
    }
    return {
        "kind": "Node",
        "metadata": {
            key: meta.get(key) for key in ("name", "labels", "creationTimestamp", "deletionTimestamp")
        }
        | {"annotations": annotations},
        "spec": {key: dig(obj, "spec", key) for key in ("taints", "unschedulable")},
        "status": {key: dig(obj, "status", key) for key in ("allocatable", "capacity", "addresses")}
        | {
            "conditions": [
                {"type": "Ready", "status": c["status"]} for c in conditions if c["type"] == "Ready"
            ]
        },
    }
