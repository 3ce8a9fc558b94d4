"""`huddle release`: lifts Huddle's gates and resumes what it has suspended, so that jobs run without it."""

import argparse
import asyncio
import json
import sys

from huddle_operator.api.values import shown
from huddle_operator.cli import options
from huddle_operator.errors import InputError, printable
from huddle_operator.raw import Json
from huddle_operator.words import counted


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("gang", metavar="GANG", nargs="?", help="[NAMESPACE/]NAME of a gang or a workload")
    options.add_namespace(parser, "the gang's namespace; with no gang, release all of it")
    parser.add_argument("-A", "--all-namespaces", action="store_true", help="release every namespace")
    parser.add_argument("--dry-run", action="store_true", help="list the pods, and change nothing")
    options.add_cluster(parser)
    options.add_scope(parser)
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    if args.all_namespaces and (args.gang is not None or args.namespace):
        raise InputError("-A releases everything, so it cannot be used with a gang's name or -n")
    if args.gang is not None and not args.gang.rpartition("/")[2]:  # an unset shell variable, say
        raise InputError(f"{shown(args.gang)} is not the name of a gang")
    if not (args.gang or args.namespace or args.all_namespaces):
        raise InputError("say what to release: a gang, -n NAMESPACE, or -A")
    if not args.gate:
        raise InputError("--gate: an empty prefix would lift every other controller's gates too")

    from huddle_operator.views.terminal import Terminal

    pods, workloads = asyncio.run(_release(args))
    failed = [pod for pod in pods if pod["error"]]
    verb = "would be released" if args.dry_run else "released"
    if args.output == "json":
        print(json.dumps({"dryRun": args.dry_run, "pods": pods, "workloads": workloads}, indent=2))
    else:
        out = Terminal()
        for pod in (pod for pod in pods if not pod["error"]):
            others = f"; still behind {', '.join(pod['otherGates'])}" if pod["otherGates"] else ""
            out.line(f"{pod['namespace']}/{pod['name']} {verb}{others}")
    for pod in failed:
        print(printable(f"{pod['namespace']}/{pod['name']} is still gated: {pod['error']}"), file=sys.stderr)
    failures = f", {len(failed)} failed" if failed else ""
    print(f"{counted(len(pods) - len(failed), 'pod')} {verb}{failures}", file=sys.stderr)
    for each in workloads:
        done = (
            f"is not resumed: {each['error']}"
            if each["error"]
            else "would be resumed"
            if args.dry_run
            else "resumed"
        )
        print(printable(f"{each['kind']} {each['namespace'] or '*'}/{each['name']} {done}"), file=sys.stderr)
    return 1 if failed or any(each["error"] for each in workloads) else 0


async def _release(args: argparse.Namespace) -> tuple[list[Json], list[Json]]:
    """Return what became of each gated pod, and of each suspended workload."""
    from huddle_operator.admin.release import gated_pods, lift, new_pods, resume_workloads, unmark_nodes
    from huddle_operator.kube.client import connect

    scope = options.scope_of(args)
    stated, _, gang = (args.gang or "").rpartition("/")
    async with connect(args.kubeconfig, args.context) as kube:
        namespace = None if args.all_namespaces else stated or args.namespace or kube.login.namespace
        workloads = await resume_workloads(kube, namespace, gang or None, dry_run=args.dry_run)
        pods = await gated_pods(kube, scope, namespace, gang or None, required=not workloads)
        errors: list[str | None] = [None for _ in pods] if args.dry_run else await lift(kube, scope, pods)
        async for batch in new_pods(kube, scope, namespace, workloads, pods):
            pods, errors = pods + batch, errors + await lift(kube, scope, batch)
        if args.all_namespaces:
            unmarked = await unmark_nodes(kube, dry_run=args.dry_run)
            marks = ("protected from scale-down", "tainted for a Reservation that has gone")
            verb = "would no longer be" if args.dry_run else "no longer"
            for nodes, mark in zip(unmarked, marks, strict=True):
                if nodes:
                    print(f"{counted(len(nodes), 'node')} {verb} {mark}", file=sys.stderr)
    return [
        {
            "namespace": pod["metadata"]["namespace"],
            "name": pod["metadata"]["name"],
            "gates": (ours := scope.gates_of(pod)),
            "otherGates": [
                gate["name"] for gate in pod["spec"]["schedulingGates"] if gate["name"] not in ours
            ],
            "error": error,
        }
        for pod, error in zip(pods, errors, strict=True)
    ], [{key: getattr(each, key) for key in ("kind", "namespace", "name", "error")} for each in workloads]
