"""Makes, shares and renews the certificate. Every replica runs this, and none leads.

When the Secret is empty or its certificate is due, a replica writes a new one. It publishes the new and the
previous certificate as the caBundle. It serves the new one once the API servers have had time to hear of it.

Each write carries the resourceVersion that it was based on, so of two replicas one wins and the other reads
again. The configuration is read before the Secret: a bundle made from a stale Secret then cannot be written.
"""

import asyncio
import base64
import logging
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from huddle_operator import clock
from huddle_operator.errors import HuddleError
from huddle_operator.kube.client import ApiError, Kube, pause
from huddle_operator.kube.resources import Resource
from huddle_operator.kube.watch import Watch
from huddle_operator.raw import Json
from huddle_operator.webhook.certificate import Identity, from_secret, issue

log = logging.getLogger(__name__)

SECRETS = Resource("", "v1", "secrets", "Secret")
CONFIGURATIONS = Resource(
    "admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations", "MutatingWebhookConfiguration"
)
#: The name of the Secret and of the configuration. The role grants access to these alone.
NAME = "huddle-webhook"
#: How long a new certificate is trusted before it replaces one that still works.
SETTLE = timedelta(minutes=1)
_CHECK_SECONDS = 60


class Keeper:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.serving: Identity | None = None
        self.ready = asyncio.Event()
        self._kube, self._namespace = kube, namespace
        self._changed = asyncio.Event()
        only = f"metadata.name={NAME}"
        self.watches = (
            Watch(kube, SECRETS, self._wake, self._wake, namespace=namespace, fieldSelector=only),
            Watch(kube, CONFIGURATIONS, self._wake, self._wake, fieldSelector=only),
        )

    async def run(self) -> None:
        failures = 0
        while True:
            self._changed.clear()
            try:
                await self.reconcile()
                failures, wait = 0, float(_CHECK_SECONDS)
            except HuddleError as error:
                if not (isinstance(error, ApiError) and error.status == 409):  # another replica was first
                    log.warning("cannot keep the certificate: %s", error)
                failures, wait = failures + 1, pause(failures)
            await clock.wait(self._changed, wait)

    async def reconcile(self) -> None:
        configuration = await self._read(CONFIGURATIONS, None)
        secret = await self._read(SECRETS, self._namespace)
        hosts, now = _hosts(configuration), datetime.fromtimestamp(clock.now(), UTC)
        identity = from_secret(secret)
        if identity is None or identity.is_due(hosts, now):
            identity = issue(hosts, now, replaces=identity or self.serving)
            await self._kube.update(SECRETS, secret | {"data": identity.secret_data()})
            log.info(
                "issued a certificate for %s until %s", ", ".join(sorted(hosts)), identity.expires.date()
            )
        await self._publish(configuration, identity)
        old = self.serving
        can_wait = old is not None and old.pem in identity.bundle and old.works(hosts, now)
        if old != identity and not (can_wait and now - identity.issued < SETTLE):
            self._serve(identity)

    def _wake(self, _: Json) -> None:
        self._changed.set()

    async def _read(self, resource: Resource, namespace: str | None) -> Json:
        if obj := await self._kube.get(resource, namespace, NAME):
            return obj
        raise HuddleError(f"there is no {resource.kind} {NAME}; apply manifests/webhook")

    async def _publish(self, configuration: Json, identity: Identity) -> None:
        bundle = base64.b64encode(identity.bundle).decode()
        clients = [webhook["clientConfig"] for webhook in configuration["webhooks"]]
        if any(client.get("caBundle") != bundle for client in clients):
            for client in clients:
                client["caBundle"] = bundle
            await self._kube.update(CONFIGURATIONS, configuration)

    def _serve(self, identity: Identity) -> None:
        """Present this certificate to new connections. Open connections keep the old one."""
        with tempfile.NamedTemporaryFile() as file:  # ssl loads a key from nowhere else
            file.write(identity.key_pem + b"\n" + identity.pem)
            file.flush()
            self.context.load_cert_chain(file.name)
        self.serving = identity
        self.ready.set()


def _hosts(configuration: Json) -> set[str]:
    """Return the host names by which the API server calls the webhook."""
    hosts = set()
    for webhook in configuration.get("webhooks") or ():
        client = webhook["clientConfig"]
        if service := client.get("service"):
            hosts.add(f"{service['name']}.{service['namespace']}.svc")
        else:
            hosts.add(str(urlsplit(client["url"]).hostname))
    if not hosts:
        raise HuddleError(f"the {CONFIGURATIONS.kind} {NAME} lists no webhook; apply manifests/webhook")
    return hosts
