"""`huddle probe`: the program of the probe DaemonSet."""

import argparse
import asyncio
import logging
import signal

from huddle_operator.api import values
from huddle_operator.cli import options
from huddle_operator.errors import InputError

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_cluster(parser)
    parser.add_argument(
        "--address", default="127.0.0.1", help="the address to listen on (default: %(default)s)"
    )
    parser.add_argument(
        "--port", type=int, default=9473, help="the port, in TCP and UDP (default: %(default)s)"
    )
    parser.add_argument(
        "--timeout",
        metavar="DURATION",
        default="1500ms",
        help="a later echo counts as lost (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    from huddle_operator.logs import configure_logging

    if not 0 <= args.port <= 65535:
        raise InputError(f"--port: {args.port} is not a port")
    if not (timeout := values.duration(args.timeout)):
        raise InputError("--timeout: must be more than 0")
    configure_logging()
    asyncio.run(_serve(args, timeout))
    return 0


async def _serve(args: argparse.Namespace, timeout: float) -> None:
    from huddle_operator.kube.client import connect
    from huddle_operator.latency.probe_server import serving

    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with (
        connect(args.kubeconfig, args.context) as kube,
        serving(kube, args.address, args.port, timeout) as port,
    ):
        log.info("listening on %s port %d", args.address, port, extra={"port": port})
        await stop.wait()
