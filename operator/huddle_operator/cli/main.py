"""Picks the subcommand and turns errors into exit codes. Only the chosen command's module is imported.

A command's module has `configure(parser)` and `run(args) -> int`.
"""

import argparse
import importlib
import keyword
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from huddle_operator.errors import HuddleError, InputError, for_terminal

#: Each command's summary, under the headings and in the order of `huddle --help`.
_GROUPS = {
    "try Huddle, with no cluster": {
        "demo": "take a short tour on a local control plane",
        "sandbox": "run a local control plane with simulated GPU nodes",
        "simulate": "replay a trace through the real planner",
    },
    "find out what it would save": {
        "record": "watch any cluster, read-only, and append its runs to a file",
        "report": "sum a file of runs by team and month, and say what Huddle would save",
    },
    "see jobs and the cluster": {
        "plan": "show what would be placed where; writes nothing",
        "explain": "say why a gang waits, or why it is where it is",
        "top": "show free and held capacity, and the jobs that are scattered",
        "teams": "show each team's guarantee, use, fair share and queue",
        "ui": "serve a live, read-only page of the cluster",
    },
    "set up a cluster and its jobs": {
        "doctor": "check a cluster, and say what to mend",
        "import": "convert a network's topology, or another scheduler's queues",
        "inject": "add Huddle's gate or a GPU network profile to manifests",
    },
    "step in": {
        "defrag": "find the fewest gangs to move so that another fits",
        "move": "restart a gang whole in the best other place",
        "release": "lift Huddle's gates in an emergency",
    },
    "run a service": {
        "run": "run the operator",
        "webhook": "serve the admission webhook",
        "probe": "measure round trips from this node for a LatencyMap",
        "slurm": "keep a Slurm reservation full",
    },
}
COMMANDS = {name: summary for group in _GROUPS.values() for name, summary in group.items()}


def _listing() -> str:
    """Return the commands by group, which argparse cannot do for subcommands."""
    return "\n\n".join(
        "\n".join([f"{heading}:", *(f"  {name:<10}{summary}" for name, summary in group.items())])
        for heading, group in _GROUPS.items()
    )


def execute(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="huddle",
        description="Places multi-node GPU jobs in the fewest network domains.",
        epilog=_listing(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(
        dest="command", metavar="COMMAND", help="one of those below; each has its own --help"
    )
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, description=summary[0].upper() + summary[1:] + ".")
        if argv and argv[0] == name:
            module = importlib.import_module(f"huddle_operator.cli.{name}{'_' * keyword.iskeyword(name)}")
            module.configure(command)
    args = parser.parse_args(argv)
    if args.version:
        print("huddle", importlib.import_module("importlib.metadata").version("huddle"))
        return 0
    if not args.command:
        parser.print_help(sys.stderr)
        return 2
    try:
        return int(module.run(args))
    except HuddleError as error:
        print(f"huddle {args.command}: {for_terminal(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1


def main() -> NoReturn:
    try:
        code = execute(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:  # the reader, `head` say, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 0
    sys.exit(code)
