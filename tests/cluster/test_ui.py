"""`huddle ui` against the sandbox: its server, and its page in Chromium."""

import asyncio
import json
import signal
import socket
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest
from playwright.async_api import expect

from huddle_operator import clock
from huddle_operator.api import names, values
from huddle_operator.errors import HuddleError
from huddle_operator.kube.client import connect
from huddle_operator.kube.resources import JOBS, LEASES, NODES, RESERVATIONS
from huddle_operator.raw import Json, dig
from huddle_operator.read.pods import Scope
from huddle_operator.sandbox.busy import Busy, Shape
from huddle_operator.sandbox.operator_process import HUDDLE
from huddle_operator.ui.pulse import Pulse
from huddle_operator.ui.server import serving
from tests.cluster.harness import GPU, Cluster, Operator, custom, job, pod
from tests.cluster.proxy import open_proxy
from tools.chromium import open_page

RBAC = "rbac.authorization.k8s.io"
Renew = Callable[..., Awaitable[None]]
MARKUP = "\"'><img src=x><b>&amp;"


@asynccontextmanager
async def ui(kubeconfig: Path, namespace: str = "default", port: int = 0) -> AsyncIterator[str]:
    async with connect(kubeconfig) as kube, serving(kube, Scope(), namespace, ("127.0.0.1", port)) as url:
        yield url


async def get(url: str, **params: str) -> Json:
    async with aiohttp.request("GET", url, params=params, raise_for_status=True) as reply:
        return await reply.json()


async def rows_when(cluster: Cluster, url: str, test, what: str) -> Json:
    async def check() -> Json | None:
        rows = (await get(f"{url}api/update"))["rows"]
        return rows if rows and test(rows) else None

    return await cluster.until(check, what)


async def operator_is(cluster: Cluster, url: str, state: str) -> None:
    async def check() -> bool:
        return (await get(f"{url}api/update"))["operator"] == state

    await cluster.until(check, f"the operator to be {state}")


@asynccontextmanager
async def lease_in(cluster: Cluster, namespace: str) -> AsyncIterator[Renew]:
    """Yield a function that writes the Lease as a replica would have done some seconds ago."""

    async def renew(ago: float, holder: str = "replica") -> None:
        spec = {"holderIdentity": holder, "renewTime": values.rfc3339(clock.now() - ago, "microseconds")}
        await cluster.kube.patch(LEASES, namespace, "huddle", {"spec": spec})

    metadata = {"namespace": namespace, "name": "huddle"}
    await cluster.kube.create(LEASES, {"metadata": metadata, "spec": {"leaseDurationSeconds": 600}})
    try:
        yield renew
    finally:
        await cluster.kube.delete(LEASES, namespace, "huddle")


async def user_with(cluster: Cluster, folder: Path, role: str = "", *cluster_wide: str) -> Path:
    """Return the kubeconfig of a user with this role in the test's namespace, who may also read those kinds."""
    name = cluster.namespace
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": name}]

    def rbac(kind: str, **fields: object) -> Json:
        return {"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": {"name": name}, **fields}

    def binding(kind: str, role: str) -> Json:
        return rbac(kind, subjects=subjects, roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": role})

    if role:
        await cluster.create(binding("RoleBinding", role))
    if cluster_wide:
        rule = {"apiGroups": ["*"], "resources": cluster_wide, "verbs": ["list", "watch"]}
        await cluster.create(rbac("ClusterRole", rules=[rule]), binding("ClusterRoleBinding", name))
    path = cluster.sandbox.write_kubeconfig(folder / "user", await cluster.sandbox.token(name, "default"))

    async def allowed() -> bool:
        try:
            for kind in ("gangs",) * bool(role) + cluster_wide:
                await cluster.kubectl("--kubeconfig", path, "get", kind)
        except HuddleError:
            return False
        return True

    await cluster.until(allowed, "the user's rights")
    return path


async def fill(cluster: Cluster) -> str:
    """Make this cluster, in which `train` waits for a whole rack, and return the other team's namespace.

    b1-r1  hog hog      b1-r2  tune  (reserved)
    """
    others, now = await cluster.add_namespace(), clock.now()
    await cluster.add_tree(1, 2, 2)
    later = {"start": values.rfc3339(now + 5 * 3600), "end": values.rfc3339(now + 6 * 3600)}
    await cluster.create(
        custom("PlacementPolicy", "holds", starvation={"after": "0s"}),
        custom("Team", "ours", namespaces=[cluster.namespace], quotas=[{"guarantee": {GPU: 8}}]),
        custom("Team", "theirs", namespaces=[others], quotas=[{"guarantee": {GPU: 16}}]),
        custom("Reservation", "launch", nodeNames=["b1-r2-n2"], namespaces=[others]),
        custom("Reservation", "firmware", nodeNames=["b1-r2-n1"], maintenance=True, **later),
    )

    async def booked() -> bool:
        return all(dig(each, "status", "nodes") for each in await cluster.kube.items(RESERVATIONS))

    await cluster.until(booked, "the reservations")
    rack = {names.REQUIRED_LEVEL: "rack", names.DURATION: "2h"}
    await cluster.create(job("hog", 2, annotations=rack), namespace=others)
    await cluster.bound("hog", 2, others)
    await cluster.create(job("tune", 1, annotations=rack))
    await cluster.bound("tune", 1)
    await cluster.create(job("train", 2, annotations=rack))
    return others


async def test_the_data_follows_the_cluster_and_agrees_with_top(
    cluster: Cluster, operator: Operator, tmp_path: Path
) -> None:
    train = f"{cluster.namespace}/train"
    async with ui(cluster.sandbox.kubeconfig) as url:
        await rows_when(cluster, url, lambda rows: not rows["nodes"], "an empty page")
        others = await fill(cluster)
        rows = await rows_when(
            cluster, url, lambda rows: rows["gangs"].get(train, {}).get("heldNodes"), "a queue"
        )
        assert rows["nodes"]["b1-r1-n2"]["bars"] == [[f"{others}/hog", 100]]
        assert rows["holders"][f"{others}/hog"]["team"] == "theirs"
        answer = await get(f"{url}api/gang", name=train)
        assert [each["name"] for each in answer["account"]["blockers"]] == ["hog"]

        viewer = await user_with(cluster, tmp_path, "view", "nodes", "teams")
        async with ui(viewer, cluster.namespace) as limited:
            seen = await rows_when(cluster, limited, bool, "the viewer's page")
            assert (await get(f"{limited}api/gang", name=f"{others}/hog"))["account"] is None
            await operator_is(cluster, limited, "hidden")
        assert sorted(seen["gangs"]) == [train, f"{cluster.namespace}/tune"]
        assert seen["nodes"]["b1-r1-n2"]["text"] == f"b1-r1-n2: 8 GPUs\nheld for {train}"  # not called free
        assert seen["page"]["totals"] is None
        await operator_is(cluster, url, "running")
        assert [team["name"] for team in seen["page"]["teams"]] == ["ours", "theirs"]

        await cluster.finish("hog", namespace=others)
        await cluster.bound("train", 2)
        top = json.loads((await cluster.huddle("top", "-o", "json")).stdout)["cluster"]

        def agrees(rows: Json) -> bool:
            return (
                rows["page"]["totals"]["cluster"] == top
                and f"{others}/hog" not in rows["gangs"] | rows["holders"]
            )

        rows = await rows_when(cluster, url, agrees, f"the totals to be {top}")
        used = {team["name"]: team["resources"][0]["used"] for team in rows["page"]["teams"]}
        assert (top["used"], used) == (24, {"ours": 24, "theirs": 0})


async def test_the_command_serves_only_reads_from_this_machine(cluster: Cluster) -> None:
    command = await asyncio.create_subprocess_exec(
        *(*HUDDLE, "ui", "--listen=127.0.0.1:0", f"--kubeconfig={cluster.sandbox.kubeconfig}"),
        stdout=subprocess.PIPE,
    )
    try:
        url = (await asyncio.wait_for(command.stdout.readline(), 120)).decode().strip()
        for method, path, headers, status in (
            ("GET", "", {}, 200),
            ("GET", "", {"Host": "localhost:9"}, 200),  # as through a tunnel
            ("GET", "", {"Host": "[::1]"}, 200),
            ("GET", "", {"Sec-Fetch-Site": "cross-site"}, 200),  # a link from elsewhere
            ("GET", "api/update", {"Sec-Fetch-Site": "same-site"}, 403),
            ("GET", "api/update", {"Host": "example.com"}, 403),
            ("GET", "", {"Host": "127.0.0.1.example.com:80"}, 403),
            ("POST", "api/update", {}, 405),
            ("DELETE", "", {}, 405),
            ("GET", "..%2Fserver.py", {}, 404),
            ("GET", "api/gang?name=../x", {}, 400),
        ):
            async with aiohttp.request(method, url + path, headers=headers) as reply:
                assert reply.status == status, (method, path, headers)
                assert reply.headers["Content-Security-Policy"].startswith("default-src 'none';")
    finally:
        command.send_signal(signal.SIGTERM)
    assert await command.wait() == 0


async def test_a_taken_port_and_a_user_with_no_rights_get_clear_errors(
    cluster: Cluster, tmp_path: Path
) -> None:
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(HuddleError, match="cannot listen on"),
    ):
        async with ui(cluster.sandbox.kubeconfig, port=taken.getsockname()[1]):
            pass
    with pytest.raises(HuddleError, match="you may not list pods and Gangs in the namespace default"):
        async with ui(await user_with(cluster, tmp_path)):
            pass


async def test_the_lease_tells_whether_the_operator_runs_even_if_the_clocks_differ(cluster: Cluster) -> None:
    pulse = Pulse(cluster.kube)
    async with lease_in(cluster, cluster.namespace) as renew:  # as with --lease-namespace
        for ago, holder, state in (
            (-7200, "replica", "down"),
            (-7210, "replica", "running"),
            (-7220, "", "down"),
        ):
            await renew(ago, holder)
            await pulse.check()
            assert pulse.operator == state, (ago, holder)


async def test_a_busy_sandbox_replaces_what_ends_and_does_not_grow(cluster: Cluster) -> None:
    async def jobs() -> set[str]:
        return {each["metadata"]["name"] for each in await cluster.kube.items(JOBS)}

    busy = Busy(cluster.kube, Shape(blocks=1, racks=2, nodes=2, gpus=8))
    await busy.start()
    first = await jobs()
    await busy.step(100)
    assert await jobs() == first and len(first) > 2

    for each in await cluster.kube.items(JOBS):
        where = (JOBS, each["metadata"]["namespace"], each["metadata"]["name"])
        await cluster.kube.patch(*where, {"spec": {"activeDeadlineSeconds": 1}})
    past = {"start": None, "end": "2020-01-01T00:00:00Z"}
    await cluster.kube.patch(RESERVATIONS, None, "firmware-update", {"spec": past})

    async def renewed() -> bool:
        await busy.step(100)
        return first.isdisjoint(await jobs())

    await cluster.until(renewed, "new jobs")
    await busy.step(100)
    window = await cluster.kube.get(RESERVATIONS, None, "firmware-update")
    assert await jobs() and values.timestamp(window["spec"]["start"]) > clock.now()


@pytest.mark.extra
async def test_a_reader_finds_a_gang_by_keyboard_and_watches_it_start(
    cluster: Cluster, operator: Operator
) -> None:
    others, train = await fill(cluster), f"{cluster.namespace}/train"
    async with ui(cluster.sandbox.kubeconfig) as url, open_page(url, height=500) as page:
        details, requests = page.locator("#details"), []
        page.on("request", lambda request: requests.append(request.url))
        await page.reload()
        await expect(page.locator("#queue tbody tr")).to_contain_text([train])
        await expect(page.locator("#queue")).to_contain_text("in 2 h")
        lanes = ["hold, 2 nodes", "reservation, 1 node", "maintenance, 1 node"]
        await expect(page.locator("#timeline [data-key]")).to_contain_text(lanes)
        await expect(page.locator(".team[data-key=theirs]")).to_contain_text("16 used, 16 guaranteed")
        await expect(page.locator("#map .node")).to_have_text(["ho", "ho", "tu", "la"])

        await page.keyboard.type("/trai")
        await expect(page.locator("#found")).to_have_text("1 found")
        await expect(page.locator("#running")).to_contain_text("None matches")
        await page.keyboard.press("Enter")
        await expect(details).to_be_focused()
        await expect(details.locator("[data-key='In its way']")).to_contain_text(f"{others}/hog")
        await expect(page.locator("#map .lit")).to_have_count(2)
        link = page.url
        await page.keyboard.press("Escape")
        await expect(page.locator("#search")).to_be_focused()
        await page.keyboard.press("Escape")
        await expect(page.locator("#running tbody tr")).to_have_count(2)

        await page.locator("#map [tabindex='0']").focus()
        for key in ("Home", "ArrowRight", "ArrowRight", "Enter"):
            await page.keyboard.press(key)
        await expect(details.locator("h2")).to_have_text(f"{cluster.namespace}/tune")
        await page.select_option("[data-setting=by]", "team")
        await expect(page.locator("#map .node")).to_have_text(["th", "th", "ou", ""])

        await page.goto("about:blank")
        await page.goto(link.replace("q=trai&", ""))
        await expect(details).to_contain_text("Why it waits")
        focused = page.locator("[data-node=b1-r2-n2]")
        await focused.focus()
        await page.evaluate("getSelection().selectAllChildren(document.querySelector('#details h2'))")
        await page.evaluate("scrollTo(0, 40)")
        await cluster.add_nodes("b1-r3-n1")
        await cluster.finish("hog", namespace=others)
        await expect(page.locator("#map .node")).to_have_text(["tr", "tr", "tu", "la", ""])
        await expect(details.locator(".history strong")).to_contain_text(["Submitted", "Waiting", "Bound"])
        await expect(details).to_contain_text("Why it is here")
        await expect(focused).to_be_focused()
        assert await page.evaluate("[scrollY, getSelection().toString()]") == [40, train]

        background = "getComputedStyle(document.body).backgroundColor"
        light = await page.evaluate(background)
        await page.emulate_media(color_scheme="dark")
        assert await page.evaluate(background) != light
        await page.select_option("#theme", "light")
        assert await page.evaluate(background) == light
        assert requests and all(each.startswith(url) for each in requests)


@pytest.mark.extra
async def test_a_researcher_sees_one_namespace_and_is_told_so(
    cluster: Cluster, operator: Operator, tmp_path: Path
) -> None:
    others, researcher = await fill(cluster), await user_with(cluster, tmp_path, "edit")
    await cluster.create(
        pod("odd", annotations={names.GANG: MARKUP}), pod("bad", annotations={names.DURATION: MARKUP})
    )
    async with ui(researcher, cluster.namespace) as url, open_page(url) as page:
        await expect(page.locator("#hidden")).to_contain_text(f"only the namespace {cluster.namespace}")
        await expect(page.locator("#hidden")).to_contain_text("nodes, teams, reservations are hidden")
        await expect(page.locator("#map-card")).to_contain_text("You may not list nodes")
        await expect(page.locator("#running tbody tr")).to_contain_text(["tune"])
        assert others not in await page.inner_text("#running")
        for name, words in (
            ("train", f"{others}/hog"),
            ("tune", "b1-r2-n1"),
            (MARKUP, "Submitted"),
            ("bad", "<img src=x>"),
        ):
            await page.locator("table a", has_text=f"{cluster.namespace}/{name}").click()
            await expect(page.locator("#details h2")).to_have_text(f"{cluster.namespace}/{name}")
            await expect(page.locator("#details")).to_contain_text(words)
            assert await page.locator("#columns img, #columns b").count() == 0


@pytest.mark.extra
async def test_the_page_says_when_it_is_stale_and_recovers(cluster: Cluster) -> None:
    await cluster.add_tree(1, 1, 2)
    async with (
        lease_in(cluster, names.SYSTEM_NAMESPACE) as renew,
        open_proxy(cluster.sandbox) as proxy,
        open_page("about:blank") as page,
    ):
        nodes, stale = page.locator("#map .node"), page.locator("#stale")
        async with ui(proxy.kubeconfig) as url:
            await page.goto(url)
            await expect(nodes).to_have_count(2)
            await expect(page.locator("#freshness")).to_have_text("No operator")
            await expect(stale).to_contain_text("expected starts are out of date")
            await renew(0)
            await expect(page.locator("#freshness")).to_have_text("Live")
            outage = proxy.refuse(".*/nodes", 503)
            proxy.expire("WATCH .*/nodes")
            await expect(stale).to_contain_text("has lost the cluster (nodes:")
            await cluster.kube.delete(NODES, None, "b1-r1-n2")
            outage.lift()
            await expect(nodes).to_have_count(1)
            await expect(stale).to_be_hidden()

        await expect(stale).to_contain_text("this page has lost its server")
        await expect(nodes).to_have_count(1)
        await cluster.add_nodes("b2-r1-n1", "b2-r1-n2")
        listing = proxy.hold("GET /api/v1/nodes$", after=1)  # the first only tries the right to list
        async with ui(proxy.kubeconfig, port=int(url.rstrip("/").rpartition(":")[2])):
            await expect(stale).to_contain_text("still reading the cluster")
            listing.lift()
            await expect(nodes).to_have_count(3)
            await expect(page.locator("#freshness")).to_have_text("Live")
