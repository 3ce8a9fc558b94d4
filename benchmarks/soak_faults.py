"""The soak's faults, and the two replicas that suffer them."""

import asyncio
import itertools
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace

from huddle_operator.kube.client import ApiError
from huddle_operator.kube.resources import NODES, PODS
from huddle_operator.raw import Json, dig
from huddle_operator.sandbox import Sandbox
from huddle_operator.sandbox.nodes import node, position
from huddle_operator.sandbox.operator_process import Operator
from huddle_operator.sandbox.workloads import pod
from tests.cluster.audit import Audit, pinned_to
from tests.cluster.proxy import EVICTION, PIN, RECORD, Proxy

GANG_LABEL = "soak-gang"
_LEASE_SECONDS = 12
_FLAGS = (f"--lease-seconds={_LEASE_SECONDS}", "--watch-seconds=6")
_WATCHES = r"WATCH .*/(pods|nodes|jobs|gangs)$"

Fault = Callable[[], Awaitable[None]]


class Chaos:
    """Faults may overlap, except those that stop a process."""

    def __init__(
        self, sandbox: Sandbox, proxy: Proxy, audit: Audit, nodes: list[Json], chance: random.Random
    ) -> None:
        self.injected: Counter[str] = Counter()
        self.crashes: list[str] = []
        self.bereaved: set[str] = set()
        self._sandbox, self._proxy, self._audit, self._chance = sandbox, proxy, audit, chance
        self._kube = replace(sandbox.kube, attempts=None)
        self._nodes = [each["metadata"]["name"] for each in nodes]
        self._replicas = [self._spawn(), self._spawn()]
        self._stopping, self._numbers = asyncio.Lock(), itertools.count()

    def schedule(self, count: int) -> list[Fault]:
        """Every hundred has the same mix."""
        mix: dict[Fault, int] = {
            self.api_server_restarted: 1,
            self.leader_frozen: 2,
            self.leader_killed: 3,
            self.leader_terminated: 2,
            self.writes_refused: 24,
            self.replies_lost: 12,
            self.watches_silenced: 4,
            self.watches_expired: 10,
            self.token_rotated: 6,
            self.stranger_took_nodes: 12,
            self.node_cordoned: 6,
            self.node_deleted: 6,
            self.pod_deleted: 12,
        }
        hundred = list(Counter(mix).elements())
        return [each for _ in range(0, count, 100) for each in self._chance.sample(hundred, 100)][:count]

    async def inject(self, fault: Fault) -> None:
        await fault()
        self.injected[fault.__name__.replace("_", " ")] += 1

    async def supervise(self) -> None:
        """Restarts a replica that has exited, as a kubelet would."""
        while True:
            await asyncio.sleep(0.1)
            for index, replica in enumerate(self._replicas):
                if replica.returncode is not None:
                    logs = replica.logs()
                    deposed = "lost the Lease" in logs or "a later leader" in logs
                    cut_off = "synced" not in logs and "Traceback" not in logs  # it started in an outage
                    if replica.returncode > 0 and not (deposed or cut_off):
                        self.crashes.append(f"the operator crashed:\n{replica.logs(5)}")
                    self._replicas[index] = self._spawn()

    def _spawn(self) -> Operator:
        return self._sandbox.spawn_operator(*_FLAGS, kubeconfig=self._proxy.kubeconfig)

    async def _leader(self) -> Operator:
        while True:
            for replica in self._replicas:
                if "\nhuddle_leader 1" in (await replica.get("/metrics"))[1]:
                    return replica
            await asyncio.sleep(0.1)

    async def _mid_commit(self, harm: Callable[[Operator], object]) -> Operator:
        """Harms the leader while one of its writes is under way, if one comes soon."""
        leader = await self._leader()
        hold = self._chance.choice((self._proxy.hold, self._proxy.hold_reply))
        fault = hold(self._chance.choice((RECORD, PIN)), after=self._chance.randrange(3))
        for _ in range(100):
            if fault.hits:
                break
            await asyncio.sleep(0.02)
        harm(leader)
        fault.lift()
        return leader

    async def api_server_restarted(self) -> None:
        async with self._stopping:
            await self._sandbox.restart_api_server()

    async def leader_frozen(self) -> None:
        async with self._stopping:
            leader = await self._mid_commit(Operator.freeze)
            await asyncio.sleep(_LEASE_SECONDS + 4)  # its successor is at work by then
            leader.thaw()

    async def leader_killed(self) -> None:
        async with self._stopping:
            await self._mid_commit(Operator.kill)

    async def leader_terminated(self) -> None:
        async with self._stopping:
            await (await self._leader()).stop()

    async def writes_refused(self) -> None:
        pattern, status = self._chance.choice((RECORD, PIN, f"{PIN}|{EVICTION}")), (409, 429, 500, 503)
        self._proxy.refuse(pattern, self._chance.choice(status), times=self._chance.randint(1, 20))

    async def replies_lost(self) -> None:
        self._proxy.lose_reply(self._chance.choice((RECORD, PIN)), times=self._chance.randint(1, 10))

    async def watches_silenced(self) -> None:
        self._proxy.silence(_WATCHES)

    async def watches_expired(self) -> None:
        self._proxy.silence(_WATCHES)
        await asyncio.sleep(0.5)
        self._proxy.expire(_WATCHES)

    async def token_rotated(self) -> None:
        async with self._stopping:  # a token cannot be had from a server that is down
            await self._proxy.rotate_token()

    async def stranger_took_nodes(self) -> None:
        """Pods that bypass the scheduler land on idle nodes, while the pins to them are on their way."""
        pins = self._proxy.hold(PIN)
        await asyncio.sleep(0.5)
        idle = sorted(set(self._nodes) - set(map(pinned_to, self._audit.pods.values())))
        chosen = self._chance.sample(idle, min(len(idle), 3))
        strangers = [pod(f"stranger-{next(self._numbers)}", nodeName=name) for name in chosen]
        for each in strangers:
            await self._create(PODS.path("default"), each)
        pins.lift()
        await asyncio.sleep(7)  # past the bind deadline
        for each in strangers:
            await self._kube.delete(PODS, "default", each["metadata"]["name"])

    async def node_cordoned(self) -> None:
        name = self._nodes.pop(self._chance.randrange(len(self._nodes)))
        await self._kube.patch(NODES, None, name, {"spec": {"unschedulable": True}})
        await asyncio.sleep(4)
        await self._kube.patch(NODES, None, name, {"spec": {"unschedulable": False}})
        self._nodes.append(name)

    async def node_deleted(self) -> None:
        name = self._nodes.pop(self._chance.randrange(len(self._nodes)))
        await self._kube.delete(NODES, None, name)
        for each in [each for each in self._audit.pods.values() if each["spec"].get("nodeName") == name]:
            await self._delete(each)  # as the pod garbage collector does, a minute later
        await asyncio.sleep(4)
        await self._create(NODES.path(), node(name, position(name)))
        self._nodes.append(name)

    async def pod_deleted(self) -> None:
        if pods := list(self._audit.pods.values()):
            await self._delete(self._chance.choice(pods))

    async def _delete(self, obj: Json) -> None:
        self.bereaved.add(dig(obj, "metadata", "labels", GANG_LABEL))
        await self._kube.delete(PODS, "default", obj["metadata"]["name"], gracePeriodSeconds=0)

    async def _create(self, path: str, obj: Json) -> None:
        try:
            await self._kube.request("POST", path, obj)
        except ApiError as error:
            if error.status != 409:  # else an unanswered try got through
                raise
