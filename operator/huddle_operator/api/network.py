"""NetworkProfile: what a GPU fabric needs added to a pod."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from huddle_operator.api import names
from huddle_operator.api.base import ACCEPTED_COLUMN, Column, CustomResource, Model, Status
from huddle_operator.api.selectors import LabelSelector

_NAME = r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"

#: Text that may be written as a bare whole number, as `cpu: 2` is.
NumberOrText = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    WithJsonSchema({"x-kubernetes-int-or-string": True}),
]


def _distinct(words: list[str]) -> None:
    if repeated := [word for word in words if words.count(word) > 1]:
        raise ValueError(f"{repeated[0]!r} is listed twice")


class EnvVar(Model):
    """An environment variable."""

    name: str = Field(min_length=1)
    """The variable's name."""
    value: str | None = None
    """Its value."""
    value_from: dict[str, Any] | None = None
    """Where its value comes from, as in a pod."""
    on_conflict: Literal["Keep", "Fail", "Append"] = "Keep"
    """If the container sets another value: keep that, refuse the pod, or append this one after a colon."""

    @model_validator(mode="after")
    def _has_one_value(self) -> Self:
        if (self.value is None) == (self.value_from is None):
            raise ValueError("set either value or valueFrom")
        if self.on_conflict == "Append" and not self.value:
            raise ValueError("Append needs a value")
        return self


class Mount(Model):
    """Where a container sees one of the profile's volumes."""

    name: str = Field(pattern=_NAME)
    """The volume."""
    mount_path: str = Field(pattern="^/")
    """The absolute path in the container."""
    sub_path: str | None = None
    """The part of the volume to mount."""
    read_only: bool | None = None
    """Forbids writing."""
    mount_propagation: Literal["None", "HostToContainer", "Bidirectional"] | None = None
    """As in a pod."""
    on_conflict: Literal["Keep", "Fail"] = "Fail"
    """If the container mounts something else at this path: keep that, or refuse the pod."""


class Resources(Model):
    """Amounts by resource name. A resource that the container already names keeps the container's amounts."""

    requests: dict[str, NumberOrText] = Field(default_factory=dict)
    """What placement sets aside."""
    limits: dict[str, NumberOrText] = Field(default_factory=dict)
    """What the container may use."""


class ContainerSettings(Model):
    """What the sidecar and the GPU containers can both be given."""

    env: list[EnvVar] = Field(default_factory=list)
    """Environment variables."""
    volume_mounts: list[Mount] = Field(default_factory=list)
    """Mounts of the profile's volumes."""
    resources: Resources = Resources()
    """Requests and limits."""

    @model_validator(mode="after")
    def _entries_are_distinct(self) -> Self:
        _distinct([variable.name for variable in self.env])
        _distinct([mount.mount_path.rstrip("/") for mount in self.volume_mounts])
        return self


class GpuContainers(ContainerSettings):
    """What each container that asks for a GPU is given."""

    capabilities: list[str] = Field(default_factory=list)
    """Linux capabilities to add, such as IPC_LOCK."""


class Sidecar(ContainerSettings):
    """A container that runs beside the workload. Fields other than `native` mean what they do in a pod."""

    name: str | None = Field(default=None, pattern=_NAME)
    """The container's name. Required unless inherited."""
    image: str | None = None
    """Its image. Required unless inherited."""
    native: bool = True
    """Runs the sidecar as an init container that restarts, so that Jobs can finish. If false, it is a plain
    container."""
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    """When the image is pulled."""
    command: list[str] | None = None
    """The entry point."""
    args: list[str] | None = None
    """Its arguments."""
    ports: list[dict[str, Any]] | None = None
    """The ports it listens on."""
    security_context: dict[str, Any] | None = None
    """Its privileges."""
    startup_probe: dict[str, Any] | None = None
    """The workload's containers wait until a native sidecar passes this."""
    readiness_probe: dict[str, Any] | None = None
    """The pod is ready only while this passes."""
    liveness_probe: dict[str, Any] | None = None
    """The sidecar is restarted when this fails."""
    lifecycle: dict[str, Any] | None = None
    """Hooks for its start and end."""


class Toleration(Model):
    """Lets the pod onto nodes with a taint."""

    key: str | None = None
    """The taint's key."""
    operator: Literal["Equal", "Exists"] = "Equal"
    """Whether the value must match."""
    value: str | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect. By default, every effect is tolerated."""
    toleration_seconds: int | None = None
    """How long the pod stays after a NoExecute taint appears."""

    @model_validator(mode="after")
    def _fields_suit_the_operator(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("Exists takes no value")
        if self.operator == "Equal" and not self.key:
            raise ValueError("Equal needs a key")
        return self


class ProfileSpec(Model):
    """What is added to each pod that has a GPU."""

    description: str = ""
    """The fabric and the machines that the profile is for."""
    extends: str | None = None
    """A built-in profile to start from. Entries of the same key, name or mount path replace its own."""
    namespace_selector: LabelSelector | None = None
    """The namespaces in which the webhook may apply it. By default, those labelled
    huddle.dev/network-profiles=allowed."""
    parameters: dict[str, NumberOrText] = Field(default_factory=dict)
    """Values for `{{name}}` in the profile's text. `{{name[0]}}` is the first of a list with commas."""
    gpu_resources: list[str] = Field(default_factory=list)
    """A container that asks for one of these resources is a GPU container. The default is nvidia.com/gpu."""
    gpu_claims: list[str] = Field(default_factory=list)
    """A container that uses a resource claim with one of these names is also a GPU container."""
    gpus_per_pod: int | None = Field(default=None, ge=1)
    """How many GPUs the profile's values assume. A pod with another number draws a warning."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """Annotations for the pod."""
    volumes: list[dict[str, Any]] = Field(default_factory=list)
    """Volumes for the pod, each with a name and one source."""
    tolerations: list[Toleration] = Field(default_factory=list)
    """Tolerations for the pod."""
    resource_claims: list[dict[str, str]] = Field(default_factory=list)
    """Resource claims for the pod. Each GPU container uses all of them."""
    sidecar: Sidecar | None = None
    """A container that runs beside the workload."""
    gpu_containers: GpuContainers = GpuContainers()
    """What each container that asks for a GPU is given."""

    @field_validator("annotations")
    @classmethod
    def _annotations_are_not_ours(cls, annotations: dict[str, str]) -> dict[str, str]:
        for key in (names.NETWORK_PROFILE, *names.OWN_KEYS):
            if key in annotations:
                raise ValueError(f"a profile may not set {key}")
        return annotations

    @field_validator("volumes", "resource_claims")
    @classmethod
    def _entries_have_a_name_and_a_source(cls, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        if any(not isinstance(entry.get("name"), str) or len(entry) != 2 for entry in entries):
            raise ValueError("each entry needs a name and exactly one source")
        _distinct([entry["name"] for entry in entries])
        return entries

    @field_validator("volumes")
    @classmethod
    def _sources_are_mappings(cls, volumes: list[dict[str, Any]]) -> list[dict[str, Any]]:
        for volume in volumes:
            for key, source in volume.items():
                if key != "name" and not isinstance(source, dict):
                    raise ValueError(f"{volume['name']}: {key} must be a mapping")
            if "hostPath" in volume and not isinstance(volume["hostPath"].get("path"), str):
                raise ValueError(f"{volume['name']}: hostPath needs a path")
        return volumes

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.extends:  # judged again once it is merged with its base
            return self
        if self.sidecar and not (self.sidecar.name and self.sidecar.image):
            raise ValueError("the sidecar needs a name and an image")
        volumes = {volume["name"] for volume in self.volumes}
        for mount in self.mounts:
            if mount.name not in volumes:
                raise ValueError(f"the mount at {mount.mount_path} names no volume of the profile")
        return self

    @property
    def mounts(self) -> list[Mount]:
        return [*self.gpu_containers.volume_mounts, *(self.sidecar.volume_mounts if self.sidecar else ())]


class NetworkProfile(CustomResource):
    """What a GPU fabric needs added to a pod. It overrides a built-in profile of the same name."""

    plural: ClassVar[str] = "networkprofiles"
    columns: ClassVar[tuple[Column, ...]] = (
        ACCEPTED_COLUMN,
        Column("Extends", ".spec.extends"),
        Column("Sidecar", ".spec.sidecar.name"),
        Column("Description", ".spec.description", wide=True),
    )

    spec: ProfileSpec
    status: Status = Status()
