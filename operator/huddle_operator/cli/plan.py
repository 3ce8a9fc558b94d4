"""`huddle plan`: what would be placed where."""

import argparse
import json

from huddle_operator.cli import inputs, options
from huddle_operator.files.output import check_target


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_inputs(parser, "the namespace of objects that name none; with no files, the one to show")
    options.add_output(parser)
    parser.add_argument("--html", metavar="FILE", help="also write a map of the cluster with the plan on it")


def run(args: argparse.Namespace) -> int:
    from huddle_operator.report.dry_run import DryRun
    from huddle_operator.views.page import write_page
    from huddle_operator.views.plan import show_plan, summary
    from huddle_operator.views.ranks import ranks_by_claim
    from huddle_operator.views.terminal import Terminal

    if args.html:
        check_target(args.html, inputs.files_read(args))
    cache, now = inputs.read_cache(args)
    dry_run = DryRun(cache, now)
    result = dry_run.report
    if args.namespace and not args.files:
        result["gangs"] = [gang for gang in result["gangs"] if gang["namespace"] == args.namespace]
    if args.html:
        ranks = ranks_by_claim(cache)
        write_page(args.html, "Huddle plan", dry_run.room, cache.levels, ranks, summary=summary(dry_run))
    if args.output == "json":
        print(json.dumps(result, indent=2))
    else:
        show_plan(Terminal(), dry_run)
    return 0
