"""`huddle import`: prints Huddle's objects for what another tool describes. It changes nothing."""

import argparse
import asyncio
import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from huddle_operator.cli import options
from huddle_operator.errors import InputError, printable
from huddle_operator.raw import Json

if TYPE_CHECKING:
    from huddle_operator.files.fabrics.wiring import Wiring


def configure(parser: argparse.ArgumentParser) -> None:
    subjects = parser.add_subparsers(title="what to import", metavar="WHAT", required=True)
    topology = subjects.add_parser("topology", help="print the node labels for a network's topology")
    topology.set_defaults(convert=_topology)
    _add_files(
        topology,
        "ibnetdiscover's output, Slurm's topology.conf or topology.yaml, scontrol show topology, or a table of "
        "hosts. Give the cluster's Nodes in a second file, or by --kubeconfig or --context",
    )
    options.add_cluster(topology)
    teams = subjects.add_parser("teams", help="print Teams for Kueue's, KAI's or Volcano's queues")
    teams.set_defaults(convert=_teams)
    _add_files(
        teams,
        "the queues, as a file, a folder or - for standard input. Add Kueue's Cohorts, ResourceFlavors and "
        "LocalQueues, or the PodGroups or jobs that use KAI's or Volcano's",
    )


def _add_files(parser: argparse.ArgumentParser, meaning: str) -> None:
    options.add_files(parser, meaning, required=True)
    parser.add_argument(
        "-o", "--output", choices=("yaml", "json"), default="yaml", help="the result's format"
    )


def run(args: argparse.Namespace) -> int:
    from huddle_operator.inject.yaml_writer import Layout

    items, remarks = args.convert(args)
    for remark in remarks:
        print(printable(remark), file=sys.stderr)
    result = {"apiVersion": "v1", "kind": "List", "items": items}
    sys.stdout.write(json.dumps(result, indent=2) + "\n" if args.output == "json" else Layout().block(result))
    return 0


def _teams(args: argparse.Namespace) -> tuple[list[Json], list[str]]:
    from huddle_operator.files.manifests import read_objects
    from huddle_operator.offline.queues import teams_for

    return teams_for([obj for _, obj in read_objects(args.files)])


def _topology(args: argparse.Namespace) -> tuple[list[Json], list[str]]:
    from huddle_operator.offline.topology import labelled_nodes

    wirings, nodes = list["Wiring"](), list[Json]()
    for source in args.files:
        found = _wiring_or_nodes(source)
        if isinstance(found, list):
            nodes += found
        else:
            wirings.append(found)
    if len(wirings) != 1:
        raise InputError(f"-f must name one file that describes the network, not {len(wirings)}")
    if args.kubeconfig or args.context:
        return labelled_nodes(wirings[0], nodes + asyncio.run(_cluster_nodes(args)))
    return labelled_nodes(wirings[0], nodes or None)


def _wiring_or_nodes(source: str) -> "Wiring | list[Json]":
    from huddle_operator.files.fabrics import parse_wiring
    from huddle_operator.files.fabrics.table import parse_hosts
    from huddle_operator.files.manifests import parse_objects, read_objects
    from huddle_operator.files.text import name_of, read_text

    name = name_of(source)
    if source and Path(source).is_dir():
        objects = read_objects([source])
    elif re.search(r"""\bkind["']? *:""", text := read_text(source, fallback="cp1252")):
        objects = list(parse_objects(text, name))
    else:
        return parse_wiring(text, name) or parse_hosts(text, name)
    if not (nodes := [obj for _, obj in objects if obj["kind"] == "Node"]):
        raise InputError(f"{name}: these are Kubernetes objects, but none is a Node")
    return nodes


async def _cluster_nodes(args: argparse.Namespace) -> list[Json]:
    from huddle_operator.kube.client import connect
    from huddle_operator.kube.resources import NODES

    async with connect(args.kubeconfig, args.context) as kube:
        return await kube.items(NODES)
