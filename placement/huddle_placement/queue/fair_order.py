"""Takes the teams in turn. The order changes as a pass gives out room, so it is worked out gang by gang.

Going down the tree, the next gang comes from a team whose guarantee covers that gang. If there is none, it comes
from the team that borrows least for its weight, which `teams.shares` corrects for past use. Between equals, the
gang's age decides.
"""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from huddle_placement.model.gang import Gang
from huddle_placement.model.state import State
from huddle_placement.model.teams import Path, Teams
from huddle_placement.teams.amounts import capacity
from huddle_placement.teams.shares import weights_of
from huddle_placement.teams.standing import standing_of
from huddle_placement.teams.usage import Tally, usage_in


@dataclass(eq=False)
class _Branch:
    """A team with waiting gangs. It has either gangs or children."""

    path: Path
    parent: "_Branch | None"
    gangs: deque[Gang] = field(default_factory=deque)
    children: list["_Branch"] = field(default_factory=list)
    # The rest is about its next gang.
    first: "_Branch | None" = None  # the team of that gang; None when this must be worked out again
    covered: int = 0  # see `Standing.covered`
    has_guarantee_left: bool = True  # if not, none of its gangs is covered
    resource: str = ""
    rank: tuple[float, ...] = ()


class FairOrder:
    def __init__(self, teams: Teams, gangs: Iterable[Gang]) -> None:
        """Each team's gangs keep the order in which they are given."""
        self._teams, self._root = teams, _Branch((), None)
        self._branches: dict[Path, _Branch] = {(): self._root}
        self._tally = Tally(teams, {})
        self._state: State | None = None
        for gang in gangs:
            self._branch(teams.path(gang.namespace, gang.team)).gangs.append(gang)

    def _branch(self, path: Path) -> _Branch:
        if (branch := self._branches.get(path)) is None:
            parent = self._branch(path[:-1])
            branch = self._branches[path] = _Branch(path, parent)
            parent.children.append(branch)
        return branch

    def __bool__(self) -> bool:
        return bool(self._root.children)

    def pop(self, state: State) -> Gang:
        """Return the next gang. A team keeps its turn until it gets room, or its gangs begin to borrow."""
        if state is not self._state:
            self._follow(state)
        leaf = self._root.first or self._choose(self._root, state)
        gang = leaf.gangs.popleft()
        if not leaf.gangs:
            self._drop(leaf)
        elif leaf.has_guarantee_left and leaf.covered != standing_of(state, leaf.gangs[0]).covered:
            _reopen(leaf)
        return gang

    def _follow(self, state: State) -> None:
        """Rank again each team whose use has changed. Room that is held for a starving gang counts."""
        old, new = self._tally, usage_in(state.with_holds(state.holds)).taken
        self._state, self._tally = state, new
        for path, branch in self._branches.items() if new is not old else ():
            if path and new.of(path[-1]) is not old.of(path[-1]):
                _reopen(branch)
                for below in _all_below(branch) if self._teams.guarantees.get(path[-1]) else ():
                    below.first = None if below.covered else below.first

    def _drop(self, branch: _Branch) -> None:
        _reopen(branch)
        while branch.parent and not (branch.gangs or branch.children):
            branch.parent.children.remove(branch)
            del self._branches[branch.path]
            branch = branch.parent

    def _choose(self, branch: _Branch, state: State) -> _Branch:
        """Rank the branch by its next gang, and return the team of that gang."""
        if branch.gangs:
            standing = standing_of(state, branch.gangs[0])
            first, branch.covered, branch.resource = branch, standing.covered, standing.demand.resource
            branch.has_guarantee_left = any(
                standing.staying.surplus(name, each) < 0
                for name in branch.path
                for each in self._teams.guaranteed
            )
        else:
            for child in branch.children:
                if child.first is None:
                    self._choose(child, state)
            best = min(branch.children, key=attrgetter("rank"))
            assert best.first is not None
            first, branch.covered, branch.resource = best.first, best.covered, best.resource
        if branch.path:
            gang = first.gangs[0]
            borrows = branch.covered < len(branch.path)
            branch.rank = (borrows, *self._shares(branch, state), gang.created, gang.arrival)
        branch.first = first
        return first

    def _shares(self, branch: _Branch, state: State) -> tuple[float, float]:
        """Return the part of the cluster that the team borrows for its weight, now and in the past.

        A lead in past use counts as more borrowing, so a team that is far ahead is not first just by borrowing nothing.
        """
        resource, name = branch.resource or "cpu", branch.path[-1]
        weights = weights_of(state.snapshot, resource)
        scale = weights.of(branch.path) * capacity(state.cluster, resource)
        if not scale:
            return math.inf, self._tally.borrowed(name, resource)
        lead = weights.part(branch.path) / self._teams.weight(name) * (1 / weights.factor(branch.path) - 1)
        return self._tally.borrowed(name, resource) / scale + lead, weights.past(name) / scale


def _reopen(branch: _Branch | None) -> None:
    while branch:
        branch.first, branch = None, branch.parent


def _all_below(branch: _Branch) -> list[_Branch]:
    return [below for child in branch.children for below in (child, *_all_below(child))]
