"""What has happened to one gang, from Huddle's Events and from the times that the Gang object stores."""

from collections.abc import Iterator

from huddle_operator.api import values
from huddle_operator.control.outputs.status import PHASES
from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import EVENTS
from huddle_operator.raw import Json, dig

_MOST_ENTRIES = 50


async def history(kube: Kube, name: str, gang: Json | None) -> Json:
    """Return the latest `entries` for NAMESPACE/NAME, oldest first, and a `note` if Events could not be read.

    A gang that has ended has no object any more, but its Events last for as long as the API server keeps them.
    """
    namespace, _, subject = name.partition("/")
    subjects = {gang["metadata"]["name"], gang["spec"]["workload"]["name"]} if gang else {subject}
    stored, note = sorted(_stored(gang), key=lambda entry: entry["time"]) if gang else [], None
    try:
        events = [event for each in subjects for event in await _events_about(kube, namespace, each)]
    except ApiError as error:
        events, note = [], "You may not list Events here." if error.status == 403 else f"No Events: {error}"
    events.sort(key=lambda event: (event["lastTimestamp"], int(event["metadata"]["resourceVersion"])))
    told = [_entry(e["lastTimestamp"], e.get("reason"), e.get("message"), e.get("type")) for e in events]
    if stored:  # older Events are of an earlier workload of the same name
        told = [entry for entry in told if entry["time"] >= stored[0]["time"]]
    expired = [entry for entry in stored[1:] if not told or entry["time"] < told[0]["time"]]
    return {"entries": [*stored[:1], *expired, *told][-_MOST_ENTRIES:], "note": note}


async def _events_about(kube: Kube, namespace: str, name: str) -> list[Json]:
    """Return the Events of a Gang or a workload, without those of a workload that only repeat its Gang's phase."""
    escaped = "".join(f"\\{c}" if c in "\\,=" else c for c in name)
    events = await kube.items(EVENTS, namespace, fieldSelector=f"source=huddle,involvedObject.name={escaped}")
    return [
        event
        for event in events
        if event.get("lastTimestamp")
        and (dig(event, "involvedObject", "kind") == "Gang" or event.get("reason") not in PHASES)
    ]


def _stored(gang: Json) -> Iterator[Json]:
    status = gang.get("status") or {}
    yield _entry(dig(status, "standing", "since") or gang["metadata"]["creationTimestamp"], "Submitted")
    for each in status.get("conditions") or ():
        if (each["type"], each["status"]) == ("Started", "True") and each.get("lastTransitionTime"):
            yield _entry(each["lastTransitionTime"], "Started")
    for each in filter(None, (status.get("stopped"), status.get("resized"))):
        yield _entry(each["time"], each["cause"], each.get("message"), "Warning")


def _entry(time: str, reason: str | None, message: str | None = "", kind: str | None = "Normal") -> Json:
    return {
        "time": values.timestamp(time),
        "reason": reason or "",
        "message": message or "",
        "warning": kind == "Warning",
    }
