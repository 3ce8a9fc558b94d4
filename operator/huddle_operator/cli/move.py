"""`huddle move`: restart one gang whole in the best other place."""

import argparse
import asyncio
import json
import sys

from huddle_operator.cli import inputs, options
from huddle_operator.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s GANG [--apply] [options]"
    parser.add_argument(
        "gang", metavar="GANG", nargs="?", help="[NAMESPACE/]NAME of a gang, its workload or one of its pods"
    )
    parser.add_argument("--apply", action="store_true", help="carry the plan out, which restarts the gang")
    options.add_time_limit(parser)
    inputs.add_inputs(parser, "the gang's namespace, and that of objects that name none")
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    inputs.recover_gang(args)
    if not args.gang:
        raise InputError("name the gang to move")
    inputs.check_apply(args)
    seconds = options.time_limit(args)

    from huddle_operator.report.dry_run import DryRun
    from huddle_operator.report.lookup import find_gang
    from huddle_operator.report.move import move_of
    from huddle_operator.report.moves import move_json
    from huddle_operator.views.defrag import show_moves
    from huddle_operator.views.terminal import Terminal

    cache, now = inputs.read_cache(args)
    gang_state = find_gang(cache, args.gang, args.namespace if args.files else args.default_namespace)
    dry_run = DryRun(cache, now, forecast_seconds=0)
    plan, name = move_of(dry_run, gang_state, seconds), dry_run.names[gang_state.id.key]
    moves = [move_json(cache, name, mover) for mover in plan.movers]
    result = {"feasible": plan.feasible, "message": plan.message, "moves": moves, "applied": False}
    if args.output != "json":
        show_moves(Terminal(), f"To move {gang_state.id.namespace}/{name}", result)
        sys.stdout.flush()
    if plan.placed and args.apply:
        asyncio.run(_apply(args, gang_state.id.key, [spot.node for spot in plan.placed.spots]))
        result["applied"] = True
        print("The operator holds the new nodes, and is restarting the gang on them.", file=sys.stderr)
    elif plan.placed and not args.files:
        print("Nothing was changed. Add --apply to restart the gang there.", file=sys.stderr)
    if args.output == "json":
        print(json.dumps(result, indent=2))
    return 0 if plan.feasible else 1


async def _apply(args: argparse.Namespace, key: str, nodes: list[str]) -> None:
    from huddle_operator.admin.defrag import move
    from huddle_operator.kube.client import connect

    async with connect(args.kubeconfig, args.context) as kube:
        await move(kube, {key: nodes})
