"""The cluster's metrics, from a cache in this process. tests/cluster/test_monitoring.py asks a real Prometheus."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from huddle_operator.api import names, values
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.control.cluster_metrics import MOST_GANGS, MOST_NAMESPACES, Series
from huddle_operator.control.tally import WAITS
from huddle_operator.offline.load import load
from huddle_operator.report.figures import sample_of
from huddle_operator.sandbox.device_plugins import HAMI, card_node
from huddle_operator.sandbox.dra import claiming
from huddle_operator.sandbox.nodes import GPU, tree
from huddle_operator.sandbox.workloads import job, pod
from tests.cluster.harness import custom
from tests.unit.planning import with_meta
from tests.unit.test_dra import dra_nodes, gpus, user_of
from tests.unit.test_views import running
from tests.unit.test_views_top import share

NOW = values.timestamp("2026-01-01T12:00:00Z")


class Scraped:
    def __init__(self, *objects):
        self.cache, self.series = ClusterCache(live=False), Series()
        load(self.cache, [("test", obj) for obj in objects], "default", NOW, lambda each: each)
        self.scrape()

    def scrape(self, seconds=0, counts={}):  # noqa: B006
        self.cache.refresh(NOW + seconds)
        text = self.series.render(sample_of(self.cache, NOW + seconds), counts).decode()
        self.samples = [each for family in text_string_to_metric_families(text) for each in family.samples]

    def __getitem__(self, name):
        """The metric's values that are not 0, by their labels in alphabetical order."""
        found = (each for each in self.samples if each.name == name and each.value)
        return {" ".join(value for _, value in sorted(s.labels.items())): s.value for s in found}

    @property
    def teams(self):
        return {each.labels["team"] for each in self.samples if "team" in each.labels}


def namespace(name):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def inside(name, *objects):
    return [namespace(name), *(with_meta(obj, namespace=name) for obj in objects)]


def record(name, **status):
    return custom("Gang", name, id=f"Job/{name}/{name}", workload={"kind": "Job", "name": name}) | {
        "status": status
    }


def waiting(name, size, **options):
    """A Job and its gated pods."""
    objects = running(name, *[""] * size)
    for each in objects[1:]:
        each["spec"] = job(name, size, **options)["spec"]["template"]["spec"]
    return objects


def test_each_gpu_is_in_one_state_and_belongs_to_one_team():
    # r1: [whole][whole][broken][cordoned]   r2: [reserved][held][spare][window]   r3: [other: 2][ ][ ][ ]
    nodes = tree(1, 3, 4)
    nodes[3]["spec"]["unschedulable"] = True
    whole = [*running("whole", "b1-r1-n1", "b1-r1-n2"), record("whole", phase="Bound", spares=["b1-r2-n3"])]
    broken = [*running("broken", "b1-r1-n3"), record("broken", phase="Degraded", reason="NodeLost")]
    big = [*waiting("big", 5), record("big", phase="Waiting", heldNodes=["b1-r2-n2"])]
    scraped = Scraped(
        *nodes,
        custom("Team", "research"),
        custom("Team", "speech", parent="research", namespaces=["a"], quotas=[{"guarantee": {GPU: 32}}]),
        custom("Reservation", "ours", nodeNames=["b1-r2-n1"], namespaces=["a"]),
        custom("Reservation", "window", nodeNames=["b1-r2-n4"], maintenance=True),
        *inside("a", *whole, *broken),
        *inside("b", *big, pod("other", gpus=2, nodeName="b1-r3-n1")),
    )
    scraped.scrape(30)
    assert scraped["huddle_gpus"] == {"used": 18, "idle": 8, "held": 32, "free": 30, "down": 8}
    assert scraped["huddle_team_gpus"] == {
        **{"used speech": 16, "idle speech": 8, "held speech": 16},
        **{"used namespace/b": 2, "held namespace/b": 8, "held (other)": 8},
    }
    assert scraped["huddle_team_guaranteed_gpus"] == {"speech": 32}
    assert scraped["huddle_team_waiting_gpus"] == {"namespace/b": 40}
    assert scraped["huddle_team_oldest_waiting_seconds"] == {"namespace/b": 30}
    assert scraped["huddle_largest_free_domain_nodes"] == {"block": 3, "rack": 3, "host": 1, "node": 1}
    assert scraped["huddle_largest_free_domain_gpus"] == {"block": 30, "rack": 30, "host": 8, "node": 8}
    assert scraped["huddle_degraded_gang_gpus"] == {"a/broken": 8}
    assert scraped["huddle_lost_gpu_seconds_total"] == {"Degraded speech": 8 * 30}


def test_device_claims_and_shares_of_cards_count():
    claims = [*user_of("a", "b1-r1-n1", "gpu-0", "gpu-1", "gpu-2"), gpus(4)]
    queued = [*waiting("next", 3, **claiming("gpus-4")), record("next", phase="Waiting")]
    objects = *inside("dra", *claims, *queued), *inside("hami", share("s", "b1-r2-n1", 30))
    scraped = Scraped(*dra_nodes([1]), card_node(HAMI, "b1-r2-n1"), *objects)
    assert scraped["huddle_team_gpus"] == {"used namespace/dra": 3, "used namespace/hami": 0.3}
    assert scraped["huddle_gpus"] == {"used": 3.3, "free": 6.7}
    assert scraped["huddle_team_waiting_gpus"] == {"namespace/dra": 12}


def test_a_gang_loses_the_price_of_its_spread():
    priced, unpriced = running("priced", "b1-r1-n1", "b2-r1-n1"), running("unpriced", "b1-r1-n2", "b1-r2-n1")
    for each in priced[1:]:
        each["metadata"]["annotations"][names.SLOWDOWN] = "block=20%,rack=5%"
    scraped = Scraped(*tree(2, 2, 2), *inside("ml", *priced, *unpriced))
    assert scraped["huddle_scattered_gpus"] == {"block": 16, "rack": 32}
    scraped.scrape(25)  # these 25 s do the work of 20
    assert scraped["huddle_lost_gpu_seconds_total"] == {"Spread namespace/ml": pytest.approx(16 * 5)}


def test_the_series_are_bounded_and_add_up_however_many_namespaces_and_gangs_there_are():
    nodes, objects = tree(1, 1, 100), []
    for i, each in enumerate(nodes):
        since = [{"type": "Bound", "status": "False", "lastTransitionTime": values.rfc3339(NOW - i)}]
        gang = running("g", each["metadata"]["name"], gpus=8 if i == 77 else 1)
        objects += inside(f"ns{i}", *gang, record("g", phase="Degraded", conditions=since))
    scraped = Scraped(*nodes, *objects)
    assert len(scraped.teams) == MOST_NAMESPACES + 1 and "namespace/ns77" in scraped.teams
    assert sum(scraped["huddle_team_gpus"].values()) == 107
    assert set(scraped["huddle_degraded_gang_gpus"]) == {f"ns{99 - i}/g" for i in range(MOST_GANGS)}

    size = len(scraped.samples)
    scraped.scrape(1, {f"namespace/ns{i}": {WAITS: 1} for i in range(10_000)})
    assert (len(scraped.samples), sum(scraped["huddle_team_wait_seconds_count"].values())) == (size, 10_000)


def test_a_series_begins_at_zero_and_goes_with_its_team():
    team = custom("Team", "speech", namespaces=["a"])
    scraped = Scraped(*tree(1, 1, 1), team, *map(namespace, "abc"))
    assert scraped.teams == {"speech", "(other)"}
    scraped.scrape(1, {name: {WAITS: 1} for name in ("speech", "namespace/b", "namespace/c")})
    assert scraped["huddle_team_wait_seconds_count"] == {"speech": 1}
    scraped.scrape(2)
    assert scraped["huddle_team_wait_seconds_count"] == {"speech": 1, "namespace/b": 1, "namespace/c": 1}

    scraped.cache.remove(team)
    scraped.cache.remove(namespace("b"))
    scraped.scrape(3)
    assert scraped.teams == {"namespace/c", "(other)"}
    scraped.scrape(3700)
    assert scraped.teams == {"(other)"}
