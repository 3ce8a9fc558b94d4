"""Keeps the pauses of Python's garbage collector short.

A full collection stops the event loop while it visits every object, and a large cluster has millions. Frozen
objects are not visited. They are still freed when their last reference goes, unless they are in a cycle.
"""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

_LONG_PAUSE = 0.05  # CPU seconds


@contextmanager
def first_lists() -> Iterator[None]:
    """Collect nothing in this block and freeze what it made. From then on, keep every pause short."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
    gc.callbacks.append(_FreezeAfterLongPause())


class _FreezeAfterLongPause:
    """Freezes what survives a long collection. That happens only when the heap has grown, so few cycles leak."""

    def __init__(self) -> None:
        self._began = 0.0

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            self._began = time.thread_time()
        elif time.thread_time() - self._began > _LONG_PAUSE:
            gc.freeze()
