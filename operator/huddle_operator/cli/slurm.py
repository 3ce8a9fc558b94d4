"""`huddle slurm fill`. Its flags and exit codes are those of DESI's `desi_use_reservation`."""

import argparse
import getpass
import math
import os
import sys
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

from huddle_operator.errors import HuddleError, InputError

UNKNOWN_PARTITION = 3
DEFAULT_SLEEP_MINUTES = 5


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    fill = actions.add_parser(
        "fill",
        help="move your waiting jobs into a reservation",
        description="Move your waiting jobs into a reservation, the most urgent classes first.",
        epilog="Exits 1 if the reservation is not found, 2 if several are, 3 if its partition has no order.",
    )
    fill.add_argument("-r", "--reservation", metavar="NAME", required=True, help="the reservation")
    fill.add_argument(
        "-n",
        "--extra-nodes",
        metavar="N",
        type=int,
        help="queue this many nodes' worth of jobs beyond its size (default: the config's, or 0)",
    )
    fill.add_argument("--sleep", metavar="MINUTES", type=_minutes, help="check again after this long")
    fill.add_argument(
        "--until",
        metavar="TIME",
        type=_local_time,
        help=f"keep checking until this YYYY-MM-DDThh:mm; implies --sleep {DEFAULT_SLEEP_MINUTES}",
    )
    fill.add_argument("--dry-run", action="store_true", help="print the scontrol commands and move nothing")
    fill.add_argument("--config", metavar="FILE", help="class orders by partition (default: DESI's)")


def run(args: argparse.Namespace) -> int:
    from huddle_operator.logs import configure_logging
    from huddle_operator.slurm.commands import show_reservations
    from huddle_operator.slurm.config import load_config
    from huddle_operator.slurm.fill import fill_once, repeat

    configure_logging()
    config = load_config(args.config)
    found = show_reservations(args.reservation)
    if len(found) > 1:
        raise InputError(f"{len(found)} reservations match {args.reservation!r}")
    if not found or found[0].name != args.reservation:
        raise HuddleError(f"reservation {args.reservation} not found")
    (reservation,) = found
    if (policy := config.policy_for(reservation.partition)) is None:
        prefixes = ", ".join(fill.prefix for fill in config.partitions)
        print(
            f"huddle slurm: the partition of {reservation.name}, {reservation.partition or '(none)'}, "
            f"starts with none of {prefixes}; give it an order with --config",
            file=sys.stderr,
        )
        return UNKNOWN_PARTITION
    if args.extra_nodes is not None:
        policy = replace(policy, extra_nodes=args.extra_nodes)
    user = os.environ.get("USER") or getpass.getuser()
    step = partial(fill_once, reservation, policy, user, dry_run=args.dry_run)
    if args.sleep is None and args.until is None:
        step()
    else:
        minutes = DEFAULT_SLEEP_MINUTES if args.sleep is None else args.sleep
        repeat(step, 60 * minutes, math.inf if args.until is None else args.until)
    return 0


def _minutes(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 10**6:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of minutes")


def _local_time(text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 2026-01-31T09:00") from None
