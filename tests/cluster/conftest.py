"""One sandbox for the whole run, emptied after each test. See `harness` for what a test can do with it."""

from collections.abc import AsyncIterator

import pytest

from huddle_operator.sandbox import Sandbox, open_sandbox
from huddle_operator.sandbox.operator_process import Operator
from tests.cluster.harness import Cluster, SharedOperator


@pytest.fixture(scope="session")
async def sandbox() -> AsyncIterator[Sandbox]:
    async with open_sandbox() as running:
        yield running


@pytest.fixture(scope="session")
def shared_operator(sandbox: Sandbox) -> SharedOperator:
    return SharedOperator(sandbox)


@pytest.fixture
async def cluster(
    sandbox: Sandbox, shared_operator: SharedOperator, request: pytest.FixtureRequest
) -> AsyncIterator[Cluster]:
    """An empty cluster and a fresh namespace. No operator runs unless the test also asks for `operator`."""
    if "operator" not in request.fixturenames:
        await shared_operator.stop()
    cluster = Cluster(sandbox, shared_operator)
    cluster.namespace = await cluster.add_namespace()
    yield cluster
    await cluster.wipe()


@pytest.fixture
async def operator(cluster: Cluster, shared_operator: SharedOperator) -> AsyncIterator[Operator]:
    """A ready operator with default flags, kept between tests. To harm one, use `cluster.start_operator`."""
    running = await shared_operator.start()
    before = len(running.logs())
    yield running
    print(running.logs()[before:])  # pytest shows it if the test failed
    if shared_operator.process is running and running.returncode is not None:
        raise running.failure(f"exited with status {running.returncode}")
