"""Device claims, through `huddle plan`. tests/cluster/test_dra.py asks the real kube-scheduler."""

import subprocess
import sys
from collections import Counter

import pytest

from huddle_operator.api import names
from huddle_operator.read.dra.claims import CHANNEL_CLASS
from huddle_operator.sandbox import dra
from huddle_operator.sandbox.dra import GPU_DRIVER, PCIE_ROOT, claim_template, claiming, device, request
from huddle_operator.sandbox.nodes import RACK, node, position
from huddle_operator.sandbox.workloads import job, pod
from huddle_placement.model.cluster import CLIQUE
from tests.unit.planning import plan, run_plan, running, tree, where, with_meta

GPU = f"device.attributes['{GPU_DRIVER}']"
CLASSES = dra.classes()
CHANNEL = {
    "apiVersion": "resource.nvidia.com/v1beta1",
    "kind": "ComputeDomain",
    "metadata": {"name": "domain"},
    "spec": {"channel": {"resourceClaimTemplate": {"name": "channel"}}},
}


def dra_nodes(*blocks, gpus=8):
    nodes = tree(*blocks, gpus=0)
    return [*CLASSES, *nodes, *(dra.gpu_slice(each["metadata"]["name"], gpus) for each in nodes)]


def nvl72(*cliques, topology=True):
    """Nodes with four GPUs and a channel, in cliques of these sizes. Each clique is a rack, or all share one."""
    objects = list(CLASSES)
    for r, size in enumerate(cliques, 1):
        for name in (f"b1-r{r}-n{n}" for n in range(1, size + 1)):
            labels = position(name) | {CLIQUE.label: f"fabric.{r}"} | ({} if topology else {RACK: "one"})
            objects += [node(name, labels, gpus=0), dra.gpu_slice(name, 4), dra.channel_slice(name)]
    return objects


def gpus(count):
    return claim_template(f"gpus-{count}", request(count=count))


def allocated(claim, on, *devices, driver=GPU_DRIVER, **result):
    results = [{"request": "gpu", "driver": driver, "pool": on, "device": d, **result} for d in devices]
    there = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [there]}}
    return claim | {"status": {"allocation": allocation}}


def user_of(name, on, *devices, **options):
    """A running pod, and the claim that was made and allocated for it."""
    user = running(name, on, **claiming("gone"), **options)
    user["status"]["resourceClaimStatuses"] = [{"name": "gone", "resourceClaimName": name}]
    return [user, allocated(dra.claim(name, request(count=len(devices))), on, *devices)]


def waits(gang):
    assert gang["state"] != "Placed"
    return gang["message"]


def cliques_of(gang):
    return Counter(name.split("-")[1] for name in where(gang))


def test_claims_fill_nodes_as_plain_requests_do():
    claimed = plan(*dra_nodes([1, 3]), gpus(4), job("train", 5, **claiming("gpus-4")))["train"]
    plain = plan(*tree([1, 3]), job("train", 5, gpus=4))["train"]
    assert (where(claimed), claimed["unmodelled"]) == (where(plain), [])
    assert "the cluster has 8" in waits(
        plan(*dra_nodes([1, 3]), gpus(4), job("j", 9, **claiming("gpus-4")))["j"]
    )


def test_devices_are_used_by_allocations_with_or_without_a_pod_and_by_pods_that_await_theirs():
    cluster = [*dra_nodes([4], gpus=2), gpus(2), *user_of("busy", "b1-r1-n1", "gpu-1")]
    cluster += [allocated(dra.claim("left-over", request()), "b1-r1-n2", "gpu-0")]
    cluster += [running("early", "b1-r1-n3", **claiming("gpus-2"))]
    cluster += [allocated(dra.claim("watch", request()), "b1-r1-n4", "gpu-0", adminAccess=True)]
    assert where(plan(*cluster, job("train", 1, **claiming("gpus-2")))["train"]) == ["b1-r1-n4"]
    assert "free nvidia.com/gpu" in waits(plan(*cluster, job("train", 2, **claiming("gpus-2")))["train"])


def test_only_the_newest_generation_of_a_complete_pool_counts():
    def version(name, generation, slices, count):
        pool = {"name": "b1-r1-n1", "generation": generation, "resourceSliceCount": slices}
        devices = [device(f"{name}-{i}", {"type": "gpu"}) for i in range(count)]
        return dra.resource_slice("b1-r1-n1", GPU_DRIVER, devices, name=name, pool=pool)

    base = [*CLASSES, *tree([1], gpus=0), gpus(2), job("j", 1, **claiming("gpus-2")), version("old", 1, 1, 8)]
    assert where(plan(*base)["j"])
    assert waits(plan(*base, version("new", 2, 1, 1))["j"])
    assert waits(plan(*base, version("new", 2, 2, 2))["j"])
    assert where(plan(*base, version("new", 2, 2, 1), version("rest", 2, 2, 1))["j"])


@pytest.mark.parametrize(
    ("expression", "matches"),
    [
        (f"{GPU}.productName.lowerAscii().contains('h100')", True),
        (f"{GPU}.uuid == 'GPU-b1-r1-n1-7'", True),
        (f"{GPU}.uuid == 'GPU-b1-r1-n1-8'", False),
        (f"cel.bind(g, {GPU}, g.uuid.endsWith('-7') && g['brand'] == 'Nvidia')", True),
        (f"{GPU}.exists(name, name == 'uuid')", True),
        (f"'brand' in {GPU}", True),
        (f"device.capacity['{GPU_DRIVER}'].memory.compareTo(quantity('80Gi')) >= 0", True),
        (
            f"device.capacity['{GPU_DRIVER}'].memory.isGreaterThan(quantity('79Gi').add(quantity('1Gi')))",
            False,
        ),
        (f"device.capacity['{GPU_DRIVER}'].memory == quantity('81920Mi')", True),
        (f"{GPU}.driverVersion.isGreaterThan(semver('580.9.0'))", True),
        (f"{GPU}.driverVersion.isLessThan(semver('580.65.6-rc.1'))", False),
        (f"{GPU}.cudaDriverVersion.major() == 13", True),
        (f"{GPU}.?slot.orValue(3) == 3 && !has(device.attributes['other.example'].x)", True),
        (f"sets.contains(['Nvidia', 'Other'], [{GPU}.brand]) && [1, 2].sum() == 3", True),
        ("device.attributes['resource.kubernetes.io'].pcieRoot.matches('^pci0000:[0-9]0$')", True),
    ],
)
def test_selectors(expression, matches):
    template = claim_template("t", request("gpu", dra.GPU_CLASS, expression))
    gang = plan(*dra_nodes([1]), template, job("j", 1, **claiming("t")))["j"]
    assert gang["unmodelled"] == []
    assert where(gang) if matches else "too few suitable devices of class gpu.nvidia.com" in waits(gang)


_LONG = list(range(200))


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        (request("gpu", "absent"), "the DeviceClass absent does not exist"),
        (request("gpu", dra.GPU_CLASS, "device.driver =="), "request gpu: selectors[0]: is not valid CEL"),
        (request("gpu", dra.GPU_CLASS, f"{GPU}.colour == 'red'"), 'fails: Key not found in map : "colour"'),
        (request("gpu", dra.GPU_CLASS, "device.driver"), "its result is not true or false"),
        (request("gpu", dra.GPU_CLASS, f"{_LONG}.all(a, {_LONG}.all(b, true))"), "budget exceeded"),
        (request(count="many"), "request gpu: count:"),
        ({"exactly": 3}, "cannot be read"),
    ],
)
def test_a_bad_claim_makes_only_its_own_gang_wait(asked, cause):
    jobs = job("bad", 1, **claiming("t")), job("good", 1, **claiming("gpus-8"))
    gangs = plan(*dra_nodes([2]), claim_template("t", asked), gpus(8), *jobs)
    assert cause in waits(gangs["bad"])
    assert where(gangs["good"])


def test_a_slice_that_cannot_be_read_is_named():
    broken = dra.resource_slice("b1-r1-n1", GPU_DRIVER, [device("gpu-0", {"index": {"int": "one"}})])
    code, _, errors = run_plan(*tree([1]), broken, job("j", 1))
    assert code == 2
    assert "ResourceSlice b1-r1-n1-gpu.nvidia.com: device gpu-0: attributes[index].int" in errors


def test_what_is_not_modelled_is_named():
    odd = device("gpu-0", {"type": "gpu", "links": {"ints": [1]}}, bindingConditions=["Attached"])
    asked = request("gpu", dra.GPU_CLASS, "device.driver.find('g') == 'g'", novelty=True)
    cluster = [*CLASSES, *tree([1], gpus=0), dra.resource_slice("b1-r1-n1", GPU_DRIVER, [odd])]
    said = " ".join(
        plan(*cluster, claim_template("t", asked), job("j", 1, **claiming("t")))["j"]["unmodelled"]
    )
    assert all(word in said for word in ("find()", "novelty", "list attribute links", "bindingConditions"))


def test_plain_requests_use_dra_nodes_only_where_a_class_serves_them():
    mixed = [*tree([1], gpus=0), dra.gpu_slice("b1-r1-n1", 8), node("b1-r1-n2", position("b1-r1-n2"))]
    unserved = dra.device_class(dra.GPU_CLASS, f"device.driver == '{GPU_DRIVER}'")
    assert "only a device claim can have" in waits(plan(*mixed, unserved, job("j", 2))["j"])
    assert sorted(where(plan(*mixed, *CLASSES, job("j", 2))["j"])) == ["b1-r1-n1", "b1-r1-n2"]
    gangs = plan(*mixed, *CLASSES, gpus(1), job("a", 2), job("b", 1, **claiming("gpus-1")))
    assert where(gangs["a"]) and waits(gangs["b"])


def test_a_node_whose_plain_gpus_are_busy_does_not_hide_an_idle_one():
    channels = [dra.channel_slice(f"b1-r1-n{n}") for n in (1, 2)]
    cluster = [*CLASSES, *tree([2]), *channels, CHANNEL, running("busy", "b1-r1-n1")]
    assert where(plan(*cluster, job("j", 1, **claiming("channel") | {"gpus": 8}))["j"]) == ["b1-r1-n2"]


def test_claimed_gpus_count_towards_a_teams_limit():
    spec = {"namespaces": ["default"], "quotas": [{"limit": {"nvidia.com/gpu": 5}}]}
    team = {"apiVersion": names.API_VERSION, "kind": "Team", "metadata": {"name": "ml"}, "spec": spec}
    cluster = [*dra_nodes([2]), team, gpus(2), *user_of("busy", "b1-r1-n1", "gpu-0", "gpu-1")]
    assert where(plan(*cluster, job("j", 1, **claiming("gpus-2")))["j"])
    assert "limit" in waits(plan(*cluster, job("j", 2, **claiming("gpus-2")))["j"])


def test_a_claim_preempts_the_pods_that_have_its_devices():
    policy = {"apiVersion": names.API_VERSION, "kind": "PlacementPolicy", "metadata": {"name": "default"}}
    cluster = [*dra_nodes([1], gpus=2), policy | {"spec": {"preemption": True}}]
    cluster += [*user_of("a", "b1-r1-n1", "gpu-0"), *user_of("b", "b1-r1-n1", "gpu-1")]
    second = claim_template("t", request("gpu", dra.GPU_CLASS, f"{GPU}.uuid.endsWith('-1')"))
    gang = plan(*cluster, second, job("urgent", 1, priority=10, **claiming("t")))["urgent"]
    assert [victim["name"] for victim in gang["victims"]] == ["b"]


def test_unlike_claims_share_a_node_only_if_they_fit_in_every_order():
    def pair(index):
        picky = claim_template("picky", request("gpu", dra.GPU_CLASS, f"{GPU}.uuid.endsWith('-{index}')"))
        marks = {names.GANG: "pair", names.GANG_SIZE: "2"}
        pods = [pod(t, annotations=marks, **claiming(t)) for t in ("picky", "gpus-1")]
        return set(where(plan(*dra_nodes([2], gpus=2), picky, gpus(1), *pods)["pair"]))

    assert len(pair(0)) == 2  # if the other pod came first, it would take gpu-0
    assert len(pair(1)) == 1


# Cases that other schedulers have got wrong


def test_two_pods_share_one_claim_and_leave_room_for_a_pod_without_devices():
    cluster = [*dra_nodes([1], gpus=1), allocated(dra.claim("one", request()), "b1-r1-n1", "gpu-0")]
    cluster += [running(name, "b1-r1-n1", **claiming(shared=["one"])) for name in "ab"]
    jobs = job("cpu", 1, gpus=0), job("third", 1, **claiming(shared=["one"])), job("own", 1, gpus=1)
    gangs = plan(*cluster, *jobs)
    assert where(gangs["cpu"]) == where(gangs["third"]) and waits(gangs["own"])


def test_two_pods_that_prefer_a_whole_gpu_do_not_both_count_on_its_halves():
    def part(name, kind, memory):
        drawn = [{"counterSet": "gpu-0", "counters": {"memory": {"value": memory}}}]
        return device(name, {"type": kind}, consumesCounters=drawn)

    parts = [part("whole", "gpu", "80Gi"), part("left", "mig", "40Gi"), part("right", "mig", "40Gi")]
    counters = [{"name": "gpu-0", "counters": {"memory": {"value": "80Gi"}}}]
    cluster = [*CLASSES, dra.device_class("mig", f"{GPU}.type == 'mig'"), *tree([1], gpus=0)]
    cluster += [dra.resource_slice("b1-r1-n1", GPU_DRIVER, parts, sharedCounters=counters)]

    def two_pods(*order):
        options = [{"name": f"o{i}", "deviceClassName": name} for i, name in enumerate(order)]
        template = claim_template("t", {"name": "gpu", "firstAvailable": options})
        return plan(*cluster, template, job("j", 2, **claiming("t")))["j"]

    assert waits(two_pods(dra.GPU_CLASS, "mig"))
    assert where(two_pods("mig", dra.GPU_CLASS))


def test_the_pods_that_share_an_unallocated_local_claim_go_to_one_node():
    def place(pods):
        sharing = job("j", pods, resources={"cpu": "60"}, **claiming(shared=["one"]))
        return plan(*dra_nodes([3], gpus=1), dra.claim("one", request()), sharing)["j"]

    assert len(set(where(place(3)))) == 1
    assert "in one node" in waits(place(4))


def test_a_device_that_all_nodes_reach_is_counted_once():
    link = dra.resource_slice("all", "net.example.com", [device("link")], nodeName=None, allNodes=True)
    wanted = request("link", "link")
    cluster = [*dra_nodes([3]), link, dra.device_class("link", "device.driver == 'net.example.com'"), gpus(8)]
    assert where(
        plan(*cluster, dra.claim("one", wanted), job("j", 3, **claiming("gpus-8", shared=["one"])))["j"]
    )
    each = [*cluster, claim_template("own", wanted)]
    gangs = plan(*each, *(job(name, 1, **claiming("gpus-8", "own")) for name in "ab"))
    assert where(gangs["a"]) and "several nodes share" in waits(gangs["b"])


@pytest.mark.parametrize("topology", [True, False])
def test_a_gang_that_fits_one_clique_waits_for_one(topology):
    busy = [each for r in "12" for each in user_of(f"busy-{r}", f"b1-r{r}-n1", "gpu-0")]
    cluster = [*nvl72(4, 4, topology=topology), CHANNEL, gpus(4), *busy]
    gang = plan(*cluster, job("j", 4, **claiming("gpus-4", "channel")))["j"]
    assert f"needs 4 nodes in one {'rack' if topology else 'clique'}" in waits(gang)
    assert where(plan(*cluster, job("j", 4, **claiming("gpus-4")))["j"])


def test_pods_with_channels_get_a_node_each_across_gangs():
    cluster = [*nvl72(5), CHANNEL, gpus(1)]
    gangs = plan(
        *cluster, *(job(name, n, **claiming("gpus-1", "channel")) for name, n in (("a", 4), ("b", 2)))
    )
    assert len(set(where(gangs["a"]))) == 4
    assert f"too few free devices of class {CHANNEL_CLASS}" in waits(gangs["b"])


def test_alignment_is_honoured_or_its_attribute_is_named():
    def place(attribute, pods):
        nics = [device(f"nic-{i}", {attribute: root}) for i, root in enumerate(("pci0000:10", "pci0000:ff"))]
        cluster = [*dra_nodes([1]), dra.resource_slice("b1-r1-n1", "dra.net", nics)]
        cluster += [dra.device_class("nic", "device.driver == 'dra.net'")]
        both = claim_template(
            "t", request(), request("nic", "nic"), constraints=[{"matchAttribute": PCIE_ROOT}]
        )
        return plan(*cluster, both, job("j", pods, **claiming("t")))["j"]

    assert where(place(PCIE_ROOT, 1))
    assert waits(place(PCIE_ROOT, 2))
    assert f"no devices with the same {PCIE_ROOT}" in waits(place("resource.kubernetes.io/pciRoot", 1))


@pytest.mark.parametrize(("topology", "level"), [(True, "rack"), (False, "clique")])
def test_a_larger_gang_takes_whole_segments_in_the_fewest_cliques(topology, level):
    marks = {names.SEGMENT_SIZE: "2", names.SEGMENT_LEVEL: level}
    wide = job("j", 8, annotations=marks, **claiming("gpus-4", "channel"))
    gang = plan(*nvl72(3, 5, 3, 4, topology=topology), CHANNEL, gpus(4), wide)["j"]
    assert cliques_of(gang) == {"r2": 4, "r4": 4}


def test_files_without_slices_still_get_one_pod_a_node_in_one_clique():
    nodes = [node(f"b1-r{r}-n{n}", {CLIQUE.label: f"fabric.{r}"}) for r in (1, 2) for n in range(r + 1)]
    gang = plan(*nodes, CHANNEL, job("j", 3, **claiming("channel") | {"gpus": 1}))["j"]
    assert sorted(where(gang)) == ["b1-r2-n0", "b1-r2-n1", "b1-r2-n2"]
    assert gang["unmodelled"] == [f"the DeviceClass {CHANNEL_CLASS}, which is not in the input"]


def test_a_claim_of_another_namespace_is_not_found():
    elsewhere = with_meta(gpus(1), namespace="other")
    gang = plan(*dra_nodes([1]), elsewhere, job("j", 1, **claiming("gpus-1")))["j"]
    assert (gang["reason"], waits(gang)) == (
        "DeviceClaimNotReady",
        "the ResourceClaimTemplate gpus-1 does not exist",
    )


def test_the_cel_library_is_not_loaded_until_a_selector_is_read():
    script = "import sys, huddle_operator.cache.cluster; sys.exit('cel_expr_python' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_pod_does_not_rely_on_another_being_given_distinct_devices() -> None:
    # kube-scheduler 1.34 gives `apart` gpu-0 and nic-0, though both are on r0. That leaves `aligned` nothing.
    def roots(kind, *values):
        return [device(f"{kind}-{i}", {PCIE_ROOT: value, "type": kind}) for i, value in enumerate(values)]

    def pair(name, constraint):
        return claim_template(name, request(), request("nic", "nic"), constraints=[{constraint: PCIE_ROOT}])

    def nodes_of(*pods):
        cluster = [
            *CLASSES,
            dra.device_class("nic", "device.driver == 'nic.example.com'"),
            *tree([1], gpus=0),
        ]
        cluster += [dra.resource_slice("b1-r1-n1", GPU_DRIVER, roots("gpu", "r0", "r0"))]
        cluster += [dra.resource_slice("b1-r1-n1", "nic.example.com", roots("nic", "r0", "r1"))]
        claims = [pair("aligned", "matchAttribute"), pair("apart", "distinctAttribute")]
        found = plan(*cluster, *claims, *(job(name, 1, **claiming(name)) for name in pods))
        return [found[name]["state"] for name in pods]

    assert nodes_of("apart") == nodes_of("aligned") == ["Placed"]
    assert sorted(nodes_of("apart", "aligned")) == ["Placed", "Waiting"]
