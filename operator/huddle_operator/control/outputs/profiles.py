"""Warns of a pod that asked for a network profile and runs without it. A gated one waits instead."""

import asyncio

from huddle_operator.control.outputs import events
from huddle_operator.gangs.membership import lacks_profile, profile_problem
from huddle_operator.kube.client import Kube
from huddle_operator.raw import Json
from huddle_operator.read.pods import Scope


class ProfileWarnings:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._seen: set[str] = set()
        self._pending: dict[str, Json] = {}  # a standby keeps these until it leads, or the pod goes
        self._more = asyncio.Event()

    def observe(self, pod: Json, deleted: bool) -> None:
        uid, annotations = pod["metadata"]["uid"], pod["metadata"].get("annotations") or {}
        if deleted:
            self._seen.discard(uid)
            self._pending.pop(uid, None)
        elif uid not in self._seen and lacks_profile(annotations) and not self._scope.gates_of(pod):
            self._seen.add(uid)
            self._pending[uid] = {key: pod[key] for key in ("apiVersion", "kind", "metadata")}
            self._more.set()

    async def run(self, kube: Kube) -> None:
        while await self._more.wait():
            self._more.clear()
            while self._pending:
                _, pod = self._pending.popitem()
                message = f"The pod {profile_problem(pod['metadata']['annotations'])}"
                await events.post(kube, pod, "profile", "NetworkProfileMissing", message, warning=True)
