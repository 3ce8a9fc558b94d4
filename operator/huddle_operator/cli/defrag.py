"""`huddle defrag`: the fewest gangs to move so that a gang, or some nodes in one domain, fit."""

import argparse
import asyncio
import json
import sys
from typing import TYPE_CHECKING

from huddle_operator.api import names, values
from huddle_operator.cli import inputs, options
from huddle_operator.errors import InputError
from huddle_operator.words import counted

if TYPE_CHECKING:
    from huddle_operator.cache.cluster import ClusterCache
    from huddle_operator.report.defrag import Moves

_HOLD = "30m"
_LEAST_HOLD = "1m"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (GANG | --nodes N --level LEVEL) [--apply] [options]"
    parser.add_argument("gang", metavar="GANG", nargs="?", help="[NAMESPACE/]NAME of a waiting gang")
    parser.add_argument("--nodes", metavar="N", type=int, help="free this many whole nodes instead")
    parser.add_argument("--level", help="the level of the one domain that those nodes share")
    parser.add_argument("--apply", action="store_true", help="carry the plan out, which restarts the movers")
    parser.add_argument(
        "--hold", metavar="TIME", help=f"how long freed nodes are reserved (default: {_HOLD})"
    )
    options.add_time_limit(parser)
    inputs.add_inputs(parser, "the gang's namespace, or the one that freed nodes are reserved for")
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    if args.nodes is None:
        inputs.recover_gang(args)
    _check(args)
    hold = options.duration_of("--hold", args.hold or _HOLD, _LEAST_HOLD)
    seconds = options.time_limit(args)

    from huddle_operator.read.levels import find_level
    from huddle_operator.report.defrag import find_moves, moves_for_gang, moves_json, whole_nodes
    from huddle_operator.report.dry_run import DryRun
    from huddle_operator.report.lookup import find_gang
    from huddle_operator.views.defrag import show_moves
    from huddle_operator.views.terminal import Terminal

    cache, now = inputs.read_cache(args)
    if args.gang:
        gang_state = find_gang(cache, args.gang, args.namespace if args.files else args.default_namespace)
        dry_run = DryRun(cache, now)
        goal = f"To place {gang_state.id.namespace}/{gang_state.id.name}"
        moves = moves_for_gang(dry_run, gang_state, seconds)
    else:
        level = find_level(cache.levels, args.level, "--level")
        if args.apply and args.default_namespace not in (cache.namespaces or [args.default_namespace]):
            raise InputError(f"there is no namespace {values.shown(args.default_namespace)} to reserve for")
        dry_run = DryRun(cache, now)
        goal = f"To free {counted(args.nodes, 'node')} in one {level.name}"
        moves = find_moves(dry_run, whole_nodes(cache, args.nodes, level), seconds)

    result = moves_json(dry_run, moves) | {"applied": False, "reservation": None}
    if args.output != "json":
        show_moves(Terminal(), goal, result)
        sys.stdout.flush()
    if args.apply and moves.placed and (moves.movers or args.nodes):
        result |= {"applied": True, "reservation": asyncio.run(_apply(args, cache, moves, hold))}
    elif moves.movers and not args.files:
        print("Nothing was changed. Add --apply to restart these gangs elsewhere.", file=sys.stderr)
    if args.output == "json":
        print(json.dumps(result, indent=2))
    return 0 if moves.feasible else 1


def _check(args: argparse.Namespace) -> None:
    if args.gang and (args.nodes is not None or args.level or args.hold):
        raise InputError("--nodes, --level and --hold cannot be used with a gang's name")
    if not args.gang and (args.nodes is None or not args.level):
        raise InputError("name a gang, or give both --nodes and --level")
    if args.nodes is not None and not 1 <= args.nodes <= names.MAX_GANG_SIZE:
        raise InputError(f"--nodes: {args.nodes} is not between 1 and {names.MAX_GANG_SIZE}")
    inputs.check_apply(args)


async def _apply(args: argparse.Namespace, cache: "ClusterCache", moves: "Moves", hold: float) -> str | None:
    """Carry the plan out. Return the name of the Reservation, if one is made for the freed nodes."""
    from huddle_operator.admin.defrag import approve, clear
    from huddle_operator.cache.evictable import pods_to_evict
    from huddle_operator.kube.client import connect

    assert moves.placed is not None
    async with connect(args.kubeconfig, args.context) as kube:
        if args.gang:
            await approve(kube, moves.placed.gang.key, moves.placed.victims)
            print("Approved: the operator now holds the room and restarts the movers.", file=sys.stderr)
            return None
        nodes = [spot.node for spot in moves.placed.spots]
        pods = pods_to_evict(cache, moves.placed.evictions)
        destinations = {mover.gang.key: [spot.node for spot in mover.spots] for mover in moves.movers}
        name = await clear(kube, nodes, args.default_namespace, hold, pods, destinations)
    print(
        f"Moving {counted(len(pods), 'pod')}. The nodes are reserved for the namespace {args.default_namespace} "
        f"for {args.hold or _HOLD}; to use them, annotate pods with {names.RESERVATION}: {name}",
        file=sys.stderr,
    )
    return name
