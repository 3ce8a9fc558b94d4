"""`huddle run`: the operator."""

import argparse
import asyncio
import logging
import os

from huddle_operator.api import names
from huddle_operator.cli import options
from huddle_operator.errors import HuddleError, InputError
from huddle_operator.logs import configure_logging

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_cluster(parser)
    options.add_scope(parser)
    add = parser.add_argument
    add(
        "-i",
        "--interval",
        type=float,
        default=0.0,
        metavar="SECONDS",
        help="the least time between planning passes (default: 0)",
    )
    add(
        "--shadow",
        action="store_true",
        help="record on Gangs where each job would have gone, and touch nothing else",
    )
    add(
        "--listen",
        metavar="HOST:PORT",
        help="for probes and metrics (default: 127.0.0.1:8080, or a free port if that is taken)",
    )
    add(
        "--lease-namespace",
        default=names.SYSTEM_NAMESPACE,
        metavar="NAME",
        help="where the Lease is (default: %(default)s)",
    )
    add(
        "--lease-seconds",
        type=int,
        default=15,
        metavar="N",
        help="how long a dead leader blocks the standby (default: %(default)s)",
    )
    add(
        "--watch-seconds",
        type=int,
        default=30,
        metavar="N",
        help="a watch silent for a little longer is cut; 4 times as long fails liveness (default: %(default)s)",
    )
    add("-v", "--verbose", action="store_true", help="log retries and rejected plans too")


def run(args: argparse.Namespace) -> int:
    from huddle_operator.control.process import Settings, operate
    from huddle_operator.kube.client import connect

    if not 0 <= args.interval < 86400 or min(args.lease_seconds, args.watch_seconds) < 1:
        raise InputError("--interval must be 0 or more, and --lease-seconds and --watch-seconds 1 or more")
    scope = options.scope_of(args)
    settings = Settings(
        scope,
        args.interval,
        args.shadow,
        options.address_of(args),
        args.lease_namespace,
        args.lease_seconds,
        args.watch_seconds,
    )
    configure_logging(args.verbose)

    async def main() -> None:
        async with connect(args.kubeconfig, args.context) as kube:
            code = 0
            try:
                await operate(kube, settings)
            except HuddleError as error:
                log.error("%s", error)
                code = 2 if isinstance(error, InputError) else 1
            except Exception:
                log.exception("the operator failed")
                code = 1
            logging.shutdown()
            # A solve in its thread must not keep the process alive.
            os._exit(code)

    asyncio.run(main())
    return 0
