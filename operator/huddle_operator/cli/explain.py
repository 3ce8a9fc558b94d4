"""`huddle explain`: why a gang waits, or why it is where it is."""

import argparse
import json
import os

from huddle_operator.cli import inputs, options
from huddle_operator.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s GANG [options]"
    parser.add_argument(
        "gang", metavar="GANG", nargs="?", help="[NAMESPACE/]NAME of a gang, its workload or one of its pods"
    )
    inputs.add_inputs(parser, "the gang's namespace, and that of objects that name none")
    options.add_output(parser)


def recover_gang(args: argparse.Namespace) -> None:
    """Take the gang's name back from -f, which in `-f nodes.yaml train` has read it as a second file."""
    words = [w for w in args.files[1:] if w != "-" and not w.endswith((".yaml", ".yml", ".json"))]
    if args.gang is None and len(strays := [word for word in words if not os.path.lexists(word)]) == 1:
        args.gang = strays[0]
        args.files.remove(args.gang)


def run(args: argparse.Namespace) -> int:
    recover_gang(args)
    if not args.gang:
        raise InputError("name a gang; `huddle plan` lists those that wait")

    from huddle_operator.report.dry_run import DryRun
    from huddle_operator.report.explain import account
    from huddle_operator.report.lookup import find_gang
    from huddle_operator.views.explain import show_account
    from huddle_operator.views.terminal import Terminal

    cache, now = inputs.read_cache(args)
    gang_state = find_gang(cache, args.gang, args.namespace if args.files else args.default_namespace)
    result = account(DryRun(cache, now), gang_state)
    if args.output == "json":
        print(json.dumps(result, indent=2))
    else:
        levels = gang_state.applied.policy.levels if gang_state.applied else cache.levels
        show_account(Terminal(), result, cache.cluster.tree(levels))
    return 0
