"""Describes shared accelerators in no vendor's terms: cards, containers' requests, and the grants made."""

from dataclasses import dataclass
from typing import NamedTuple

WHOLE = "full"  # the template of a hard card that is not cut
ALONE = "alone"  # the policy of a share that has its card to itself, whatever its size
IN_DOUBT = "in doubt"  # the policy of a claim on any card that a stalled allocation may yet be confused with
NO_SLOT = -1  # where the device plugin does not number the shares of a card


@dataclass(frozen=True, slots=True)
class Template:
    """One way to cut a hard partition from a card."""

    name: str
    cores: int
    cpus: int = 0


@dataclass(frozen=True, slots=True)
class Card:
    id: str
    index: int
    family: str  # the dialect that publishes it; only requests of the same family can use it
    type: str
    slots: int  # how many containers may share it
    cores: int  # percent on a soft card (100, unless oversold); the chip's cores on a hard one
    memory: int  # MiB
    healthy: bool = True
    hard: bool = False  # cut by templates rather than shared by percent
    cpus: int = 0
    templates: tuple[Template, ...] = ()
    numa: int = 0
    links: tuple[tuple[str, int], ...] = ()  # other cards' ids with a score; higher is better
    traits: tuple[str, ...] = ()  # what its plugin can do, in words that fit "cards without ..."


@dataclass(frozen=True, slots=True)
class CardRequest:
    """What one container wants of each of `count` different cards."""

    family: str
    container: int
    count: int = 1
    cores: int = 100  # percent
    memory: int | None = None  # MiB; None: `memory_percent` of the card
    memory_percent: int = 100
    hard: bool = False
    most_cpus: bool = False  # among hard templates of equal cores
    policy: str = ""  # a card holds shares of one policy only
    types: tuple[str, ...] = ()  # if any, the card's type must be one of them
    not_types: tuple[str, ...] = ()
    exact_types: bool = True  # False: a type matches any card whose type contains it, ignoring case
    ids: tuple[str, ...] = ()
    not_ids: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # traits
    one_numa: bool = False
    card_strategy: str = ""  # binpack, spread, or empty for least fragmentation
    node_strategy: str = ""


class CardGrant(NamedTuple):
    """One container's share of one card."""

    card: str
    container: int
    cores: int  # in the card's unit
    memory: int
    slot: int  # unique on its card, or NO_SLOT
    cpus: int = 0
    template: str = ""
    policy: str = ""
