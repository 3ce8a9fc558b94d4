"""What Huawei's vNPU and vGPU plugins have in common. `kind` is `vnpu` or `vgpu`."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import groupby

from huddle_operator.errors import InputError
from huddle_operator.raw import Json
from huddle_operator.read.devices import fields
from huddle_operator.read.devices.dialect import Annotations, Container, Dialect, Keys
from huddle_placement.model.cards import Card, CardGrant, CardRequest


class Huawei(Dialect):
    def __init__(self, kind: str, lock: str) -> None:
        self.family = f"huawei-{kind}"
        self.prefix = f"huawei.com/{kind}-"
        self.count_resource = self.prefix + "number"
        self.cores_resource = self.prefix + "cores"
        self.memory_resource = self.prefix + "memory.1Gi"
        self.keys = Keys(
            lock=lock,
            node=self.prefix + "node",
            allocated=self.prefix + "ids-new",
            to_allocate=self.prefix + "devices-to-allocate",
            bind_phase="huawei.com/bind-phase",
            bind_time="huawei.com/bind-time",
            ticks=10**9,
        )

    def describes_share(self, resource: str) -> bool:
        return resource in (self.cores_resource, self.memory_resource)

    def ask(self, annotations: Annotations, container: Container) -> CardRequest:
        """Read the count, cores and memory, and check the rules that both plugins have."""
        cores = container.shares.get(self.cores_resource, 100)
        gib = container.shares.get(self.memory_resource)
        if container.init:
            raise InputError(f"an init container cannot ask for {self.count_resource}")
        if cores > 100:
            raise InputError(f"{self.cores_resource} is {cores}, but it is a percentage of one card")
        if container.count > 1 and 0 < cores < 100:
            raise InputError(
                f"{self.count_resource} above 1 means whole cards, so {self.cores_resource} cannot be {cores}"
            )
        if gib == 0:
            raise InputError(f"{self.memory_resource} cannot be 0; leave it out for all of a card's memory")
        return CardRequest(self.family, container.index, container.count, cores, gib and gib * 1024)

    def encode(self, pod: Json, grants: Sequence[CardGrant], cards: Mapping[str, Card]) -> str:
        """Write an entry only for the containers that have cards."""
        return ";".join(
            "".join(",".join(map(str, self.record(grant, cards[grant.card]))) + ":" for grant in own)
            for _, own in groupby(grants, lambda grant: grant.container)
        )

    @abstractmethod
    def record(self, grant: CardGrant, card: Card) -> tuple[object, ...]:
        """Return the fields of one record of an allocation."""


def soft_grant(record: list[str], entry: int) -> CardGrant:
    """Read `index,id,kind,MiB,cores,slice`. A soft share is a percentage of a card, not a fixed partition."""
    return CardGrant(
        fields.card_id(record[1]),
        entry,
        cores=fields.number(record[4], "the share of cores"),
        memory=fields.number(record[3], "the memory"),
        slot=fields.number(record[5], "the slice id"),
    )


def soft_card(family: str, record: list[str]) -> Card:
    """Read `index,id,slices,MiB,type,healthy,numa`."""
    return Card(
        fields.card_id(record[1]),
        fields.number(record[0], "the index"),
        family,
        record[4],
        slots=fields.number(record[2], "the number of slices"),
        cores=100,
        memory=fields.number(record[3], "the memory", 1),
        healthy=fields.flag(record[5], "the health"),
        numa=fields.number(record[6], "the NUMA node", -1),
    )
