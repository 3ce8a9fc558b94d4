"""`huddle doctor`: checks a cluster's labels, permissions, versions and policies, and says what to mend."""

import argparse
import asyncio
import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from huddle_operator.api.values import shown
from huddle_operator.cli import options
from huddle_operator.cli import run as operator
from huddle_operator.errors import InputError
from huddle_operator.raw import Json

if TYPE_CHECKING:
    from huddle_operator.doctor.site import OperatorFlags


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_cluster(parser)
    options.add_namespace(parser, "where to check your own rights (default: the context's namespace)")
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    from huddle_operator.views.doctor import show_findings
    from huddle_operator.views.terminal import Terminal

    if args.namespace and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", args.namespace):
        raise InputError(f"-n: {shown(args.namespace)} is not the name of a namespace")
    result = asyncio.run(_examine(args))
    if args.output == "json":
        print(json.dumps(result, indent=2))
    else:
        show_findings(Terminal(), result)
    return 0 if result["healthy"] else 1


async def _examine(args: argparse.Namespace) -> Json:
    from huddle_operator.doctor import examine
    from huddle_operator.doctor.site import Site
    from huddle_operator.kube.client import connect

    async with connect(args.kubeconfig, args.context) as kube:
        return await examine(Site(kube, args.namespace or kube.login.namespace, operator_flags))


def operator_flags(argv: Sequence[str]) -> "OperatorFlags":
    """Read the arguments of `huddle run` as the operator would. If they cannot be read, return the defaults."""
    from huddle_operator.doctor.site import OperatorFlags

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    operator.configure(parser)
    try:
        args, _ = parser.parse_known_args(argv)
    except argparse.ArgumentError:  # a value such as $(SECONDS) has a meaning only in the pod
        args = parser.parse_args([])
    return OperatorFlags(options.scope_of(args), args.shadow, args.lease_namespace)
