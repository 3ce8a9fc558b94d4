"""The GKE topology scheduler's grouping, for pods under its gates whose workload Huddle cannot read."""

from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads import bare
from huddle_operator.read.workloads.base import GangId, Member, Owner


def under(gate: str, pod: Json, owner: Owner | None) -> Member:
    labels, namespace = dig(pod, "metadata", "labels") or {}, pod["metadata"]["namespace"]
    if name := labels.get("job-name") or labels.get("training.kubeflow.org/job-name"):
        gang = GangId(namespace, "Job", name, gate)
    elif owner:
        gang = GangId(namespace, owner.kind, owner.name, f"{gate} {owner.uid}")
    elif name := labels.get("name"):
        gang = GangId(namespace, "Pod", name, gate)
    else:
        gang = GangId(
            namespace, "Pod", gate.rpartition("/")[2].removeprefix("topology-aware-auto-"), f"{gate} rest"
        )
    return Member(gang, bare)
