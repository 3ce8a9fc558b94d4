"""`huddle record`: watches any cluster, and appends its runs to a file."""

import argparse
import asyncio
import math
from pathlib import Path

from huddle_operator import clock
from huddle_operator.cli import options
from huddle_operator.logs import configure_logging
from huddle_operator.signals import stop_on_signals


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--runs", metavar="FILE", type=Path, required=True, help="append to this file, as JSON Lines"
    )
    options.add_cluster(parser)


def run(args: argparse.Namespace) -> int:
    began = math.floor(clock.now())
    from huddle_operator.kube.client import connect
    from huddle_operator.runs.journal import open_journal
    from huddle_operator.runs.recorder import record

    async def main() -> None:
        stop = asyncio.Event()
        stop_on_signals(stop)
        with open_journal(args.runs) as journal:
            async with connect(args.kubeconfig, args.context) as kube:
                await record(kube, journal, stop, began)

    configure_logging()
    asyncio.run(main())
    return 0
