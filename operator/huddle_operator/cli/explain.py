"""`huddle explain`: why a gang waits, or why it is where it is."""

import argparse
import json
from typing import TYPE_CHECKING

from huddle_operator.cli import inputs, options
from huddle_operator.errors import InputError
from huddle_operator.raw import Json

if TYPE_CHECKING:
    from huddle_placement.model.cluster import Tree

_FORECAST_SECONDS = 10.0


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s GANG [options]"
    parser.add_argument(
        "gang", metavar="GANG", nargs="?", help="[NAMESPACE/]NAME of a gang, its workload or one of its pods"
    )
    inputs.add_inputs(parser, "the gang's namespace, and that of objects that name none")
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    inputs.recover_gang(args)
    if not args.gang:
        raise InputError("name a gang; `huddle plan` lists those that wait")

    from huddle_operator.report.explain import suspended_account
    from huddle_operator.report.lookup import Suspended
    from huddle_operator.views.explain import show_account
    from huddle_operator.views.terminal import Terminal

    try:
        result, tree = _account(args)
    except Suspended as suspended:
        result, tree = suspended_account(suspended.workload, str(suspended)), None
    if args.output == "json":
        print(json.dumps(result, indent=2))
    else:
        show_account(Terminal(), result, tree)
    return 0


def _account(args: argparse.Namespace) -> tuple[Json, "Tree | None"]:
    """Return the gang's account, with the tree of nodes if the user may see that."""
    from huddle_operator.kube.client import ApiError
    from huddle_operator.report.dry_run import DryRun
    from huddle_operator.report.explain import account
    from huddle_operator.report.lookup import Shadowed, find_gang
    from huddle_operator.report.stored import shadowed_account, stored_account

    try:
        cache, now = inputs.read_cache(args, as_stored=True)
        namespace, whole = args.namespace if args.files else args.default_namespace, True
    except ApiError as error:
        if error.status != 403 or args.files:
            raise
        cache, namespace = inputs.read_namespace(args, args.gang.rpartition("/")[0] or args.namespace)
        whole = False
    try:
        gang_state = find_gang(cache, args.gang, namespace)
    except Shadowed as shadowed:
        return shadowed_account(cache, shadowed.key), None
    if not whole:
        return stored_account(cache, gang_state), None
    levels = gang_state.applied.policy.levels if gang_state.applied else cache.levels
    return account(DryRun(cache, now, _FORECAST_SECONDS), gang_state), cache.cluster.tree(levels)
