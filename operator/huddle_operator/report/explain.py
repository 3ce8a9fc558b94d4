"""Why a gang waits, or why it is where it is, as the JSON of `huddle explain`.

It has the fields of the gang in `huddle plan`, and more.
"""

import math
from dataclasses import replace

from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.seats import Seat
from huddle_operator.gangs.state import GangState
from huddle_operator.raw import Json
from huddle_operator.report import wording
from huddle_operator.report.defrag import find_moves
from huddle_operator.report.dry_run import DryRun
from huddle_operator.report.pipelines import pipeline_spread
from huddle_operator.report.plan import expected_start
from huddle_operator.report.usage import Meter, units
from huddle_operator.report.wording import holder_name
from huddle_operator.words import counted, listed
from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import Claim, ClaimKind
from huddle_placement.model.plan import SHORT_OF_ROOM, Cause, Placed, Reason, Shortage, Waiting

_CURES = {
    Cause.CORDONED: "uncordon {nodes}",
    Cause.NOT_READY: "bring back {nodes}",
    Cause.TAINT: "tolerate the taint {detail} on {nodes}",
    Cause.RESERVED: "end the reservation {detail}, which has {nodes}",
}


def account(dry_run: DryRun, gang_state: GangState) -> Json:
    key = gang_state.id.key
    decision, record = dry_run.decided.get(key), dry_run.cache.records.get(key)
    result = _standing(dry_run, gang_state, record or GangRecord())
    if decision:
        entry = dry_run.entries[key]
        result |= {name: value for name, value in entry.items() if name != "pods"}
        result["queuePosition"] = list(dry_run.decided).index(key) + 1
    if isinstance(decision, Waiting):
        result |= _wait(dry_run, decision)
    elif isinstance(decision, Placed):
        spots = zip(gang_state.seats, decision.spots, strict=True)
        result["pods"] = [_pod(seat, spot.node, spot.backup) for seat, spot in spots]
        if decision.kept and record:
            result |= _proof(record)
        result["why"] = _why_here(result, decision.gang, recorded=decision.kept)
    elif gang_state.not_ready:
        state = "Degraded" if gang_state.released else "Waiting"
        result |= {
            "state": state,
            "reason": gang_state.not_ready.reason,
            "message": gang_state.not_ready.message,
        }
        result["why"] = [gang_state.not_ready.message]
    elif gang_state.gang:
        result["why"] = _why_here(result, gang_state.gang, recorded=True)
    return result


def _standing(dry_run: DryRun, gang_state: GangState, record: GangRecord) -> Json:
    """What the pods and the record say, with no planning."""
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
    return {
        "namespace": gang_state.id.namespace,
        "name": dry_run.names[gang_state.id.key],
        "workload": {"kind": gang_state.workload[0], "name": gang_state.workload[1]},
        "state": "Degraded" if degraded else "Bound" if bound else "Placed",
        "reason": status.reason if degraded else None,
        "message": f"{where}; {status.message}" if degraded else where,
        "size": gang_state.size or len(gang_state.pods),
        "priority": max(pod.priority for pod in gang_state.pods),
        "rules": _rules(gang_state.gang) if gang_state.gang else [],
        "queuePosition": None,
        "why": [],
        "blockers": [],
        "remedies": [],
        "spread": {level.label: n for level, n in zip(levels, spread, strict=True) if released},
        **_proof(record),
        "pipelineSpread": matrix.json() if matrix else None,
        "victims": [],
        "pods": [_pod(s, pod.place, gang_state.claims[pod.uid].backup) for s, pod in released],
        "heldNodes": [],
        "expectedStart": None,
        "unmodelled": gang_state.unmodelled,
    }


def _pod(seat: Seat, node: str, backup: str) -> Json:
    return {"name": seat.name, "rank": seat.rank, "node": node, "backupNode": backup or None}


def _proof(record: GangRecord) -> Json:
    status = record.status
    return {"optimal": status.optimal, "lowerBound": status.lower_bound, "solveSeconds": status.solve_seconds}


def _rules(gang: Gang) -> list[str]:
    rules = [
        f"all in one {rule.level.name}"
        if rule.size == len(gang.pods)
        else f"runs of {counted(rule.size, 'rank')} in one {rule.level.name}"
        for rule in gang.together
    ]
    rules += [f"one {gang.preferred.name} preferred"] if gang.preferred else []
    rules += [f"pipelines of {gang.pipeline_size}"] if gang.pipeline_size else []
    rules += [f"in the reservation {gang.reservation}"] if gang.reservation else []
    bounds = (bound for pod in gang.pods for bound in pod.shape.bounds)
    rules += [f"within {bound.microseconds / 1000:g} ms of {bound.origin}" for bound in bounds]
    return list(dict.fromkeys(rules))


def _why_here(facts: Json, gang: Gang, *, recorded: bool) -> list[str]:
    """`recorded` says that the proof is from when the gang was placed."""
    where = str(facts["message"]).split("; ")
    if not recorded:
        return where
    if facts["optimal"] is None:
        return [*where, "no Gang object records how it was placed"]
    took = "" if facts["solveSeconds"] is None else f" in {1000 * facts['solveSeconds']:.0f} ms"
    proof = f"when it was placed, it was {'' if facts['optimal'] else 'not '}proven optimal{took}"
    bounds = {level: n for level in gang.policy.levels if (n := facts["lowerBound"].get(level.label))}
    if bounds and not gang.pipeline_size:
        proof += f": nothing that was free then beat {wording.spread_words([*bounds], [*bounds.values()])}"
    return [*where, proof]


def _wait(dry_run: DryRun, waiting: Waiting) -> Json:
    short = waiting.shortage
    bare = replace(waiting, fits_within=None)
    if short:  # the remedies are told apart
        by_gain = sorted(short.obstacles, key=lambda obstacle: -obstacle.gain)
        obstacles = tuple(replace(obstacle, gain=0) for obstacle in by_gain)
        bare = replace(bare, shortage=replace(short, blockers=(), obstacles=obstacles))
    return {
        "why": wording.refusal(bare).split("; "),
        "blockers": _blockers(dry_run, short) if short else [],
        "remedies": _remedies(dry_run, waiting),
    }


def _blockers(dry_run: DryRun, short: Shortage) -> list[Json]:
    wanted = dry_run.cache.cluster.named(node for obstacle in short.obstacles for node in obstacle.nodes)
    claims: dict[str, list[Claim]] = {holder: [] for holder in short.blockers}
    for claim in dry_run.room.claims():
        if claim.holder in claims:
            claims[claim.holder].append(claim)
    cluster = dry_run.cache.cluster
    meter, blockers = Meter(cluster), []
    for holder, its in claims.items():
        namespace, _, name = holder_name(holder).rpartition("/")
        priorities = [pod.priority for pod in dry_run.cache.live_pods(claim.id for claim in its)]
        kinds, ahead = {claim.kind for claim in its}, dry_run.decided.get(holder)
        blockers.append(
            {
                "namespace": namespace,
                "name": name,
                "state": "Waiting"
                if ClaimKind.STARVATION in kinds
                else "Bound"
                if ClaimKind.BOUND in kinds
                else "Placed",
                "priority": ahead.gang.priority if ahead else max(priorities, default=0),
                "gpus": units(meter.total(its)) if meter.unit == "GPU" else 0,
                "nodes": list(cluster.names(wanted & cluster.named(claim.node for claim in its))),
                "endsAt": expected_start(
                    max((claim.expected_end(dry_run.now) for claim in its), default=math.inf)
                ),
            }
        )
    return blockers


def _remedies(dry_run: DryRun, waiting: Waiting) -> list[str]:
    gang, short = waiting.gang, waiting.shortage
    remedies = _make_up(short, never=waiting.reason is Reason.NEVER_FITS) if short else []
    if waiting.reason is Reason.PREFERRED:
        remedies.append(
            f"wait until {expected_start(waiting.retry_at)}, when it takes the best room there is"
        )
    elif waiting.fits_within:
        level, looser = waiting.fits_within
        remedies.append(
            f"ask for one {looser} in place of one {level}" if looser else f"drop the rule on {level}"
        )
    if waiting.reason in SHORT_OF_ROOM and (
        movers := find_moves(dry_run, gang, gang.policy.time_limit).movers
    ):
        who = listed([holder_name(mover.gang.key) for mover in movers])
        remedies.append(f"move {who}: `huddle defrag {gang.namespace}/{dry_run.names[gang.key]}`")
    return remedies


def _make_up(short: Shortage, *, never: bool) -> list[str]:
    missing = short.need - short.have
    remedies = [
        _CURES[obstacle.cause].format(nodes=listed(obstacle.nodes), detail=obstacle.detail)
        for obstacle in short.obstacles
        if obstacle.cause in _CURES
        and obstacle.gain >= missing
        and not (never or short.segment or short.seat)
    ]
    if short.blockers and short.blockers_suffice and not never:
        remedies.append(f"wait for the end of {listed([*map(holder_name, short.blockers)], 4)}")
    if not (short.segment or short.seat):
        room = (
            counted(missing, "suitable node") if short.whole_nodes else f"room for {counted(missing, 'pod')}"
        )
        where = f" to {short.level.name} {short.domain}" if short.level and short.domain else ""
        remedies.append(f"add {room}{where}" + (", so that it can ever fit" if never else ""))
    return remedies
