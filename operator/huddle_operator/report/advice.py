"""A waiting gang's outlook and remedies, as sentences and as JSON."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from huddle_operator.api import names
from huddle_operator.api.values import rfc3339
from huddle_operator.gangs.state import GangState
from huddle_operator.raw import Json
from huddle_operator.report import sizes, wording
from huddle_operator.report.wording import holder_name
from huddle_operator.words import counted, listed
from huddle_placement.advice.blockers import Blocker
from huddle_placement.advice.outlook import Outlook
from huddle_placement.advice.remedies import Remedy, RemedyKind
from huddle_placement.model.ledger import ClaimKind
from huddle_placement.model.plan import Waiting


def message(gang_state: GangState, waiting: Waiting, outlook: Outlook | None) -> str:
    """Return why the gang waits, in one line that agrees with its outlook."""
    why = wording.refusal(_agreeing(waiting, outlook), _pod_name(gang_state, waiting))
    why += sizes.of_decision(gang_state, waiting)
    return "; ".join([why, *_elsewhere(waiting, outlook)])


def causes(gang_state: GangState, waiting: Waiting, outlook: Outlook) -> list[str]:
    """Return the parts of the message that are neither blockers nor remedies."""
    bare = replace(_agreeing(waiting, outlook), fits_within=None)
    if short := bare.shortage:
        by_gain = sorted(short.obstacles, key=lambda obstacle: -obstacle.gain)
        obstacles = tuple(replace(obstacle, gain=0) for obstacle in by_gain)
        bare = replace(bare, shortage=replace(short, blockers=(), obstacles=obstacles))
    why = wording.refusal(bare, _pod_name(gang_state, waiting)) + sizes.of_decision(gang_state, waiting)
    return [*why.split("; "), *_elsewhere(waiting, outlook)]


def _elsewhere(waiting: Waiting, outlook: Outlook | None) -> list[str]:
    """Say where the gang is to start, if that is not in the domain whose shortage the message gives."""
    short = waiting.shortage
    if not (outlook and outlook.blockers and short and short.domain) or waiting.held_nodes:
        return []
    there = {node for obstacle in short.obstacles for node in obstacle.nodes}
    where = f"it waits for room elsewhere ({listed(outlook.nodes)})"
    return [where] if there.isdisjoint(outlook.nodes) else []


def _agreeing(waiting: Waiting, outlook: Outlook | None) -> Waiting:
    """A pass names the holders in the emptiest domain, but the gang may be waiting for another."""
    short = waiting.shortage
    if outlook:
        waiting = replace(waiting, expected_start=outlook.start, overdue=outlook.overdue)
    if short is None:
        return waiting
    if outlook:
        holders = tuple(each.holder for each in outlook.blockers)
        short = replace(short, blockers=holders, blockers_suffice=True)
    elif waiting.held_nodes:
        short = replace(short, blockers=())
    late = {claim.holder for claim in waiting.overdue}
    if not late.isdisjoint(short.blockers):
        on_time = tuple(holder for holder in short.blockers if holder not in late)
        short = replace(short, blockers=on_time, blockers_suffice=False)
    return replace(waiting, shortage=short)


def _pod_name(gang_state: GangState, waiting: Waiting) -> str:
    key = waiting.shortage.seat if waiting.shortage else ""
    return next((s.pod.name for s in gang_state.seats if s.key == key and s.pod), "") if key else ""


def time_or_none(when: float) -> str | None:
    return rfc3339(when) if when < math.inf else None


def blocker_json(blocker: Blocker) -> Json:
    namespace, _, name = holder_name(blocker.holder).rpartition("/")
    bound = any(claim.kind is ClaimKind.BOUND for claim in blocker.claims)
    late = "Stuck" if any(claim.leaving for claim in blocker.claims) else "Overdue"
    state = "Waiting" if blocker.is_waiting else "Bound" if bound else "Placed"
    return {
        "namespace": namespace,
        "name": name,
        "state": late if blocker.overdue else state,
        "nodes": list(blocker.nodes),
        "cards": list(dict.fromkeys(grant.card for claim in blocker.claims for grant in claim.cards)),
        "endsAt": time_or_none(blocker.ends_at),
    }


def remedy_json(remedy: Remedy) -> Json:
    """Return the remedy's kind, with the fields that it uses."""
    fields = {
        "kind": remedy.kind.value,
        "holders": [*map(holder_name, remedy.holders)],
        "overdue": [*map(holder_name, remedy.overdue)],
        "nodes": list(remedy.nodes),
        "name": remedy.name,
        "level": remedy.level,
        "count": remedy.count,
        "until": time_or_none(remedy.until),
    }
    return {name: value for name, value in fields.items() if value}


def remedy_words(remedy: Remedy, gang_state: GangState, name: str) -> str:
    """Return what to do, for the gang that commands know as `name`."""
    if remedy.kind is RemedyKind.MOVE:
        return f"restart it whole in another place: `huddle move {gang_state.id.namespace}/{name}`"
    defaults = gang_state.applied.spec.defaults if gang_state.applied else {}
    if remedy.kind is RemedyKind.LOOSEN and not remedy.name and names.REQUIRED_LEVEL in defaults:
        return f"submit it again without the rule on {remedy.level}, under a policy with no default for that"
    return _SENTENCES[remedy.kind](remedy)


def _holders(holders: Sequence[str]) -> str:
    return listed([*map(holder_name, holders)], 4)


def _wait(remedy: Remedy) -> str:
    parts = [f"for the end of {_holders(remedy.holders)}"] if remedy.holders else []
    parts += [f"for the {counted(remedy.count, 'gang')} ahead of it in the queue"] if remedy.count else []
    until = f" until {rfc3339(remedy.until)}" if remedy.until < math.inf else ""
    return f"wait{until} {' and '.join(parts)}".strip()


def _stop(remedy: Remedy) -> str:
    then = f", then {_wait(remedy)}" if remedy.holders or remedy.count else ""
    return f"have the overdue pods of {_holders(remedy.overdue)} removed{then}"


def _add(remedy: Remedy) -> str:
    where = f" to {remedy.level} {remedy.name}" if remedy.name else ""
    return f"add {counted(remedy.count, 'node')} like {remedy.nodes[0]}{where}"


_SENTENCES: dict[RemedyKind, Callable[[Remedy], str]] = {
    RemedyKind.WAIT: _wait,
    RemedyKind.STOP: _stop,
    RemedyKind.ADD_NODES: _add,
    RemedyKind.UNCORDON: lambda r: f"uncordon {listed(r.nodes)}",
    RemedyKind.RECOVER: lambda r: f"bring back {listed(r.nodes)}",
    RemedyKind.END_RESERVATION: lambda r: f"have the reservation {r.name} ended, which has {listed(r.nodes)}",
    RemedyKind.HOLD: lambda r: (
        f"have `starvation` set in its PlacementPolicy, with `minPods` of {r.count} or less, "
        "so that later gangs cannot take its room as that comes free"
    ),
    RemedyKind.USE_RESERVATION: lambda r: (
        f"use your reservation: submit it again with the annotation {names.RESERVATION}: {r.name}"
    ),
    RemedyKind.TOLERATE: lambda r: (
        f"submit it again with a toleration for the taint {r.name} on {listed(r.nodes)}"
    ),
    RemedyKind.LOOSEN: lambda r: (
        f"submit it again with {r.name} in place of {r.level}"
        if r.name
        else f"submit it again without the rule on {r.level}"
    ),
}
