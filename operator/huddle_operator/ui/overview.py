"""All that the page shows without being asked, as tables of rows by name. Nothing is solved.

The map and the totals are those of `huddle top`, and the teams those of `huddle teams`. The queue and the
reservations are as the operator last wrote them.
"""

import math
from collections.abc import Iterator, Mapping

from huddle_operator.api import values
from huddle_operator.api.reservation import Reservation
from huddle_operator.api.team import Team
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.state import GangState
from huddle_operator.raw import Json
from huddle_operator.report import teams, top
from huddle_operator.report.figures import team_of
from huddle_operator.report.map import cluster_map
from huddle_operator.report.stored import NOT_RECORDED
from huddle_operator.ui.feed import Access
from huddle_operator.ui.mirror import Mirror
from huddle_operator.views.ranks import ranks_by_claim
from huddle_operator.words import listed
from huddle_placement.model.cluster import is_accelerator


def overview(mirror: Mirror, access: Access, now: float) -> dict[str, Json]:
    mirror.refresh(now)
    cache, names = mirror.cache, mirror.names()
    room = top.present_room(cache, now)
    drawn = cluster_map(room, cache.levels, ranks_by_claim(cache), names, every_pod=not access.namespace)
    nodes, holders = drawn.pop("nodes"), drawn.pop("holders")
    gangs = {name: _gang(cache, cache.gang_states[key]) for key, name in names.items()}
    for name, holder in holders.items():
        holder["team"] = gangs[name]["team"] if name in gangs else _team_of_holder(cache, name)
        # Shares and device claims are not among a pod's requests.
        if name in gangs and drawn["unit"] == "GPU":
            gangs[name]["gpus"] = gangs[name]["gpus"] or holder["amount"]
    return {
        "nodes": nodes,
        "holders": holders,
        "gangs": gangs,
        "reservations": dict(_reservations(cache)),
        "page": {
            "map": None if "nodes" in access.hidden else drawn,
            "totals": _totals(top.capacity(cache, room, cache.levels[0])) if access.is_whole else None,
            "teams": _teams(cache, access),
            "hidden": {"kinds": sorted(access.hidden), "words": _hidden(access)},
        },
    }


def _totals(capacity: Json) -> Json:
    return {name: capacity[name] for name in ("unit", "cluster", "heldFor", "levels")}


def _gang(cache: ClusterCache, state: GangState) -> Json:
    record, pods = cache.records.get(state.id.key), state.pods
    status = (record or GangRecord()).status
    created = min((pod.created for pod in pods), default=math.inf)
    requests = [pod.shape.requests for pod in state.gang.pods] if state.gang else [p.requests for p in pods]
    ends = [claim.ends_at for claim in state.claims.values()] if state.released else []
    return {
        "team": _team(cache, state, status.team),
        "phase": status.phase if record else "Bound" if state.released else "Waiting",
        "reason": status.reason if record else "NotRecorded",
        "message": status.message if record else NOT_RECORDED,
        "pods": state.size or len(pods),
        "gpus": sum(amount for each in requests for name, amount in each if is_accelerator(name)),
        "since": _time(status.standing.since) if status.standing else _finite(created),
        "position": status.queue_position,
        "expectedStart": _time(status.expected_start),
        "duration": _finite(state.gang.duration) if state.gang else None,
        "endsAt": _finite(max(ends, default=math.inf)),
        "spread": status.spread_summary,
        "heldNodes": status.held_nodes or (state.kept_nodes if state.away else []),
    }


def _team(cache: ClusterCache, state: GangState, recorded: str) -> str:
    """Return the name that `huddle teams` has for the team. A user who sees no Teams gets the one on the Gang."""
    declared = cache.teams.declared
    if recorded and not declared:
        return recorded
    return team_of(declared, state.id.namespace, recorded or (state.gang.team if state.gang else ""))


def _team_of_holder(cache: ClusterCache, name: str) -> str | None:
    """Return the team of a pod that is in no gang. A reservation has no namespace, and so no team."""
    namespace, slash, _ = name.partition("/")
    return team_of(cache.teams.declared, namespace, "") if slash else None


def _teams(cache: ClusterCache, access: Access) -> list[Json]:
    """Return the teams. A user who cannot count the whole cluster gets the figures in their statuses."""
    if access.is_whole:
        return list(teams.report(cache)["teams"])
    models = cache.store.models(Team)
    return [
        {
            "name": name,
            "parent": team.spec.parent,
            "weight": team.spec.weight,
            "namespaces": team.spec.namespaces,
        }
        | team.status.model_dump(by_alias=True, include={"resources", "waiting_gangs", "domains"})
        | {"problems": [team.status.message] if team.status.message else []}
        for name, team in sorted(models.items(), key=lambda item: _lineage(item[0], models))
    ]


def _lineage(name: str, models: Mapping[str, Team]) -> list[str]:
    """Return the team's ancestors from the top, and then the team. The page lists each team below its parent."""
    line = [name]
    while (parent := models[line[0]].spec.parent) and parent in models and parent not in line:
        line.insert(0, parent)
    return line


def _reservations(cache: ClusterCache) -> Iterator[tuple[str, Json]]:
    for name, model in cache.store.models(Reservation).items():
        spec, status = model.spec, model.status
        row = {"maintenance": spec.maintenance, "namespaces": spec.namespaces}
        row |= {"start": _time(spec.start), "end": _time(spec.end)}
        shown = {"phase", "message", "nodes", "nodes_in_use", "remaining", "moving"}
        yield name, row | status.model_dump(by_alias=True, include=shown)


def _hidden(access: Access) -> list[str]:
    """Return sentences that tell the user what the page leaves out."""
    words = []
    if access.namespace:
        words.append(f"You see only the namespace {access.namespace}, as you may not list the others.")
    if kinds := [kind for kind in ("nodes", "teams", "reservations") if kind in access.hidden]:
        words.append(f"The cluster's {listed(kinds)} are hidden from you.")
    return words


def _time(text: str | None) -> float | None:
    return values.timestamp(text) if text else None


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None
