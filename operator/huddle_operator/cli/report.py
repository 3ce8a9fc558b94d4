"""`huddle report`: sums a file of runs by team and by month, and says what Huddle would have saved."""

import argparse
import json
import sys

from huddle_operator.cli import options, simulate
from huddle_operator.errors import InputError, for_terminal
from huddle_operator.files.output import check_target, write_file

_MOST_JOBS = 5000


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_files(
        parser, "runs from `huddle record` or `huddle simulate`, oldest file first", required=True
    )
    simulate.add_topology(parser, None, "the nodes that the file describes")
    simulate.add_slowdown(parser, "what spread costs a job that does not say, such as block=10%%,rack=3%%")
    parser.add_argument(
        "--compare", action="store_true", help="replay the jobs under Huddle, and state the saving"
    )
    parser.add_argument(
        "--jobs",
        metavar="N",
        type=simulate.positive,
        help=f"compare the latest N jobs (default: {_MOST_JOBS})",
    )
    parser.add_argument(
        "-o", "--output", choices=("table", "json", "csv"), default="table", help="the result's format"
    )
    parser.add_argument("--html", metavar="FILE", help="also write one page with plots")


def run(args: argparse.Namespace) -> int:
    from huddle_operator.cli import replay
    from huddle_operator.runs import compare, figures, load, page, tables

    if args.jobs and not args.compare:
        raise InputError("--jobs needs --compare")
    if args.gpus_per_node and not args.topology:
        raise InputError("--gpus-per-node needs --topology")
    if args.html:
        check_target(args.html, (*args.files, args.topology))
    site = replay.site_of(args.topology, args.gpus_per_node) if args.topology else None
    record = load.load(args.files, site.as_line() if site else None, args.slowdown or {})
    report = figures.report_of(record)
    comparison = (
        compare.compare(record, args.jobs or _MOST_JOBS, replay.with_progress) if args.compare else None
    )
    remarks = list(site.remarks if site else ())
    if args.html:
        write_file(args.html, page.render(record, report, comparison))
    if args.output == "json":
        print(json.dumps(tables.as_json(report, comparison)))
    elif args.output == "csv":
        tables.write_csv(report, sys.stdout)
        remarks += [
            *report.notes,
            *([tables.verdict(comparison), *comparison.assumptions] if comparison else ()),
        ]
    else:
        tables.show(report, comparison)
    for remark in remarks:
        print(for_terminal(remark), file=sys.stderr)
    return 0
