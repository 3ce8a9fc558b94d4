"""The compact record kept of every pod. Only Huddle's own pods keep their spec."""

import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from huddle_operator.api import names, values
from huddle_operator.raw import Json, dig
from huddle_operator.read.dra.claims import Reference, references
from huddle_operator.read.grants import allocation_of, grants_on
from huddle_operator.read.pins import pin_of, unpinned
from huddle_operator.read.requests import requests_of
from huddle_operator.read.selectors import required_terms
from huddle_operator.read.workloads import member_of
from huddle_operator.read.workloads.base import GangId, Member, Owner, index_in, owner_of, workload_of
from huddle_operator.read.workloads.table import BUILT_IN, Table
from huddle_placement.model.cards import CardGrant
from huddle_placement.model.cluster import Node, Resources

T = TypeVar("T")
_META = ("name", "namespace", "uid", "labels", "annotations")


@dataclass(frozen=True, slots=True)
class Scope:
    """Which gated pods are Huddle's."""

    gate_prefix: str = names.GKE_GATE_PREFIX
    ignored_namespaces: frozenset[str] = frozenset()

    def gates_of(self, pod: Json) -> list[str]:
        if pod["metadata"].get("namespace") in self.ignored_namespaces:
            return []
        gates = (gate["name"] for gate in dig(pod, "spec", "schedulingGates") or ())
        return [gate for gate in gates if gate == names.GATE or gate.startswith(self.gate_prefix)]

    def lifted_gate(self, pod: Json) -> str:
        """Return the gate that the pod says Huddle lifted. Only a Gang's record can confirm that."""
        if pod["metadata"].get("namespace") in self.ignored_namespaces:
            return ""
        gate: str = dig(pod, "metadata", "annotations", names.RELEASED_GATE) or ""
        return gate if gate == names.GATE or gate.startswith(self.gate_prefix) else ""


@dataclass(slots=True)
class PodRecord:
    uid: str
    namespace: str
    name: str
    labels: Mapping[str, str]
    workload: str
    owner: Owner | None
    member: Member | None
    rank: int | None  # as it states it
    requests: Resources
    priority: int
    created: float
    started: float  # when it got its node; infinite if it has none
    node: str  # where it is bound
    pin: str  # the node that it is tied or nominated to, if it is ungated and not yet bound
    unlikely: bool  # kube-scheduler has refused its pin, or the pod names another scheduler
    finished: str  # Succeeded, Failed or empty
    deleted_at: float  # when its grace runs out; infinite if it is not being deleted
    ends_at: float  # by its own deadline
    permanent: bool
    repels: list[Json] | None
    granted: Json | None  # its annotations, if they give it cards
    cards_asked: int
    device_claims: tuple[Reference, ...]
    gate: str  # Huddle's gate, whether still on or lifted; empty for a pod that is not Huddle's
    gated: bool  # by Huddle
    other_gates: tuple[str, ...]
    raw: Json | None

    @property
    def place(self) -> str:
        return self.node or self.pin

    @property
    def holder(self) -> str:
        return self.member.gang.key if self.member else f"{self.namespace}/Pod/{self.name}/"

    @property
    def role(self) -> str:
        return self.member.role if self.member else ""

    @property
    def json(self) -> Json:
        """The pod as its owner wrote it. Of a pod that is not Huddle's, only its name and labels are known."""
        if self.raw is None:
            return {
                "metadata": {"name": self.name, "namespace": self.namespace, "labels": self.labels},
                "spec": {},
            }
        return self.raw if self.gated else {**self.raw, "spec": unpinned(self.raw["spec"])}

    @property
    def annotations(self) -> Json:
        return dig(self.raw, "metadata", "annotations") or {}

    def grants_on(self, node: Node | None) -> tuple[CardGrant, ...]:
        """Return the shares that it holds of its node's cards."""
        return grants_on(node, self.granted, self.cards_asked)


@lru_cache(maxsize=8192)
def _shared(value: T) -> T:
    """Return one shared copy of a value that many pods have, to save memory."""
    return value


def record_of(pod: Json, scope: Scope, member: Member | None = None, kinds: Table = BUILT_IN) -> PodRecord:
    """Read a pod. Give `member` for a pod that was expanded from a workload and lacks its controller's labels."""
    meta, spec, status = pod["metadata"], pod.get("spec") or {}, pod.get("status") or {}
    gates = [gate["name"] for gate in spec.get("schedulingGates") or ()]
    ours = scope.gates_of(pod) if gates else []
    node = sys.intern(spec.get("nodeName") or "")
    pin = "" if node or gates else pin_of(spec)
    gate = ours[0] if ours else scope.lifted_gate(pod) if node or pin else ""
    nominated = "" if node or gates else status.get("nominatedNodeName") or ""
    unlikely = bool(pin) and pin != nominated and not _may_be_bound(spec, status)
    if not gate:
        pin = nominated or ("" if unlikely else pin)
    finished = status["phase"] if status.get("phase") in ("Succeeded", "Failed") else ""
    allocation = allocation_of(pod)
    owner = owner_of(pod)
    deadline = spec.get("activeDeadlineSeconds")
    started, deleted = status.get("startTime"), meta.get("deletionTimestamp")
    return PodRecord(
        uid=meta["uid"],
        namespace=sys.intern(meta["namespace"]),
        name=meta["name"],
        labels={sys.intern(key): sys.intern(value) for key, value in (meta.get("labels") or {}).items()},
        workload=sys.intern(workload_of(pod, owner)[1]),
        owner=_shared(owner),
        member=member_of(pod, owner, gate, member, kinds),
        rank=index_in(pod, names.RANK),
        requests=() if finished else _shared(requests_of(pod)),
        priority=spec.get("priority") or 0,
        created=values.timestamp_or(meta.get("creationTimestamp"), 0.0),
        started=_bound_at(meta, status) if node else math.inf,
        node=node,
        pin=pin,
        unlikely=unlikely,
        finished=finished,
        deleted_at=values.timestamp_or(deleted, math.inf),
        ends_at=values.timestamp(started) + deadline if deadline and started else math.inf,
        permanent=owner is not None and owner.kind in ("DaemonSet", "Node"),
        repels=required_terms(spec, "podAntiAffinity") or None,
        granted=allocation.annotations,
        cards_asked=allocation.most,
        device_claims=references(pod),
        gate=gate,
        gated=bool(ours),
        other_gates=tuple(name for name in gates if name not in ours),
        raw=_kept(meta, spec, status) if gate else None,
    )


def _bound_at(meta: Json, status: Json) -> float:
    """Return when the pod got its node. Its owner can write none of these times."""
    scheduled = (
        c.get("lastTransitionTime") for c in status.get("conditions") or () if c.get("type") == "PodScheduled"
    )
    text = next(scheduled, None) or status.get("startTime") or meta.get("creationTimestamp")
    return values.timestamp_or(text, math.inf)


def _may_be_bound(spec: Json, status: Json) -> bool:
    """Return whether kube-scheduler looks after this pod and has not refused it."""
    refused = any(c.get("reason") == "Unschedulable" for c in status.get("conditions") or ())
    return not refused and spec.get("schedulerName") in (None, names.DEFAULT_SCHEDULER)


def by_holder(pods: Iterable[PodRecord]) -> dict[str, list[PodRecord]]:
    groups: dict[str, list[PodRecord]] = {}
    for pod in pods:
        groups.setdefault(pod.holder, []).append(pod)
    return groups


def workload_of_gang(gang: GangId, pods: list[PodRecord]) -> tuple[str, str]:
    """Return the kind and name of the gang's workload. For a named gang, that is its pods' common owner."""
    owners = {pod.owner for pod in pods}
    if gang.kind == "Pod" and len(owners) == 1 and (owner := owners.pop()):
        return "Deployment" if owner.name != pods[0].workload else owner.kind, pods[0].workload
    return gang.kind, gang.workload


def _kept(meta: Json, spec: Json, status: Json) -> Json:
    kept = {"metadata": {key: meta.get(key) for key in _META}, "spec": _trimmed(spec)}
    made = status.get("resourceClaimStatuses")
    return kept | {"status": {"resourceClaimStatuses": made}} if made else kept


def _trimmed(spec: Json) -> Json:
    """Return the spec without the commands, environments and mounts that make up most of a spec."""
    kept = ("name", "resources", "ports", "restartPolicy", "securityContext")
    spec = dict(spec)
    for field in ("containers", "initContainers"):
        spec[field] = [{key: each[key] for key in kept if key in each} for each in spec.get(field) or ()]
    spec["volumes"] = [
        v for v in spec.get("volumes") or () if "persistentVolumeClaim" in v or "ephemeral" in v
    ]
    return spec
