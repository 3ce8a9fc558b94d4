"""`huddle top`: the capacity along the tree, and the running jobs that are scattered."""

import argparse
import json

from huddle_operator.cli import inputs, options
from huddle_operator.files.output import check_target


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_inputs(parser, "the namespace of objects that name none")
    options.add_output(parser)
    parser.add_argument("--level", help="list every domain down to this level (default: what fits a screen)")
    parser.add_argument("--html", metavar="FILE", help="also write a map of the cluster")


def run(args: argparse.Namespace) -> int:
    from huddle_operator.read.levels import find_level
    from huddle_operator.report.top import capacity, present_room, scattering
    from huddle_operator.views.page import write_page
    from huddle_operator.views.ranks import ranks_by_claim
    from huddle_operator.views.terminal import Terminal
    from huddle_operator.views.top import show_top, summary

    if args.html:
        check_target(args.html, inputs.files_read(args))
    cache, now = inputs.read_cache(args)
    room = present_room(cache, now)
    result = capacity(cache, room, find_level(cache.levels, args.level, "--level") if args.level else None)
    result |= scattering(cache, room)
    if args.html:
        write_page(
            args.html, "Huddle top", room, cache.levels, ranks_by_claim(cache), summary=summary(result)
        )
    if args.output == "json":
        print(json.dumps(result, indent=2))
    else:
        show_top(Terminal(), result, every_row=bool(args.level))
    return 0
