"""Keeps the history in a ConfigMap of Huddle's own namespace, so that the next leader starts with it."""

import asyncio
import logging

from huddle_operator import clock
from huddle_operator.api import names
from huddle_operator.cache.history import KEY, NAME, pack, unpack
from huddle_operator.control.leader import Leader
from huddle_operator.errors import InputError
from huddle_operator.kube.client import ApiError
from huddle_operator.kube.resources import CONFIG_MAPS

log = logging.getLogger(__name__)

#: Runs are saved at most this often, in seconds. A move is saved at once, as `maxMovesPerHour` counts it.
_INTERVAL = 60.0


class HistoryStore:
    def __init__(self, leader: Leader) -> None:
        self._kube, self._learner = leader.kube, leader.cache.learner
        self._changed, self._urgent = asyncio.Event(), asyncio.Event()

    async def load(self) -> None:
        """Replace what this replica has learnt as a standby with what the last leader saved, if it saved any."""
        try:
            if found := await self._kube.get(CONFIG_MAPS, names.SYSTEM_NAMESPACE, NAME):
                self._learner.history = await asyncio.to_thread(unpack, found)
        except (ApiError, InputError) as error:
            log.warning("starting with no history of past gangs: %s", error)
        self._learner.on_change = self._note

    def _note(self, urgent: bool) -> None:
        self._changed.set()
        if urgent:
            self._urgent.set()

    async def run(self) -> None:
        while await self._changed.wait():
            self._changed.clear()
            self._urgent.clear()
            try:
                await self._save()
            except ApiError as error:
                log.warning("cannot save the history of past gangs: %s", error)
                self._changed.set()
            await clock.wait(self._urgent, _INTERVAL)

    async def _save(self) -> None:
        """A server-side apply creates the object too, and unlike a POST it can be allowed for one name only."""
        config_map = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": NAME, "labels": {"app.kubernetes.io/name": "huddle"}},
            "data": {KEY: await asyncio.to_thread(pack, self._learner.history)},
        }
        await self._kube.request(
            "PATCH",
            CONFIG_MAPS.path(names.SYSTEM_NAMESPACE, NAME),
            config_map,
            params={"fieldManager": "huddle", "force": "true"},
            content_type="application/apply-patch+yaml",
        )
