"""Flags that several commands share, spelt as in kubectl."""

import argparse
from typing import TYPE_CHECKING

from huddle_operator.api import names, values
from huddle_operator.errors import InputError, within

if TYPE_CHECKING:
    from huddle_operator.read.pods import Scope


def add_cluster(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kubeconfig", metavar="FILE", help="the kubeconfig (default: KUBECONFIG, as kubectl)"
    )
    parser.add_argument("--context", metavar="NAME", help="the kubeconfig's context")


def add_namespace(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("-n", "--namespace", metavar="NAME", help=meaning)


def add_files(
    parser: argparse.ArgumentParser,
    meaning: str = "Kubernetes YAML or JSON: a file, a folder, or - for standard input; repeatable",
    *,
    required: bool = False,
) -> None:
    parser.add_argument(
        "-f",
        "--filename",
        dest="files",
        metavar="FILE",
        nargs="+",
        action="extend",
        default=[],
        required=required,
        help=meaning,
    )


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", choices=("table", "json"), default="table", help="the result's format"
    )


def add_latency(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--latency-matrix", metavar="FILE", help="round-trip times between nodes, in ms")
    parser.add_argument(
        "--latency-names", metavar="FILE", help="the JSON index of a matrix that has no names"
    )


def add_kubernetes_version(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kubernetes-version",
        metavar="VERSION",
        help="1.30 or later, if conda-forge has it (default: HUDDLE_KUBERNETES_VERSION, or 1.34)",
    )


def add_scope(parser: argparse.ArgumentParser) -> None:
    """Add the flags that choose which pods Huddle takes. They are the GKE topology scheduler's."""
    parser.add_argument(
        "-g",
        "--gate",
        default=names.GKE_GATE_PREFIX,
        metavar="PREFIX",
        help=f"also take pods with a gate that starts so, besides {names.GATE} (default: %(default)s)",
    )
    parser.add_argument(
        "--ignored-namespace",
        nargs="*",
        action="extend",
        default=[],
        metavar="NAME",
        help="place and evict nothing there; their pods still use capacity",
    )


def scope_of(args: argparse.Namespace) -> "Scope":
    from huddle_operator.read.pods import Scope

    return Scope(args.gate, frozenset(args.ignored_namespace))


def address_of(args: argparse.Namespace) -> tuple[str, int] | None:
    """Return the host and port of `--listen`, or None if it was not given. No host means every interface."""
    if args.listen is None:
        return None
    host, _, port = args.listen.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
        raise InputError(f"--listen: {args.listen!r} is not HOST:PORT")
    return host.strip("[]") or "0.0.0.0", int(port)


def add_time_limit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--time-limit", metavar="TIME", default="10s", help="how long to search (default: %(default)s)"
    )


def time_limit(args: argparse.Namespace) -> float:
    return duration_of("--time-limit", args.time_limit, "10ms")


def duration_of(flag: str, text: str, least: str) -> float:
    """Return the seconds that a flag gives. Raise InputError if they are fewer than `least`."""
    with within(flag):
        seconds = values.duration(text)
    if seconds < values.duration(least):
        raise InputError(f"{flag}: {text} is less than {least}")
    return seconds
