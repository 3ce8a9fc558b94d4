"""Reads a pod's shape: all in its spec that decides where it can go."""

import re

import orjson

from huddle_operator.api import names
from huddle_operator.api.policy import PolicySpec
from huddle_operator.api.settings import parse_setting
from huddle_operator.errors import within
from huddle_operator.raw import Json
from huddle_operator.read.annotations import stated
from huddle_operator.read.needs import READERS
from huddle_operator.read.needs.base import PodInput
from huddle_operator.read.needs.devices import own_claims
from huddle_operator.read.needs.latency import DELAY_LABEL
from huddle_operator.read.requests import requests_of
from huddle_operator.read.selectors import Namespaces
from huddle_operator.read.workloads.base import Lookup
from huddle_placement.model.cluster import Cluster
from huddle_placement.model.gang import Shape

#: The annotations of device plugins that a shape depends on.
_PLUGIN_KEYS = re.compile(r"numa|npu|gpu|scheduler-policy")
_OWN_KEYS = set(names.PER_POD) - {names.RANK}


class Shaper:
    """Reads the pods of one gang. What it cannot model collects in `unmodelled`."""

    def __init__(
        self,
        lookup: Lookup,
        namespaces: Namespaces,
        *,
        hami: bool,
        complete: bool,
        cluster: Cluster,
    ) -> None:
        """`complete` says that an object which `lookup` cannot find does not exist."""
        self._lookup, self._namespaces, self._hami, self._complete = lookup, namespaces, hami, complete
        self._cluster = cluster
        self._by_text: dict[bytes, Shape] = {}
        self._distinct: dict[Shape, Shape] = {}
        self.unmodelled: dict[str, None] = {}

    def shape(self, pod: Json, policy: PolicySpec, *, waiting: bool) -> Shape:
        """Pods that are alike get the very same Shape. `waiting` says that the pod exists and is gated."""
        meta = pod["metadata"]
        text = orjson.dumps({**pod["spec"], "hostname": None, "nodeName": None})
        labels = {
            k: v for k, v in (meta.get("labels") or {}).items() if b"LabelKeys" in text or DELAY_LABEL in k
        }
        annotations = {
            k: v
            for k, v in (meta.get("annotations") or {}).items()
            if k in _OWN_KEYS or _PLUGIN_KEYS.search(k)
        }
        key = text + orjson.dumps([waiting, labels, annotations])
        key += own_claims(pod, self._lookup) if pod.get("status") else b""
        if key not in self._by_text:
            with within(f"pod {meta['name']}"):
                shape = self._read(pod, policy, waiting)
            self._by_text[key] = self._distinct.setdefault(shape, shape)
        return self._by_text[key]

    def _read(self, pod: Json, policy: PolicySpec, waiting: bool) -> Shape:
        settings = {
            k: parse_setting(k, v) for k, v in (policy.defaults | stated(pod)).items() if k in names.PER_POD
        }
        context = self._lookup, self._complete, self._namespaces, self._hami, self.unmodelled.setdefault
        given = PodInput(
            pod["metadata"],
            pod["spec"],
            pod.get("status") or {},
            settings,
            policy,
            waiting,
            self._cluster,
            *context,
        )
        shape = Shape(requests_of(pod))
        for read in READERS:
            shape = read(given, shape)
        return shape
