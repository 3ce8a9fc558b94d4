"""What a planning pass means for each gang, as the JSON of `huddle plan`. Its fields are public."""

from collections import Counter

from huddle_operator.api import names, values
from huddle_operator.raw import Json
from huddle_operator.translate import devices, wording
from huddle_operator.translate.pipelines import pipeline_spread
from huddle_operator.translate.pods import PodRecord
from huddle_operator.translate.seats import is_live
from huddle_operator.translate.view import View
from huddle_operator.translate.world import World
from huddle_placement.gang import Pod, Spot
from huddle_placement.plan import Decision, Placed
from huddle_placement.snapshot import Decisions


def release_annotations(world: World, record: PodRecord, pod: Pod, spot: Spot, now: float) -> dict[str, str]:
    """What Huddle writes on a pod as it releases it."""
    annotations = {names.RELEASED_GATE: record.gate, names.PINNED_AT: values.rfc3339(now, "milliseconds")}
    if pod.shape.asks and record.raw and (node := world.cluster.node(spot.node)):
        annotations |= devices.allocation_annotations(record.raw, pod.shape.asks, spot, node, now)
    return annotations


def victims_of(world: World, placed: Placed) -> list[PodRecord]:
    holders = set(placed.victims)
    pods = (pod for pod in world.pods.values() if pod.holder in holders) if holders else ()
    return sorted((pod for pod in pods if is_live(pod, ())), key=lambda pod: (pod.namespace, pod.name))


def gang_names(world: World) -> dict[str, str]:
    """By key: the workload's name, with a suffix only where that is not unique."""
    plain = {key: (view.id.namespace, view.id.workload) for key, view in world.views.items() if view.pods}
    uses = Counter(plain.values())
    shown = {
        key: (name[0], name[1] if uses[name] == 1 else world.views[key].id.name)
        for key, name in plain.items()
    }
    uses = Counter(shown.values())
    return {
        key: name[1] + (f"-{world.views[key].id.kind.lower()}" if uses[name] > 1 else "")
        for key, name in shown.items()
    }


def report(world: World, decisions: Decisions, now: float) -> Json:
    decided = {decision.gang.key: decision for decision in decisions.gangs}
    stalled = sorted(
        key for key, view in world.views.items() if view.stall and any(p.gated for p in view.pods)
    )
    shown_as = gang_names(world)
    gangs = [_gang(world, world.views[k], shown_as[k], decided.get(k), now) for k in (*decided, *stalled)]
    reservations = [
        {"name": booking.reservation.name, "phase": phase, "message": message, "nodes": list(booking.nodes)}
        for booking in decisions.bookings
        for phase, message in (wording.booking_state(booking, now),)
    ]
    return {"gangs": gangs, "reservations": reservations} if reservations else {"gangs": gangs}


def _gang(world: World, view: View, name: str, decision: Decision | None, now: float) -> Json:
    result: Json = {
        "namespace": view.id.namespace,
        "name": name,
        "workload": {"kind": view.workload[0], "name": view.workload[1]},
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
        "unmodelled": view.unmodelled,
    }
    if decision is None:
        assert view.stall is not None
        return result | {"reason": view.stall.reason, "message": view.stall.message}
    if not isinstance(decision, Placed):
        return result | {
            "reason": decision.reason.value,
            "message": wording.refusal(decision),
            "heldNodes": list(decision.held_nodes),
            "expectedStart": expected_start(decision.expected_start),
        }
    labels = [level.label for level in decision.gang.policy.levels]
    matrix = pipeline_spread(world.cluster, decision.gang, [spot.node for spot in decision.spots])
    return result | {
        "state": "Placed",
        "message": wording.placement(decision, matrix.words() if matrix else ""),
        "optimal": decision.optimal,
        "spread": dict(zip(labels, decision.spread, strict=True)),
        "lowerBound": {} if decision.kept else dict(zip(labels, decision.lower_bound, strict=True)),
        "pipelineSpread": matrix.json() if matrix else None,
        "victims": [{"namespace": pod.namespace, "name": pod.name} for pod in victims_of(world, decision)],
        "pods": [
            {
                "name": seat.name,
                "rank": seat.rank,
                "node": spot.node,
                "annotations": release_annotations(world, seat.pod, pod, spot, now) if seat.pod else {},
                "backupNode": spot.backup or None,
            }
            for seat, pod, spot in zip(view.seats, decision.gang.pods, decision.spots, strict=True)
            if not pod.fixed
        ],
    }


def expected_start(when: float) -> str | None:
    return values.rfc3339(when) if when < float("inf") else None
