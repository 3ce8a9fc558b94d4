"""Decisions as sentences."""

import math
from collections.abc import Callable, Sequence

from huddle_operator.api import names
from huddle_operator.api.values import rfc3339, shown
from huddle_operator.report import payoffs
from huddle_operator.report.team_words import kept_under_limit, over_limit
from huddle_operator.words import counted, listed
from huddle_placement.model.cluster import Level
from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Cause, Eviction, Obstacle, Overrun, Placed, Reason, Shortage, Waiting
from huddle_placement.model.snapshot import Booking

_CAUSES = {
    Cause.SELECTOR: "outside the {}",
    Cause.TOO_SMALL: "too small in {}",
    Cause.OUT_OF_RANGE: "not within {}",
    Cause.CORDONED: "cordoned",
    Cause.NOT_READY: "not ready",
    Cause.FAULT: "unusable: {}",
    Cause.TAINT: "tainted {}",
    Cause.RESERVED: "reserved by {}",
    Cause.LIMIT: "in a pool where it would pass the limit of team {}",
    Cause.SPARE: "kept as spares for {}",
    Cause.ORDERED: "kept for {}, which has asked for new nodes",
    Cause.OTHER_PODS: "ruled out by {}",
    Cause.HELD: "held for {}, which is ahead in the queue",
    Cause.BUSY: "short of free {}",
    Cause.CARDS: "refused: {}",
}
_CURES = {
    Cause.CORDONED: "uncordoning",
    Cause.NOT_READY: "the return of",
    Cause.TAINT: "tolerating the taint on",
}
_RESERVATION = {
    "missing": "does not exist",
    "namespace": "is not for this namespace",
    "maintenance": "is a maintenance window, which no gang may use",
    "early": "has not started",
    "over": "has ended",
    "empty": "has no nodes",
}
_MOST_OBSTACLES = 6


def holder_name(holder: str) -> str:
    """Return the NAMESPACE/NAME for a holder's key, such as `ml/train`."""
    parts = holder.split("/")
    return f"{parts[0]}/{parts[2]}" if len(parts) > 2 else holder


def spread_words(levels: Sequence[Level], spread: Sequence[int]) -> str:
    """Write a spread, such as `1 block, 2 racks, 8 nodes`. Hosts are left out if they only count the nodes again."""
    pairs = zip(levels, spread, strict=True)
    return ", ".join(
        counted(n, level.name)
        for level, n in pairs
        if level.name != "host" or n != spread[-1] or level is levels[-1]
    )


def placement(placed: Placed, pipelines: str = "") -> str:
    """Describe a placement: its spread, whether that is proven best, and whom it disturbs."""
    levels = placed.gang.policy.levels
    text = f"{counted(len(placed.spots), 'pod')} on {spread_words(levels, placed.spread)}"
    if pipelines:
        text += f"; {pipelines}"
    if placed.optimal:
        text += "; proven optimal"
    elif placed.spared:
        text += f"; it would be tighter in {placed.spared}, but that room is worth more to later gangs"
    elif placed.gang.pipeline_size and not placed.kept:
        text += "; the spread of its pipelines is the least found, but not proven"
    elif not placed.kept:
        known = sum(map(bool, placed.lower_bound))
        text += f"; not proven optimal, the lower bound is {spread_words(levels[:known], placed.lower_bound[:known])}"
    if placed.victims:
        text += _disturbances(placed.evictions)
        text += (
            " (proven cheapest)"
            if placed.cheapest_victims
            else f" (the cheapest found, not proven{_gap(placed)})"
        )
        if gain := max(eviction.gain for eviction in placed.evictions):
            text += f", which is {payoffs.of_moving(gain)}"
    return text


def _disturbances(evictions: Sequence[Eviction]) -> str:
    """Return clauses such as `; evicts ml/a; moves ml/b; shrinks ml/c by 2 pods`."""
    who: dict[str, list[str]] = {"evicts": [], "moves": [], "shrinks": []}
    for each in evictions:
        name = holder_name(each.holder)
        if each.shrinks:
            who["shrinks"].append(f"{name} by {counted(len(each.claims), 'pod')}")
        else:
            who["moves" if each.destination else "evicts"].append(name)
    return "".join(f"; {verb} {listed(holders)}" for verb, holders in who.items() if holders)


def _gap(placed: Placed) -> str:
    return (
        f"; others could lose at most {math.ceil(100 * placed.victims_gap)}% less work"
        if placed.victims_gap
        else ""
    )


def failures(holders: Sequence[str]) -> str:
    """Return a clause that warns of the victims that will not come back, or nothing if there are none."""
    who = listed([holder_name(holder) for holder in holders])
    return f"; {who} cannot be suspended, and would fail" if holders else ""


def rules_of(gang: Gang) -> list[str]:
    """Return what the gang asks of its placement, such as `all in one rack`."""
    rules = [
        f"all in one {rule.level.name}"
        if rule.size == len(gang.pods)
        else f"runs of {counted(rule.size, 'rank')} in one {rule.level.name}"
        for rule in gang.together
    ]
    rules += [f"one {gang.preferred.name} preferred"] if gang.preferred else []
    rules += [f"pipelines of {gang.pipeline_size}"] if gang.pipeline_size else []
    rules += [f"in the reservation {gang.reservation}"] if gang.reservation else []
    level_of = {level.label: level.name for level in gang.policy.levels}
    for shape in {id(pod.shape): pod.shape for pod in gang.pods}.values():
        rules += [f"within {bound.microseconds / 1000:g} ms of {bound.origin}" for bound in shape.bounds]
        for rule, terms in (
            ("pod affinity", shape.affinity),
            ("pod anti-affinity", shape.anti_affinity),
            ("a spread constraint", [skew.term for skew in shape.spread_constraints]),
        ):
            rules += [f"{rule} by {level_of.get(term.key, term.key)}" for term in terms]
    return list(dict.fromkeys(rules))


def refusal(waiting: Waiting, pod: str = "") -> str:
    """Return why a gang waits. `pod` is the name of the pod in the shortage's seat, if that is known."""
    parts, is_running = _why(waiting, pod), len(waiting.gang.unplaced) < len(waiting.gang.pods)
    if waiting.fits_within and waiting.reason is not Reason.PREFERRED and not is_running:
        level, looser = waiting.fits_within
        parts.append(
            f"it would run now {f'with {looser} in place of' if looser else 'without the rule on'} {level}"
        )
    for leaving, words in ((False, "past the declared duration"), (True, "stuck terminating")):
        if late := [f"{holder_name(c.holder)} on {c.node}" for c in waiting.overdue if c.leaving == leaving]:
            parts.append(f"{listed(late)} {'is' if len(late) == 1 else 'are'} {words}, with no known end")
    if waiting.protected:
        ends, holder = waiting.protected
        parts.append(f"minRunTime protects {holder_name(holder)} until {rfc3339(ends)}")
    if math.isfinite(waiting.patient_until):
        parts.append(
            f"gangs are likely to end soon, so none is stopped for it before {rfc3339(waiting.patient_until)}"
        )
    if waiting.unmoved:
        parts.append(f"it is not restarted elsewhere, as {waiting.unmoved}")
    if waiting.held_nodes:
        parts.append(f"{counted(len(waiting.held_nodes), 'node')} held for it ({listed(waiting.held_nodes)})")
    if math.isfinite(waiting.expected_start):
        parts.append(f"expected to start at {rfc3339(waiting.expected_start)}")
    return "; ".join(parts)


def _why(waiting: Waiting, pod: str) -> list[str]:
    gang, reason = waiting.gang, waiting.reason
    if reason in _SENTENCES:
        return [_SENTENCES[reason](waiting)]
    parts = _shortage(waiting.shortage, reason is Reason.NEVER_FITS, pod) if waiting.shortage else []
    if reason is Reason.NEVER_FITS:
        first, *rest = parts or [_not_together(gang)]
        if running := len(gang.pods) - len(gang.unplaced):
            cure = "add a node there, or restart the gang elsewhere with `huddle move`"
            return [f"cannot fit beside its {counted(running, 'running pod')}: {first}", *rest, cure]
        where = f"reservation {gang.reservation}" if gang.reservation else "this cluster"
        return [f"never fits {where}, even when it is empty: {first}", *rest]
    if reason is Reason.PREFERRED and gang.preferred:
        return [f"waits until {rfc3339(gang.created + gang.max_wait)} for one {gang.preferred.name}", *parts]
    return parts or [_not_together(gang)]


def _at_limit(over: Overrun, behind: str) -> str:
    return kept_under_limit(over, holder_name(behind)) if behind else over_limit(over)


def _not_together(gang: Gang) -> str:
    rules = rules_of(gang)
    under = f" under their rules ({listed(rules, _MOST_OBSTACLES)})" if rules else ""
    return f"each kind of pod has room by itself, but they do not fit together{under}"


#: The reasons that need no account of the room.
_SENTENCES: dict[Reason, Callable[[Waiting], str]] = {
    Reason.UNDECIDED: lambda w: (
        f"no placement was found in {w.gang.policy.time_limit:g} s, though one may exist; raise solveTimeLimit"
    ),
    Reason.SOLVING: lambda w: (
        f"waits for the search for a place for {holder_name(w.detail)}, which is ahead in the queue"
        if w.detail
        else f"the search for its best place goes on, for at most {w.gang.policy.time_limit:g} s"
    ),
    Reason.WAIT_PAYS: lambda w: payoffs.of_waiting(w.payoff) if w.payoff else "",
    Reason.RESERVATION: lambda w: f"the reservation {w.gang.reservation} {_RESERVATION[w.detail]}",
    Reason.ORIGIN: lambda w: (
        f"the latency origin {w.detail} is no node, site or running workload of this namespace"
    ),
    Reason.NO_BACKUP: lambda w: (
        f"of {counted(int(w.detail), 'node')} in range, no second one has backup room; "
        f'add one, or set {names.BACKUP}: "false"'
    ),
    Reason.PREEMPTED: lambda w: "a gang that is ahead of it takes its room, so it queues again",
    Reason.OVER_LIMIT: lambda w: _at_limit(w.overrun, w.behind) if w.overrun else "",
    Reason.MOVED: lambda w: (
        "it cannot stay where it is, so it restarts whole on other nodes, which are held for it"
    ),
    Reason.REJECTED: lambda w: f"the place that was found for it is not allowed: {w.detail}",
    Reason.INTERNAL_ERROR: lambda w: (
        f"Huddle failed while placing this gang ({shown(repr(w.error))}), and will try again"
    ),
}


def _shortage(short: Shortage, never: bool, pod: str) -> list[str]:
    need = counted(short.need, "node") if short.whole_nodes else f"room for {counted(short.need, 'pod')}"
    if short.seat:
        need += f" for the pods like {pod or _seat_name(short.seat)}"
    if short.level:
        need += f" in one {short.level.name}"
    if short.segment:
        need += f", in runs of {short.segment[0]} that each share a {short.segment[1].name}"
    where = f"the best, {short.domain}," if short.domain else "the cluster"
    parts = [
        f"needs {need}",
        f"{where} has {short.have} {'that could ever suit it' if never else 'free for it'}",
    ]
    obstacles = sorted(short.obstacles, key=lambda o: (o.cause is not Cause.CARDS, -o.gain))[:_MOST_OBSTACLES]
    parts += [_obstacle(obstacle, " there" if short.domain else "") for obstacle in obstacles]
    missing = short.need - short.have
    cure = next((o for o in obstacles if o.cause in _CURES and o.gain >= missing and not short.segment), None)
    blockers = listed([holder_name(holder) for holder in short.blockers], 4)
    if cure and not never:
        parts.append(f"{_CURES[cure.cause]} {listed(cure.nodes[:missing])} would make up the difference")
    elif blockers and not never:
        parts.append(
            f"the end of {blockers} would let it run" if short.blockers_suffice else f"in its way: {blockers}"
        )
    return parts


def _seat_name(key: str) -> str:
    """Return the name of a pod with no index. Any other is known by its role, as in `those of worker`."""
    role, _, pod = key.rpartition("/")
    if pod.startswith("=") and not pod.startswith("=+"):
        return pod[1:]
    return f"those of {role}" if role else "its template"


def _obstacle(obstacle: Obstacle, there: str) -> str:
    verb = "is" if len(obstacle.nodes) == 1 else "are"
    cause = _CAUSES[obstacle.cause].format(
        holder_name(obstacle.detail)
        if obstacle.cause in (Cause.HELD, Cause.SPARE, Cause.ORDERED)
        else obstacle.detail
    )
    return f"{len(obstacle.nodes)} more{there} {verb} {cause} ({listed(obstacle.nodes)})"


def booking_state(booking: Booking, now: float) -> tuple[str, str]:
    """Return a reservation's phase and message."""
    wanted = booking.reservation
    if now >= wanted.end:
        return "Expired", ""
    if wanted.maintenance:
        phase = "Pending" if not booking.nodes else "Active" if now >= wanted.start else "Scheduled"
        return phase, _maintenance(booking, now)
    if booking.overlaps:
        return "Refused", f"overlaps the reservation {booking.overlaps} on {listed(booking.contested)}"
    where = f" in one {wanted.required.name}" if wanted.required else ""
    if not booking.nodes:
        return (
            "Pending",
            f"{counted(wanted.count, 'node')}{where} that are sound and not reserved cannot be found",
        )
    notes = []
    if lost := [node for node in wanted.named if node not in booking.nodes]:
        notes.append(f"unknown or out of service: {listed(lost)}")
    if len(booking.nodes) < wanted.count:
        notes.append(
            f"{counted(wanted.count - len(booking.nodes), 'node')} short, with no replacement{where}"
        )
    return "Active" if now >= wanted.start else "Scheduled", "; ".join(notes)


def _maintenance(booking: Booking, now: float) -> str:
    """Return who stands in the way of a maintenance window."""
    wanted, parts = booking.reservation, []
    if unknown := [node for node in wanted.named if node not in booking.nodes]:
        parts.append(f"unknown nodes: {listed(unknown)}")
    if not booking.nodes:
        return "; ".join(parts) or "no node matches nodeSelector"
    if staying := [holder_name(each.holder) for each in booking.occupants if each.stays]:
        parts.append(
            f"{'still there' if now >= wanted.start else 'will still be there'}: {listed(staying, 8)}"
        )
    if moving := [holder_name(each.holder) for each in booking.occupants if not each.stays]:
        parts.append(f"to be moved: {listed(moving, 8)}")
    return "; ".join(parts)
