"""What a planning pass means for each gang, as the JSON of `huddle plan`. Its fields are public."""

from collections import Counter

from huddle_operator.api import names, values
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.evictable import pods_to_evict
from huddle_operator.cache.suspendable import would_fail
from huddle_operator.gangs.state import GangState
from huddle_operator.raw import Json
from huddle_operator.read import devices
from huddle_operator.read.pods import PodRecord
from huddle_operator.report import advice, asking, sizes, wording
from huddle_operator.report.maintenance import occupants_json
from huddle_operator.report.moves import move_json
from huddle_operator.report.pipelines import pipeline_spread
from huddle_placement.advice.outlook import Outlooks
from huddle_placement.decisions import Decisions
from huddle_placement.model.gang import Pod, PodPlacement
from huddle_placement.model.plan import SHRUNK, Decision, Placed, Waiting


def release_annotations(
    cache: ClusterCache, record: PodRecord, pod: Pod, spot: PodPlacement, now: float
) -> dict[str, str]:
    """Return the annotations that Huddle writes on a pod as it releases it."""
    annotations = {names.RELEASED_GATE: record.gate, names.PINNED_AT: values.rfc3339(now, "milliseconds")}
    if pod.shape.card_requests and record.raw and (node := cache.cluster.node(spot.node)):
        annotations |= devices.allocation_annotations(record.raw, pod.shape.card_requests, spot, node, now)
    return annotations


def gang_names(cache: ClusterCache) -> dict[str, str]:
    """Return the name that commands show for each gang, by key. It is the workload's, with a suffix if need be."""
    plain = {
        key: (gang_state.id.namespace, gang_state.id.workload)
        for key, gang_state in cache.gang_states.items()
        if gang_state.pods or gang_state.away
    }
    uses = Counter(plain.values())
    shown = {
        key: (name[0], name[1] if uses[name] == 1 else cache.gang_states[key].id.name)
        for key, name in plain.items()
    }
    uses = Counter(shown.values())
    return {
        key: name[1] + (f"-{cache.gang_states[key].id.kind.lower()}" if uses[name] > 1 else "")
        for key, name in shown.items()
    }


def spares_of(decisions: Decisions, key: str) -> list[str]:
    return list(spares.nodes) if (spares := decisions.state.spares.get(key)) else []


def report(cache: ClusterCache, decisions: Decisions, outlooks: Outlooks, now: float) -> Json:
    decided = {decision.gang.key: decision for decision in decisions.gangs}
    stalled = sorted(
        key
        for key, gang_state in cache.gang_states.items()
        if gang_state.not_ready and (gang_state.away or any(p.gated for p in gang_state.pods))
    )
    shown_as = gang_names(cache)
    gangs = [
        _gang(cache, cache.gang_states[k], shown_as[k], decided.get(k), now)
        | {"spares": spares_of(decisions, k)}
        for k in (*decided, *stalled)
    ]
    queue = [
        (entry, each)
        for entry, each in zip(gangs, decisions.gangs, strict=False)
        if isinstance(each, Waiting)
    ]
    requests = dict(asking.previews(cache, decisions))
    for position, (entry, waiting) in enumerate(queue, 1):
        outlook = outlooks.known(waiting)
        if not (gang_state := cache.gang_states[waiting.gang.key]).away:
            parts = advice.message(gang_state, waiting, outlook), requests.get(waiting.gang.key)
            entry["message"] = "; ".join(filter(None, parts))
        entry["expectedStart"] = advice.time_or_none(outlook.start if outlook else waiting.expected_start)
        entry["queuePosition"] = position
    reservations = [
        {"name": booking.reservation.name, "phase": phase, "message": message, "nodes": list(booking.nodes)}
        | occupants_json(booking)
        for booking in decisions.bookings
        for phase, message in (wording.booking_state(booking, now),)
    ]
    moves = [
        move_json(cache, shown_as[move.holder], move.destination)
        | {"motive": move.motive, "savesGpuHours": round(move.gain / 3600, 1) if move.gain else None}
        for move in decisions.moves
        if move.destination
    ]
    optional = {"reservations": reservations, "moves": moves}
    return {"gangs": gangs} | {field: entries for field, entries in optional.items() if entries}


def _gang(
    cache: ClusterCache, gang_state: GangState, name: str, decision: Decision | None, now: float
) -> Json:
    result: Json = {
        "namespace": gang_state.id.namespace,
        "name": name,
        "workload": {"kind": gang_state.workload[0], "name": gang_state.workload[1]},
        "state": "Waiting",
        "reason": None,
        "message": "",
        "optimal": False,
        "spread": {},
        "lowerBound": {},
        "pipelineSpread": None,
        "solveSeconds": round(decision.seconds, 6) if decision else 0.0,
        "victims": [],
        "pods": [],
        "heldNodes": [],
        "expectedStart": None,
        "queuePosition": None,
        "elastic": sizes.sizes_json(gang_state, decision),
        "unmodelled": gang_state.unmodelled,
    }
    if decision is None or gang_state.away:
        why = gang_state.not_ready or gang_state.away
        assert why is not None
        held = gang_state.kept_nodes if gang_state.away else []
        if isinstance(decision, Placed):
            held = sorted({spot.node for spot in decision.spots})
        elif decision:
            held = list(decision.held_nodes)
        return result | {"reason": why.reason, "message": why.message, "heldNodes": held}
    if not isinstance(decision, Placed):
        return result | {"reason": decision.reason.value, "heldNodes": list(decision.held_nodes)}
    labels = [level.label for level in decision.gang.policy.levels]
    matrix = pipeline_spread(cache.cluster, decision.gang, [spot.node for spot in decision.spots])
    causes = {e.holder: SHRUNK if e.shrinks else e.cause.value for e in decision.evictions}
    failing = [
        e.holder for e in decision.evictions if e.whole and would_fail(pods_to_evict(cache, [e]), cache.store)
    ]
    return result | {
        "state": "Placed",
        "message": wording.placement(decision, matrix.words() if matrix else "")
        + wording.failures(failing)
        + sizes.of_decision(gang_state, decision),
        "optimal": decision.optimal,
        "spread": dict(zip(labels, decision.spread, strict=True)),
        "lowerBound": {} if decision.kept else dict(zip(labels, decision.lower_bound, strict=True)),
        "pipelineSpread": matrix.json() if matrix else None,
        "victims": [
            {
                "namespace": pod.namespace,
                "name": pod.name,
                "cause": causes[pod.holder],
                "fails": pod.holder in failing,
            }
            for pod in pods_to_evict(cache, decision.evictions)
        ],
        "pods": [
            {
                "name": seat.name,
                "rank": seat.rank,
                "node": spot.node,
                "annotations": release_annotations(cache, seat.pod, pod, spot, now) if seat.pod else {},
                "backupNode": spot.backup or None,
            }
            for seat, pod, spot in zip(
                gang_state.seats_of(decision.gang), decision.gang.pods, decision.spots, strict=True
            )
            if not pod.fixed
        ],
    }
