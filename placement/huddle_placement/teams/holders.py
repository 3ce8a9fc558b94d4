"""The team of each holder, and whether reclaim may touch it at all."""

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from huddle_placement.model.cluster import Resources
from huddle_placement.model.devices import use_in
from huddle_placement.model.ledger import Claim
from huddle_placement.model.snapshot import EvictionCandidate, Snapshot
from huddle_placement.model.teams import Path, Teams


class Holder(NamedTuple):
    path: Path
    resource: str  # the main one
    claims: list[Claim]  # of its pods, including those that are leaving


def holders_of(snapshot: Snapshot) -> Mapping[str, Holder]:
    """Return each holder that had a pod or a seat when the pass began. The snapshot must have teams."""
    teams, room = snapshot.teams, snapshot.room
    assert teams is not None

    def derive() -> dict[str, Holder]:
        by_holder: dict[str, list[Claim]] = {}
        for claim in room.claims():
            if claim.is_pod:
                by_holder.setdefault(claim.holder, []).append(claim)
        main = cache(lambda kinds: teams.main_resource({name for each in kinds for name, _ in each}))
        return {
            key: Holder(teams.path(its[0].namespace, its[0].team), main(frozenset(map(_amounts, its))), its)
            for key, its in by_holder.items()
        }

    return room.memo(("holders", teams), derive)


def _amounts(claim: Claim) -> Resources:
    return claim.resources + use_in(claim.needs).parts if claim.needs else claim.resources


def is_sound(teams: Teams, path: Path) -> bool:
    """Return whether no team of the path is in doubt."""
    return not any(team.in_doubt for team in teams.along(path))


def is_sheltered(teams: Teams, holder: Holder, victim: EvictionCandidate) -> bool:
    """Return whether the holder may have lost its guarantee by mistake: its Team is in doubt, or has gone."""
    namespace = holder.claims[0].namespace
    left_by_its_team = bool(victim.team) and victim.team not in teams.selecting.get(namespace, ())
    ran_before = victim.started <= teams.disbanded.get(namespace, -math.inf)
    return left_by_its_team or ran_before or not is_sound(teams, holder.path)
