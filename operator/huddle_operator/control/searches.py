"""Runs the solves that need longer than a first try, one at a time, beside the planning loop."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from huddle_operator.clock import BackgroundClock
from huddle_placement.queue.searches import Search


class SearchWorker:
    def __init__(self, clock: BackgroundClock, on_end: Callable[[str], None]) -> None:
        """`on_end` is called on the event loop with the key of each gang whose search has ended."""
        self._clock, self._on_end = clock, on_end
        self._thread = ThreadPoolExecutor(1, "search")
        self._queued: set[Search] = set()

    def submit(self, searches: Iterable[Search]) -> None:
        for search in searches:
            if search not in self._queued:
                self._queued.add(search)
                running = asyncio.get_running_loop().run_in_executor(
                    self._thread, self._clock.run, search.run
                )
                running.add_done_callback(partial(self._ended, search))

    def _ended(self, search: Search, _: object) -> None:
        self._queued.discard(search)
        self._on_end(search.gang.key)
