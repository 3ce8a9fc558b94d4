"""`huddle sandbox`: a local control plane with simulated GPU nodes, left running."""

import argparse
import contextlib
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from huddle_operator import clock
from huddle_operator.cli import options
from huddle_operator.errors import InputError
from huddle_operator.signals import run_until_signal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--blocks", type=_count, default=2, metavar="N", help="0 for no nodes (default: 2)")
    parser.add_argument("--racks", type=_count, default=4, metavar="N", help="in each block (default: 4)")
    parser.add_argument(
        "--nodes", type=_count, metavar="N", help="in each rack (default: 4, or 18 for nvl72)"
    )
    parser.add_argument("--gpus", type=_count, metavar="N", help="on each node (default: 8, or 4 for nvl72)")
    parser.add_argument(
        "--devices",
        choices=("plugin", "dra", "nvl72", "shared"),
        default="plugin",
        help="how nodes offer GPUs: by device plugin (the default), through DRA, through DRA in racks that are "
        "NVLink cliques, or as cards that HAMi shares",
    )
    parser.add_argument(
        "--busy",
        action="store_true",
        help="keep it full with made-up teams and jobs, to look at in `huddle ui`",
    )
    parser.add_argument("--no-operator", action="store_true", help="leave `huddle run` to you")
    parser.add_argument(
        "--link", type=Path, metavar="PATH", help="once ready, link PATH to the kubeconfigs and logs"
    )
    options.add_kubernetes_version(parser)


def run(args: argparse.Namespace) -> int:
    if args.link:
        _check_link(args.link)
    if args.busy and args.devices != "plugin":
        raise InputError(f"--busy: its jobs need --devices plugin, not {args.devices}")
    if args.busy and 0 in (args.blocks, args.racks, args.nodes, args.gpus):
        raise InputError("--busy: its jobs need GPUs, so --blocks, --racks, --nodes and --gpus must not be 0")
    run_until_signal(_serve(args))
    return 0


async def _serve(args: argparse.Namespace) -> None:
    import asyncio

    from huddle_operator.sandbox import binaries, busy, dra, hardware, nodes, open_sandbox
    from huddle_operator.sandbox.device_plugins import DevicePlugins
    from huddle_operator.sandbox.operator_process import LONG_LEASE

    claimed = args.devices in ("dra", "nvl72")
    if claimed and not binaries.has_dra(args.kubernetes_version):
        raise InputError(f"--devices {args.devices}: DRA needs Kubernetes 1.34 or later")
    print("Starting the control plane...", file=sys.stderr)
    nvl72 = args.devices == "nvl72"
    size = (18 if nvl72 else 4) if args.nodes is None else args.nodes
    gpus = (4 if nvl72 else 8) if args.gpus is None else args.gpus
    opened = open_sandbox(args.kubernetes_version, gates=dra.GATES if claimed else ())
    async with opened as sandbox, contextlib.AsyncExitStack() as stack:
        sandbox.kubelet.admissions.append(DevicePlugins(sandbox.kube).admit)
        operator = None if args.no_operator else sandbox.spawn_operator(LONG_LEASE)
        tree = nodes.tree_names(args.blocks, args.racks, size)
        await hardware.add_nodes(sandbox, args.devices, tree, gpus)
        if nvl72:
            stack.callback(asyncio.create_task(hardware.serve_compute_domains(sandbox)).cancel)
        if operator:
            await operator.ready()
            hint = f"The operator serves {operator.url}/metrics and logs to {operator.log}"
        else:
            hint = f"Start the operator with: huddle run --kubeconfig {sandbox.operator_kubeconfig}"
        if args.busy:
            users = busy.Busy(sandbox.kube, busy.Shape(args.blocks, args.racks, size, gpus))
            await users.start()
            stack.callback(asyncio.create_task(users.run()).cancel)
            hint += f"\nTo watch the jobs come and go: huddle ui --kubeconfig {sandbox.kubeconfig}"
        with _linked(args.link, sandbox.group.folder):
            print(f"Ready, with {len(tree)} simulated nodes. In another shell:", file=sys.stderr)
            print(f"export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))}")
            print(f"alias kubectl={shlex.quote(str(sandbox.programs / 'kubectl'))}", flush=True)
            print(f"{hint}\nCtrl-C stops the sandbox and deletes all that is in it.", file=sys.stderr)
            while not (ended := [each for each in sandbox.group.processes if each.returncode is not None]):
                await clock.sleep(0.5)
            raise ended[0].failure(f"exited with status {ended[0].returncode}")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)


def _check_link(link: Path) -> None:
    """Refuse a path that exists. A dangling link, which a killed sandbox leaves behind, may be replaced."""
    if link.exists():
        raise InputError(f"--link: {link} exists")
    if not link.parent.is_dir():
        raise InputError(f"--link: {link.parent} is not a folder")


@contextlib.contextmanager
def _linked(link: Path | None, folder: Path) -> Iterator[None]:
    if link:
        _check_link(link)
        try:
            link.unlink(missing_ok=True)
            link.symlink_to(folder)
        except OSError as error:
            raise InputError(f"--link: {error}") from None
    try:
        yield
    finally:
        if link:
            link.unlink(missing_ok=True)
