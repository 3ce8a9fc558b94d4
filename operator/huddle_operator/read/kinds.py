"""The kinds of object that Huddle reads besides pods, nodes and workloads."""

from huddle_operator.api.crds import custom_resources
from huddle_operator.raw import Json, group_of
from huddle_operator.read.workloads.base import ResourceKind

NAMESPACE = ResourceKind("", "Namespace", "namespaces")
VOLUME = ResourceKind("", "PersistentVolume", "persistentvolumes")
VOLUME_CLAIM = ResourceKind("", "PersistentVolumeClaim", "persistentvolumeclaims")
CONFIG_MAP = ResourceKind("", "ConfigMap", "configmaps")
STORAGE_CLASS = ResourceKind("storage.k8s.io", "StorageClass", "storageclasses")
PRIORITY_CLASS = ResourceKind("scheduling.k8s.io", "PriorityClass", "priorityclasses")
BUDGET = ResourceKind("policy", "PodDisruptionBudget", "poddisruptionbudgets")
QUOTA = ResourceKind("", "ResourceQuota", "resourcequotas")
DEVICE_CLASS = ResourceKind("resource.k8s.io", "DeviceClass", "deviceclasses")
DEVICE_SLICE = ResourceKind("resource.k8s.io", "ResourceSlice", "resourceslices")
DEVICE_TAINT_RULE = ResourceKind("resource.k8s.io", "DeviceTaintRule", "devicetaintrules")
DEVICE_CLAIM = ResourceKind("resource.k8s.io", "ResourceClaim", "resourceclaims")
DEVICE_CLAIM_TEMPLATE = ResourceKind("resource.k8s.io", "ResourceClaimTemplate", "resourceclaimtemplates")
DEVICE_KINDS = (DEVICE_CLASS, DEVICE_SLICE, DEVICE_TAINT_RULE, DEVICE_CLAIM, DEVICE_CLAIM_TEMPLATE)
MODELS = {model.__name__: model for model in custom_resources() if model.user_written}
CLUSTER_SCOPED = {"Node", "ClusterTrainingRuntime", *MODELS}
CLUSTER_SCOPED |= {kind.kind for kind in (NAMESPACE, VOLUME, STORAGE_CLASS, PRIORITY_CLASS)}
CLUSTER_SCOPED |= {kind.kind for kind in (DEVICE_CLASS, DEVICE_SLICE, DEVICE_TAINT_RULE)}
#: Group, kind, namespace and name.
Key = tuple[str, str, str, str]


def key_of(obj: Json) -> Key:
    meta = obj["metadata"]
    namespace = "" if obj["kind"] in CLUSTER_SCOPED else meta.get("namespace") or ""
    return group_of(obj), obj["kind"], namespace, meta["name"]
