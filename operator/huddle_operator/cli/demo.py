"""`huddle demo`: a short tour on a local control plane."""

import argparse
import sys

from huddle_operator.cli import options
from huddle_operator.signals import run_until_signal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_kubernetes_version(parser)


def run(args: argparse.Namespace) -> int:
    stopped_by = run_until_signal(_show(args.kubernetes_version))
    return 128 + stopped_by if stopped_by else 0


async def _show(version: str | None) -> None:
    from rich.console import Console

    from huddle_operator.sandbox import open_sandbox
    from huddle_operator.sandbox.tour import Tour

    print("Starting etcd, kube-apiserver, kube-scheduler, the controllers and Huddle...", file=sys.stderr)
    async with open_sandbox(version) as sandbox:
        await Tour(sandbox, Console(highlight=False, markup=False)).run()
