"""The status that a kubelet reports at each stage of a pod's life, as strategic merge patches."""

import time

from huddle_operator.api.values import rfc3339
from huddle_operator.raw import Json

_READINESS = ("PodReadyToStartContainers", "ContainersReady", "Ready")


def running(pod: Json) -> Json:
    now = rfc3339(time.time())
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": [_condition(kind, "True", now) for kind in ("Initialized", *_READINESS)],
        **_containers(pod, {"running": {"startedAt": now}}, now),
    }


def finished(pod: Json, exit_code: int) -> Json:
    now = rfc3339(time.time())
    started = pod["status"].get("startTime", now)
    return {
        "phase": "Failed" if exit_code else "Succeeded",
        "startTime": started,
        "conditions": [_condition(kind, "False", now) for kind in _READINESS],
        **_containers(pod, _terminated(exit_code, started, now), started),
    }


def rejected(message: str) -> Json:
    return {
        "phase": "Failed",
        "reason": "UnexpectedAdmissionError",
        "message": f"Pod was rejected: {message}",
    }


def _containers(pod: Json, state: Json, started: str) -> Json:
    """Return the containers' statuses. Sidecars have `state` too, and other init containers have finished."""
    done = _terminated(0, started, started)
    return {
        "containerStatuses": [_container(spec, state) for spec in pod["spec"]["containers"]],
        "initContainerStatuses": [
            _container(spec, state if spec.get("restartPolicy") == "Always" else done)
            for spec in pod["spec"].get("initContainers", ())
        ],
    }


def _container(spec: Json, state: Json) -> Json:
    up = "running" in state
    return {
        "name": spec["name"],
        "image": spec["image"],
        "imageID": "",
        "ready": up,
        "started": up,
        "restartCount": 0,
        "state": state,
    }


def _terminated(exit_code: int, started: str, now: str) -> Json:
    reason = "Error" if exit_code else "Completed"
    return {"terminated": {"exitCode": exit_code, "reason": reason, "startedAt": started, "finishedAt": now}}


def _condition(kind: str, status: str, now: str) -> Json:
    return {"type": kind, "status": status, "lastTransitionTime": now}
