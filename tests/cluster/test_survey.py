"""The watches of `huddle ui` and `huddle record`, which look for kinds that they could not watch at first."""

import asyncio

from huddle_operator.control.sources import POD, Source
from huddle_operator.kube.client import connect
from huddle_operator.kube.survey import Survey
from huddle_operator.kube.watch import Watch
from huddle_operator.read.workloads.base import ResourceKind
from tests.cluster.harness import Cluster
from tests.cluster.proxy import open_proxy

#: A kind that the operator may read, as the proxy uses its account.
LATE = Source(ResourceKind("kubeflow.org", "PaddleJob", "paddlejobs"))


class Names(Survey[Source]):
    def __init__(self, kube, tasks):
        super().__init__(kube, tasks, [POD], 0.1)
        self.seen, self.refusals = set(), set()

    async def wanted(self):
        return [Source(POD), LATE]

    def new_watch(self, source, resource):
        return Watch(self._kube, resource, lambda obj: self.seen.add(obj["metadata"]["name"]), lambda _: None)

    def refused(self, source, error):
        self.refusals.add(source)


async def test_a_kind_is_watched_once_it_is_installed_and_may_be_read(cluster: Cluster) -> None:
    async with (
        open_proxy(cluster.sandbox) as proxy,
        connect(proxy.kubeconfig) as kube,
        asyncio.TaskGroup() as tasks,
    ):
        survey, forbidden = Names(kube, tasks), proxy.refuse("GET .*/paddlejobs", 403)
        await survey.start()
        await cluster.until(lambda: survey.is_listed, "the list of pods")
        assert not survey.refusals

        kind = await cluster.add_crd("kubeflow.org/v1", "PaddleJob")
        await cluster.create({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": "one"}})
        await cluster.until(lambda: survey.refusals == {LATE}, "a refusal")
        assert survey.is_listed and LATE not in survey.watches

        forbidden.lift()
        await cluster.until(lambda: "one" in survey.seen, "the object")
        survey.stop()
