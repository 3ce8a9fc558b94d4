"""All in a pod's spec that decides where it can go."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import orjson

from huddle_operator.api import names, values
from huddle_operator.api.policy import PolicySpec
from huddle_operator.api.settings import parse_setting
from huddle_operator.errors import InputError, NotReady
from huddle_operator.raw import Json, dig
from huddle_operator.read import devices, selectors
from huddle_operator.read.annotations import PER_POD, stated
from huddle_operator.read.kinds import STORAGE_CLASS, VOLUME, VOLUME_CLAIM
from huddle_operator.read.requests import requests_of
from huddle_operator.read.workloads.base import ResourceKind
from huddle_placement.model.gang import LatencyBound, NodeRule, Shape, SpreadConstraint
from huddle_placement.model.selectors import Requirement, Toleration

DELAY_LABEL = "delay_"
_SHAPING = re.compile(
    r"max-latency|backup|numa|npu|gpu|scheduler-policy"
)  # annotations that a Shape depends on
_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


class Shaper:
    """Reads the pods of one gang. What it cannot model collects in `unmodelled`."""

    def __init__(
        self,
        lookup: Callable[[ResourceKind, str], Json | None],
        namespaces: selectors.Namespaces,
        *,
        hami: bool,
        complete: bool,
    ) -> None:
        """`complete` says that an object which `lookup` cannot find does not exist."""
        self._lookup, self._namespaces, self._hami, self._complete = lookup, namespaces, hami, complete
        self._by_text: dict[bytes, Shape] = {}
        self._distinct: dict[Shape, Shape] = {}
        self.unmodelled: dict[str, None] = {}

    def shape(self, pod: Json, policy: PolicySpec, *, waiting: bool) -> Shape:
        """`waiting` says that it exists and is gated. Pods that are alike get the very same Shape."""
        meta = pod["metadata"]
        text = orjson.dumps({**pod["spec"], "hostname": None, "nodeName": None})
        labels = {
            k: v for k, v in (meta.get("labels") or {}).items() if b"LabelKeys" in text or DELAY_LABEL in k
        }
        annotations = {k: v for k, v in (meta.get("annotations") or {}).items() if _SHAPING.search(k)}
        key = text + orjson.dumps([waiting, labels, annotations])
        if key not in self._by_text:
            try:
                texts = policy.defaults | stated(pod)
                shape = self._read(
                    pod, {k: parse_setting(k, v) for k, v in texts.items() if k in PER_POD}, exists=waiting
                )
            except InputError as error:
                raise InputError(f"pod {meta['name']}: {error}") from None
            if policy.node_selector:
                rule = NodeRule("policy's node selector", (policy.node_selector.compile(),))
                shape = replace(shape, node_rules=(*shape.node_rules, rule))
            self._by_text[key] = self._distinct.setdefault(shape, shape)
        return self._by_text[key]

    def _read(self, pod: Json, settings: Mapping[str, Any], *, exists: bool) -> Shape:
        meta, spec = pod["metadata"], pod["spec"]
        labels = meta.get("labels") or {}

        def term(raw: Json) -> Any:
            return selectors.pod_term(raw, meta["namespace"], labels, self._namespaces)

        rules = list(self._volume_rules(spec, exists))
        if chosen := spec.get("nodeSelector"):
            rules.append(NodeRule("node selector", (selectors.equal_to(chosen),)))
        if required := dig(spec, "affinity", "nodeAffinity", selectors.REQUIRED):
            rules.append(NodeRule("node affinity", selectors.node_terms(required)))
        for claim in spec.get("resourceClaims") or ():
            self.unmodelled[f"device claim {claim.get('name')}"] = None
        if (scheduler := spec.get("schedulerName") or "default-scheduler") != "default-scheduler":
            self.unmodelled[f"the rules of scheduler {scheduler}, which must bind the pods"] = None

        delays = _delays(labels)
        asked = settings.get(names.MAX_LATENCY, {})
        bounds = delays | {origin: min(limit, delays.get(origin, limit)) for origin, limit in asked.items()}
        return Shape(
            requests_of(pod),
            tuple(rules),
            tuple(
                Toleration(
                    t.get("key") or "",
                    None if t.get("operator") == "Exists" else t.get("value") or "",
                    t.get("effect") or "",
                )
                for t in spec.get("tolerations") or ()
            ),
            tuple(map(term, selectors.required_terms(spec, "podAffinity"))),
            tuple(map(term, selectors.required_terms(spec, "podAntiAffinity"))),
            tuple(
                SpreadConstraint(
                    term(c),
                    c["maxSkew"],
                    c.get("minDomains") or 1,
                    c.get("nodeAffinityPolicy") != "Ignore",
                    c.get("nodeTaintsPolicy") == "Honor",
                )
                for c in spec.get("topologySpreadConstraints") or ()
                if c.get("whenUnsatisfiable") != "ScheduleAnyway"
            ),
            devices.asks_of(pod, self._hami),
            tuple(LatencyBound(origin, limit) for origin, limit in sorted(bounds.items())),
            settings.get(names.BACKUP, None if delays else False),
        )

    def _volume_rules(self, spec: Json, exists: bool) -> Iterator[NodeRule]:
        for volume in spec.get("volumes") or ():
            if ephemeral := volume.get("ephemeral"):
                yield from self._class_rules(
                    volume["name"], dig(ephemeral, "volumeClaimTemplate") or {}, False
                )
            if not (name := dig(volume, "persistentVolumeClaim", "claimName")):
                continue
            claim, must = self._lookup(VOLUME_CLAIM, name), exists and self._complete
            bound_to = dig(claim, "spec", "volumeName")
            if bound_to and (found := self._lookup(VOLUME, bound_to)):
                if required := dig(found, "spec", "nodeAffinity", "required"):
                    yield NodeRule(f"volume {name}", selectors.node_terms(required))
                for key in _ZONE_LABELS:
                    if zones := dig(found, "metadata", "labels", key):
                        there = (Requirement(key, "In", tuple(zones.split("__"))),)
                        yield NodeRule(f"volume {name}", (there, (Requirement(key, "DoesNotExist"),)))
            elif claim and not bound_to:
                yield from self._class_rules(name, claim, must)
            elif must:
                raise NotReady("VolumeNotReady", f"the volume claim {name} or its volume does not exist")
            elif exists:
                self.unmodelled[f"volume claim {name}, which is not in the input"] = None

    def _class_rules(self, name: str, claim: Json, must: bool) -> Iterator[NodeRule]:
        storage = self._lookup(STORAGE_CLASS, dig(claim, "spec", "storageClassName") or "") or {}
        if must and storage.get("volumeBindingMode") != "WaitForFirstConsumer":
            raise NotReady("VolumeNotReady", f"the volume claim {name} is not bound yet")
        self.unmodelled["room for volumes that are made when the pod is bound"] = None
        if places := storage.get("allowedTopologies"):
            tests = (place.get("matchLabelExpressions") or () for place in places)
            terms = tuple(
                tuple(Requirement(t["key"], "In", tuple(t["values"])) for t in each) for each in tests
            )
            yield NodeRule(f"storage class of volume {name}", terms)


def _delays(labels: Mapping[str, str]) -> dict[str, int]:
    """`delay_edge-1: "25"` as microseconds by origin."""
    bounds: dict[str, int] = {}
    for key, text in labels.items():
        if key.startswith(DELAY_LABEL):
            try:
                origin, limit = key.split("_")[1], 1000 * values.count(text)
                bounds[origin] = min(limit, bounds.get(origin, limit))
            except InputError as error:
                raise InputError(f"label {key}: {error}; it counts milliseconds") from None
    return bounds
