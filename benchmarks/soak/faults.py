"""The soak's faults. Each function does one kind of harm, and undoes what would not heal by itself.

Faults overlap. The exception is an upheaval, which slows or stops all placement: one runs at a time.
"""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from random import Random
from typing import NamedTuple

from benchmarks.soak.invariants import INVARIANTS
from benchmarks.soak.stage import LABEL, TICK, Stage, ViolationError
from huddle_operator.kube.resources import NAMESPACES, NODES, PODS
from huddle_operator.raw import Json, dig
from huddle_operator.sandbox.nodes import node, position
from huddle_operator.sandbox.operator_process import Operator
from huddle_operator.sandbox.start import SERVICE_ACCOUNTS
from huddle_operator.sandbox.workloads import pod
from tests.cluster.audit import pinned_to
from tests.cluster.proxy import EVICTION, PIN, RECORD

Harm = Callable[[Stage, Random], Awaitable[None]]
_WATCHES = r"WATCH .*/(pods|nodes|jobs|gangs)$"
_SWITCH = r"PATCH .*/(jobs|jobsets)/[^/]+$"
_IDLE_BACKLOG_SECONDS = 90.0  # covers a start on a busy machine, and then a change of leader
_numbers = itertools.count()


class Fault(NamedTuple):
    harm: Harm
    upheaval: bool


#: How often each fault comes in one round of them all.
FAULTS: dict[Fault, int] = {}


def fault(times: int, *, upheaval: bool = False) -> Callable[[Harm], Harm]:
    def register(harm: Harm) -> Harm:
        FAULTS[Fault(harm, upheaval)] = times
        return harm

    return register


# Processes


@fault(times=1, upheaval=True)
async def api_server_restarted(stage: Stage, chance: Random) -> None:
    with stage.replicas.cut_off():
        await stage.sandbox.restart_api_server()


@fault(times=2, upheaval=True)
async def leader_frozen(stage: Stage, chance: Random) -> None:
    leader = await _mid_commit(stage, chance, Operator.freeze)
    await asyncio.sleep(stage.replicas.lease_seconds + 4)  # its successor is at work by then
    leader.thaw()


@fault(times=3, upheaval=True)
async def leader_killed(stage: Stage, chance: Random) -> None:
    await _mid_commit(stage, chance, Operator.kill)


@fault(times=2, upheaval=True)
async def leader_terminated(stage: Stage, chance: Random) -> None:
    leader = await stage.replicas.leader()
    stage.replicas.harmed.add(leader)
    await leader.stop()


@fault(times=4, upheaval=True)
async def leader_killed_mid_stop(stage: Stage, chance: Random) -> None:
    """The leader dies at a dry run, a suspension or a resumption."""
    await _mid_commit(stage, chance, Operator.kill, (_SWITCH,), seconds=10)


@fault(times=2, upheaval=True)
async def leader_killed_mid_restart(stage: Stage, chance: Random) -> None:
    """The leader dies while it keeps room from a rival for a gang that has no pods."""
    leader = await stage.replicas.leader()
    await _soon(10, lambda: any(not stage.bound(owner) for owner in stage.kept_from.values()))
    stage.replicas.harmed.add(leader)
    leader.kill()


async def _mid_commit(
    stage: Stage,
    chance: Random,
    harm: Callable[[Operator], object],
    writes: Sequence[str] = (RECORD, PIN),
    seconds: float = 2,
) -> Operator:
    """Harms the leader while one of these writes is under way, if one comes in time. Returns the leader."""
    leader = await stage.replicas.leader()
    hold = chance.choice((stage.proxy.hold, stage.proxy.hold_reply))
    held = hold(chance.choice(writes), after=chance.randrange(3))
    await _soon(seconds, lambda: held.hits)
    stage.replicas.harmed.add(leader)
    harm(leader)
    held.lift()
    return leader


async def _soon(seconds: float, test: Callable[[], object]) -> None:
    """Waits until the test passes, for at most that long."""
    deadline = time.monotonic() + seconds
    while not test() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)


# The load


@fault(times=4, upheaval=True)
async def lull(stage: Stage, chance: Random) -> None:
    """The stream stops with gangs waiting. No new event then covers for one that the leader has missed."""
    await stage.replicas.leader()
    await asyncio.sleep(2)  # lets the stream move on from the last upheaval
    stage.flowing.clear()
    await asyncio.sleep(1)
    for each in INVARIANTS:
        if each.in_lull:
            await each.settle(stage)
    stage.flowing.set()


@fault(times=1, upheaval=True)
async def backlog(stage: Stage, chance: Random) -> None:
    await _drain(stage, await _pile_up(stage, stage.backlog // 4))


@fault(times=1, upheaval=True)
async def backlog_from_an_outage(stage: Stage, chance: Random) -> None:
    async with stage.replicas.down():
        namespace = await _pile_up(stage, stage.backlog)
    await _drain(stage, namespace)


async def _pile_up(stage: Stage, count: int) -> str:
    """Creates gangs of one small pod in a new namespace, and returns its name."""
    namespace = f"backlog-{next(_numbers)}"
    await stage.create(NAMESPACES, {"metadata": {"name": namespace}})
    while not await stage.kube.get(SERVICE_ACCOUNTS, namespace, "default"):
        await asyncio.sleep(TICK)
    small = {"gpus": 0, "resources": {"cpu": "100m"}, "labels": {LABEL: namespace}}
    pods = (_within(namespace, pod(f"{namespace}-{index}", **small)) for index in range(count))
    await stage.sandbox.create_all(PODS, pods)
    return namespace


async def _drain(stage: Stage, namespace: str) -> None:
    """Waits until the backlog is released, and deletes it. Raises if it stops shrinking."""
    left, deadline = -1, 0.0
    while left and (left < 0 or time.monotonic() < deadline):
        await asyncio.sleep(1)
        if (gated := sum(not pinned_to(each) for each in stage.pods(namespace))) != left:
            left, deadline = gated, time.monotonic() + _IDLE_BACKLOG_SECONDS
    await stage.kube.request("DELETE", PODS.path(namespace), {"gracePeriodSeconds": 0})
    if left:
        raise ViolationError(f"{left} small gangs of {namespace} were never released")


# The connection to the API server


@fault(times=22)
async def writes_refused(stage: Stage, chance: Random) -> None:
    pattern = chance.choice((RECORD, PIN, f"{PIN}|{EVICTION}", _SWITCH))
    status = chance.choice((409, 429, 500, 503))
    stage.proxy.refuse(pattern, status, times=chance.randint(1, 20))


@fault(times=12)
async def replies_lost(stage: Stage, chance: Random) -> None:
    stage.proxy.lose_reply(chance.choice((RECORD, PIN, _SWITCH)), times=chance.randint(1, 10))


@fault(times=4)
async def watches_silenced(stage: Stage, chance: Random) -> None:
    stage.proxy.silence(_WATCHES)


@fault(times=8)
async def watches_expired(stage: Stage, chance: Random) -> None:
    stage.proxy.silence(_WATCHES)
    await asyncio.sleep(0.5)
    stage.proxy.expire(_WATCHES)


@fault(times=4, upheaval=True)  # a token cannot be had from a server that is down
async def token_rotated(stage: Stage, chance: Random) -> None:
    await stage.proxy.rotate_token()


# Nodes and pods


@fault(times=12)
async def stranger_took_nodes(stage: Stage, chance: Random) -> None:
    """Pods that bypass the scheduler land on idle nodes, while the pins to them are on their way."""
    pins = stage.proxy.hold(PIN)
    await asyncio.sleep(0.5)
    idle = sorted(set(stage.nodes) - set(map(pinned_to, stage.audit.pods.values())))
    chosen = chance.sample(idle, min(len(idle), 3))
    strangers = [_within("default", pod(f"stranger-{next(_numbers)}", nodeName=name)) for name in chosen]
    for each in strangers:
        await stage.create(PODS, each)
    pins.lift()
    await asyncio.sleep(7)  # past the bind deadline
    for each in strangers:
        await stage.kube.delete(PODS, "default", each["metadata"]["name"])


@fault(times=6)
async def node_cordoned(stage: Stage, chance: Random) -> None:
    name = stage.nodes.pop(chance.randrange(len(stage.nodes)))
    await stage.kube.patch(NODES, None, name, {"spec": {"unschedulable": True}})
    await asyncio.sleep(4)
    await stage.kube.patch(NODES, None, name, {"spec": {"unschedulable": False}})
    stage.nodes.append(name)


@fault(times=6)
async def node_deleted(stage: Stage, chance: Random) -> None:
    name = stage.nodes.pop(chance.randrange(len(stage.nodes)))
    await stage.kube.delete(NODES, None, name)
    for each in [each for each in stage.audit.pods.values() if each["spec"].get("nodeName") == name]:
        await _delete(stage, each)  # as the pod garbage collector does, a minute later
    await asyncio.sleep(4)
    await stage.create(NODES, node(name, position(name)))
    stage.nodes.append(name)


@fault(times=12)
async def pod_deleted(stage: Stage, chance: Random) -> None:
    pods = stage.audit.pods.values()
    if chosen := [each for each in pods if not each["metadata"]["namespace"].startswith("backlog-")]:
        await _delete(stage, chance.choice(chosen))


async def _delete(stage: Stage, obj: Json) -> None:
    meta = obj["metadata"]
    stage.bereaved.add(dig(meta, "labels", LABEL))
    await stage.kube.delete(PODS, meta["namespace"], meta["name"], gracePeriodSeconds=0)


def _within(namespace: str, obj: Json) -> Json:
    return obj | {"metadata": obj["metadata"] | {"namespace": namespace}}
