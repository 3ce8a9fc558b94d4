"""A double for the kubelet of every node. It runs no container: it only reports what a kubelet would.

    bound -> admitted -> Running -> Succeeded or Failed (after `run-seconds`, or by `finish`)
               |            `----> being deleted -> Failed -> gone
               `-> Failed

Each node's pods are handled one at a time, in the order of their events, and nodes side by side. A write
names the version that it answers, so a stale one is refused and the newer event decides.
"""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace

from huddle_operator.kube.client import ApiError, Kube
from huddle_operator.kube.resources import PODS
from huddle_operator.kube.watch import Watch
from huddle_operator.raw import Json, describe, dig
from huddle_operator.sandbox import pod_status

log = logging.getLogger(__name__)

RUN_SECONDS = "sandbox.huddle.dev/run-seconds"
EXIT_CODE = "sandbox.huddle.dev/exit-code"
_KILLED = 143
_WORKERS = 16

#: Sees each bound pod once, before it runs. Returns None to admit it, or why it must fail.
Admission = Callable[[Json], Awaitable[str | None]]


class Kubelet:
    def __init__(self, kube: Kube) -> None:
        self.admissions: list[Admission] = []
        self._kube = replace(kube, attempts=None)
        self._due: defaultdict[str, dict[str, Json]] = defaultdict(dict)  # pods to act on, by node and UID
        self._woken: asyncio.Queue[str] = asyncio.Queue()
        self._busy: set[str] = set()
        self._paused: set[str] = set()
        self._verdicts: dict[str, str | None] = {}  # of admission, by UID
        self._ends: dict[str, float] = {}  # on the loop's clock, by UID
        self._timers: dict[str, asyncio.TimerHandle] = {}

    async def run(self) -> None:
        watch = Watch(self._kube, PODS, self._changed, self._deleted, fieldSelector="spec.nodeName!=")
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_WORKERS):
                tasks.create_task(self._work())
            await watch.run()

    def pause(self, node: str) -> None:
        """Until resumed, the node's pods do not start, finish by themselves or finish deleting."""
        self._paused.add(node)

    def resume(self, node: str) -> None:
        self._paused.discard(node)
        self._woken.put_nowait(node)

    def reset(self) -> None:
        """Resumes every node and drops the admission hooks."""
        self.admissions.clear()
        for node in list(self._paused):
            self.resume(node)

    async def finish(self, namespace: str, name: str, exit_code: int = 0) -> None:
        """Ends a pod now: Succeeded, or Failed with any other exit code."""
        pod = await self._kube.request("GET", PODS.path(namespace, name))
        await self._report(pod, pod_status.finished(pod, exit_code), check="uid")

    def _changed(self, pod: Json) -> None:
        self._due[pod["spec"]["nodeName"]][pod["metadata"]["uid"]] = pod
        self._woken.put_nowait(pod["spec"]["nodeName"])

    def _deleted(self, pod: Json) -> None:
        uid = pod["metadata"]["uid"]
        self._due.get(dig(pod, "spec", "nodeName"), {}).pop(uid, None)
        self._verdicts.pop(uid, None)
        self._ends.pop(uid, None)
        self._cancel_timer(uid)

    async def _work(self) -> None:
        while True:
            node = await self._woken.get()
            if node in self._busy:
                continue
            self._busy.add(node)
            due = self._due[node]
            while due and node not in self._paused:
                pod = due.pop(next(iter(due)))
                try:
                    await self._advance(pod)
                except ApiError as error:
                    if error.status not in (404, 409):
                        log.warning("the simulated kubelet cannot update %s: %s", describe(pod), error)
            self._busy.discard(node)

    async def _advance(self, pod: Json) -> None:
        meta, phase = pod["metadata"], pod["status"]["phase"]
        self._cancel_timer(meta["uid"])
        if phase in ("Succeeded", "Failed"):
            if meta.get("deletionGracePeriodSeconds"):
                only = {"uid": meta["uid"]}
                await self._kube.delete(
                    PODS, meta["namespace"], meta["name"], gracePeriodSeconds=0, preconditions=only
                )
        elif "deletionTimestamp" in meta:
            await self._report(pod, pod_status.finished(pod, _KILLED))
        elif phase == "Pending":
            refusal = await self._admit(pod)
            await self._report(pod, pod_status.rejected(refusal) if refusal else pod_status.running(pod))
        elif dig(meta, "annotations", RUN_SECONDS) is not None:
            await self._count_down(pod)

    async def _admit(self, pod: Json) -> str | None:
        uid = pod["metadata"]["uid"]
        if uid not in self._verdicts:
            refusal = None
            try:
                for admission in self.admissions:
                    refusal = refusal or await admission(pod)
            except Exception as error:  # a broken plugin fails its pod, not the kubelet
                log.exception("admission of %s failed", describe(pod))
                refusal = repr(error)
            self._verdicts[uid] = refusal
        return self._verdicts.get(uid)

    async def _count_down(self, pod: Json) -> None:
        uid, annotations = pod["metadata"]["uid"], pod["metadata"]["annotations"]
        try:
            seconds, exit_code = float(annotations[RUN_SECONDS]), int(annotations.get(EXIT_CODE, "0"))
        except ValueError:
            seconds, exit_code = math.nan, 0
        if not (0 <= seconds < math.inf and 0 <= exit_code <= 255):
            message = f"{RUN_SECONDS} must be a number of seconds, and {EXIT_CODE} from 0 to 255"
            await self._report(pod, pod_status.finished(pod, 1) | {"message": message})
            return
        loop = asyncio.get_running_loop()
        end = self._ends.setdefault(uid, loop.time() + seconds)
        if loop.time() >= end:
            await self._report(pod, pod_status.finished(pod, exit_code))
        else:
            self._timers[uid] = loop.call_at(end, self._time_up, pod)

    def _time_up(self, pod: Json) -> None:
        self._due[pod["spec"]["nodeName"]].setdefault(pod["metadata"]["uid"], pod)
        self._woken.put_nowait(pod["spec"]["nodeName"])

    def _cancel_timer(self, uid: str) -> None:
        if timer := self._timers.pop(uid, None):
            timer.cancel()

    async def _report(self, pod: Json, status: Json, check: str = "resourceVersion") -> None:
        meta = pod["metadata"]
        await self._kube.request(
            "PATCH",
            PODS.path(meta["namespace"], meta["name"], "status"),
            {"metadata": {check: meta[check]}, "status": status},
            content_type="application/strategic-merge-patch+json",
        )
