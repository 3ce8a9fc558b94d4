"""Keeps the overview up to date while a page asks for it, and answers the page's questions.

The methods run on the event loop. All work that grows with the cluster goes to two worker threads.
One draws the overview. The other explains gangs, which can take seconds, so it has a mirror of its own.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from huddle_operator import clock
from huddle_operator.kube.client import Kube
from huddle_operator.raw import Json
from huddle_operator.read.pods import Scope
from huddle_operator.ui.feed import Access, Change, Feed, Outage
from huddle_operator.ui.history import history
from huddle_operator.ui.mirror import Mirror
from huddle_operator.ui.overview import overview
from huddle_operator.ui.pulse import Pulse
from huddle_operator.ui.tables import Tables

log = logging.getLogger(__name__)

T = TypeVar("T")
_TICK_SECONDS = 0.25
_REST_RATIO = 3  # the worker rests this many times as long as it computed to draw
_REDRAW_SECONDS = 5.0  # even with no change, as time alone opens a reservation
_AUDIENCE_SECONDS = 10.0  # the overview is kept up for this long after a page has asked
_STALE_SECONDS = 20.0


class _Explainer:
    """A mirror and the thread that owns it. An answer reflects every change that was handed over before."""

    def __init__(self, scope: Scope) -> None:
        self._mirror, self._worker = Mirror(scope), ThreadPoolExecutor(1)

    def follow(self, changes: list[Change], *, is_listed: bool) -> None:
        """Hand the changes over without waiting. If they cause a fault, the overview has already logged it."""
        if changes:
            self._worker.submit(self._mirror.apply, changes, clock.now(), logging.DEBUG)
            if is_listed:
                self._worker.submit(self._mirror.refresh, clock.now())

    async def explain(self, name: str, access: Access) -> tuple[Json | None, Json | None]:
        return await asyncio.wrap_future(self._worker.submit(self._mirror.explain, name, access, clock.now()))


class Live:
    def __init__(self, kube: Kube, feed: Feed, scope: Scope) -> None:
        self.pulse = Pulse(kube)
        self._kube, self._feed, self._tables = kube, feed, Tables()
        self._mirror, self._worker = Mirror(scope), ThreadPoolExecutor(1)
        self._explainer = _Explainer(scope)
        self._asked_at = self._drawn_at = -math.inf  # by `clock.elapsed`
        self._drawn = asyncio.Event()
        self._fault = ""  # why the last drawing failed

    async def run(self) -> None:
        changed = False
        while True:
            began = clock.elapsed()
            changes, listed = self._feed.take(), self._feed.is_listed
            changed = changed or bool(changes)
            due = changed or began - self._drawn_at > _REDRAW_SECONDS
            rest = 0.0
            try:
                await self._work(self._mirror.apply, changes, clock.now())
                if listed and due and began - self._asked_at < _AUDIENCE_SECONDS:
                    self._tables, took = await self._work(self._draw, clock.now())
                    self._drawn_at, self._fault, changed, rest = began, "", False, took * _REST_RATIO
                    self._drawn.set()
                elif listed:  # or the gangs that have gone would pile up while nobody looks
                    await self._work(self._mirror.refresh, clock.now())
            except Exception as error:  # the page says that it is stale, and the next change may cure it
                if self._fault != (fault := f"huddle ui failed with {error!r}"):
                    log.exception("cannot bring the page up to date")
                self._fault = fault
            self._explainer.follow(changes, is_listed=listed)
            await clock.sleep(max(_TICK_SECONDS, rest))

    async def update(self, since: str) -> Json:
        """Return the rows that have changed since that version, with the time, and whether they are stale."""
        idle, self._asked_at = clock.elapsed() - self._asked_at > _AUDIENCE_SECONDS, clock.elapsed()
        if idle:
            self._drawn.clear()
            await clock.wait(self._drawn, 3)
        outage = self._outage()
        facts = {"now": clock.now(), "server": self._kube.login.server, "operator": self.pulse.operator}
        return self._tables.since(since) | facts | {"outage": outage and outage._asdict()}

    async def gang(self, name: str) -> Json:
        """Return the explanation and the history of NAMESPACE/NAME. One that has ended has only a history."""
        account, obj = await self._explainer.explain(name, self._feed.access)
        return {"account": account, "history": await history(self._kube, name, obj)}

    def _draw(self, now: float) -> tuple[Tables, float]:
        """Return the next version, and the CPU time that it took. Time lost to the other thread is not counted."""
        began = time.thread_time()
        tables = self._tables.updated(overview(self._mirror, self._feed.access, now))
        return tables, time.thread_time() - began

    def _outage(self) -> Outage | None:
        age = clock.elapsed() - self._drawn_at
        if outage := self._feed.outage():
            return outage._replace(cause=f"huddle ui has lost the cluster ({outage.cause})")
        if self._fault or _STALE_SECONDS < age < math.inf:
            since = clock.now() - (age if age < math.inf else 0)
            return Outage(since, self._fault or "huddle ui is still catching up with the cluster")
        return None

    async def _work(self, function: Callable[..., T], *args: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._worker, function, *args)
