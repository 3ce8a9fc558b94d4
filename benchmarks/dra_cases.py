"""Random small clusters with DRA devices, each with a gang or two. Many of them run side by side."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

from huddle_operator.api import names
from huddle_operator.raw import Json
from huddle_operator.sandbox import dra
from huddle_operator.sandbox.dra import GPU_CLASS, GPU_DRIVER, PCIE_ROOT, device, request
from huddle_operator.sandbox.nodes import node
from huddle_operator.sandbox.workloads import pod

_GPU = f"device.attributes['{GPU_DRIVER}']"
_MEMORY = f"device.capacity['{GPU_DRIVER}'].memory"
CONSUMABLE = "consumable capacity"
_LABEL = "example.com/case"
_SELECTORS = (
    f"{_GPU}.model == 'large'",
    f"{_GPU}.index < 2",
    f"{_GPU}.index % 2 == 1",
    f"{_MEMORY}.compareTo(quantity('40Gi')) > 0",
    f"{_GPU}.?tested.orValue(false)",
    f"{_GPU}.tested",  # fails on the devices that lack it
    f"cel.bind(g, {_GPU}, g.firmware.isGreaterThan(semver('1.9.0')) || g.index == 0)",
)
CLASSES = [
    *dra.classes(),
    dra.device_class("mig", f"device.driver == '{GPU_DRIVER}' && {_GPU}.type == 'mig'"),
    dra.device_class("nic", "device.driver == 'nic.example.com'"),
    dra.device_class("link", "device.driver == 'link.example.com'"),
]


@dataclass
class Case:
    name: str
    family: str
    objects: list[Json] = field(default_factory=list)  # nodes, slices, claims and templates
    gangs: dict[str, list[Json]] = field(default_factory=dict)  # the pods of each


def case(seed: int) -> Case:
    family = list(FAMILIES)[seed % len(FAMILIES)]
    return _Maker(random.Random(seed), Case(f"c{seed}", family)).made()


class _Maker:
    def __init__(self, rng: random.Random, made: Case) -> None:
        self.rng, self.case = rng, made
        self.equip, self.ask = FAMILIES[made.family]

    def made(self) -> Case:
        rng, name = self.rng, self.case.name
        for host in (f"{name}-n{i}" for i in range(rng.randint(1, 3))):
            plugin = self.case.family == "extended resources" and rng.random() < 0.3
            self.case.objects.append(node(host, {_LABEL: name}, gpus=4 if plugin else 0))
            if not plugin:
                self.equip(self, host)
        for gang in (f"{name}-g{i}" for i in range(rng.choice((1, 1, 2)))):
            kinds = [self.pod_options(f"{gang}-t{i}") for i in range(rng.choice((1, 1, 2)))]
            marks = {names.GANG: gang, names.GANG_SIZE: str(size := rng.randint(1, 4))}
            self.case.gangs[gang] = [
                pod(f"{gang}-{i}", annotations=marks, nodeSelector={_LABEL: name}, **rng.choice(kinds))
                for i in range(size)
            ]
        return self.case

    def pod_options(self, name: str) -> Json:
        if self.case.family == "extended resources" and self.rng.random() < 0.7:
            return {"gpus": self.rng.randint(1, 3)}
        requests, constraints = self.ask(self)
        shared = self.rng.random() < (0.4 if self.case.family == "shared claims" else 0)
        make = dra.claim if shared else dra.claim_template
        self.case.objects.append(make(name, *requests, constraints=constraints))
        return dra.claiming(shared=[name]) if shared else dra.claiming(name)

    def publish(self, host: str, driver: str, devices: list[Json], **spec: object) -> None:
        """Publish the devices, at times in two slices, and give some to claims that no pod uses."""
        cut = self.rng.randrange(len(devices)) if self.rng.random() < 0.3 and not spec else 0
        parts = [part for part in (devices[:cut], devices[cut:]) if part]
        if self.case.family == CONSUMABLE:  # see dra.GATES: only a slice's first device is checked
            parts = [[each] for each in devices]
        pool = {"name": host, "generation": 1, "resourceSliceCount": len(parts)}
        for i, part in enumerate(parts):
            self.case.objects.append(
                dra.resource_slice(host, driver, part, name=f"{host}-{driver}-{i}", pool=pool, **spec)
            )
        if self.rng.random() < 0.4 and not (taken := self.rng.choice(devices)).get(
            "allowMultipleAllocations"
        ):
            result = {"request": "gpu", "driver": driver, "pool": host, "device": taken["name"]}
            status = {"allocation": {"devices": {"results": [result]}}}
            self.case.objects.append(dra.claim(f"{host}-{driver}", request()) | {"status": status})

    # Devices

    def gpu(self, index: int, **fields: object) -> Json:
        rng, large = self.rng, self.rng.random() < 0.6
        attributes = {"type": "gpu", "index": index, "model": "large" if large else "small"}
        attributes |= {
            "firmware": {"version": rng.choice(("1.2.0", "1.10.0"))},
            PCIE_ROOT: f"r{rng.randrange(3)}",
        }
        attributes |= {"tested": True} if rng.random() < 0.8 else {}
        fields = {"capacity": {"memory": {"value": "80Gi" if large else "24Gi"}}, **fields}
        return device(f"gpu-{index}", attributes, **fields)

    def gpus(self, host: str) -> None:
        taint = [{"key": "example.com/worn", "effect": "NoSchedule"}]
        count = self.rng.choice((2, 4, 6, 8))
        self.publish(
            host, GPU_DRIVER, [self.gpu(i, taints=taint * (self.rng.random() < 0.08)) for i in range(count)]
        )

    def gpus_and_nics(self, host: str) -> None:
        self.gpus(host)
        roots = [
            {PCIE_ROOT: f"r{self.rng.randrange(3)}"} if self.rng.random() < 0.9 else {} for _ in range(4)
        ]
        self.publish(host, "nic.example.com", [device(f"nic-{i}", root) for i, root in enumerate(roots)])

    def gpus_and_links(self, host: str) -> None:
        self.gpus(host)
        if host.endswith("n0"):
            here = {"matchExpressions": [{"key": _LABEL, "operator": "In", "values": [self.case.name]}]}
            links = [device(f"link-{i}") for i in range(self.rng.randint(1, 5))]
            self.publish(
                host, "link.example.com", links, nodeName=None, nodeSelector={"nodeSelectorTerms": [here]}
            )

    def partitions(self, host: str) -> None:
        def quarters(which: range) -> Json:
            return {f"quarter-{q}": {"value": "1"} for q in which}

        cards, devices = [f"card-{i}" for i in range(self.rng.randint(1, 2))], []
        for card in cards:
            for size, first in ((s, f) for s in (4, 2, 1) for f in range(0, 4, s)):
                drawn = [{"counterSet": card, "counters": quarters(range(first, first + size))}]
                attributes = {"type": "gpu" if size == 4 else "mig", "size": size, "parent": card}
                devices.append(device(f"{card}-{size}-{first}", attributes, consumesCounters=drawn))
        if self.rng.random() < 0.5:
            self.rng.shuffle(devices)
        counters = [{"name": card, "counters": quarters(range(4))} for card in cards]
        self.publish(host, GPU_DRIVER, devices, sharedCounters=counters)

    def shareable(self, host: str) -> None:
        policy = self.rng.choice(
            (
                None,
                {"default": "20Gi", "validValues": ["20Gi", "40Gi", "80Gi"]},
                {"default": "8Gi", "validRange": {"min": "8Gi", "step": "8Gi", "max": "48Gi"}},
            )
        )
        capacity = {"memory": {"value": "80Gi", "requestPolicy": policy}}
        cards = [
            self.gpu(i, capacity=capacity, allowMultipleAllocations=True)
            for i in range(self.rng.randint(1, 3))
        ]
        self.publish(host, GPU_DRIVER, cards)

    # Requests, with their constraints

    def some_gpus(self, name: str = "gpu") -> Json:
        rng, fields = self.rng, dict[str, object]()
        fields |= (
            {"allocationMode": "All"} if rng.random() < 0.12 else {"count": rng.choice((1, 1, 1, 2, 2, 3))}
        )
        fields |= {"tolerations": [{"operator": "Exists"}]} if rng.random() < 0.2 else {}
        return request(name, GPU_CLASS, *rng.sample(_SELECTORS, rng.choice((0, 0, 1))), **fields)

    def counts(self) -> tuple[list[Json], list[Json]]:
        asked = self.some_gpus()
        asked["exactly"] |= {"adminAccess": True} if self.rng.random() < 0.1 else {}
        return [asked], []

    def alternatives(self) -> tuple[list[Json], list[Json]]:
        first = _first_available(self.some_gpus(), self.some_gpus())
        return [first, self.some_gpus("more")][: self.rng.choice((1, 1, 2))], []

    def aligned(self) -> tuple[list[Json], list[Json]]:
        kind = self.rng.choice(("matchAttribute", "matchAttribute", "distinctAttribute"))
        return [request(count=self.rng.choice((1, 1, 2))), request("nic", "nic")], [{kind: PCIE_ROOT}]

    def linked(self) -> tuple[list[Json], list[Json]]:
        return self.rng.choice(
            ([request("link", "link")], [request(), request("link", "link")], [request()])
        ), []

    def partition(self) -> tuple[list[Json], list[Json]]:
        def one() -> Json:
            size, count = self.rng.choice((1, 1, 2, 4)), self.rng.choice((1, 1, 2))
            return request() if size == 4 else request("gpu", "mig", f"{_GPU}.size == {size}", count=count)

        same_card = [{"matchAttribute": f"{GPU_DRIVER}/parent"}] * (self.rng.random() < 0.3)
        return [_first_available(one(), one()) if self.rng.random() < 0.3 else one()], same_card

    def share(self) -> tuple[list[Json], list[Json]]:
        memory = self.rng.choice((None, "10Gi", "20Gi", "30Gi", "50Gi"))
        capacity = {"requests": {"memory": memory}} if memory else None
        return [request(capacity=capacity)], []


def _first_available(*requests: Json) -> Json:
    return {
        "name": "gpu",
        "firstAvailable": [{"name": f"o{i}", **r["exactly"]} for i, r in enumerate(requests)],
    }


#: How each family of cases equips a node, and what its pods ask for.
FAMILIES: dict[
    str, tuple[Callable[[_Maker, str], None], Callable[[_Maker], tuple[list[Json], list[Json]]]]
] = {
    "counts, selectors and taints": (_Maker.gpus, _Maker.counts),
    "alternatives": (_Maker.gpus, _Maker.alternatives),
    "constraints": (_Maker.gpus_and_nics, _Maker.aligned),
    "partitions": (_Maker.partitions, _Maker.partition),
    CONSUMABLE: (_Maker.shareable, _Maker.share),
    "extended resources": (_Maker.gpus, _Maker.counts),
    "shared claims": (_Maker.gpus_and_links, _Maker.linked),
}
