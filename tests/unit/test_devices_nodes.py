"""Card inventories from node annotations, and the partition templates of hard cards."""

import json
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from huddle_operator.api.devices import DeviceProfile
from huddle_operator.errors import InputError
from huddle_operator.read import devices
from huddle_operator.read.devices import hami, vgpu, vnpu
from huddle_operator.read.devices.chips import UPSTREAM_KEY
from huddle_placement.model.cards import Card, CardGrant, CardRequest, Template
from huddle_placement.packing import card_fitting

SHIPPED = devices.templates_from((), None)
SOFT = "0,die-a,20,21527,NPU-ASCEND-310P3,true,0,soft,8:"
HARD = SOFT.replace("soft", "hard")
T4 = {"id": "GPU-a", "count": 10, "devmem": 15360, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": True}


def read(annotations: dict[str, str]) -> tuple[Card, ...]:
    cards, fault = devices.cards_of(annotations, SHIPPED)
    assert fault == ""
    return cards


def profile(**spec: Any) -> DeviceProfile:
    return DeviceProfile.parse({"metadata": {"name": "chip"}, "spec": spec})


@pytest.mark.parametrize(
    "annotations",
    [
        {vnpu.REGISTER: "3,die-a,20,21527,NPU-ASCEND-310P3,true,1,soft,8:"},
        {vnpu.REGISTER: "3,die-a,20,21527,NPU-ASCEND-310P3,true,1,soft,8,5:"},
        {
            vnpu.REGISTER: SOFT,
            vnpu.REGISTER_V2: "3,5,die-a,20,21527,NPU-ASCEND-310P3,true,1,soft,8,true,DDR:",
        },
    ],
)
def test_each_version_of_the_vnpu_register(annotations: dict[str, str]) -> None:
    assert read(annotations) == (Card("die-a", 3, "huawei-vnpu", "NPU-ASCEND-310P3", 20, 100, 21527, numa=1),)


def test_a_chip_that_cannot_be_cut_is_offered_whole() -> None:
    (uncut,) = read({vnpu.REGISTER_V2: "0,0,a,20,21527,NPU-ASCEND-310P3,true,0,hard,8,false,DDR:"})
    (unknown,) = read({vnpu.REGISTER: HARD.replace("310P3", "999")})
    assert [(card.hard, card.cores, card.templates) for card in (uncut, unknown)] == [(True, 8, ())] * 2


def test_vgpu_cards_are_linked_by_index() -> None:
    register = "1,b,10,16384,GPU-T4,false,-1:0,a,10,16384,GPU-T4,true,0:"
    cards = read({vgpu.REGISTER: register, vgpu.TOPOLOGY: "0,70,10;70,0,20;10,20,0"})
    assert [(c.id, c.healthy, c.links) for c in cards] == [
        ("a", True, (("b", 70),)),
        ("b", False, (("a", 70),)),
    ]


def test_both_forms_of_the_hami_register_agree() -> None:
    (as_json,) = read({hami.REGISTER: json.dumps([T4]), hami.VERSION: "v2.8.1"})
    for csv in (
        "GPU-a,10,15360,100,NVIDIA-Tesla T4,0,true:",
        "GPU-a,10,15360,100,NVIDIA-Tesla T4,0,true,0,hami-core:",
    ):
        assert read({hami.REGISTER: csv}) == (as_json,)
    assert (as_json.slots, as_json.memory, as_json.type) == (10, 15360, "NVIDIA-Tesla T4")


def test_hami_cards_with_no_health_or_a_cordon_are_unhealthy() -> None:
    silent = {key: value for key, value in T4.items() if key != "health"}
    register = json.dumps([T4, silent | {"id": "GPU-b"}, T4 | {"id": "GPU-c"}])
    scores = json.dumps([{"uuid": "GPU-a", "score": {"GPU-b": 200}}])
    cards = read({hami.REGISTER: register, hami.CORDON: " GPU-c,", hami.SCORES: scores})
    assert [(c.healthy, c.links) for c in cards] == [(True, (("GPU-b", 200),)), (False, ()), (False, ())]


@pytest.mark.parametrize(
    ("annotations", "kept", "fault"),
    [
        ({vnpu.REGISTER: SOFT + "1,die-b,20:"}, 1, "record 2: 3 fields, where 9 or 10 or 12 are expected"),
        ({vnpu.REGISTER: SOFT + SOFT.replace("21527", "lots")}, 1, "record 2: the memory is 'lots'"),
        ({vnpu.REGISTER: SOFT.replace("true", "yes")}, 0, "the health is 'yes'"),
        ({vnpu.REGISTER: SOFT + SOFT}, 0, "card 'die-a' is listed 2 times"),
        ({vnpu.REGISTER: SOFT + HARD.replace("die-a", "die-b")}, 0, "some cards are in soft mode and some"),
        ({vnpu.REGISTER: "x:" * 1000}, 0, "and 254 more"),
        ({vgpu.REGISTER: "1,a,10,16384,GPU-T4,true,0:", vgpu.TOPOLOGY: "0"}, 1, "topology is ignored"),
        ({hami.REGISTER: "[{"}, 0, "is not a JSON list"),
        ({hami.REGISTER: json.dumps([T4, 7])}, 1, "record 2: 7 is not an object"),
        ({hami.REGISTER: json.dumps([T4 | {"mode": "mig"}])}, 0, "the mode is 'mig'"),
        ({hami.REGISTER: json.dumps([T4 | {"id": "a;b"}])}, 0, "the id is 'a;b'"),
        ({hami.REGISTER: json.dumps([T4]), hami.SCORES: "[3]"}, 1, "links are ignored"),
        ({hami.REGISTER: json.dumps([T4]), hami.VERSION: "new"}, 0, "not a version such as 2.8"),
    ],
)
def test_a_bad_record_costs_what_it_describes(annotations: dict[str, str], kept: int, fault: str) -> None:
    cards, told = devices.cards_of(annotations, SHIPPED)
    assert len(cards) == kept
    assert fault in told


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.data())
def test_no_damage_to_an_annotation_raises(data: st.DataObject) -> None:
    annotations = {
        vnpu.REGISTER: HARD,
        vgpu.REGISTER: "0,a,10,16384,GPU-T4,true,0:1,b,10,16384,GPU-T4,true,0:",
        vgpu.TOPOLOGY: "0,10;10,0",
        hami.REGISTER: json.dumps([T4]),
        hami.SCORES: '[{"uuid":"GPU-a","score":{"GPU-b":10}}]',
    }
    for key, text in annotations.items():
        start = data.draw(st.integers(0, len(text)))
        junk = data.draw(st.text(',:;-[]{}"09²x', max_size=3))
        annotations[key] = text[:start] + junk + text[start + data.draw(st.integers(0, 4)) :]
    cards, _ = devices.cards_of(annotations, SHIPPED)
    assert all(card.id and card.cores > 0 and card.memory > 0 and card.slots >= 0 for card in cards)


def test_locks_and_heartbeats_are_not_part_of_a_node() -> None:
    assert devices.is_device_annotation(hami.REGISTER)
    changing = ["hami.io/node-handshake", *(dialect.keys.lock for dialect in devices.DIALECTS.values())]
    assert not any(map(devices.is_device_annotation, changing))


@pytest.mark.parametrize(
    ("percent", "level", "template"),
    [
        (10, "high", "vir01"),
        (15, "high", "vir02"),
        (25, "high", "vir02"),
        (25, "low", "vir02_1c"),
        (50, "low", "vir04_3c"),
        (60, "high", None),
        (100, "low", "full"),
    ],
)
def test_upstream_template_vectors(percent: int, level: str, template: str | None) -> None:
    (card,) = read({vnpu.REGISTER: HARD})
    offer = card_fitting.share(
        card, CardRequest(card.family, 0, cores=percent, hard=True, most_cpus=level == "high")
    )
    assert (offer.template if isinstance(offer, CardGrant) else None) == template


def test_a_profile_overrides_the_config_map_which_overrides_the_shipped_chips() -> None:
    text = """
    vnpus:
    - {chipName: 310P3, aiCore: 8, aiCPU: 7, templates: [{name: a, aiCore: 1, aiCPU: 1, memory: 1}]}
    - {chipName: 910A, aiCore: 30, templates: [{name: b, aiCore: 2}]}
    - {chipName: 910B2, aiCore: none}
    - {chipName: 950, aiCore: 32}
    """
    own = profile(chipName="910a", aiCore=30, templates=[{"name": "c", "aiCore": 15}])
    chips = devices.templates_from([own], {"data": {UPSTREAM_KEY: text}})
    assert chips["310P3"].templates == (Template("a", 1, 1),)
    assert chips["910A"].templates == (Template("c", 15),)
    assert chips["910B2"] == SHIPPED["910B2"]
    assert chips["950"].cores == 32


@pytest.mark.parametrize("text", ["vnpus: [", "- 1", "vnpus: 3", "vnpus: [3]"])
def test_an_unreadable_config_map_is_logged_and_ignored(text: str, caplog: pytest.LogCaptureFixture) -> None:
    assert devices.templates_from((), {"data": {UPSTREAM_KEY: text}}) == SHIPPED
    assert "ConfigMap xpu/vnpu.virtual-template.config" in caplog.text


@pytest.mark.parametrize(
    ("names", "cores", "message"),
    [
        (["a"], 9, "larger than the chip"),
        (["a", "a"], 1, "twice"),
        (["full"], 1, "whole card"),
        (["a:b"], 1, "name"),
    ],
)
def test_a_bad_profile_is_refused(names: list[str], cores: int, message: str) -> None:
    with pytest.raises(InputError, match=message):
        profile(chipName="X", aiCore=8, templates=[{"name": name, "aiCore": cores} for name in names])
