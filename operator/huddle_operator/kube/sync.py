"""Joins kopf's stream of gated pods to the plain watch of pods.

kopf does not say when its list is complete, and it reports no deletion that happened while it was disconnected.
So kopf supplies the gated pods, and the plain watch decides which pods exist and which are still gated. Every
release, binding and deletion comes from that one ordered stream, so a pod is never lost between the two.
"""

import asyncio
from collections.abc import Callable

from huddle_operator import clock
from huddle_operator.raw import Json


class PodSync:
    """Passes each pod to `on_change` from one stream: a gated pod from kopf, and any other from the watch."""

    def __init__(
        self,
        is_gated: Callable[[Json], bool],
        on_change: Callable[[Json], None],
        on_delete: Callable[[Json], None],
        on_complete: Callable[[], None],
    ) -> None:
        """`is_gated` must never become true again for a pod. `on_complete` is called when `complete` does."""
        self._is_gated, self._on_complete = is_gated, on_complete
        self._on_change, self._on_delete = on_change, on_delete
        self.caught_up = asyncio.Event()  # set while kopf has sent every gated pod that the watch has seen
        self.caught_up.set()
        self._version = 0  # the watch has reported everything up to this resourceVersion
        self._gated: set[str] = set()  # the UIDs that the watch last saw gated
        self._awaited: dict[str, float] = {}  # those that kopf has not sent yet, and since when, oldest first
        self._awaited_since_list: set[str] = set()
        self._early: dict[str, Json] = {}  # what kopf has sent ahead of the watch

    @property
    def complete(self) -> bool:
        """Whether kopf has sent every gated pod of the watch's last list."""
        return not self._awaited_since_list

    def lag(self) -> float:
        """Return how many seconds the longest-awaited pod has waited for kopf."""
        since = next(iter(self._awaited.values()), None)
        return 0.0 if since is None else clock.elapsed() - since

    def from_kopf(self, pod: Json) -> None:
        """Take a pod that kopf has listed, or seen added or changed."""
        uid = pod["metadata"]["uid"]
        if not self._is_gated(pod):
            return
        if uid in self._gated:
            self._stop_awaiting(uid)
            self._on_change(pod)
        elif _version_of(pod) > self._version:
            # It waits for the watch, or a replacement could be seen before the end of the pod that it replaces.
            self._early[uid] = pod

    def changed(self, pod: Json) -> None:
        """Take a pod that the watch has listed, or seen added or changed."""
        uid = pod["metadata"]["uid"]
        if not self._is_gated(pod):
            self._forget(uid)
            self._on_change(pod)
        elif uid not in self._gated:
            self._gated.add(uid)
            self._awaited[uid] = clock.elapsed()
            self.caught_up.clear()
            if early := self._early.pop(uid, None):
                self.from_kopf(early)

    def deleted(self, pod: Json) -> None:
        """Take a pod that the watch has found to be gone."""
        self._forget(pod["metadata"]["uid"])
        self._on_delete(pod)

    def reached(self, version: str, listed: bool) -> None:
        """Note that the watch has reported everything up to that version. `listed` says that a list just ended."""
        self._version = int(version)
        if listed:
            self._awaited_since_list = set(self._awaited)
        if self._early:  # the watch has passed these without finding them gated
            self._early = {uid: pod for uid, pod in self._early.items() if _version_of(pod) > self._version}

    def _forget(self, uid: str) -> None:
        self._gated.discard(uid)
        self._early.pop(uid, None)
        self._stop_awaiting(uid)

    def _stop_awaiting(self, uid: str) -> None:
        self._awaited.pop(uid, None)
        if not self._awaited:
            self.caught_up.set()
        if uid in self._awaited_since_list:
            self._awaited_since_list.remove(uid)
            if self.complete:
                self._on_complete()


def _version_of(pod: Json) -> int:
    return int(pod["metadata"]["resourceVersion"])
