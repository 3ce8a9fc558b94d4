"""What each team uses. A ledger's usage is worked out from that of the ledger it was made from, node by node."""

import copy
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import compress, count
from operator import is_not
from typing import Any, NamedTuple

from huddle_placement.model.cluster import Cluster, Memo
from huddle_placement.model.ledger import Claim, ClaimKind, LedgerView, Load
from huddle_placement.model.snapshot import Spares
from huddle_placement.model.state import State
from huddle_placement.model.teams import Path, Teams, is_card
from huddle_placement.teams.amounts import Charge, asked_by, taken_by

_NOTHING: Mapping[tuple[int, str], int] = {}


class Tally:
    """Amounts by team, cell and resource. A team's amounts include those of the teams below it."""

    def __init__(self, teams: Teams, by_team: dict[str, Mapping[tuple[int, str], int]]) -> None:
        self.teams, self.by_team = teams, by_team
        self._surplus: dict[tuple[str, str], int] = {}
        self._borrowed: dict[tuple[str, str], int] = {}

    def plus(self, changes: Mapping[Path, Charge]) -> "Tally":
        """Return a copy with these amounts added. A team that they leave alone keeps the same mapping."""
        sums: dict[str, Charge] = {}
        for path, charge in changes.items():
            for name in path if any(charge.values()) else ():
                if name not in sums:
                    sums[name] = Charge(self.of(name))
                sums[name].update(charge)
        if not sums:
            return self
        by_team = self.by_team | {name: +amounts for name, amounts in sums.items()}
        for name in sums:
            if not by_team[name]:
                del by_team[name]
        return Tally(self.teams, by_team)

    def of(self, name: str) -> Mapping[tuple[int, str], int]:
        return self.by_team.get(name, _NOTHING)

    def used(self, name: str, resource: str, pool: int = -1) -> int:
        """Return what the team uses in this pool, or anywhere."""
        return sum(n for (cell, r), n in self.of(name).items() if r == resource and cell & pool)

    def excess(self, name: str, resource: str) -> dict[int, int]:
        """Return how far the team is above its guarantee in each pool. It is negative where some is unused."""
        excess = {pool: -amount for pool, amount in self.teams.guarantee(name, resource).items()}
        for pool, amount in by_pool(self.teams, name, resource, self.of(name)).items():
            excess[pool] = excess.get(pool, 0) + amount
        return excess

    def surplus(self, name: str, resource: str) -> int:
        """Return what the team uses above all its guarantees together. It borrows at least that much."""
        if (found := self._surplus.get((name, resource))) is None:
            guaranteed = sum(self.teams.guarantee(name, resource).values())
            found = self._surplus[name, resource] = self.used(name, resource) - guaranteed
        return found

    def borrowed(self, name: str, resource: str) -> int:
        """Return what the team uses that no guarantee of its own covers."""
        if (found := self._borrowed.get((name, resource))) is None:
            excess = self.excess(name, resource).values()
            found = self._borrowed[name, resource] = sum(amount for amount in excess if amount > 0)
        return found


def by_pool(teams: Teams, name: str, resource: str, charge: Mapping[tuple[int, str], int]) -> dict[int, int]:
    """Return how much of a resource in the charge falls under each of the team's guarantees."""
    found: dict[int, int] = {}
    for (cell, r), amount in charge.items():
        if r == resource:
            pool = teams.covering_pool(name, resource, cell)
            found[pool] = found.get(pool, 0) + amount
    return found


class _Node(NamedTuple):
    """A node as one ledger has it."""

    cluster: Cluster
    place: int
    load: Load


class Usage(Memo):
    """What the teams use on one ledger."""

    def __init__(self, teams: Teams, room: LedgerView, earlier: "Usage | None") -> None:
        super().__init__()
        self.teams, self.cluster, self.room = teams, room.cluster, weakref.ref(room)
        self.standings: dict[object, Any] = {}  # a cache for `standing_of`, which runs for every gang
        self._loads: list[Load] = room.loads()
        staying, taken = dict[Path, Charge](), dict[Path, Charge]()
        paths: dict[Path, None] = {}
        for sign, node, claims in self._differences(earlier):
            for claim in claims:
                if claim.is_pod or claim.kind is ClaimKind.STARVATION:
                    path, charge = teams.path(claim.namespace, claim.team), self._charge(node, claim, sign)
                    paths[path] = None
                    taken.setdefault(path, Charge()).update(charge)
                    if claim.is_pod and not claim.leaving:
                        staying.setdefault(path, Charge()).update(charge)
        #: The pods that run or have a seat, without those that are leaving. Reclaim goes by this.
        self.staying: Tally = (earlier.staying if earlier else Tally(teams, {})).plus(staying)
        #: Those, and also the pods that are leaving and the room that is kept idle. Limits go by this.
        self.taken: Tally = (earlier.taken if earlier else Tally(teams, {})).plus(taken)
        #: The path of each team that pods count towards directly, if it has any.
        self.paths: dict[Path, None] = earlier.paths if earlier else {}
        if any((path in self.paths) != (path[-1] in self.taken.by_team) for path in paths):
            self.paths = {path: None for path in self.paths | paths if path[-1] in self.taken.by_team}

    def with_spares(self, spares: Collection[Spares]) -> "Usage":
        """Return the usage in which each idle spare node counts as one more of its gang's largest pods."""
        charges, cells, index = dict[Path, Charge](), self.teams.cells(self.cluster), self.cluster.index
        for each in spares:
            charge = charges.setdefault(self.teams.path(each.gang.namespace, each.gang.team), Charge())
            for place in (index[node] for node in each.nodes if node in index):
                if not any(claim.milli_gpus for claim in self._loads[place].claims):
                    charge.update(
                        {(cells[place], r): n for r, n in asked_by(each.gang.largest_shape).items()}
                    )
        more = copy.copy(self)
        more.taken, more.standings = self.taken.plus(charges), {}
        return more

    def _charge(self, node: _Node, claim: Claim, sign: int) -> dict[tuple[int, str], int]:
        teams, cell = self.teams, self.teams.cells(node.cluster)[node.place]
        return {
            (cell, name): sign * amount
            for name, amount in taken_by(claim, node.cluster.nodes[node.place]).items()
            if name == "cpu" or name in teams.guaranteed or name in teams.limited or is_card(name)
        }

    def _differences(self, earlier: "Usage | None") -> Iterator[tuple[int, _Node, Iterable[Claim]]]:
        """Yield the claims to add to the earlier usage with the sign 1, and those to take off it with -1."""
        if earlier and earlier.cluster is self.cluster:
            for place in compress(count(), map(is_not, self._loads, earlier._loads)):
                yield from _changed(earlier._node(place), self._node(place))
            return
        left = dict(earlier.cluster.index) if earlier else {}
        for place, node in enumerate(self.cluster.nodes):
            was = left.get(node.name)
            if earlier and was is not None and earlier.cluster.nodes[was] is node:
                del left[node.name]
                if earlier._loads[was] is not self._loads[place]:
                    yield from _changed(earlier._node(was), self._node(place))
            else:
                yield 1, self._node(place), self._loads[place].claims
        for was in left.values() if earlier else ():
            assert earlier is not None
            yield -1, earlier._node(was), earlier._loads[was].claims

    def _node(self, place: int) -> _Node:
        return _Node(self.cluster, place, self._loads[place])


def _changed(old: _Node, new: _Node) -> Iterator[tuple[int, _Node, Iterable[Claim]]]:
    before, after = set(map(id, old.load.claims)), set(map(id, new.load.claims))
    yield -1, old, [claim for claim in old.load.claims if id(claim) not in after]
    yield 1, new, [claim for claim in new.load.claims if id(claim) not in before]


def usage_of(teams: Teams, room: LedgerView) -> Usage:
    earlier = room.usage if isinstance(room.usage, Usage) and room.usage.teams is teams else None
    if earlier and earlier.room() is room:
        return earlier
    room.usage = usage = Usage(teams, room, earlier)
    return usage


def usage_in(state: State) -> Usage:
    """Return what the teams use in this state, with their spare nodes. Its snapshot must have teams."""
    assert state.snapshot.teams is not None
    usage, spares = usage_of(state.snapshot.teams, state.room), state.spares
    if not spares:
        return usage
    # The entry holds `spares`, so that its id is not used again.
    return usage.memo(id(spares), lambda: (usage.with_spares(spares.values()), spares))[0]
