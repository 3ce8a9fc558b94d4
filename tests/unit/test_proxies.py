import json
import os

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from huddle_operator.kube.client import connect
from huddle_operator.kube.proxies import proxy_for

PROXY = "http://proxy.example:3128"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("server", "no_proxy", "expected"),
    [
        ("https://api.example:6443", "", PROXY),
        ("https://10.96.0.1", "10.0.0.0/16,.example", PROXY),
        ("http://api.example", "", None),
        ("https://api.example:6443", "other,.example", None),
        ("https://api.example:6443", "*", None),
        ("https://10.96.0.1:443", ".svc, 10.96.0.0/12", None),
        ("https://[fd00::1]:443", "10.96.0.0/12,fd00::/8", None),
        ("https://127.0.0.1:6443", "", None),
        ("https://[::1]:6443", "", None),
        ("https://localhost:6443", "", None),
    ],
)
def test_the_proxy_is_chosen_as_kubectl_chooses_it(monkeypatch, server, no_proxy, expected):
    monkeypatch.setenv("HTTPS_PROXY", PROXY)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(server) == expected


async def echo(request):
    return web.json_response({name.lower(): value for name, value in request.headers.items()})


async def headers_sent_to(server, folder):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": {}}],
    }
    (folder / "config").write_text(json.dumps(config))
    async with connect(folder / "config") as kube:
        return await kube.request("GET", "/version")


async def test_requests_go_through_the_proxy_with_its_password(monkeypatch, tmp_path):
    async with RawTestServer(echo) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"me:secret@127.0.0.1:{proxy.port}")
        headers = await headers_sent_to("http://api.invalid", tmp_path)
    assert (headers["host"], headers["proxy-authorization"]) == ("api.invalid", "Basic bWU6c2VjcmV0")


async def test_a_netrc_password_is_not_sent_to_the_cluster(monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    async with RawTestServer(echo) as server:
        headers = await headers_sent_to(f"http://127.0.0.1:{server.port}", tmp_path)
    assert headers["user-agent"] == "huddle"
    assert "authorization" not in headers
