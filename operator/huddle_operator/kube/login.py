"""Finds credentials where kubectl does, and renews the token when the server refuses it.

`--kubeconfig` comes first, then KUBECONFIG, then ~/.kube/config. If that gives no context, a pod uses its
service account.
"""

import asyncio
import base64
import logging
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import aiohttp
import yaml
from kubernetes_asyncio import config
from kubernetes_asyncio.client import ApiClient, Configuration

from huddle_operator.errors import InputError
from huddle_operator.kube.kubeconfig import Context, credentials, impersonation, read_context
from huddle_operator.kube.proxies import proxy_for
from huddle_operator.raw import Json

log = logging.getLogger(__name__)

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_UNUSABLE = (
    InputError,
    config.ConfigException,
    yaml.YAMLError,
    OSError,
    ValueError,
    TypeError,
    AttributeError,
)


class Login:
    """The credentials for one cluster. `server` and `namespace` are known once `client` is entered."""

    def __init__(self, kubeconfig: str | Path | None = None, context: str | None = None) -> None:
        self.server = ""
        self.namespace = "default"  # where kubectl would look if given no namespace
        self._explicit = bool(kubeconfig)
        self._source = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
        self._context = context
        self._settings = Configuration()
        self._connector: aiohttp.BaseConnector | None = None
        self._impersonation: list[tuple[str, str]] = []
        self._renewing = asyncio.Lock()

    @asynccontextmanager
    async def client(self) -> AsyncIterator[ApiClient]:
        """Yield a client whose requests carry the current token. Raise InputError if there are no credentials."""
        with ExitStack() as files:
            self._settings = await self._load(files)
            self.server = str(self._settings.host).rstrip("/")
            # `trust_env` would find the proxy too, but it also sends the password in ~/.netrc.
            self._settings.proxy = self._settings.proxy or proxy_for(self.server)
            self._settings.connection_pool_maxsize = 0  # no limit, so a Lease never waits behind other writes
            try:
                client = ApiClient(self._settings)
            except OSError as error:
                raise InputError(f"cannot use the certificates for {self.server}: {error}") from None
        async with client.rest_client.pool_manager as pool:
            self._connector = pool.connector
            async with self.session() as client.rest_client.pool_manager:
                yield client

    def session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        """Return a session that shares the client's connections and token. Closing it leaves them open."""
        return aiohttp.ClientSession(
            connector=self._connector,
            connector_owner=False,
            middlewares=(*middlewares, self._authorize),
            proxy=self._settings.proxy,
            headers=[("User-Agent", "huddle"), *self._impersonation],
            read_bufsize=2**20,
        )

    async def _load(self, files: ExitStack) -> Configuration:
        """Return fresh settings. Certificates that they name may last only as long as `files`."""
        settings, in_pod = Configuration(), _in_pod()
        paths = [Path(os.path.expanduser(part)) for part in self._source.split(os.pathsep) if part]  # noqa: PTH111
        exists = any(path.exists() for path in paths)
        if not exists and (self._explicit or not in_pod):
            raise InputError(
                f"no cluster to talk to: {self._source} does not exist; set KUBECONFIG or --kubeconfig"
            )
        try:
            if context := read_context(paths, self._context):
                self._context = context.name  # a later `kubectl config use-context` must not move us
                self._impersonation = impersonation(context.user)
                await _configure(settings, context, files)
            elif in_pod:
                token, authority = (str(SERVICE_ACCOUNT / name) for name in ("token", "ca.crt"))
                config.load_incluster_config(settings, token_filename=token, cert_filename=authority)
            else:
                raise InputError("it has no current-context; set one, or pass --context")
        except (*_UNUSABLE, KeyError) as error:
            what = (
                f"the kubeconfig {self._source}" if exists or self._context else "the pod's service account"
            )
            why = f"a field {error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"cannot use {what}: {why}") from None
        self.namespace = (context and context.namespace) or (in_pod and _pod_namespace()) or "default"
        return settings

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
        """Sign the request with a new token. Requests that were refused together run a plugin only once."""
        refused = request.headers.get("Authorization")
        async with self._renewing:
            await self._sign(request)
            if request.headers.get("Authorization") == refused:
                try:
                    with ExitStack() as files:
                        fresh = await self._load(files)
                    self._settings.api_key = fresh.api_key
                    self._settings.refresh_api_key_hook = fresh.refresh_api_key_hook
                except InputError as error:  # the file may be half written; the next refusal tries again
                    log.warning("cannot renew the credentials: %s", error)
                await self._sign(request)

    async def _sign(self, request: aiohttp.ClientRequest) -> None:
        if token := await self._settings.get_api_key_with_prefix("BearerToken"):
            request.headers["Authorization"] = token.strip()  # a token file may end in a newline


async def _configure(settings: Configuration, context: Context, files: ExitStack) -> None:
    document = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": _with_files(context.cluster, files)}],
        "users": [{"name": "only", "user": _with_files(await credentials(context), files)}],
    }
    await config.load_kube_config_from_dict(document, "only", settings)


def _with_files(entry: Json, files: ExitStack) -> Json:
    """Return the entry with its inline certificates moved to files that are deleted with `files`.

    The library would write them too, but it leaves a private key on disk unless the process exits normally.
    """
    entry = dict(entry)
    for field in ("certificate-authority", "client-certificate", "client-key"):
        if data := entry.pop(f"{field}-data", None):
            file = files.enter_context(tempfile.NamedTemporaryFile(buffering=0))  # noqa: SIM115
            file.write(base64.b64decode(data))
            entry[field] = file.name
    return entry


def _in_pod() -> bool:
    address = os.environ.get("KUBERNETES_SERVICE_HOST") and os.environ.get("KUBERNETES_SERVICE_PORT")
    return bool(address) and (SERVICE_ACCOUNT / "token").is_file()


def _pod_namespace() -> str:
    file = SERVICE_ACCOUNT / "namespace"
    return os.environ.get("POD_NAMESPACE") or (file.read_text().strip() if file.is_file() else "")
