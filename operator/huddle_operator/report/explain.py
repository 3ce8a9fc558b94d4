"""Why a gang waits, or why it is where it is, as the JSON of `huddle explain`.

It has the fields of the gang in `huddle plan`, and more.
"""

from collections.abc import Sequence

from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.seats import Seat
from huddle_operator.gangs.state import GangState
from huddle_operator.raw import Json
from huddle_operator.report import advice, sizes, wording
from huddle_operator.report.defrag import find_moves
from huddle_operator.report.dry_run import DryRun
from huddle_operator.report.maintenance import warnings_by_holder
from huddle_operator.report.pipelines import pipeline_spread
from huddle_operator.report.plan import spares_of
from huddle_operator.report.team_standing import limit_on_growth, team_answer
from huddle_operator.report.usage import Meter, units
from huddle_operator.report.wording import holder_name
from huddle_operator.words import counted, listed
from huddle_placement.advice.blockers import Blocker
from huddle_placement.advice.search import remedies_for
from huddle_placement.model.cards import CardGrant
from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import Claim
from huddle_placement.model.plan import SHORT_OF_ROOM, Placed, Waiting


def account(dry_run: DryRun, gang_state: GangState) -> Json:
    """Return all that is known of the gang, from a planning pass over the whole cluster."""
    key = gang_state.id.key
    decision, record = dry_run.decided.get(key), dry_run.cache.records.get(key)
    result = _standing(dry_run, gang_state, record or GangRecord())
    result["phase"] = record.status.phase if record else None
    result["shadow"] = record.status.shadow.dump() if record and record.status.shadow else None
    result["spares"] = spares_of(dry_run.decisions, key)
    if decision:
        result |= {name: value for name, value in dry_run.entries[key].items() if name != "pods"}
        result["queuePosition"] = result["queuePosition"] or list(dry_run.decided).index(key) + 1
    if gang_state.away:
        reason, message, _ = gang_state.not_ready or gang_state.away
        result |= {"state": "Waiting", "reason": reason, "message": message, "why": message.split("; ")}
        result |= {"queuePosition": None, "heldNodes": gang_state.kept_nodes or result["heldNodes"]}
    elif isinstance(decision, Waiting):
        result |= _wait(dry_run, gang_state, decision)
    elif isinstance(decision, Placed):
        result |= proof(record) if decision.kept and record else {}
        result |= _placement(result, gang_state, decision)
    elif gang_state.not_ready:
        reason, message, phase = gang_state.not_ready
        state = "Degraded" if gang_state.released and phase != "Forming" else "Waiting"
        result |= {"state": state, "reason": reason, "message": message, "why": [message]}
    elif gang_state.gang:
        result["why"] = _why_here(result, gang_state.gang, recorded=True)
    if record and record.status.phase == "Degraded" and result["state"] == "Placed":  # it is being repaired
        result |= {"state": "Degraded", "reason": record.status.reason}
        result["why"] = [record.status.message, *result["why"]]
    if warning := warnings_by_holder(dry_run.decisions.bookings, dry_run.now).get(key):
        result["why"] = [*result["why"], *warning.split("; ")]
    return with_stop(result, record) if record else result


def with_stop(result: Json, record: GangRecord) -> Json:
    """Return the account. If Huddle stopped the gang and it still waits, `why` then begins with that."""
    stop = record.status.stopped
    if not stop or result["state"] != "Waiting" or stop.message in result["message"]:
        return result
    return result | {"why": [f"it was stopped: {stop.message}", *result["why"]]}


def blank_account(namespace: str, name: str, kind: str, workload: str) -> Json:
    """Return every field of an account, as for a waiting gang of which nothing is known."""
    return {
        "namespace": namespace,
        "name": name,
        "workload": {"kind": kind, "name": workload},
        "source": "Cluster",
        "state": "Waiting",
        "phase": None,
        "reason": None,
        "message": "",
        "size": 0,
        "elastic": None,
        "priority": 0,
        "team": None,
        "rules": [],
        "queuePosition": None,
        "why": [],
        "blockers": [],
        "remedies": [],
        "remedyDetails": [],
        "spread": {},
        **proof(GangRecord()),
        "pipelineSpread": None,
        "victims": [],
        "pods": [],
        "heldNodes": [],
        "spares": [],
        "expectedStart": None,
        "unmodelled": [],
        "shadow": None,
    }


def _standing(dry_run: DryRun, gang_state: GangState, record: GangRecord) -> Json:
    """Return what the pods and the record say, with no planning."""
    cluster, status = dry_run.cache.cluster, record.status
    levels = gang_state.applied.policy.levels if gang_state.applied else dry_run.cache.levels
    released = [(seat, seat.pod) for seat in gang_state.seats if seat.pod and seat.pod.place]
    spread = cluster.tree(levels).spread(cluster.named(pod.place for _, pod in released).nonzero()[0])
    degraded = status.phase == "Degraded"
    bound = all(pod.node for _, pod in released)
    where = f"{counted(len(released), 'pod')} on {wording.spread_words(levels, spread)}"
    matrix = gang_state.gang and pipeline_spread(cluster, gang_state.gang, [pod.place for _, pod in released])
    if matrix:
        where += f"; {matrix.words()}"
    if smaller := sizes.of_running(gang_state, record, dry_run.now):
        where += f"; {smaller}"
        where += limit_on_growth(dry_run.decisions.state, gang_state.gang) if gang_state.gang else ""
    claims = [(seat, gang_state.claims[pod.uid]) for seat, pod in released]
    return blank_account(gang_state.id.namespace, dry_run.names[gang_state.id.key], *gang_state.workload) | {
        "state": "Degraded" if degraded else "Bound" if bound else "Placed",
        "reason": status.reason if degraded else None,
        "message": f"{where}; {status.message}" if degraded else where,
        "size": gang_state.size or len(gang_state.pods),
        "elastic": sizes.sizes_json(gang_state, None),
        "priority": gang_state.priority,
        "team": _team(dry_run, gang_state),
        "rules": wording.rules_of(gang_state.gang) if gang_state.gang else [],
        "spread": {level.label: n for level, n in zip(levels, spread, strict=True) if released},
        **proof(record),
        "pipelineSpread": matrix.json() if matrix else None,
        "pods": [pod_json(seat, claim.node, claim.backup, claim.cards) for seat, claim in claims],
        "unmodelled": gang_state.unmodelled,
    }


def _team(dry_run: DryRun, gang_state: GangState) -> str | None:
    teams, wanted = dry_run.cache.teams.declared, gang_state.gang.team if gang_state.gang else ""
    return (teams.named(gang_state.id.namespace, wanted) if teams else "") or None


def pod_json(seat: Seat, node: str, backup: str = "", cards: Sequence[CardGrant] = ()) -> Json:
    shared = list(dict.fromkeys(grant.card for grant in cards))
    return {"name": seat.name, "rank": seat.rank, "node": node, "backupNode": backup or None, "cards": shared}


def proof(record: GangRecord) -> Json:
    status = record.status
    return {"optimal": status.optimal, "lowerBound": status.lower_bound, "solveSeconds": status.solve_seconds}


def _placement(facts: Json, gang_state: GangState, placed: Placed) -> Json:
    spots = zip(gang_state.seats_of(placed.gang), placed.spots, strict=True)
    why = _why_here(facts, placed.gang, recorded=placed.kept)
    if placed.waits_for_room and not placed.evictions:
        why.append("its pods start once the pods that are terminating there have gone")
    return {"pods": [pod_json(seat, spot.node, spot.backup, spot.cards) for seat, spot in spots], "why": why}


def _why_here(facts: Json, gang: Gang, *, recorded: bool) -> list[str]:
    """`recorded` says that the proof is from when the gang was placed."""
    where = str(facts["message"]).split("; ")
    if not recorded:
        return where
    if facts["optimal"] is None:
        return [*where, "no Gang object records how it was placed"]
    took = "" if facts["solveSeconds"] is None else f" in {1000 * facts['solveSeconds']:.0f} ms"
    claim = f"when it was placed, it was {'' if facts['optimal'] else 'not '}proven optimal{took}"
    bounds = {level: n for level in gang.policy.levels if (n := facts["lowerBound"].get(level.label))}
    if bounds and not gang.pipeline_size:
        claim += f": nothing that was free then beat {wording.spread_words([*bounds], [*bounds.values()])}"
    return [*where, claim]


def _wait(dry_run: DryRun, gang_state: GangState, waiting: Waiting) -> Json:
    gang, name = waiting.gang, dry_run.names[waiting.gang.key]
    outlook = dry_run.outlooks.of(waiting)
    remedies = remedies_for(dry_run.decisions, waiting, outlook)
    words = [advice.remedy_words(remedy, gang_state, name) for remedy in remedies]
    details = [advice.remedy_json(remedy) for remedy in remedies]
    if waiting.reason in SHORT_OF_ROOM and (
        movers := find_moves(dry_run, gang, gang.policy.time_limit).movers
    ):
        who = [holder_name(mover.gang.key) for mover in movers]
        words.append(f"move {listed(who)}: `huddle defrag {gang.namespace}/{name}`")
        details.append({"kind": "Defrag", "holders": who})
    why = advice.causes(gang_state, waiting, outlook)
    if answer := team_answer(dry_run.decisions.state, waiting):
        why.insert(0, answer.why)
        if answer.remedy:
            words.append(answer.remedy)
            details.append({"kind": "Team"})
    return {
        "state": "Degraded" if gang_state.released else "Waiting",
        "message": advice.message(gang_state, waiting, outlook),
        "expectedStart": advice.time_or_none(outlook.start),
        "why": why,
        "blockers": _blockers(dry_run, outlook.blockers),
        "remedies": words,
        "remedyDetails": details,
    }


def _blockers(dry_run: DryRun, blockers: Sequence[Blocker]) -> list[Json]:
    """Return the blockers, each with its priority and all its GPUs, wherever they are."""
    claims: dict[str, list[Claim]] = {blocker.holder: [] for blocker in blockers}
    for claim in dry_run.room.claims():
        if claim.holder in claims:
            claims[claim.holder].append(claim)
    meter, rows = Meter(dry_run.cache.cluster), []
    for blocker in blockers:
        its, queued = claims[blocker.holder] or blocker.claims, dry_run.decided.get(blocker.holder)
        pods = (dry_run.cache.pods[claim.id] for claim in its if claim.id in dry_run.cache.pods)
        priority = queued.gang.priority if queued else max((pod.priority for pod in pods), default=0)
        # A gang that restarts has a seat for each old pod.
        staying = [claim for claim in its if not claim.leaving]
        gpus = units(meter.gpus(staying or its))
        rows.append(advice.blocker_json(blocker) | {"priority": priority, "gpus": gpus})
    return rows


def suspended_account(workload: Json, why: str) -> Json:
    """Return the account of a workload that has no pods, and so no gang, until it is resumed."""
    meta = workload["metadata"]
    blank = blank_account(meta["namespace"], meta["name"], workload["kind"], meta["name"])
    return blank | {"reason": "Suspended", "message": why, "why": why.split("; ")}
