"""HAMi: NVIDIA cards, shared by percent and MiB."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import orjson

from huddle_operator.api import names
from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.raw import Json
from huddle_operator.read.devices import fields
from huddle_operator.read.devices.chips import Templates
from huddle_operator.read.devices.dialect import Annotations, Container, Dialect, Keys
from huddle_placement.model.cards import ALONE, NO_SLOT, Card, CardGrant, CardRequest

REGISTER = "hami.io/node-nvidia-register"
SCORES = "hami.io/node-nvidia-score"
CORDON = "hami.io/device-cordon"
#: Set by an administrator. HAMi does not publish its version, and 2.8 looks like 2.9 but reads differently.
VERSION = names.PREFIX + "hami-version"

MEMORY = "nvidia.com/gpumem"
MEMORY_PERCENT = "nvidia.com/gpumem-percentage"
CORES = "nvidia.com/gpucores"
PRIORITY = "nvidia.com/priority"
MODE = "nvidia.com/vgpu-mode"
NUMA_BIND = "nvidia.com/numa-bind"
NODE_STRATEGY = "hami.io/node-scheduler-policy"
CARD_STRATEGY = "hami.io/gpu-scheduler-policy"

#: From 2.9 an allocation has an entry for each init container, ahead of the others.
INIT_ENTRIES = "HAMi 2.9 or later"
_MODES = ("hami-core", "mps")
_CSV_FIELDS = ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode")


class Hami(Dialect):
    family = "hami"
    keys = Keys(
        lock="hami.io/mutex.lock",
        node="hami.io/vgpu-node",
        allocated="hami.io/vgpu-devices-allocated",
        to_allocate="hami.io/vgpu-devices-to-allocate",
        bind_phase="hami.io/bind-phase",
        bind_time="hami.io/bind-time",
    )
    node_annotations = (REGISTER, SCORES, CORDON, VERSION)
    count_resource = "nvidia.com/gpu"
    count_is_ambiguous = True

    def describes_share(self, resource: str) -> bool:
        return resource in (MEMORY, MEMORY_PERCENT, CORES, PRIORITY)

    def cards(self, annotations: Annotations, templates: Templates) -> Iterator[Card | str]:
        register = annotations.get(REGISTER, "").strip()
        is_json = register.startswith(("[", "{"))
        try:
            entries = _json_list(register, REGISTER) if is_json else fields.records(register)
            traits = (INIT_ENTRIES,) if _has_init_entries(annotations, is_json) else ()
        except InputError as error:
            yield str(error)
            return
        try:
            links = _links(annotations.get(SCORES) or "[]")
        except InputError as error:
            links = {}
            yield f"links are ignored: {error}"
        cordoned = fields.listed(annotations, CORDON)

        def read(position: int, entry: Any) -> Card:
            card = self._card(entry if is_json else _named_fields(position, entry))
            healthy = card.healthy and card.id not in cordoned
            return replace(card, healthy=healthy, links=links.get(card.id, ()), traits=card.traits + traits)

        yield from fields.read_cards(REGISTER, entries, read)

    def _card(self, entry: Any) -> Card:
        """Read one card. HAMi leaves zero values out of its JSON, so a missing field is zero."""
        if not isinstance(entry, dict):
            raise InputError(f"{shown(entry)} is not an object")
        return Card(
            fields.card_id(entry.get("id")),
            fields.number(entry.get("index", 0), "the index"),
            self.family,
            str(entry.get("type", "")),
            slots=fields.number(entry.get("count", 0), "the number of slices"),
            cores=fields.number(entry.get("devcore", 0), "the share of cores", 1),
            memory=fields.number(entry.get("devmem", 0), "the memory", 1),
            healthy=fields.flag(entry.get("health", False), "the health"),
            numa=fields.number(entry.get("numa", 0), "the NUMA node", -1),
            traits=(f"mode {fields.one_of(entry.get('mode') or _MODES[0], 'the mode', _MODES)}",),
        )

    def ask(self, annotations: Annotations, container: Container) -> CardRequest:
        for name in (CORES, MEMORY_PERCENT):
            if container.shares.get(name, 0) > 100:
                raise InputError(f"{name} is {container.shares[name]}, but it is a percentage of one card")
        memory = container.shares.get(MEMORY) or None
        percent = 100 if memory else container.shares.get(MEMORY_PERCENT) or 100
        whole = memory is None and percent == 100
        cores = container.shares.get(CORES, 100 if whole else 0)
        if container.privileged and not (whole and cores == 100):
            raise InputError("a privileged container sees every card, so it cannot have a share of one")
        strategies = fields.listed(annotations, CARD_STRATEGY)
        for strategy in strategies:
            fields.one_of(strategy, CARD_STRATEGY, (*fields.STRATEGIES, "topology-aware", "mutex", "numa"))
        return CardRequest(
            self.family,
            container.index,
            container.count,
            cores,
            memory,
            percent,
            policy=_policy(annotations),
            types=fields.listed(annotations, "nvidia.com/use-gputype"),
            not_types=fields.listed(annotations, "nvidia.com/nouse-gputype"),
            exact_types=False,
            ids=fields.listed(annotations, "nvidia.com/use-gpuuuid"),
            not_ids=fields.listed(annotations, "nvidia.com/nouse-gpuuuid"),
            needs=_needed_mode(annotations) + ((INIT_ENTRIES,) if container.init else ()),
            one_numa=fields.flag(annotations.get(NUMA_BIND) or False, NUMA_BIND),
            card_strategy=next((strategy for strategy in strategies if strategy in fields.STRATEGIES), ""),
            node_strategy=fields.hint(annotations, NODE_STRATEGY, fields.STRATEGIES),
        )

    def grant(
        self, record: list[str], entry: int, annotations: Annotations, cards: Mapping[str, Card]
    ) -> CardGrant:
        if len(record) < 4:
            fields.expect_fields(record, 4)
        memory, cores = fields.number(record[2], "the memory"), fields.number(record[3], "the cores")
        return CardGrant(
            fields.card_id(record[0]), entry, cores, memory, NO_SLOT, policy=_policy(annotations)
        )

    def encode(self, pod: Json, grants: Sequence[CardGrant], cards: Mapping[str, Card]) -> str:
        """Write an entry for every container, even one that has no cards."""
        inits = len(pod["spec"].get("initContainers") or ())
        entries = [""] * (inits + len(pod["spec"]["containers"]))
        for grant in grants:
            entries[grant.container] += f"{grant.card},NVIDIA,{grant.memory},{grant.cores}:"
        first = 0 if INIT_ENTRIES in cards[grants[0].card].traits else inits
        return "".join(f"{entry};" for entry in entries[first:])

    def stamps(self, now: float) -> dict[str, str]:
        return super().stamps(now) | {"hami.io/vgpu-time": str(int(now))}


def _json_list(text: str, key: str) -> list[Any]:
    try:
        entries = orjson.loads(text)
    except orjson.JSONDecodeError:
        entries = None
    if not isinstance(entries, list):
        raise InputError(f"{key} is not a JSON list")
    return entries


def _named_fields(position: int, record: list[str]) -> Json:
    fields.expect_fields(record, 7, 9)
    return {"index": position} | dict(zip(_CSV_FIELDS, record, strict=False))


def _has_init_entries(annotations: Annotations, is_json: bool) -> bool:
    if VERSION not in annotations:
        return is_json  # the register has been JSON since 2.8
    if not (version := re.match(r"v?(\d{1,4})\.(\d{1,4})", annotations[VERSION], re.ASCII)):
        raise InputError(f"{VERSION} is {shown(annotations[VERSION])}, not a version such as 2.8")
    return (int(version[1]), int(version[2])) >= (2, 9)


def _links(text: str) -> dict[str, tuple[tuple[str, int], ...]]:
    links = {}
    for entry in _json_list(text, SCORES):
        if not isinstance(entry, dict) or not isinstance(scores := entry.get("score") or {}, dict):
            raise InputError(f"{SCORES} has the entry {shown(entry)}")
        scored = ((other, fields.number(score, f"a score in {SCORES}")) for other, score in scores.items())
        links[str(entry.get("uuid"))] = tuple(sorted(scored))
    return links


def _policy(annotations: Annotations) -> str:
    return ALONE if "mutex" in fields.listed(annotations, CARD_STRATEGY) else ""


def _needed_mode(annotations: Annotations) -> tuple[str, ...]:
    asked = fields.listed(annotations, MODE)
    usable = [mode for mode in _MODES if mode in asked]
    if asked and not usable:
        raise InputError(f"{MODE} is {shown(annotations[MODE])}; Huddle places {' and '.join(_MODES)} only")
    return (f"mode {usable[0]}",) if len(usable) == 1 else ()


DIALECT = Hami()
