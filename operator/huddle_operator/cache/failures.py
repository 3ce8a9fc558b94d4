"""Exceptions that Huddle's own code raised for one gang. That gang waits for a while, and the others go on."""

import logging
from collections.abc import Callable
from typing import NamedTuple

log = logging.getLogger(__name__)

REASON = "InternalError"
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0  # seconds


class Failure(NamedTuple):
    message: str
    pause: float
    retry_at: float


class Failures:
    def __init__(self) -> None:
        self.on_report: Callable[[], None] = lambda: None
        self._last: dict[str, Failure] = {}

    def report(self, key: str, error: BaseException, doing: str) -> None:
        """Log the exception with its traceback, and count it."""
        log.error("internal error while %s", doing, exc_info=error, extra={"gang": key, "reason": REASON})
        self.on_report()

    def add(self, key: str, error: BaseException, doing: str, now: float) -> Failure:
        """Report the exception and start a pause, which doubles each time that the gang soon fails again.

        During a pause, further exceptions for that gang are neither reported nor counted.
        """
        if running := self.current(key, now):
            return running
        self.report(key, error, doing)
        last = self._last.get(key)
        again = last and now < last.retry_at + _LONGEST_PAUSE
        pause = min(2 * last.pause, _LONGEST_PAUSE) if last and again else _FIRST_PAUSE
        message = f"Huddle failed while {doing} ({type(error).__name__}) and will try again; see its log"
        self._last[key] = Failure(message, pause, now + pause)
        return self._last[key]

    def current(self, key: str, now: float) -> Failure | None:
        """Return the failure whose pause the gang is in, if any."""
        last = self._last.get(key)
        return last if last and now < last.retry_at else None

    def forget(self, key: str) -> None:
        self._last.pop(key, None)
