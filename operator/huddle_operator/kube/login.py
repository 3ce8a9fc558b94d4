"""Credentials, found as kubectl finds them and renewed when the server refuses them."""

import asyncio
import logging
import os
from pathlib import Path

import aiohttp
import yaml
from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject

from huddle_operator.errors import InputError
from huddle_operator.kube.proxies import proxy_for

log = logging.getLogger(__name__)


class Login:
    def __init__(self, kubeconfig: str | Path | None = None, context: str | None = None) -> None:
        self._kubeconfig = str(kubeconfig or os.environ.get("KUBECONFIG") or "")
        self._context = context
        self._settings = Configuration()
        self._renewing = asyncio.Lock()
        self.namespace = "default"  # the context's

    @property
    def server(self) -> str:
        return str(self._settings.host).rstrip("/")

    async def load(self) -> None:
        if not self._kubeconfig and not self._context and "KUBERNETES_SERVICE_HOST" in os.environ:
            try:
                config.load_incluster_config(self._settings)
            except config.ConfigException as error:
                raise InputError(f"cannot use the pod's service account: {error}") from None
            return
        source = self._kubeconfig or str(Path.home() / ".kube" / "config")
        if not any(Path(part).is_file() for part in source.split(os.pathsep)):
            raise InputError(
                f"no cluster to talk to: {source} does not exist; set KUBECONFIG or --kubeconfig"
            )
        try:
            loader = await config.load_kube_config(
                source, self._context, self._settings, persist_config=False
            )
        except (config.ConfigException, yaml.YAMLError, OSError, TypeError, AttributeError) as error:
            raise InputError(f"cannot use the kubeconfig {source}: {error}") from None
        self.namespace = (loader.current_context or {})["context"].get("namespace") or "default"

    def session(self) -> aiohttp.ClientSession:
        """A new connection pool whose requests carry the current token."""
        pool = RESTClientObject(self._settings, maxsize=0).pool_manager
        connector = pool.connector
        pool.detach()
        return aiohttp.ClientSession(
            connector=connector,
            middlewares=(self._authorize,),
            # Not `trust_env`, which visits a thread twice a request and sends ~/.netrc's password.
            proxy=self._settings.proxy or proxy_for(self.server),
            headers={"User-Agent": "huddle"},
            read_bufsize=2**20,
        )

    async def _authorize(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        request.server_hostname = self._settings.tls_server_name
        await self._sign(request)
        response = await send(request)
        if response.status == 401:  # the token may have been rotated
            response.release()
            await self._renew(request)
            response = await send(request)
        return response

    async def _renew(self, request: aiohttp.ClientRequest) -> None:
        """Loading may run a credential plugin, so requests that were refused together share one load."""
        refused = request.headers.get("Authorization")
        async with self._renewing:
            await self._sign(request)
            if request.headers.get("Authorization") == refused:
                try:
                    await self.load()
                except InputError as error:  # perhaps caught half written; the next refusal tries again
                    log.warning("cannot renew the credentials: %s", error)
                await self._sign(request)

    async def _sign(self, request: aiohttp.ClientRequest) -> None:
        if token := await self._settings.get_api_key_with_prefix("BearerToken"):
            request.headers["Authorization"] = token
