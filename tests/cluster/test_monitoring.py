"""Every query of the dashboard and of the alerts, asked of a real Prometheus that scrapes two replicas."""

import json
import re
import shutil
import subprocess
import time
from itertools import pairwise
from pathlib import Path

import aiohttp
import pytest
import yaml
from pytest import approx

from huddle_operator.api import names, values
from huddle_operator.kube.resources import NODES
from huddle_operator.sandbox.processes import LOOPBACK, Process, free_port
from tests.cluster.harness import GPU, custom, gang_pods, job, pod
from tests.cluster.test_faults import metric

pytestmark = pytest.mark.extra

MONITORING = Path(__file__).parents[2] / "manifests" / "monitoring"
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
RULES = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]
URGENT = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "urgent"},
    "value": 9,
}


class Between:
    def __init__(self, low, high):
        self.low, self.high = low, high

    def __eq__(self, value):
        return self.low <= value <= self.high

    def __repr__(self):
        return f"{self.low} to {self.high}"


def about(value):
    """Prometheus extrapolates an increase to the ends of its range, which adds up to 1.5 scrapes' worth."""
    return approx(value, rel=0.3)


class Prometheus(Process):
    def __init__(self, cluster, replicas):
        program = shutil.which("prometheus")
        assert program, "prometheus is not on the PATH; `make test-extra` takes it from Debian's package"
        folder, self.address = cluster.sandbox.group.folder / "prometheus", f"{LOOPBACK}:{free_port()}"
        folder.mkdir()
        targets = [{"targets": [each.url.removeprefix("http://")]} for each in replicas]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(MONITORING / "alerts.yaml")],
            "scrape_configs": [{"job_name": "huddle", "static_configs": targets}],
        }
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        flags = {
            "config.file": folder / "config.yaml",
            "storage.tsdb.path": folder,
            "web.listen-address": self.address,
        }
        command = program, *(f"--{flag}={value}" for flag, value in flags.items())
        super().__init__(cluster.sandbox.group, "prometheus", command, {})
        self._cluster = cluster

    async def get(self, path, **params):
        """The data of the answer, or None until the server is ready."""
        try:
            async with aiohttp.request("GET", f"http://{self.address}/api/v1/{path}", params=params) as reply:
                assert reply.status in (200, 503), await reply.text()
                return (await reply.json())["data"] if reply.status == 200 else None
        except aiohttp.ClientConnectorError:
            return None

    async def ask(self, query, legend=""):
        """The query's values, by their names in the legend."""
        found = {}
        for each in (await self.get("query", query=query) or {"result": []})["result"]:
            name = re.sub(r"\{\{(\w+)\}\}", lambda label: each["metric"][label[1]], legend)  # noqa: B023
            assert name not in found, f"{query} has several series for {name!r}"
            found[name] = float(each["value"][1])
        return found

    async def reaches(self, query, value):
        async def check():
            return await self.ask(query) == {"": value}

        await self._cluster.until(check, f"{query} to be {value}")

    async def grown(self, counter, by=""):
        """How much the counter has grown on all replicas together, with no extrapolation."""
        query = f"sum by ({by}) (max_over_time({counter}[1h]) - min_over_time({counter}[1h]))"
        return await self.ask(query, f"{{{{{by}}}}}" if by else "")

    async def panels(self, team=".*"):
        found = {}
        for panel in DASHBOARD["panels"]:
            for target in panel.get("targets", ()):
                query = re.sub(r"\$__(range|rate_interval)", "1h", target["expr"]).replace("$team", team)
                found.setdefault(panel["title"], {}).update(await self.ask(query, target["legendFormat"]))
        return found

    async def watched_by_alerts(self):
        """For each alert, the values that it compares with its threshold."""
        found = {}
        for rule in RULES:
            measure = re.sub(r" (>|==) \d+( \* \d+)?(?= and |$)", "", rule["expr"])
            series = (await self.get("query", query=measure))["result"]
            found[rule["alert"]] = [float(each["value"][1]) for each in series]
        return found


async def eventually(cluster, found_and_wanted):
    """Wait until the two agree. Both change with time, and a scrape can fail on a busy machine."""
    deadline = time.monotonic() + 60

    async def check():
        found, wanted = await found_and_wanted()
        assert found == wanted or time.monotonic() < deadline, {
            k: (found[k], v) for k, v in wanted.items() if found[k] != v
        }
        return found == wanted

    await cluster.until(check, "the queries' values", timeout=90)


async def run(cluster, namespace, name, *objects):
    """Start a gang, and return how many seconds it waited."""
    await cluster.create(*objects, namespace=namespace)
    await cluster.gang_in(name, "Bound", namespace=namespace)
    pods = await cluster.pods(name, namespace)
    bound = (
        c["lastTransitionTime"]
        for p in pods
        for c in p["status"]["conditions"]
        if c["type"] == "PodScheduled"
    )
    return values.timestamp(max(bound)) - values.timestamp(
        min(p["metadata"]["creationTimestamp"] for p in pods)
    )


def bucket_of(seconds):
    bounds = (0, 2, 10, 30, 60, 300)
    return next(Between(low, high) for low, high in pairwise(bounds) if seconds <= high)


async def test_the_dashboard_and_the_alerts_are_right_across_a_change_of_leader(cluster):
    # b1-r1: [wide][broken][cordoned][urgent]   b1-r2: [late][ ][ ]   b2-r1: [wide][reserved][other: 4]
    # The team speech has wide, urgent, late and the reservation. The namespace `loose` has no Team.
    speech, loose = cluster.namespace, await cluster.add_namespace()
    other = f"namespace/{loose}"
    first = await cluster.start_operator("--lease-seconds=120")
    await cluster.until(lambda: metric(first, "huddle_leader"), "the first replica to lead")
    await cluster.create(
        URGENT,
        custom("PlacementPolicy", "preempting", preemption=True),
        custom("Team", "speech", namespaces=[speech], quotas=[{"guarantee": {GPU: 40}}]),
    )
    second = await cluster.start_operator("--lease-seconds=120")
    prometheus = Prometheus(cluster, (first, second))
    try:
        await prometheus.reaches('count(huddle_team_wait_seconds_count{team="speech"})', 1)
        await prometheus.reaches("count(huddle_leader)", 2)

        # Nodes come only as they are needed, which decides where each gang goes.
        await cluster.add_nodes("b1-r1-n1", "b2-r1-n1")
        waits = {
            "wide": await run(
                cluster, speech, "wide", job("wide", 2, annotations={names.SLOWDOWN: "block=25%"})
            )
        }
        await cluster.add_nodes("b1-r1-n2", "b1-r1-n3")
        waits["broken"] = await run(cluster, loose, "broken", *gang_pods("broken", 2))
        await cluster.add_nodes("b1-r1-n4")
        there = {names.HOSTNAME: "b1-r1-n4"}
        low = job("low", 1, annotations={names.RESTART_COST: "10m"}, nodeSelector=there)
        waits["low"] = await run(cluster, speech, "low", low)
        urgent = job("urgent", 1, nodeSelector=there, priorityClassName="urgent")
        waits["urgent"] = await run(cluster, speech, "urgent", urgent)
        await cluster.kubectl("delete", "job", "low")
        await cluster.kube.patch(NODES, None, "b1-r1-n3", {"spec": {"unschedulable": True}})
        await cluster.delete(
            *(p for p in await cluster.pods("broken", loose) if p["spec"]["nodeName"] == "b1-r1-n3")
        )
        await cluster.add_nodes("b1-r2-n1", "b1-r2-n2", "b1-r2-n3", "b2-r1-n2", "b2-r1-n3")
        await cluster.create(custom("Reservation", "ours", nodeNames=["b2-r1-n2"], namespaces=[speech]))
        big = gang_pods("big", 4, annotations={names.REQUIRED_LEVEL: "rack"})
        pods = await cluster.create(pod("other", gpus=4, nodeName="b2-r1-n3"), *big, namespace=loose)
        big_since = min(values.timestamp(each["metadata"]["creationTimestamp"]) for each in pods[1:])
        await prometheus.reaches("sum(huddle_team_wait_seconds_count)", 4)
        await prometheus.reaches("count(huddle_degraded_gang_gpus)", 1)
        await prometheus.reaches("sum(huddle_gpus)", 80)  # so the standby reports none

        await first.stop()
        heir = f'instance="{second.url.removeprefix("http://")}"'
        await prometheus.reaches(f'huddle_team_wait_seconds_count{{{heir}, team="speech"}}', 0)
        late = job("late", 1, nodeSelector={names.HOSTNAME: "b1-r2-n1"})
        waits["late"] = await run(cluster, speech, "late", late)
        await prometheus.reaches(f"sum(huddle_team_wait_seconds_count{{{heir}}})", 1)

        async def dashboard():
            lost = await prometheus.grown("huddle_lost_gpu_seconds_total", "cause")
            passes = [(await prometheus.grown(f"huddle_pass_seconds_{n}"))[""] for n in ("sum", "count")]
            hours = {cause: seconds / 3600 for cause, seconds in lost.items()}
            ours, in_order = (
                [wait for name, wait in waits.items() if name != "broken"],
                sorted(waits.values()),
            )
            nothing = {"speech": 0, other: 0, "(other)": 0}
            return await prometheus.panels(), {
                "GPUs in use": {"in use": 36 / 80},
                "GPUs waited for": {"GPUs": 32},
                "Degraded gangs": {"gangs": 1},
                "Leaders": {"leaders": 1},
                "GPUs by state": {"used": 36, "idle": 8, "held": 8, "free": 20, "down": 8},
                "Largest free domain": {"block": 2, "rack": 2},
                "GPUs in scattered jobs": {"block": 16, "rack": 16, "node": 0},
                "GPUs used": nothing | {"speech": 32, other: 4},
                "GPUs held": nothing | {"speech": 8},
                "GPUs idle": nothing | {other: 8},
                "Guarantee not in use": {"speech": 8},
                "Waiting gangs": nothing | {other: 1},
                "Longest present wait": nothing | {other: approx(time.time() - big_since, abs=2)},
                "Wait before a start": {
                    "median": bucket_of(in_order[2]),
                    "95th percentile": bucket_of(in_order[4]),
                },
                "Mean wait": {"speech": about(sum(ours) / 4), other: about(waits["broken"])},
                "Lost GPU-hours by cause": {
                    **{cause: about(hours[cause]) for cause in ("Spread", "Degraded")},
                    **{"Preempted": about(8 * 600 / 3600), "Reclaimed": 0, "Moved": 0},
                },
                "Lost GPU-hours by team": nothing
                | {"speech": about(hours["Spread"] + 8 * 600 / 3600), other: about(hours["Degraded"])},
                "Disturbances": {"Preempted": 1, "Reclaimed": 0, "Moved": 0, "Shrunk": 0, "QuotaReturned": 0},
                "GPUs of degraded gangs": {f"{loose}/broken": 8},
                "Gangs by phase": {
                    "Bound": 3,
                    "Degraded": 1,
                    "Waiting": 1,
                    "Forming": 0,
                    "Placed": 0,
                    "Withdrawn": 0,
                },
                "Planning pass": {"mean": about(passes[0] / passes[1])},
                "Errors": {"refused writes": 0, "internal errors": 0},
            }

        await eventually(cluster, dashboard)

        # Nothing was counted by both leaders.
        assert await prometheus.grown("huddle_wait_seconds_count") == {"": 5}
        assert await prometheus.grown("huddle_wait_seconds_sum") == {"": approx(sum(waits.values()))}
        assert (await prometheus.grown("huddle_lost_gpu_seconds_total", "cause"))["Preempted"] == 8 * 600
        assert (await prometheus.grown("huddle_disturbances_total", "cause"))["Preempted"] == 1
        # In each second, a fifth of wide's 16 GPUs is lost to spread, and broken's 8 are idle.
        lost = await prometheus.grown(f"huddle_lost_gpu_seconds_total{{{heir}}}", "cause")
        assert lost["Spread"] / lost["Degraded"] == approx(3.2 / 8)

        async def choice_of_teams():
            series, label = re.findall(r"\w+", DASHBOARD["templating"]["list"][1]["query"])[1:]
            chosen = await prometheus.panels("speech")
            found = {"teams": set(await prometheus.get(f"label/{label}/values", **{"match[]": series}))}
            wanted = {
                "teams": {"speech", other, "(other)"},
                "GPUs used": {"speech": 32},
                "GPUs waited for": {"GPUs": 0},
            }
            return found | {title: chosen[title] for title in ("GPUs used", "GPUs waited for")}, wanted

        await eventually(cluster, choice_of_teams)

        async def alerts():
            raised = (await prometheus.get("alerts"))["alerts"]
            summaries = [each["annotations"]["summary"] for each in raised]
            return await prometheus.watched_by_alerts() | {"raised": summaries}, {
                "HuddleNoLeader": [],
                "HuddleNotSynced": [1],
                "HuddleWatchStale": [Between(0, 40)] * 3,
                "HuddleRestarting": [0],
                "HuddleWritesRefused": [0, 0],
                "HuddleInternalError": [0, 0],
                "HuddleGangDegraded": [8],
                "HuddlePlanningSlow": [Between(1e-6, 5)] * 2,
                "HuddleGangWaitingLong": [approx(time.time() - big_since, abs=2)],
                "raised": [
                    f"The gang {loose}/broken is degraded, and has 8 GPUs. To see why: huddle explain {loose}/broken"
                ],
            }

        await eventually(cluster, alerts)

        _, text = await second.get("/metrics")
        lint = subprocess.run(("promtool", "check", "metrics"), input=text, capture_output=True, text=True)
        assert lint.returncode == 0, lint.stdout + lint.stderr

        await second.stop()
        await prometheus.reaches(next(r["expr"] for r in RULES if r["alert"] == "HuddleNoLeader"), 1)
    finally:
        prometheus.kill()
