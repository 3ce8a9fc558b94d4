"""Ties: what a rule can ask of the solver about several pods of one gang. Pods are named by rank."""

from dataclasses import dataclass
from typing import NamedTuple

from huddle_placement.model.cluster import Ints, Mask
from huddle_placement.model.gang import SpreadConstraint
from huddle_placement.model.plan import Cause

Ranks = frozenset[int]


class Exclusion(NamedTuple):
    """Nodes that are ruled out, and why."""

    cause: Cause
    detail: str
    nodes: Mask


@dataclass(frozen=True, slots=True, eq=False)
class Barred:
    """None of `these` goes to the excluded nodes."""

    these: Ranks
    exclusion: Exclusion


@dataclass(frozen=True, slots=True, eq=False)
class Runs:
    """Each run of ranks sits in one domain."""

    runs: list[tuple[int, ...]]
    domain: Ints  # by node
    depth: int | None  # in the tree, unless the domains come from some other label


@dataclass(frozen=True, slots=True, eq=False)
class Apart:
    """None of `these` shares a domain with another pod of `those`."""

    these: Ranks
    those: Ranks
    key: str


@dataclass(frozen=True, slots=True, eq=False)
class Near:
    """Each of `these` shares a domain with one of `those`, or is on a `satisfied` node."""

    these: Ranks
    those: Ranks
    key: str
    satisfied: Mask


@dataclass(frozen=True, slots=True, eq=False)
class Even:
    """A domain that takes one of `these` ends with at most `skew.most` more of `those` than the emptiest."""

    these: Ranks
    those: Ranks
    skew: SpreadConstraint
    existing: dict[int, int]  # pods already there, for each domain that counts

    @property
    def key(self) -> str:
        return self.skew.term.key


Tie = Barred | Runs | Apart | Near | Even
