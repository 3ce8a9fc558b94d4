"""What one gang may take from the other teams.

Say that speech is guaranteed 8 GPUs and uses 24, so it borrows 16. A gang that its own team's guarantee covers
may take all 16. A gang with which its team would borrow 4 may take 12, if the weights are equal. So the taker
never ends richer than the team that it takes from, and the two cannot take turns for ever.

In a tree, the two teams compared are the siblings above the taker and the victim. No team between that sibling
and the victim is taken below its guarantee either.

A team's gangs are counted against its guarantee, the oldest first. One that does not fit whole in what is left
is a *borrower*. A gang cannot be split, so the amounts above may leave nothing to take: speech may use its 24
GPUs in one gang. A taker that a guarantee covers may then stop borrowers whole. Speech still has its 8 to use.

Any other gang that stands in a domain which is promised to the taker goes only if it has another place.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import cache, cached_property

from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import Claim
from huddle_placement.model.plan import Eviction
from huddle_placement.model.state import State, allowed
from huddle_placement.model.teams import Path, fork
from huddle_placement.teams.amounts import Charge, asked_by, capacity, charge_of
from huddle_placement.teams.holders import holders_of
from huddle_placement.teams.shares import Want, fair_shares, weights_of
from huddle_placement.teams.standing import covered_depth, standing_of
from huddle_placement.teams.usage import by_pool, usage_of

_IN_ALL = -1  # in place of a pool


class Entitlement:
    def __init__(self, state: State, gang: Gang, charge: Charge) -> None:
        """`charge` is what the gang would take. `state` has the possible victims, and none of the gang's seats."""
        assert state.snapshot.teams is not None
        standing = standing_of(state, gang)
        self._state, self._gang, self._teams = state, gang, state.snapshot.teams
        self._path, self._resource = standing.path, standing.demand.resource
        self._before, self._after = standing.staying, standing.staying.plus({standing.path: charge})
        self._covered = covered_depth(self._before, self._path, self._resource, charge)
        self._weights = weights_of(state.snapshot, self._resource)

    # Whom it may take from

    @cached_property
    def _lenders(self) -> dict[Path, int]:
        """The teams that it may take from, each with what the sibling above that team may go on borrowing."""
        found, borrowed, kept_by = {}, self._before.borrowed, cache(self._kept_by)
        for path in usage_of(self._teams, self._state.room).paths:
            if path != self._path:
                depth = fork(path, self._path)
                if all(borrowed(name, self._resource) for name in path[depth:]):
                    kept = kept_by(path[: depth + 1])
                    if kept < borrowed(path[depth], self._resource):
                        found[path] = int(kept)
        return found

    def _kept_by(self, sibling: Path) -> float:
        """Past use can only lessen what a taker gets. So time alone never makes two teams swap places."""
        if self._covered >= len(sibling):
            return 0
        ours, resource = self._path[: len(sibling)], self._resource
        if not self._teams.weight(ours[-1]):
            return math.inf
        ratio = max(
            Fraction(self._teams.weight(sibling[-1])) / Fraction(self._teams.weight(ours[-1])),
            Fraction(round(self._weights.of(sibling) / self._weights.of(ours), 2)),
        )
        kept = math.ceil(max(self._after.borrowed(ours[-1], resource), 1) * ratio - Fraction(1, 10**6))
        if kept >= self._before.borrowed(sibling[-1], resource):
            return math.inf
        is_below = self._before.used(ours[-1], resource) < self._shares[ours[-1]] - 0.5
        is_above = self._before.used(sibling[-1], resource) > self._shares[sibling[-1]] + 0.5
        return kept if is_below and is_above else math.inf

    @cached_property
    def _shares(self) -> dict[str, float]:
        """The fair shares, if each team wants what it has and the taker's also wants the gang.

        Idle room that the gang's pods could not use is not there to be shared.
        """
        state, resource, after = self._state, self._resource, self._after
        leaves = (*usage_of(self._teams, state.room).paths, self._path)
        wants = {}
        for path in {leaf[:depth] for leaf in leaves for depth in range(1, len(leaf) + 1)}:
            used = after.used(path[-1], resource)
            wants[path] = Want(used, used - after.borrowed(path[-1], resource))
        shape = max(self._gang.by_shape, key=lambda shape: asked_by(shape).get(resource, 0))
        room_for = state.capacity(shape) * allowed(state.cluster, state.exclusions(self._gang, shape))
        in_use = sum(self._before.used(path[0], resource) for path in wants if len(path) == 1)
        idle = float(room_for.sum(dtype=float)) * asked_by(shape).get(resource, 0)
        total = min(in_use + idle, max(capacity(state.cluster, resource), in_use))
        return fair_shares(self._teams, resource, total, self._weights, wants)

    # How much

    def caps(self) -> dict[str, int]:
        """Return the most that it may take in all, under each of the keys that `takes` returns."""
        caps = {}
        for path, kept in self._lenders.items():
            depth = fork(path, self._path)
            caps[_key(path[depth], _IN_ALL)] = self._before.borrowed(path[depth], self._resource) - kept
            for name in path[depth:]:
                excess = self._before.excess(name, self._resource)
                caps |= {_key(name, pool): max(amount, 0) for pool, amount in excess.items()}
        return caps

    def takes(self, holder: str, claims: Iterable[Claim]) -> dict[str, int] | None:
        """Return what evicting these claims takes from their teams, or None if those have nothing to give."""
        known = holders_of(self._state.snapshot).get(holder)
        if known is None or known.path not in self._lenders:
            return None
        names = known.path[fork(known.path, self._path) :]
        charge, taken = charge_of(self._teams, self._state.cluster, claims), dict[str, int]()
        for name in names:
            amounts = by_pool(self._teams, name, self._resource, charge)
            taken |= {_key(name, pool): amount for pool, amount in amounts.items()}
        return taken | {_key(names[0], _IN_ALL): sum(amounts.values())}

    # Whole gangs

    def exposed(self) -> set[str]:
        """Return the borrowers that it may stop whole, as a guarantee covers it against their teams."""
        return self._borrowers(self._covered)

    def borrowers(self) -> set[str]:
        """Return the lenders' holders that do not fit whole in a guarantee, which covers the oldest first."""
        return self._borrowers(len(self._path))

    def _borrowers(self, levels: int) -> set[str]:
        """Look only at the lenders whose path parts from the taker's within so many levels."""
        state, holders = self._state, holders_of(self._state.snapshot)
        evicted = {eviction.holder for eviction in state.evictions if eviction.whole}
        siblings = {path[: depth + 1] for path in self._lenders if (depth := fork(path, self._path)) < levels}
        below: dict[Path, dict[str, Charge]] = {}  # the holders under each sibling, the oldest first
        for key in sorted(holders.keys() - evicted, key=self._age):
            path = holders[key].path
            if path != self._path and (sibling := path[: fork(path, self._path) + 1]) in siblings:
                staying = (claim for claim in holders[key].claims if not claim.leaving)
                below.setdefault(sibling, {})[key] = charge_of(self._teams, state.cluster, staying)
        found = (key for top, its in below.items() for key in self._uncovered(top, its))
        return {key for key in found if holders[key].path in self._lenders}

    def _age(self, holder: str) -> tuple[float, str]:
        """A daemon counts as the oldest, as it always stays."""
        snapshot = self._state.snapshot
        if victim := snapshot.evictable.get(holder):
            return victim.started, holder
        return -math.inf if holders_of(snapshot)[holder].claims[0].permanent else math.inf, holder

    def _uncovered(self, team: Path, charges: Mapping[str, Charge]) -> set[str]:
        """Return the holders that fit no guarantee at or below this team."""
        holders, by_child = holders_of(self._state.snapshot), dict[Path, dict[str, Charge]]()
        for key, charge in charges.items():
            by_child.setdefault(holders[key].path[: len(team) + 1], {})[key] = charge
        left = set(charges) if team in by_child else set[str]()
        left = left.union(*(self._uncovered(child, its) for child, its in by_child.items() if child != team))
        guarantee, used = Counter(self._teams.guarantee(team[-1], self._resource)), Counter[int]()
        for key in sorted(charges, key=left.__contains__):  # those that a lower team covers come first
            more = used + Counter(by_pool(self._teams, team[-1], self._resource, charges[key]))
            if key not in left or not more - guarantee:
                used = more
                left.discard(key)
        return left

    def in_its_domains(self) -> set[str]:
        """Return the other teams' holders in the domains that are promised to it."""
        found: set[str] = set()
        for team in self._teams.along(self._path[: self._covered]):
            nodes = {node for domain in team.promised for node in domain.nodes}
            for key, holder in holders_of(self._state.snapshot).items() if nodes else ():
                if team.name not in holder.path and any(claim.node in nodes for claim in holder.claims):
                    found.add(key)
        return found

    # The verdict

    def allows(self, evictions: Iterable[Eviction]) -> bool:
        """Return whether these evictions together keep within the caps, or else take only exposed holders.

        A holder that leaves the taker's domain for another place takes nothing from its team.
        """
        displaced, total = cache(self.in_its_domains), Counter[str]()
        evictions = [each for each in evictions if not (each.destination and each.holder in displaced())]
        taken = [self.takes(eviction.holder, eviction.claims) for eviction in evictions]
        for amounts in taken:
            total.update(amounts)
        if None not in taken and total <= Counter(self.caps()):
            return True
        return {eviction.holder for eviction in evictions} <= self.exposed()


def _key(team: str, pool: int) -> str:
    return f"team {team} {pool}"
