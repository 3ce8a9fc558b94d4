"""openFuyao vNPU: Ascend cards, shared by percent or cut by templates."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from huddle_operator.errors import InputError
from huddle_operator.read.devices import fields
from huddle_operator.read.devices.chips import Chip, Templates
from huddle_operator.read.devices.dialect import Annotations, Container
from huddle_operator.read.devices.huawei import Huawei, soft_card, soft_grant
from huddle_placement.model.cards import Card, CardGrant, CardRequest, Template

REGISTER = "huawei.com/node-vnpu-register"
REGISTER_V2 = REGISTER + "-v2"
TYPE_RESOURCE = "huawei.com/vnpu-type."
MODE = "huawei.com/vnpu-mode"
POLICY = "huawei.com/vnpu-soft-scheduler-policy"
CPU_LEVEL = "huawei.com/vnpu-hard-aicpu-level"
NODE_STRATEGY = "huawei.com/vnpu-pod-node-scheduler-policy"
CARD_STRATEGY = "huawei.com/vnpu-pod-device-scheduler-policy"
USE_ID = "huawei.com/vnpu-use-npu-dieID"
USE_TYPE = "huawei.com/vnpu-use-npu-type"

_TYPE_PREFIX = "NPU-ASCEND-"
_MODES = ("soft", "hard")
_FIXED_SHARE, _BEST_EFFORT = "fixed-share", "best-effort"
_POLICIES = (_FIXED_SHARE, "elastic", _BEST_EFFORT)


class Vnpu(Huawei):
    node_annotations = (REGISTER, REGISTER_V2)

    def describes_share(self, resource: str) -> bool:
        return super().describes_share(resource) or resource.startswith(TYPE_RESOURCE)

    def cards(self, annotations: Annotations, templates: Templates) -> Iterator[Card | str]:
        key = REGISTER_V2 if annotations.get(REGISTER_V2) else REGISTER
        records = fields.records(annotations.get(key, ""))
        found = list(fields.read_cards(key, records, lambda _, record: self._card(record, templates)))
        if len({card.hard for card in found if isinstance(card, Card)}) > 1:
            yield f"{key}: some cards are in soft mode and some in hard mode"
        else:
            yield from found

    def _card(self, record: list[str], templates: Templates) -> Card:
        fields.expect_fields(record, 9, 10, 12)
        can_be_cut = True
        if len(record) == 12:  # the second field is a logical id
            can_be_cut = fields.flag(record[10], "supportHardCut")
            record = [record[0], *record[2:]]
        card = soft_card(self.family, record)
        if fields.one_of(record[7], "the mode", _MODES) == "soft":
            return card
        reported = fields.number(record[8], "the number of AI cores")
        chip = templates.get(card.type.upper().removeprefix(_TYPE_PREFIX), Chip(reported, 0, ()))
        if not chip.cores:
            raise InputError(f"no AI cores are reported, and no DeviceProfile describes {card.type}")
        return replace(
            card,
            hard=True,
            cores=min(reported or chip.cores, chip.cores),
            cpus=chip.cpus,
            templates=chip.templates if can_be_cut else (),
        )

    def ask(self, annotations: Annotations, container: Container) -> CardRequest:
        ask = super().ask(annotations, container)
        hard = fields.hint(annotations, MODE, _MODES) == "hard"
        policy = "" if hard else fields.hint(annotations, POLICY, _POLICIES, _FIXED_SHARE)
        if ask.cores == 0 and policy != _BEST_EFFORT:
            raise InputError(
                f"{self.cores_resource} can be 0 only in soft mode with {POLICY}: {_BEST_EFFORT}"
            )
        if container.privileged and not hard:
            raise InputError("a privileged container sees every card, so it cannot have a soft share")
        return replace(
            ask,
            memory=None if hard else ask.memory,
            hard=hard,
            most_cpus=hard and fields.hint(annotations, CPU_LEVEL, ("low", "high")) == "high",
            policy=policy,
            types=_types(annotations, container),
            ids=_ids(annotations, container),
            card_strategy=fields.hint(annotations, CARD_STRATEGY, fields.STRATEGIES),
            node_strategy=fields.hint(annotations, NODE_STRATEGY, fields.STRATEGIES),
        )

    def grant(
        self, record: list[str], entry: int, annotations: Annotations, cards: Mapping[str, Card]
    ) -> CardGrant:
        fields.expect_fields(record, 7)
        grant, name = soft_grant(record, entry), record[6]
        card = cards.get(grant.card)
        if card is None or not (name or card.hard):
            return grant._replace(
                template=name, policy="" if name else annotations.get(POLICY) or _FIXED_SHARE
            )
        # A partition of unknown size, or one from before the card changed mode, may be all of the card.
        whole = Template(name, card.cores, card.cpus)
        cut = next((template for template in card.templates if template.name == name), whole)
        memory = card.memory if cut is whole else 0
        return grant._replace(cores=cut.cores, memory=memory, cpus=cut.cpus, template=name)

    def record(self, grant: CardGrant, card: Card) -> tuple[object, ...]:
        memory, cores = (0, 0) if grant.template else (grant.memory, grant.cores)
        return card.index, card.id, "NPU", memory, cores, grant.slot, grant.template


def _types(annotations: Annotations, container: Container) -> tuple[str, ...]:
    chips = (
        name.removeprefix(TYPE_RESOURCE)
        for name, n in container.shares.items()
        if n and TYPE_RESOURCE in name
    )
    types = {_TYPE_PREFIX + chip.upper().removeprefix(_TYPE_PREFIX) for chip in chips}
    types.update(fields.listed(annotations, USE_TYPE))
    if len(types) > 1:
        raise InputError(f"a container has cards of one type, but it asks for {' and '.join(sorted(types))}")
    return tuple(types)


def _ids(annotations: Annotations, container: Container) -> tuple[str, ...]:
    ids = fields.listed(annotations, USE_ID)
    if 0 < len(ids) < container.count:
        raise InputError(f"{USE_ID} names {len(ids)} of the {container.count} cards that it asks for")
    return ids


DIALECT = Vnpu("vnpu", lock="vnpu/mutex.lock")
