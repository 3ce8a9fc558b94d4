"""`huddle teams`: each team's guarantee, use, borrowing, fair share and queue."""

import argparse
import json

from huddle_operator.cli import inputs, options


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_inputs(parser, "the namespace of objects that name none")
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    from huddle_operator.report.teams import report
    from huddle_operator.views.teams import show_teams
    from huddle_operator.views.terminal import Terminal

    result = report(inputs.read_cache(args, warn_of_teams=False)[0])  # the report has the problems
    if args.output == "json":
        print(json.dumps(result, indent=2))
    else:
        show_teams(Terminal(), result["teams"])
    return 0
