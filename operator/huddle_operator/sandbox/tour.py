"""The story that `huddle demo` tells. All that it shows is read back from the API server.

b1-r1  # # . .      b2-r1  # . . .      # busy: ten nodes are free,
b1-r2  . # . #      b2-r2  . . # .        but no rack is
"""

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from huddle_operator.api import names
from huddle_operator.api.gang import Gang, GangStatus
from huddle_operator.kube.resources import GANGS, JOBS, NODES, PODS
from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads.job import INDEX
from huddle_operator.sandbox import nodes, workloads
from huddle_operator.sandbox.drawing import draw
from huddle_operator.sandbox.start import Sandbox

_NAMESPACE = "default"
_SHAPE = (2, 2, 4)
_BUSY = ("b1-r1-n1", "b1-r1-n2", "b1-r2-n2", "b1-r2-n4", "b2-r1-n1", "b2-r2-n3")
_FINISHING = "b2-r2-n3"
_STYLES = {"train": "bold cyan", "tune": "bold magenta"}


class Tour:
    def __init__(self, sandbox: Sandbox, console: Console) -> None:
        self._sandbox, self._console = sandbox, console
        self._operator = sandbox.spawn_operator()

    async def run(self) -> None:
        others = [_namespaced(workloads.pod(f"other-{name}", nodeName=name)) for name in _BUSY]
        await self._sandbox.create_all(NODES, nodes.tree(*_SHAPE))
        await self._sandbox.create_all(PODS, others)
        await self._operator.ready()
        self._say("1. A real control plane with 16 simulated nodes of 8 GPUs. Six are busy.")
        await self._draw()

        self._say("2. The Job `train` needs 4 nodes in one rack. Ten are free, but no rack is.")
        await self._submit("train", 4, {names.REQUIRED_LEVEL: "rack"})
        await self._report("train", "Waiting")

        self._say(f"3. The pod on {_FINISHING} finishes. Huddle places `train`, ranks in network order.")
        await self._sandbox.kubelet.finish(_NAMESPACE, f"other-{_FINISHING}")
        await self._report("train", "Bound")
        await self._draw()

        self._say("4. The Job `tune` needs 4 nodes, anywhere. It gets the fewest blocks and racks.")
        await self._submit("tune", 4, {})
        await self._report("tune", "Bound")
        await self._draw()

        self._say("$ kubectl get gangs")
        self._console.print(await self._sandbox.kubectl("get", "gangs"), soft_wrap=True)
        self._console.print("To try your own jobs, run `huddle sandbox`.")

    async def _submit(self, name: str, size: int, annotations: dict[str, str]) -> None:
        await self._sandbox.kube.create(JOBS, _namespaced(workloads.job(name, size, annotations=annotations)))

    async def _report(self, name: str, phase: str) -> None:
        """Wait until the Job's gang is in that phase, and print its reason or its placement."""
        status = GangStatus()

        async def reached() -> bool:
            nonlocal status
            for gang in map(Gang.parse, await self._sandbox.kube.items(GANGS, _NAMESPACE)):
                if gang.spec.workload.name == name:
                    status = gang.status
            return status.phase == phase

        await self._operator.until(reached, failing=f"did not report the gang {name} as {phase}")
        if phase == "Waiting":
            line = Text.assemble((f"Waiting ({status.reason})", "yellow"), f": {status.message}")
        else:
            proof = ", proven optimal" if status.optimal else ""
            line = Text.assemble((phase, "green"), f": {status.pods} pods in {status.spread_summary}{proof}")
        self._console.print(Padding.indent(line, 3))

    async def _draw(self) -> None:
        occupants = {}
        live = "spec.nodeName!=,status.phase!=Succeeded"
        for pod in await self._sandbox.kube.items(PODS, _NAMESPACE, fieldSelector=live):
            job, rank = (
                dig(pod, "metadata", "labels", "job-name"),
                dig(pod, "metadata", "annotations", INDEX),
            )
            cell = Text(f"{job}-{rank}", _STYLES[job]) if job else Text("busy", "dim")
            occupants[pod["spec"]["nodeName"]] = cell
        self._console.print(Padding.indent(draw(nodes.tree_names(*_SHAPE), occupants), 3))

    def _say(self, text: str) -> None:
        self._console.print(f"\n{text}", style="bold")


def _namespaced(obj: Json) -> Json:
    return {**obj, "metadata": {**obj["metadata"], "namespace": _NAMESPACE}}
