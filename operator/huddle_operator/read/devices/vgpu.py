"""Huawei flexai vGPU: NVIDIA cards, shared by percent."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from huddle_operator.errors import InputError
from huddle_operator.read.devices import fields
from huddle_operator.read.devices.chips import Templates
from huddle_operator.read.devices.dialect import Annotations
from huddle_operator.read.devices.huawei import Huawei, soft_card, soft_grant
from huddle_placement.model.cards import Card, CardGrant

REGISTER = "huawei.com/node-vgpu-register"
TOPOLOGY = "huawei.com/node-gpu-topology"


class Vgpu(Huawei):
    node_annotations = (REGISTER, TOPOLOGY)

    def cards(self, annotations: Annotations, templates: Templates) -> Iterator[Card | str]:
        found = list(fields.read_cards(REGISTER, fields.records(annotations.get(REGISTER, "")), self._card))
        cards = [card for card in found if isinstance(card, Card)]
        yield from (fault for fault in found if isinstance(fault, str))
        try:
            cards = _linked(cards, annotations.get(TOPOLOGY, ""))
        except InputError as error:
            yield f"{TOPOLOGY} is ignored: {error}"
        yield from cards

    def _card(self, _: int, record: list[str]) -> Card:
        fields.expect_fields(record, 7)
        return soft_card(self.family, record)

    def grant(
        self, record: list[str], entry: int, annotations: Annotations, cards: Mapping[str, Card]
    ) -> CardGrant:
        fields.expect_fields(record, 6)
        return soft_grant(record, entry)

    def record(self, grant: CardGrant, card: Card) -> tuple[object, ...]:
        return card.index, card.id, "GPU", grant.memory, grant.cores, grant.slot


def _linked(cards: list[Card], matrix: str) -> list[Card]:
    """Give each card its link scores. The matrix has a row and a column for each card, by index."""
    rows = [
        [fields.number(cell, "a score") for cell in row.split(",")]
        for row in matrix.strip().split(";")
        if row
    ]
    if not rows:
        return cards
    if any(len(row) != len(rows) for row in rows) or any(card.index >= len(rows) for card in cards):
        raise InputError("it does not have a row and a column for each card")
    return [
        replace(card, links=tuple((to.id, rows[card.index][to.index]) for to in cards if to is not card))
        for card in cards
    ]


DIALECT = Vgpu("vgpu", lock="vxpu")
