"""What pods ask for, and their allocations as the plugins read them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pytest

from huddle_operator.errors import InputError
from huddle_operator.raw import Json
from huddle_operator.read import devices
from huddle_operator.read.devices import hami, vnpu
from huddle_operator.sandbox.device_plugins import HAMI, VGPU, VNPU, Plugin, card_node
from huddle_placement.model.cards import ALONE, CardGrant, CardRequest
from huddle_placement.model.cluster import Node
from huddle_placement.model.gang import PodPlacement
from huddle_placement.packing import card_fitting

GPU = "nvidia.com/gpu"
HARD = {vnpu.MODE: "hard"}
NOW = 1_700_000_000.5


def pod(
    *limits: Json, init: Sequence[Json] = (), notes: Mapping[str, str] = {}, privileged: bool = False
) -> Json:
    def containers(prefix: str, all_limits: Sequence[Json]) -> list[Json]:
        security = {"privileged": privileged}
        return [
            {"name": f"{prefix}{i}", "resources": {"limits": each}, "securityContext": security}
            for i, each in enumerate(all_limits)
        ]

    spec = {"initContainers": containers("init", init), "containers": containers("c", limits)}
    return {"metadata": {"annotations": dict(notes)}, "spec": spec}


def npu(number: int | None = 1, cores: int | None = None, gib: int | None = None, kind: str = "vnpu") -> Json:
    amounts = {"number": number, "cores": cores, "memory.1Gi": gib}
    return {f"huawei.com/{kind}-{name}": str(n) for name, n in amounts.items() if n is not None}


def node(plugin: Plugin, notes: Mapping[str, str] = {}, hard: bool = False) -> Node:
    annotations = card_node(plugin, "b-r-n", hard=hard)["metadata"]["annotations"] | dict(notes)
    return Node("b-r-n", {}, {}, cards=devices.cards_of(annotations, devices.templates_from((), None))[0])


def allocate(asking: Json, on: Node) -> tuple[tuple[CardGrant, ...], dict[str, str]]:
    asks = devices.asks_of(asking, True)
    granted = card_fitting.grant_all(on.cards, (), [asks])
    assert granted
    grants = granted[0]
    return grants, devices.allocation_annotations(asking, asks, PodPlacement(on.name, grants), on, NOW)


def test_a_plain_gpu_is_a_whole_card_only_under_hami() -> None:
    assert devices.asks_of(pod({GPU: 2}), False) == ()
    assert devices.asks_of(pod({GPU: 2}, {GPU: 0}, {"cpu": 1}), True) == (
        CardRequest("hami", 0, 2, exact_types=False),
    )


@pytest.mark.parametrize(
    ("limits", "share"),
    [
        ({hami.MEMORY: "3k"}, (0, 3000, 100)),
        ({hami.MEMORY_PERCENT: 40, hami.CORES: 30}, (30, None, 40)),
        ({hami.MEMORY: 3000, hami.MEMORY_PERCENT: 40}, (0, 3000, 100)),
        ({hami.CORES: 30}, (30, None, 100)),
        ({hami.MEMORY: 0, hami.PRIORITY: 1}, (100, None, 100)),
    ],
)
def test_hami_defaults(limits: Json, share: tuple[int, int | None, int]) -> None:
    (ask,) = devices.asks_of(pod({GPU: 1} | limits), False)
    assert (ask.cores, ask.memory, ask.memory_percent) == share


def test_hami_hints() -> None:
    notes = {
        "nvidia.com/use-gputype": "A100, V100",
        "nvidia.com/nouse-gpuuuid": "GPU-a",
        hami.NUMA_BIND: "true",
        hami.MODE: "mps",
        hami.CARD_STRATEGY: "mutex,spread",
        hami.NODE_STRATEGY: "binpack",
    }
    (ask,) = devices.asks_of(pod({GPU: 1}, notes=notes), True)
    assert (ask.types, ask.not_ids, ask.needs) == (("A100", "V100"), ("GPU-a",), ("mode mps",))
    assert (ask.one_numa, ask.policy, ask.card_strategy, ask.node_strategy) == (
        True,
        ALONE,
        "spread",
        "binpack",
    )


def test_vnpu_defaults_and_hints() -> None:
    whole = CardRequest("huawei-vnpu", 0, policy="fixed-share")
    assert devices.asks_of(pod(npu()), False) == (whole,)
    notes = {vnpu.POLICY: "best-effort", vnpu.USE_ID: "die-a", vnpu.CARD_STRATEGY: "spread"}
    (ask,) = devices.asks_of(pod(npu(1, 0, 4) | {"huawei.com/vnpu-type.310p3": 1}, notes=notes), False)
    filtered = replace(whole, types=("NPU-ASCEND-310P3",), ids=("die-a",), card_strategy="spread")
    assert ask == replace(filtered, cores=0, memory=4096, policy="best-effort")


@pytest.mark.parametrize(
    ("asking", "rule"),
    [
        (pod(npu(None, 50)), "c0: huawei.com/vnpu-cores needs huawei.com/vnpu-number of 1 or more"),
        (pod(npu(0)), "vnpu-number must be 1 or more"),
        (pod(npu(1, 101)), "is 101, but it is a percentage"),
        (pod(npu(2, 50)), "above 1 means whole cards"),
        (pod(npu(2, 50, kind="vgpu")), "above 1 means whole cards"),
        (pod(npu(1, 0)), "can be 0 only in soft mode with .* best-effort"),
        (pod(npu(1, 50, 0)), "memory.1Gi cannot be 0"),
        (pod(npu(), notes={vnpu.POLICY: "fair"}), "is 'fair'; it must be one of fixed-share, elastic"),
        (pod(npu(), notes={vnpu.MODE: "firm"}), "one of soft, hard"),
        (pod(npu(), notes=HARD | {vnpu.CPU_LEVEL: "mid"}), "one of low, high"),
        (pod(npu(2), notes={vnpu.USE_ID: "die-a"}), "names 1 of the 2 cards"),
        (pod(npu() | {"huawei.com/vnpu-type.910A": 1}, notes={vnpu.USE_TYPE: "X"}), "cards of one type"),
        (pod(npu(), privileged=True), "a privileged container"),
        (pod({}, init=[npu()]), "init0: an init container cannot"),
        (pod(npu(), npu(kind="vgpu")), "one device plugin"),
        (pod({hami.MEMORY: 3000}), "gpumem needs nvidia.com/gpu"),
        (pod({GPU: 1, hami.MEMORY: "8Gi"}), "too large; it takes no unit"),
        (pod({GPU: 1, hami.MEMORY: "lots"}), "gpumem: 'lots' is not a quantity"),
        (pod({GPU: 1, hami.CORES: 200}), "it is a percentage"),
        (pod({GPU: 1, hami.CORES: 20}, privileged=True), "a privileged container"),
        (pod({GPU: 1}, notes={hami.MODE: "mig"}), "hami-core and mps only"),
        (pod({GPU: 1}, notes={hami.CARD_STRATEGY: "best"}), "one of binpack, spread"),
    ],
)
def test_an_invalid_request_names_its_rule(asking: Json, rule: str) -> None:
    with pytest.raises(InputError, match=rule):
        devices.asks_of(asking, True)


def test_only_counts_are_resources_of_a_node() -> None:
    shares = [hami.MEMORY, hami.PRIORITY, "huawei.com/vgpu-cores", "huawei.com/vnpu-type.310P3"]
    assert all(map(devices.is_share_resource, shares))
    assert not any(map(devices.is_share_resource, [GPU, "huawei.com/vnpu-number", "cpu"]))


def test_the_annotations_of_a_vnpu_allocation() -> None:
    _, notes = allocate(pod(npu(1, 50, 8), {}, npu(1, 20, 1)), node(VNPU))
    allocation = "0,b-r-n-0,NPU,8192,50,0,:;0,b-r-n-0,NPU,1024,20,1,:"
    assert notes == {
        "huawei.com/vnpu-ids-new": allocation,
        "huawei.com/vnpu-devices-to-allocate": allocation,
        "huawei.com/vnpu-node": "b-r-n",
        "huawei.com/bind-phase": "allocating",
        "huawei.com/bind-time": "1700000000500000000",
    }


def test_the_annotations_of_a_hami_allocation() -> None:
    _, notes = allocate(pod({}, {GPU: 1, hami.MEMORY: 3000, hami.CORES: 30}), node(HAMI))
    assert notes == {
        "hami.io/vgpu-devices-allocated": ";b-r-n-0,NVIDIA,3000,30:;",
        "hami.io/vgpu-devices-to-allocate": ";b-r-n-0,NVIDIA,3000,30:;",
        "hami.io/vgpu-node": "b-r-n",
        "hami.io/bind-phase": "allocating",
        "hami.io/bind-time": "1700000000",
        "hami.io/vgpu-time": "1700000000",
    }


WHOLE_T4 = "b-r-n-0,NVIDIA,16384,100:"
OLD_HAMI = node(HAMI, {hami.VERSION: "2.8"})


@pytest.mark.parametrize(
    ("asking", "on", "allocation"),
    [
        (pod(npu(1, 50), notes=HARD), node(VNPU, hard=True), "0,b-r-n-0,NPU,0,0,0,vir04_3c:"),
        (pod(npu(), notes=HARD), node(VNPU, hard=True), "0,b-r-n-0,NPU,0,0,0,full:"),
        (pod(npu(1, 30, 2), notes={vnpu.POLICY: "elastic"}), node(VNPU), "0,b-r-n-0,NPU,2048,30,0,:"),
        (pod(npu(2, kind="vgpu")), node(VGPU), "0,b-r-n-0,GPU,16384,100,0:1,b-r-n-1,GPU,16384,100,0:"),
        (pod({GPU: 1}, {}, init=[{}]), node(HAMI), f";{WHOLE_T4};;"),
        (pod({GPU: 1}, {}, init=[{}]), OLD_HAMI, f"{WHOLE_T4};;"),
        (pod({}, init=[{GPU: 1}], notes={hami.CARD_STRATEGY: "mutex"}), node(HAMI), f"{WHOLE_T4};;"),
    ],
)
def test_usage_is_rebuilt_from_what_was_written(asking: Json, on: Node, allocation: str) -> None:
    grants, notes = allocate(asking, on)
    assert notes[devices.DIALECTS[on.cards[0].family].keys.allocated] == allocation
    running = {"metadata": {"annotations": asking["metadata"]["annotations"] | notes}}
    assert devices.has_grants(notes)
    assert card_fitting.remaining(on.cards, devices.grants_of(running, on.cards)) == card_fitting.remaining(
        on.cards, grants
    )


def test_an_old_hami_cannot_serve_an_init_container() -> None:
    (ask,) = devices.asks_of(pod({}, init=[{GPU: 1}]), True)
    assert card_fitting.share(OLD_HAMI.cards[0], ask) == "cards without HAMi 2.9 or later"


def test_a_failed_allocation_holds_nothing() -> None:
    on = node(VNPU)
    _, notes = allocate(pod(npu()), on)
    assert devices.grants_of(pod(notes=notes | {"huawei.com/bind-phase": "failed"}), on.cards) == ()
    assert devices.grants_of({"metadata": {}}, on.cards) == ()


def test_a_partition_of_unknown_size_is_charged_as_the_whole_card() -> None:
    cards = node(VNPU, hard=True).cards
    (grant,) = devices.grants_of(pod(notes={"huawei.com/vnpu-ids-new": "0,b-r-n-0,NPU,0,0,0,vir99:"}), cards)
    assert (grant.cores, grant.cpus) == (8, 7)


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("huawei.com/vnpu-ids-new", "0,die,NPU,1024:"),
        ("huawei.com/vgpu-ids-new", "0,a,GPU,1024,-50,0:"),
        ("hami.io/vgpu-devices-allocated", "GPU-a,NVIDIA:;"),
    ],
)
def test_an_unreadable_allocation_is_reported(key: str, text: str) -> None:
    with pytest.raises(InputError, match=key):
        devices.grants_of(pod(notes={key: text}), ())


def test_no_allocation_is_written_for_a_card_that_has_gone() -> None:
    asking = pod(npu())
    grants, _ = allocate(asking, node(VNPU))
    with pytest.raises(InputError, match="no longer lists card b-r-n-0"):
        devices.allocation_annotations(
            asking,
            devices.asks_of(asking, False),
            PodPlacement("n", grants),
            node(HAMI, {hami.REGISTER: ""}),
            NOW,
        )
