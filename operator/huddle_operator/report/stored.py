"""The JSON of `huddle explain` for someone who may read only one namespace. It repeats what the Gang stores."""

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.state import GangState
from huddle_operator.raw import Json
from huddle_operator.report.explain import blank_account, pod_json, proof, with_stop
from huddle_operator.report.plan import gang_names
from huddle_operator.report.sizes import sizes_json

NOT_RECORDED = "Huddle has not written a Gang for it; if that lasts, the operator may be down"


def stored_account(cache: ClusterCache, gang_state: GangState) -> Json:
    result = blank_account(
        gang_state.id.namespace, gang_names(cache)[gang_state.id.key], *gang_state.workload
    )
    result |= {
        "source": "Gang",
        "size": gang_state.size or len(gang_state.pods),
        "elastic": sizes_json(gang_state, None),
        "priority": gang_state.priority,
        "pods": [pod_json(s, s.pod.place) for s in gang_state.seats if s.pod and s.pod.place],
    }
    record = cache.records.get(gang_state.id.key)
    if record is None:
        return result | {"reason": "NotRecorded", "message": NOT_RECORDED, "why": [NOT_RECORDED]}
    return with_stop(result | proof(record) | _from_status(record), record)


def shadowed_account(cache: ClusterCache, key: str) -> Json:
    """Return the account of a job that Huddle only watches. All of it comes from the job's Gang."""
    namespace, kind, name, _ = key.split("/", 3)
    status = cache.records[key].status
    result = blank_account(namespace, name, kind, name) | _from_status(cache.records[key])
    why = [] if status.shadow and status.shadow.planned else status.message.split("; ")
    priority = max(pod.priority for pod in cache.pods_of(key))
    return result | {"source": "Gang", "size": status.size or 0, "priority": priority, "why": why}


def _from_status(record: GangRecord) -> Json:
    status = record.status
    spread = [status.spread_summary] if status.spread_summary and status.phase != "Degraded" else []
    return {
        "state": status.phase if status.phase in ("Placed", "Bound", "Degraded") else "Waiting",
        "phase": status.phase,
        "reason": status.reason or None,
        "message": status.message,
        "why": [*status.message.split("; "), *spread],
        "queuePosition": status.queue_position,
        "blockers": [{"priority": None, "gpus": None, "endsAt": None} | b.dump() for b in status.blockers],
        "remedies": status.remedies,
        "spread": status.spread,
        "victims": [{"namespace": victim.namespace, "name": victim.name} for victim in status.victims],
        "heldNodes": status.held_nodes,
        "spares": status.spares,
        "expectedStart": status.expected_start,
        "unmodelled": status.unmodelled,
        "shadow": status.shadow.dump() if status.shadow else None,
    }
