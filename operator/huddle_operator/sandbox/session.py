"""What the commands that run a sandbox share."""

import argparse
import asyncio
import contextlib
import signal
from collections.abc import Coroutine
from typing import Any

from huddle_operator.sandbox.binaries import DEFAULT_VERSION, VERSION_VARIABLE


def add_version(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kubernetes-version",
        metavar="VERSION",
        help=f"1.30 or later, if conda-forge has it (default: {VERSION_VARIABLE}, or {DEFAULT_VERSION})",
    )


def run_until_signal(work: Coroutine[Any, Any, None]) -> int | None:
    """Runs `work`, and cancels it when asked to stop. Returns the signal that did so, if one did."""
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
