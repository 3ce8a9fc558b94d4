"""Ends a long-running command when it gets a signal."""

import asyncio
import contextlib
import signal
from collections.abc import Coroutine
from typing import Any


def stop_on_signals(stop: asyncio.Event) -> None:
    """Set the event on SIGINT or SIGTERM, so that the work can finish what it is doing."""
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)


def run_until_signal(work: Coroutine[Any, Any, None]) -> int | None:
    """Run `work`, and cancel it on a signal. Return the signal's number, or None if the work ended by itself."""
    received: list[int] = []

    async def main() -> None:
        task = asyncio.create_task(work)

        def stop(number: int) -> None:
            received.append(number)
            task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    asyncio.run(main())
    return received[0] if received else None
