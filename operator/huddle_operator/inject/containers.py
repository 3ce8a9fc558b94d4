"""What a profile adds to a GPU container, and the sidecar that it adds beside them."""

from huddle_operator.api import values
from huddle_operator.api.network import EnvVar, ProfileSpec, Resources, Sidecar
from huddle_operator.errors import within
from huddle_operator.inject.fields import append, ensure, entries, mapping, named, sequence
from huddle_operator.inject.profiles import Profile, repository_of
from huddle_operator.inject.report import Report
from huddle_operator.inject.volumes import Volumes
from huddle_operator.raw import Json

DEFAULT_GPU = "nvidia.com/gpu"


def gpu_count(container: Json, profile: ProfileSpec) -> int:
    total = 0
    with within(f"container {container.get('name')}"):
        requests, limits = (mapping(container, "resources", side) for side in ("requests", "limits"))
        for name in profile.gpu_resources or (DEFAULT_GPU,):
            with within(name):
                amounts = [side[name] for side in (requests, limits) if side.get(name) is not None]
                total += max(map(values.quantity, amounts), default=0)
    return total


def gpu_containers(pod_spec: Json, profile: ProfileSpec) -> list[Json]:
    sidecar = profile.sidecar.name if profile.sidecar else ""
    return [
        container
        for container in entries(pod_spec, "containers")
        if container.get("name") != sidecar
        and (
            gpu_count(container, profile)
            or any(named(mapping(container, "resources"), "claims", name) for name in profile.gpu_claims)
        )
    ]


def add_gpu_settings(container: Json, profile: ProfileSpec, volumes: Volumes, report: Report) -> None:
    settings, before = profile.gpu_containers, len(entries(container, "env"))
    for variable in settings.env:
        _set_variable(container, variable, report)
    if container.get("envFrom") and len(entries(container, "env")) > before:
        report.warnings.append(
            f"container {container.get('name')}: the profile's env overrides envFrom where both set a name"
        )
    for mount in settings.volume_mounts:
        volumes.mount(container, mount)
    _add_resources(container, settings.resources)
    for claim in profile.resource_claims:
        if not named(mapping(container, "resources"), "claims", claim["name"]):
            append(ensure(container, "resources"), "claims", {"name": claim["name"]})
    for capability in settings.capabilities:
        _add_capability(container, capability, report)


def add_sidecar(pod_spec: Json, profile: Profile, sidecar: Sidecar, volumes: Volumes, report: Report) -> None:
    """Add the sidecar, or check the one that is there.

    It goes last, because Ray, MPI and `kubectl logs` take the first container for the workload.
    """
    native, plain = (named(pod_spec, key, sidecar.name) for key in ("initContainers", "containers"))
    subject = f"container {sidecar.name}"
    if container := native or plain:
        image = str(container.get("image"))
        if repository_of(image) != repository_of(str(sidecar.image)):
            report.conflict(subject, f"the image {image}", sidecar.image)
        elif profile.version_chosen:
            container["image"] = sidecar.image
        elif image != sidecar.image:
            report.kept(subject, image, sidecar.image)
        if native and native.get("restartPolicy") != "Always":
            report.conflict(subject, "an init container that must end", "one with restartPolicy Always")
        elif bool(native) != sidecar.native:
            forms = {True: "a native sidecar", False: "a plain container"}
            report.kept(subject, forms[bool(native)], forms[sidecar.native])
    else:
        container = append(
            pod_spec, "initContainers" if sidecar.native else "containers", _bare_container(sidecar)
        )
        for variable in sidecar.env:
            _set_variable(container, variable, report)
        _add_resources(container, sidecar.resources)
    for mount in sidecar.volume_mounts:
        volumes.mount(container, mount)


def _bare_container(sidecar: Sidecar) -> Json:
    later = ("native", "env", "volumeMounts", "resources")
    head = {"name": sidecar.name, "image": sidecar.image}
    restart = {"restartPolicy": "Always"} if sidecar.native else {}
    return head | restart | {key: value for key, value in sidecar.dump().items() if key not in later}


def _set_variable(container: Json, variable: EnvVar, report: Report) -> None:
    wanted = variable.dump()
    del wanted["onConflict"]
    if not (own := named(container, "env", variable.name)):
        append(container, "env", wanted)
        return
    subject = f"container {container.get('name')}: env {variable.name}"
    theirs = own.get("valueFrom") or ("" if own.get("value") is None else str(own["value"]))
    ours = variable.value_from or str(variable.value)
    if theirs == ours:
        return
    if variable.on_conflict == "Keep" or not isinstance(theirs, str):  # a reference may well be right
        report.kept(subject, theirs, ours)
    elif variable.on_conflict == "Fail":
        report.conflict(subject, theirs, ours)
    else:
        present = {part.rstrip("/") for part in theirs.split(":")}
        missing = [part for part in str(ours).split(":") if part.rstrip("/") not in present]
        own["value"] = ":".join(filter(None, (theirs, *missing)))


def _add_resources(container: Json, resources: Resources) -> None:
    sides = {"requests": resources.requests, "limits": resources.limits}
    own = {name for side in sides for name in mapping(container, "resources", side)}
    for side, amounts in sides.items():
        for name, amount in amounts.items():
            if name not in own:
                ensure(container, "resources", side)[name] = int(amount) if amount.isdecimal() else amount


def _add_capability(container: Json, capability: str, report: Report) -> None:
    own = mapping(container, "securityContext", "capabilities")
    if mapping(container, "securityContext").get("privileged") or capability in sequence(own, "add"):
        return
    if capability in sequence(own, "drop"):
        report.conflict(f"container {container.get('name')}: capability {capability}", "it dropped", "it")
    else:
        append(ensure(container, "securityContext", "capabilities"), "add", capability)
