"""What a pod takes from its node, by kube-scheduler's own formula."""

from collections.abc import Iterator

from huddle_operator.api import values
from huddle_operator.errors import InputError
from huddle_operator.raw import Json, dig
from huddle_operator.read.devices import is_share_resource
from huddle_placement.model.cluster import PORT_PREFIX, PORT_ROOM, Resources, resources


def amounts(quantities: Json | None, field: str) -> dict[str, int]:
    found = {}
    for name, value in (quantities or {}).items():
        try:
            if value is None:
                raise InputError("is empty; give a quantity or remove the line")
            found[name] = values.quantity(value, 1000 if name == "cpu" else 1)
            if "/" in name and found[name] < 2**32 and values.quantity(value, 1000) % 1000:
                raise InputError(f"{values.shown(value)} is not a whole number")
        except InputError as error:
            raise InputError(f"{field}[{name}]: {error}") from None
    return found


def requests_of(pod: Json) -> Resources:
    """Return what the pod takes from its node, with one pod slot and its host ports."""
    taken = {n: min(a, values.LARGEST_AMOUNT) for n, a in totals_of(pod).items() if not is_share_resource(n)}
    return resources({**taken, **_host_ports(pod.get("spec") or {}), "pods": 1})


def totals_of(pod: Json, *, limits: bool = False) -> dict[str, int]:
    """Return the pod's requests, or else its limits, summed over its containers as Kubernetes sums them."""
    spec, status = pod.get("spec") or {}, pod.get("status") or {}
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container, wanted in _containers(spec, status, "initContainers", "initContainerStatuses", limits):
        if container.get("restartPolicy") == "Always":  # a sidecar, which goes on running
            _add(running, wanted)
        else:
            _add(wanted, running)
            _raise_to(peak, wanted)
    for _, wanted in _containers(spec, status, "containers", "containerStatuses", limits):
        _add(running, wanted)
    _raise_to(running, peak)
    if pod_level := spec.get("resources"):
        wanted = amounts(pod_level.get("limits"), "resources.limits")
        if not limits:
            wanted = {name: amount for name, amount in wanted.items() if name not in running}
            wanted |= amounts(pod_level.get("requests"), "resources.requests")
        running |= {n: a for n, a in wanted.items() if n in ("cpu", "memory") or n.startswith("hugepages-")}
    if overhead := spec.get("overhead"):
        _add(running, {n: a for n, a in amounts(overhead, "overhead").items() if n in running or not limits})
    return running


def _containers(
    spec: Json, status: Json, field: str, status_field: str, limits: bool
) -> Iterator[tuple[Json, dict[str, int]]]:
    actual = {each.get("name"): each for each in status.get(status_field) or () if each.get("resources")}
    for index, container in enumerate(spec.get(field) or ()):
        asked, where = container.get("resources") or {}, f"{field}[{container.get('name', index)}].resources"
        wanted = amounts(asked.get("limits"), f"{where}.limits")  # a limit stands in for a missing request
        if not limits:
            wanted |= amounts(asked.get("requests"), f"{where}.requests")
        if state := actual.get(container.get("name")):  # it may be in the middle of a resize
            conditions = status.get("conditions") or ()
            if any(
                c.get("type") == "PodResizePending" and c.get("reason") == "Infeasible" for c in conditions
            ):
                wanted = {name: amount for name, amount in wanted.items() if name not in ("cpu", "memory")}
            _raise_to(wanted, amounts(dig(state, "resources", "requests"), "status"))
            _raise_to(wanted, amounts(state.get("allocatedResources"), "status"))
        yield container, wanted


def _host_ports(spec: Json) -> dict[str, int]:
    sidecars = [each for each in spec.get("initContainers") or () if each.get("restartPolicy") == "Always"]
    ports: dict[str, int] = {}
    for container in (*sidecars, *(spec.get("containers") or ())):
        for port in container.get("ports") or ():
            if number := port.get("hostPort") or (spec.get("hostNetwork") and port.get("containerPort")):
                name, address = f"{PORT_PREFIX}{number}/{port.get('protocol') or 'TCP'}", port.get("hostIP")
                if address and address != "0.0.0.0":
                    ports |= {name: ports.get(name, 1), f"{name} on {address}": PORT_ROOM}
                else:
                    ports[name] = PORT_ROOM
    return ports


def _add(total: dict[str, int], more: dict[str, int]) -> None:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount


def _raise_to(total: dict[str, int], least: dict[str, int]) -> None:
    for name, amount in least.items():
        total[name] = max(total.get(name, 0), amount)
