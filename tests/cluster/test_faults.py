"""Faults, on the real control plane. Every test also fails if a node is double-booked at any moment."""

import json
import socket
from collections.abc import AsyncIterator
from unittest.mock import Mock

import pytest
from prometheus_client.parser import text_string_to_metric_families

from huddle_operator.api import names
from huddle_operator.api.gang import unpack
from huddle_operator.control import health
from huddle_operator.errors import HuddleError
from huddle_operator.kube.resources import GANGS, LEASES, NODES, PODS
from huddle_operator.raw import Json
from tests.cluster.audit import auditing, pinned_to
from tests.cluster.harness import Cluster, Operator, custom, gang_pods, gated, job, pod, template
from tests.cluster.proxy import (
    EVICTION,
    PIN,
    POD_LIST,
    POD_WATCH,
    RECORD,
    Fault,
    Proxy,
    open_proxy,
)

pytestmark = pytest.mark.extra

#: Evicting a pod of such a Job costs it nothing.
TOLERANT = {
    "backoffLimit": 0,
    "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]},
}


@pytest.fixture
async def proxy(cluster: Cluster) -> AsyncIterator[Proxy]:
    async with open_proxy(cluster.sandbox) as running, auditing(cluster.kube) as audit:
        yield running
    assert not audit.double_bookings


async def start(cluster: Cluster, proxy: Proxy, *args: str, env: dict[str, str] | None = None) -> Operator:
    """Unless `args` say otherwise, its Lease outlasts any stall of a busy machine."""
    return await cluster.start_operator("--lease-seconds=120", *args, kubeconfig=proxy.kubeconfig, env=env)


async def restart(cluster: Cluster, proxy: Proxy, operator: Operator, fault: Fault) -> Operator:
    operator.kill()
    fault.drop()
    await cluster.kube.delete(LEASES, names.SYSTEM_NAMESPACE, "huddle")  # sooner than it would expire
    return await start(cluster, proxy)


async def struck(cluster: Cluster, fault: Fault, times: int = 1) -> None:
    await cluster.until(lambda: fault.hits >= times, f"{times} requests like {fault.pattern}")


async def metric(operator: Operator, name: str, **labels: str) -> float | None:
    families = text_string_to_metric_families((await operator.get("/metrics"))[1])
    return next((s.value for f in families for s in f.samples if (s.name, s.labels) == (name, labels)), None)


async def reaches(cluster: Cluster, operator: Operator, name: str, value: float, **labels: str) -> None:
    async def check() -> bool:
        return await metric(operator, name, **labels) == value

    await cluster.until(check, f"{name} {labels} to be {value}")


async def answers(cluster: Cluster, operator: Operator, path: str, status: int) -> None:
    async def check() -> bool:
        return (await operator.get(path))[0] == status

    await cluster.until(check, f"{path} to answer {status}")


async def exit_status(cluster: Cluster, operator: Operator) -> int | None:
    await cluster.until(lambda: operator.returncode is not None, "the operator to exit")
    return operator.returncode


async def recorded(cluster: Cluster, name: str) -> list[str]:
    """The nodes in the gang's record."""
    gang = await cluster.gang(name)
    entries = unpack(gang["status"].get("assignment", "")) if gang else {}
    return sorted(entry.node for entry in entries.values())


async def history(cluster: Cluster, name: str, last: str) -> list[str]:
    """The reasons of the gang's Events, oldest first, once the latest is `last`."""

    async def check() -> list[str] | None:
        events = [each for each in await cluster.events() if each["involvedObject"]["name"] == name]
        events.sort(key=lambda each: int(each["metadata"]["name"].rpartition(".")[2]))
        return [each["reason"] for each in events] if events and events[-1]["reason"] == last else None

    return await cluster.until(check, f"the Event {last} of {name}")


def stateful_set(name: str, size: int) -> Json:
    """It makes new pods at once, where a Job backs off for 10 s or more."""
    pods = template(labels={"app": name}, restartPolicy="Always")
    spec = {"replicas": size, "podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": name}}}
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name},
        "spec": spec | {"template": pods},
    }


def urgent(pods: list[Json]) -> list[Json]:
    return [{**each, "spec": {**each["spec"], "priorityClassName": "urgent"}} for each in pods]


URGENT = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "urgent"},
    "value": 1000,
}


# Crashes


async def test_a_commit_is_rolled_forward_from_whichever_step_it_was_killed_at(cluster, proxy):
    steps = {
        "unrecorded": (lambda: proxy.hold(RECORD), 1, 0),
        "recorded": (lambda: proxy.hold(PIN), 2, 0),
        "halfpinned": (lambda: proxy.hold(PIN, after=1), 1, 1),
        "pinned": (lambda: proxy.hold_reply(PIN), 2, 2),
    }
    await cluster.add_tree(blocks=1, racks=1, nodes=3)
    await cluster.create(URGENT)
    operator = await start(cluster, proxy)
    for name, (block, requests, pinned) in steps.items():
        fault = block()
        await cluster.create(*gang_pods(name, 2))
        await struck(cluster, fault, requests)
        await cluster.pods_when(name, pinned, pinned_to, "pinned")
        promised = await recorded(cluster, name)
        assert len(promised) == (0 if name == "unrecorded" else 2)
        operator.kill()
        await cluster.create(*urgent(gang_pods(f"rival{name}", 2)))  # first in the queue, and wants the room
        operator = await restart(cluster, proxy, operator, fault)

        winner, loser = (name, f"rival{name}") if promised else (f"rival{name}", name)
        nodes = await cluster.bound(winner, 2)
        assert not promised or sorted(nodes) == promised
        await cluster.gang_in(winner, "Bound")
        await cluster.gang_in(loser, "Waiting")
        assert all(map(gated, await cluster.pods(loser)))
        await cluster.delete(*await cluster.pods(loser), *await cluster.pods(winner))
        await cluster.until(lambda: none_left(cluster), "the pods and Gangs to go")


async def none_left(cluster: Cluster) -> bool:
    return not [each for kind in (PODS, GANGS) for each in await cluster.kube.items(kind, cluster.namespace)]


async def test_evictions_that_a_crash_cut_short_are_finished(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    await cluster.create(URGENT, custom("PlacementPolicy", "all", preemption=True))
    operator = await start(cluster, proxy)
    await cluster.create(stateful_set("low", 2))
    await cluster.running("low", 2)
    await cluster.gang_in("low", "Bound")
    fault = proxy.hold(EVICTION, after=3)  # two dry runs, then one of the two victims
    await cluster.create(*urgent(gang_pods("high", 2)))
    await struck(cluster, fault)
    assert all(map(gated, await cluster.pods("high")))
    await restart(cluster, proxy, operator, fault)
    await cluster.bound("high", 2)
    await cluster.gang_in("low", "Waiting")
    await cluster.pods_when("low", 2, gated, "gated")


async def test_a_planner_crash_ends_the_process_and_frees_the_lease(cluster, proxy, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import huddle_placement.cycle\nhuddle_placement.cycle.Pass.run = lambda *_: 1 / 0\n"
    )
    await cluster.add_tree(blocks=1, racks=1, nodes=1)
    operator = await start(cluster, proxy, env={"PYTHONPATH": str(tmp_path)})
    await cluster.create(*gang_pods("train", 1))
    assert await exit_status(cluster, operator) == 1
    assert "ZeroDivisionError" in operator.logs()
    assert not (await cluster.kube.get(LEASES, names.SYSTEM_NAMESPACE, "huddle"))["spec"]["holderIdentity"]
    assert all(map(gated, await cluster.pods("train")))


# Two replicas


async def test_a_warm_standby_takes_over_and_a_frozen_leader_wakes_only_to_stop(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=3)
    async with open_proxy(cluster.sandbox) as second:
        standby_waits = second.hold(r"GET .*/leases/")
        standby = await start(cluster, second, "--lease-seconds=15")
        leader = await start(cluster, proxy, "--lease-seconds=12")
        await reaches(cluster, leader, "huddle_leader", 1)
        standby_waits.lift()
        commit_point = proxy.hold_reply(RECORD)
        await cluster.create(*gang_pods("train", 2))
        await struck(cluster, commit_point)
        assert await metric(standby, "huddle_leader") == 0
        assert not second.count(RECORD)
        leader.freeze()
        commit_point.lift()

        await cluster.gang_in("train", "Bound")
        assert second.count(POD_LIST) == 1
        before = proxy.count(r"(POST|PUT|PATCH|DELETE) .*/(pods|gangs)")
        leader.thaw()
        assert await exit_status(cluster, leader) == 1
        assert proxy.count(r"(POST|PUT|PATCH|DELETE) .*/(pods|gangs)") == before
        assert "Lease" in leader.logs()
        assert await metric(standby, "huddle_leader") == 1


async def test_a_standby_whose_watch_lags_catches_up_before_it_plans(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=3)
    await cluster.create(*gang_pods("rival", 2, nodeSelector={"open": "yes"}))
    leader = await start(cluster, proxy)
    await cluster.gang_in("rival", "Waiting")
    async with open_proxy(cluster.sandbox) as second:
        standby = await start(cluster, second, "--lease-seconds=15", "--watch-seconds=300")
        await cluster.until(lambda: second.silence(POD_WATCH), "the standby's watch")
        await cluster.create(*gang_pods("train", 2))
        await cluster.gang_in("train", "Bound")
        record = await cluster.gang("train")
        for node in await cluster.kube.items(NODES):
            await cluster.kube.patch(NODES, None, node["metadata"]["name"], OPEN)
        await cluster.gang_in("rival", "Waiting", "InsufficientCapacity")
        assert await leader.stop() == 0  # it hands the Lease back, which would last two minutes
        await reaches(cluster, standby, "huddle_gangs", 1, phase="Bound")
        assert all(map(gated, await cluster.pods("rival")))
        assert (await cluster.gang("train"))["metadata"]["uid"] == record["metadata"]["uid"]


OPEN = {"metadata": {"labels": {"open": "yes"}}}


# The API server


async def test_a_commit_outlasts_a_restart_of_the_api_server(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=3)
    operator = await start(cluster, proxy)
    fault = proxy.hold(PIN, after=1)
    await cluster.create(*gang_pods("train", 2))
    await struck(cluster, fault)
    cluster.sandbox.kill_api_server()
    fault.lift()
    await answers(cluster, operator, "/readyz", 503)
    await cluster.sandbox.start_api_server()
    await cluster.create(*gang_pods("later", 1))
    await cluster.gang_in("train", "Bound")
    await cluster.gang_in("later", "Bound")
    assert operator.returncode is None


async def test_passing_refusals_and_lost_replies_are_outlasted(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=10)
    await start(cluster, proxy)
    for status in (409, 429, 500, 503, None):
        faults = [
            proxy.refuse(pattern, status, times=3) if status else proxy.lose_reply(pattern, times=2)
            for pattern in (RECORD, PIN)
        ]
        name = f"after{status}".lower()
        await cluster.create(*gang_pods(name, 2))
        await cluster.gang_in(name, "Bound")
        assert sorted(await cluster.bound(name, 2)) == await recorded(cluster, name)
        await cluster.until(lambda them=faults: all(f.hits >= f.times for f in them), "every fault to strike")
        events = await history(cluster, name, "Bound")
        assert len(events) == len(set(events))


async def test_a_lasting_refusal_is_reported_once_and_blocks_no_other_gang(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=6)
    await start(cluster, proxy)
    broken_webhook = proxy.refuse(r"PATCH .*/pods/wide-", 500)
    await cluster.create(*gang_pods("wide", 40, gpus=1))  # more pods than are patched at once
    status = await cluster.gang_in("wide", "Waiting", "CommitRefused")
    assert "500" in status["message"]
    await cluster.create(*gang_pods("other", 1))
    await cluster.gang_in("other", "Bound")
    status_write = proxy.refuse(r"PUT .*/gangs/other$", 403, times=1)
    await cluster.finish("other")
    await cluster.gang_in("other", "Bound", "Finished")
    assert status_write.hits == 1
    broken_webhook.lift()
    await cluster.gang_in("wide", "Bound")
    assert (await history(cluster, "wide", "Bound")).count("Waiting") == 1


async def test_a_workload_kind_that_cannot_be_listed_stops_no_other_kind(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    await start(cluster, proxy)
    conversion_webhook_down = proxy.refuse(r"GET .*/jobsets$", 500)
    await cluster.add_crd("jobset.x-k8s.io/v1alpha2", "JobSet")
    await struck(cluster, conversion_webhook_down)
    await cluster.create(job("train", 2))
    assert await cluster.bound("train", 2) == ["b1-r1-n1", "b1-r1-n2"]


async def test_a_silent_watch_is_cut_and_a_lasting_silence_fails_liveness(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    operator = await start(cluster, proxy, "--watch-seconds=1")
    await cluster.until(lambda: proxy.silence(POD_WATCH), "a watch")
    await cluster.create(*gang_pods("train", 2))
    await cluster.gang_in("train", "Bound")
    fault = proxy.hold(POD_WATCH)
    await answers(cluster, operator, "/healthz", 503)
    await answers(cluster, operator, "/readyz", 503)
    fault.lift()
    await answers(cluster, operator, "/healthz", 200)
    await answers(cluster, operator, "/readyz", 200)


async def test_deletions_missed_before_a_410_are_made_good(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=3)
    await cluster.occupy("b1-r1-n2", "b1-r1-n3")
    await start(cluster, proxy, "--watch-seconds=300")
    await cluster.create(*gang_pods("train", 2))
    await cluster.gang_in("train", "Waiting")
    watches = r"WATCH /api/v1/(pods|nodes)$"
    await cluster.until(lambda: proxy.silence(watches) == 2, "both watches")
    await cluster.kube.delete(NODES, None, "b1-r1-n1")
    for name in ("busy-b1-r1-n2", "busy-b1-r1-n3"):
        await cluster.kube.delete(PODS, cluster.namespace, name, gracePeriodSeconds=0)
    lists = proxy.hold(r"GET /api/v1/(pods|nodes)$")
    proxy.expire(watches)
    await struck(cluster, lists, 2)
    lists.lift()
    assert await cluster.bound("train", 2) == ["b1-r1-n2", "b1-r1-n3"]


async def test_a_rotated_token_and_a_huge_watch_event_are_taken_in_stride(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    operator = await start(cluster, proxy)
    await proxy.rotate_token()
    huge = pod("huge", gpus=0, nodeName="b1-r1-n1")
    huge["spec"]["containers"][0]["args"] = ["<" * 1_000_000]  # the server sends six bytes for each
    await cluster.create(huge)
    await cluster.create(*gang_pods("train", 2))
    await cluster.gang_in("train", "Bound")
    assert await metric(operator, "huddle_write_errors_total") == 0


# The cluster changes during a commit


async def lose_a_pinned_node(cluster: Cluster, proxy: Proxy, *objects: Json) -> tuple[str, str]:
    """A stranger takes one of the gang's two nodes just before the pins. Returns that node and the other."""
    await cluster.create(custom("PlacementPolicy", "all", bindDeadline="4s"))
    await start(cluster, proxy)
    pins = proxy.hold(PIN)
    await cluster.create(*objects)
    await struck(cluster, pins, 2)
    taken, kept = await recorded(cluster, "train")
    await cluster.occupy(taken)
    pins.lift()
    return taken, kept


async def test_a_pod_whose_node_a_stranger_took_is_replaced(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=3)
    taken, _ = await lose_a_pinned_node(cluster, proxy, job("train", 2, job_spec=TOLERANT))
    assert taken not in await cluster.bound("train", 2)
    await cluster.gang_in("train", "Bound")
    assert "Degraded" in await history(cluster, "train", "Bound")


async def test_a_gang_that_cannot_be_repaired_is_withdrawn_whole(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    await lose_a_pinned_node(cluster, proxy, stateful_set("train", 2))
    await cluster.gang_in("train", "Waiting", "InsufficientCapacity")
    await cluster.pods_when("train", 2, gated, "gated")
    assert "Withdrawn" in await history(cluster, "train", "Waiting")
    await cluster.finish("busy")
    await cluster.gang_in("train", "Bound")


async def test_a_bare_pod_is_never_evicted_and_its_gang_says_what_to_do(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=3)
    await lose_a_pinned_node(cluster, proxy, *gang_pods("train", 2))
    status = await cluster.gang_in("train", "Degraded", "BindDeadlineExceeded")
    assert "free that node" in status["message"]
    await cluster.finish("busy")
    await cluster.gang_in("train", "Bound")
    assert not proxy.count(EVICTION)


async def test_a_node_that_vanishes_mid_commit_is_planned_around(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=6)
    await start(cluster, proxy)
    for name, pins in (("unpinned", 0), ("halfpinned", 1)):
        fault = proxy.hold(PIN, after=pins)
        await cluster.create(stateful_set(name, 2))
        await struck(cluster, fault)
        bound = await cluster.bound(name, pins)
        lost = next(node for node in await recorded(cluster, name) if node not in bound)
        await cluster.occupy(lost)  # kube-scheduler may hear of the pin before it hears of the deletion
        await cluster.kube.delete(NODES, None, lost)
        fault.lift()
        assert lost not in await cluster.bound(name, 2)
        await cluster.gang_in(name, "Bound")


async def test_a_pod_or_job_that_vanishes_mid_commit_leaves_nothing_held(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    operator = await start(cluster, proxy)

    # Before any pin: the other pod stays gated, and the room is let go.
    fault = proxy.hold(RECORD)
    first, _ = await cluster.create(*gang_pods("early", 2))
    await reaches(cluster, operator, "huddle_gangs", 1, phase="Placed")
    await cluster.delete(first)
    await reaches(cluster, operator, "huddle_gangs", 1, phase="Forming")
    fault.lift()

    # Between the pins: the Job goes, and its Gang with it.
    fault = proxy.hold(PIN, after=1)
    [doomed] = await cluster.create(job("doomed", 2))
    await struck(cluster, fault)
    await cluster.delete(doomed)
    await cluster.created("doomed", 0)
    fault.lift()

    # Between the pins: nothing makes a bare pod again, so the half that runs is reported.
    fault = proxy.hold(r"PATCH .*/pods/late-1$")
    _, second = await cluster.create(*gang_pods("late", 2))
    await struck(cluster, fault)
    await cluster.bound("late", 1)
    await cluster.delete(second)
    fault.lift()
    await cluster.gang_in("late", "Degraded", "PodsMissing")
    await cluster.create(gang_pods("late", 2)[1])
    await cluster.gang_in("late", "Bound")

    async def gone() -> bool:
        return await cluster.gang("doomed") is None

    await cluster.until(gone, "the Gang of the deleted Job to go")
    assert all(map(gated, await cluster.pods("early")))


# What an administrator sees


async def test_probes_metrics_logs_and_one_event_for_each_change_of_state(cluster, proxy):
    await cluster.add_tree(blocks=1, racks=1, nodes=2)
    await cluster.occupy("b1-r1-n1")
    await cluster.create(*gang_pods("train", 2))
    listing = proxy.hold(POD_LIST)
    operator = await cluster.start_operator("--lease-seconds=120", kubeconfig=proxy.kubeconfig, wait=False)
    await struck(cluster, listing)
    assert [(await operator.get(path))[0] for path in ("/healthz", "/readyz")] == [200, 503]
    listing.lift()
    await history(cluster, "train", "Waiting")
    await reaches(cluster, operator, "huddle_gangs", 1, phase="Waiting")
    assert await metric(operator, "huddle_oldest_waiting_seconds") > 0
    assert await metric(operator, "huddle_synced") == 1
    await cluster.finish("busy")
    assert await history(cluster, "train", "Bound") == ["Waiting", "Placed", "Bound"]
    await reaches(cluster, operator, "huddle_gangs", 1, phase="Bound")
    assert await metric(operator, "huddle_placements_total", optimal="true") == 1
    assert await metric(operator, "huddle_solve_seconds_count") == 1
    assert await metric(operator, "huddle_oldest_waiting_seconds") == 0
    assert await metric(operator, "huddle_watch_age_seconds", resource="pods") is not None
    lines = [json.loads(line) for line in operator.logs().splitlines()]
    said = [line["message"].partition(":")[0] for line in lines if "gang" in line and line["level"] == "INFO"]
    assert said == ["Waiting", "Placed", "Bound"]

    # A new leader repeats nothing, and a Gang that someone deletes comes back.
    operator = await restart(cluster, proxy, operator, listing)
    await reaches(cluster, operator, "huddle_gangs", 1, phase="Bound")
    assert await history(cluster, "train", "Bound") == ["Waiting", "Placed", "Bound"]
    await cluster.kube.delete(GANGS, cluster.namespace, "train")
    await cluster.gang_in("train", "Bound")


async def test_a_busy_port_is_an_error_only_if_it_was_asked_for(monkeypatch, caplog):
    caplog.set_level("INFO")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(health, "_USUAL", taken.getsockname())
        async with health.serving(Mock(), Mock(), None, 1):
            assert "taking a free port" in caplog.text and "listening on 127.0.0.1:" in caplog.text
        with pytest.raises(HuddleError, match="cannot listen"):
            async with health.serving(Mock(), Mock(), taken.getsockname(), 1):
                pass
