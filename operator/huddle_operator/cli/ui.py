"""`huddle ui`: a live, read-only page of the cluster."""

import argparse
import asyncio
import sys
from urllib.parse import quote

from huddle_operator.cli import options
from huddle_operator.errors import InputError
from huddle_operator.signals import run_until_signal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_cluster(parser)
    options.add_namespace(
        parser, "the namespace to search for at first, and the one to read if you may not read all"
    )
    options.add_scope(parser)
    parser.add_argument(
        "--listen",
        metavar="HOST:PORT",
        help="a loopback address; port 0 takes a free one (default: 127.0.0.1:8090, or a free port if that is taken)",
    )


def run(args: argparse.Namespace) -> int:
    from huddle_operator.kube.client import connect
    from huddle_operator.logs import configure_logging
    from huddle_operator.ui.server import is_loopback, serving

    address = options.address_of(args)
    if address and not is_loopback(address[0]):
        raise InputError(
            f"--listen: {args.listen!r} is not a loopback address, such as 127.0.0.1:8090; "
            "anyone who could reach the page would read the cluster as you"
        )

    async def main() -> None:
        async with (
            connect(args.kubeconfig, args.context) as kube,
            serving(kube, options.scope_of(args), args.namespace or kube.login.namespace, address) as url,
        ):
            print(url + (f"#q={quote(args.namespace)}/" if args.namespace else ""), flush=True)
            print("Open that address in a browser. Ctrl-C stops the page.", file=sys.stderr)
            await asyncio.Event().wait()

    configure_logging()
    run_until_signal(main())
    return 0
