"""`huddle webhook` serves the admission webhook."""

import argparse
import asyncio

from huddle_operator.api import names
from huddle_operator.cli import options
from huddle_operator.errors import InputError
from huddle_operator.signals import stop_on_signals


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_cluster(parser)
    options.add_namespace(
        parser, f"where its Secret is; pods there are never changed (default: {names.SYSTEM_NAMESPACE})"
    )
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on; empty for all (default: %(default)s)"
    )
    parser.add_argument("--port", type=int, default=9443, help="the HTTPS port (default: %(default)s)")
    parser.add_argument("-v", "--verbose", action="store_true", help="log more")


def run(args: argparse.Namespace) -> int:
    from huddle_operator.logs import configure_logging

    if not 0 < args.port < 2**16:
        raise InputError(f"--port {args.port} is not between 1 and 65535")
    configure_logging(args.verbose)
    asyncio.run(_run(args))
    return 0


async def _run(args: argparse.Namespace) -> None:
    from huddle_operator.kube.client import connect
    from huddle_operator.webhook.server import serve

    stop = asyncio.Event()
    stop_on_signals(stop)
    async with connect(args.kubeconfig, args.context) as kube:
        await serve(kube, args.namespace or names.SYSTEM_NAMESPACE, args.host, args.port, stop)
