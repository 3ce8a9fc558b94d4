"""Which proxy the environment names for a server, by kubectl's rules."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass


def proxy_for(server: str) -> str | None:
    url, proxies = urlsplit(server), getproxies_environment()
    proxy, host = proxies.get(url.scheme), url.hostname or ""
    direct = ["127.0.0.0/8", "::1", *proxies.get("no", "").split(",")]
    if not proxy or host == "localhost" or proxy_bypass(url.netloc) or any(_within(host, n) for n in direct):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _within(host: str, network: str) -> bool:
    with suppress(ValueError):  # either may be a name
        return ip_address(host) in ip_network(network.strip(), strict=False)
    return False
