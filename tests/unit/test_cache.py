"""A live ClusterCache over time: what it keeps, what it rebuilds, and when."""

import asyncio
import gc
import types

import pytest

from huddle_operator import clock
from huddle_operator.api import names
from huddle_operator.cache import cluster
from huddle_operator.cache.cluster import QUIET_SECONDS, ClusterCache
from huddle_operator.cache.evictable import Evictable, eviction_candidates
from huddle_operator.control.refresh import refresh
from huddle_operator.sandbox.nodes import node
from huddle_operator.sandbox.workloads import job, pod
from tests.unit.planning import with_meta


def job_and_pod(name, **options):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name, "controller": True}
    made = pod(f"{name}-0", labels={"batch.kubernetes.io/job-completion-index": "0"}, **options)
    return (
        with_meta(job(name, 1), namespace="ml", uid=name),
        with_meta(made, namespace="ml", uid=f"{name}-0", ownerReferences=[owner]),
    )


def running(name, **options):
    return job_and_pod(name, nodeName="n1", annotations={names.RELEASED_GATE: names.GATE}, **options)


def cache_with_node():
    cache = ClusterCache()
    cache.apply(node("n1"))
    cache.refresh(0)
    return cache


def reachable(root):
    """Count the objects that the root keeps alive, without classes, functions and modules."""
    seen, todo = set(), [root]
    while todo:
        obj = todo.pop()
        if id(obj) not in seen and not isinstance(obj, type | types.FunctionType | types.ModuleType):
            seen.add(id(obj))
            todo += [*gc.get_referents(obj), *(obj if isinstance(obj, dict) else ())]
    return len(seen)


@pytest.mark.parametrize("job_goes_first", [True, False])
def test_nothing_is_kept_of_gangs_that_have_gone(job_goes_first):
    cache = cache_with_node()

    def churn(numbers):
        for number in numbers:
            objects = (running if number % 2 else job_and_pod)(f"job{number}")
            for obj in objects:
                cache.apply(obj)
            (key,) = cache.refresh(0)
            cache.fail(key, ZeroDivisionError(), "testing", 0)
            for obj in objects if job_goes_first else objects[::-1]:
                cache.remove(obj)
                cache.refresh(0)
                cache.ledger.room(cache.cluster)
        return reachable(cache)

    assert churn(range(10)) + 10 > churn(range(10, 60))


def test_an_event_rebuilds_only_the_gangs_that_it_bears_on():
    cache = cache_with_node()
    cache.apply(node("n2"))
    objects = [*running("on-n1"), *job_and_pod("waiting"), *job_and_pod("other")]
    for obj in objects:
        cache.apply(obj)
    cache.refresh(0)

    def rebuilt(obj):
        cache.apply(obj)
        return {cache.gang_states[key].id.workload for key in cache.refresh(0)}

    assert rebuilt(node("n2", gpus=4)) == set()
    assert rebuilt(node("n1", gpus=4)) == {"on-n1"}
    assert rebuilt(with_meta(job("waiting", 2), namespace="ml", uid="waiting")) == {"waiting"}


def test_eviction_candidates_follow_the_cache_and_are_the_same_object_while_it_is_unchanged():
    cache = cache_with_node()
    evictable = Evictable(cache)

    def candidates():
        cache.refresh(0)
        list(evictable.update())
        return evictable.without(())

    low, stranger = (
        running("low"),
        with_meta(pod("stranger", nodeName="n1", priority=7), namespace="ml", uid="s"),
    )
    for obj in (*low, *job_and_pod("waiting"), stranger):
        cache.apply(obj)
    first = candidates()
    assert sorted(each.priority for each in first.values()) == [0, 7]
    assert candidates() is first

    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "spec": {"selector": {}}}
    cache.apply(
        budget | {"metadata": {"name": "all", "namespace": "ml"}, "status": {"disruptionsAllowed": 1}}
    )
    cache.remove(low[1])
    assert [each.disruptions for each in candidates().values()] == [{"ml/all": 1}]
    assert (candidates(), evictable.budgets) == eviction_candidates(cache)


class ManualClock(clock.Clock):
    time = 1000.0

    def now(self):
        return self.time


async def test_a_quiet_period_ends_by_the_clock():
    cache = cache_with_node()
    with clock.using(manual := ManualClock()):
        cache.apply(with_meta(pod("p", annotations={names.GANG: "g"}), namespace="ml", uid="p"), clock.now())
        await refresh(cache)
        assert not cache.queue
        assert cache.wake_at == manual.time + QUIET_SECONDS
        manual.time = cache.wake_at
        await refresh(cache)
        assert len(cache.queue) == 1


async def test_a_gang_that_cannot_be_built_keeps_its_room_and_is_retried_ever_later(monkeypatch, caplog):
    cache, pauses = cache_with_node(), []
    for obj in running("train"):
        cache.apply(obj)
    with clock.using(manual := ManualClock()):
        with monkeypatch.context() as patch:
            patch.setattr(cluster, "assemble", lambda *_: 1 / 0)
            for _ in range(4):
                await refresh(cache)
                pauses.append(cache.wake_at - manual.time)
                manual.time = cache.wake_at
        (state,) = cache.gang_states.values()
        assert state.not_ready.reason == "InternalError"
        assert [claim.id for claim in cache.room.load("n1").claims] == ["train-0"]
        assert pauses == [1, 2, 4, 8]
        assert caplog.text.count("ZeroDivisionError") == 4
        await refresh(cache)
        assert [state.not_ready for state in cache.gang_states.values()] == [None]


async def test_a_pod_that_goes_while_its_large_gang_is_built_on_a_thread_is_not_missed():
    cache, shared = cache_with_node(), {names.GANG: "g", names.GANG_SIZE: "400"}
    pods = [with_meta(pod(f"p{n}", annotations=shared), namespace="ml", uid=f"p{n}") for n in range(400)]
    for each in pods:
        cache.apply(each)
    building = asyncio.create_task(refresh(cache))
    while cache.stale:
        await asyncio.sleep(0)
    assert not cache.gang_states  # the loop runs, although the build has not ended
    cache.remove(pods[0])
    await building
    await refresh(cache)
    assert [state.not_ready.reason for state in cache.gang_states.values()] == ["AwaitingPods"]
