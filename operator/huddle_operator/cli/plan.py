"""`huddle plan`: what would be placed where."""

import argparse
import json

from huddle_operator.cli import inputs, options


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_inputs(parser, "the namespace of objects that name none; with no files, the one to show")
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    from huddle_operator.translate.report import report
    from huddle_operator.translate.snapshots import snapshot_of
    from huddle_placement.cycle import decide

    world, now = inputs.read_world(args)
    result = report(world, decide(snapshot_of(world), now), now)
    if args.namespace and not args.files:
        result["gangs"] = [gang for gang in result["gangs"] if gang["namespace"] == args.namespace]
    if args.output == "json":
        print(json.dumps(result, indent=2))
    else:
        for gang in result["gangs"]:
            print(f"{gang['namespace']}/{gang['name']}  {gang['state']}  {gang['message']}")
    return 0
