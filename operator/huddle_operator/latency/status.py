"""Builds a LatencyMap's status after a refresh. The same data gives the same status, so nothing is rewritten."""

from collections.abc import Iterable

from huddle_operator.api import values
from huddle_operator.api.base import with_condition
from huddle_operator.api.latency import LatencyMap, LatencyMapStatus
from huddle_operator.errors import HuddleError, InputError
from huddle_operator.latency.current import last_good
from huddle_operator.latency.sites import coverage
from huddle_operator.latency.stored import Stored
from huddle_operator.raw import Json

#: For each type of condition: whether it holds, its reason and its message.
_Findings = dict[str, tuple[bool, str, str]]

_MISSING_SHOWN = 10


def refreshed(
    latency_map: LatencyMap, data: Stored, packed: str | None, places: Iterable[str], now: float
) -> Json:
    before = latency_map.status
    if any(data.measured):
        measured_at = values.rfc3339(min(filter(None, data.measured)))
    else:  # a written matrix
        measured_at = (packed == before.last_good and before.measured_at) or values.rfc3339(now)
    findings: _Findings = {
        "Accepted": (True, "Valid", ""),
        "Refreshed": (True, "Read", "" if packed else "too large for a copy in the status"),
        "Stale": (False, "Current", ""),
    }
    return _status(latency_map, findings, data, packed, measured_at, places, now)


def failed(latency_map: LatencyMap, error: HuddleError, places: Iterable[str], now: float) -> Json:
    before, data = latency_map.status, last_good(latency_map)
    invalid = isinstance(error, InputError) and latency_map.spec.source.inline is not None
    findings: _Findings = {
        "Accepted": (False, "Invalid", str(error)) if invalid else (True, "Valid", ""),
        "Refreshed": (False, "BadMatrix" if isinstance(error, InputError) else "SourceFailed", str(error)),
    }
    if data is None:
        findings["Stale"] = True, "NoData", "there are no times yet, so no other node counts as near"
        return _status(latency_map, findings, None, None, None, places, now)
    # A written matrix was current until it could no longer be read.
    since = min(filter(None, data.measured), default=None) or _failing_since(before, now)
    if now - since > latency_map.spec.stale_seconds:
        findings["Stale"] = True, "Outdated", f"not renewed since {values.rfc3339(since)}; still in use"
    else:
        findings["Stale"] = False, "Recent", "the last good data is in use"
    return _status(latency_map, findings, data, before.last_good, before.measured_at, places, now)


def _failing_since(status: LatencyMapStatus, now: float) -> float:
    for condition in status.conditions:
        if (condition.type, condition.status) == ("Refreshed", "False") and condition.last_transition_time:
            return values.timestamp(condition.last_transition_time)
    return now


def _status(
    latency_map: LatencyMap,
    findings: _Findings,
    data: Stored | None,
    packed: str | None,
    measured_at: str | None,
    places: Iterable[str],
    now: float,
) -> Json:
    conditions, time = latency_map.status.conditions, values.rfc3339(now)
    generation = latency_map.metadata.get("generation")
    for kind, (holds, reason, message) in findings.items():
        conditions = with_condition(
            conditions, kind, holds, reason, time, message=message, observed_generation=generation
        )
    percent, missing = coverage(data.matrix, places) if data else (0, sorted(set(places)))
    status = LatencyMapStatus(
        conditions=conditions,
        size=len(data.matrix.names) if data else 0,
        coverage=percent,
        missing=missing[:_MISSING_SHOWN],
    )
    return status.dump() | {"measuredAt": measured_at, "lastGood": packed}  # a null removes the field
