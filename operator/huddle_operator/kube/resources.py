"""Where each kind of object lives on the API server."""

from dataclasses import dataclass
from urllib.parse import quote

from huddle_operator.api import names


@dataclass(frozen=True, slots=True)
class Resource:
    group: str
    version: str
    plural: str
    kind: str

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def path(self, namespace: str | None = None, name: str | None = None, sub: str | None = None) -> str:
        parts = [*(("namespaces", namespace) if namespace else ()), self.plural, name, sub]
        tail = "/".join(quote(part, safe="") for part in parts if part)
        return f"/{'apis' if self.group else 'api'}/{self.api_version}/{tail}"


def ours(plural: str, kind: str) -> Resource:
    return Resource(names.GROUP, names.VERSION, plural, kind)


PODS = Resource("", "v1", "pods", "Pod")
NODES = Resource("", "v1", "nodes", "Node")
NAMESPACES = Resource("", "v1", "namespaces", "Namespace")
CONFIG_MAPS = Resource("", "v1", "configmaps", "ConfigMap")
EVENTS = Resource("", "v1", "events", "Event")
JOBS = Resource("batch", "v1", "jobs", "Job")
DEPLOYMENTS = Resource("apps", "v1", "deployments", "Deployment")
LEASES = Resource("coordination.k8s.io", "v1", "leases", "Lease")
CRDS = Resource("apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition")
GANGS = ours("gangs", "Gang")
POLICIES = ours("placementpolicies", "PlacementPolicy")
RESERVATIONS = ours("reservations", "Reservation")
TEAMS = ours("teams", "Team")
LATENCY_MAPS = ours("latencymaps", "LatencyMap")
