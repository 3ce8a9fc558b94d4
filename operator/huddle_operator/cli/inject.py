"""`huddle inject`: reads every file and works out every change before it prints or writes anything."""

from __future__ import annotations

import argparse
import difflib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from huddle_operator.api.values import shown
from huddle_operator.cli import options
from huddle_operator.errors import HuddleError, InputError, for_terminal
from huddle_operator.files.text import encode, expand, name_of, read_text
from huddle_operator.inject import BUILTIN_FILES, SIDECAR_VERSION
from huddle_operator.raw import Json, describe

if TYPE_CHECKING:
    from huddle_operator.inject.manifest import Manifest
    from huddle_operator.inject.workload import Injection
    from huddle_operator.read.workloads.table import Table


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_files(parser)
    parser.add_argument("--gate", action="store_true", help="add Huddle's gate to every pod template")
    parser.add_argument(
        "--kinds", metavar="FILE", help="the ConfigMap huddle-kinds, for kinds that are not built in"
    )
    profile = parser.add_argument_group("the profile")
    profile.add_argument(
        "-p", "--profile", metavar="NAME", help=f"{', '.join(BUILTIN_FILES)}, or one of your own"
    )
    profile.add_argument(
        "--profile-file",
        metavar="FILE",
        action="append",
        default=[],
        help="a file or folder of NetworkProfiles; repeatable",
    )
    profile.add_argument("-r", "--rxdm", metavar="TAG", help="the version of the sidecar's image")
    profile.add_argument("--networks", metavar="A,B,...", help="the names of the fabric's networks, in order")
    profile.add_argument(
        "--set", metavar="NAME=VALUE", action="append", default=[], help="set a parameter; repeatable"
    )
    profile.add_argument(
        "--plain-sidecar",
        action="store_true",
        help="add the sidecar as a plain container, for Kubernetes before 1.29; a Job then never finishes",
    )
    profile.add_argument("--list", action="store_true", help="list the profiles and their parameters")
    options.add_cluster(parser)
    result = parser.add_argument_group("the result (default: printed)").add_mutually_exclusive_group()
    result.add_argument("-o", "--output", choices=("yaml", "json"), help="the format to print")
    result.add_argument("-i", "--in-place", action="store_true", help="change the files")
    result.add_argument("--copy", action="store_true", help="write <name>-<profile>.yaml beside each file")
    result.add_argument("--diff", action="store_true", help="print what would change")


def run(args: argparse.Namespace) -> int:
    from huddle_operator.cli.profiles import find_profile, list_profiles
    from huddle_operator.inject.manifest import Manifest
    from huddle_operator.inject.profiles import resolve
    from huddle_operator.inject.workload import Injection

    if args.list:
        list_profiles(args)
        return 0
    _check_arguments(args)
    manifests = {
        source: Manifest(read_text(source), name_of(source)) for source in dict.fromkeys(expand(args.files))
    }
    profile = None
    if args.profile:
        written = find_profile(args, [obj for manifest in manifests.values() for obj in manifest.objects])
        profile = resolve(written, _parameters(args), plain_sidecar=args.plain_sidecar)
    _inject_all(
        list(manifests.values()), Injection(profile, args.gate, _kinds(args.kinds, manifests.values()))
    )
    for warning in (each for manifest in manifests.values() for each in manifest.warnings):
        _say(f"warning: {warning}")
    skipped = [line for manifest in manifests.values() for line in manifest.skipped]
    if not (skipped or any(manifest.changed for manifest in manifests.values())):
        _say("nothing to change: the workloads have it already, or have no GPU container")
    if args.in_place:
        _write({Path(source): (Path(source), one) for source, one in manifests.items() if one.changed})
    elif args.copy:
        _write(_copies(manifests, args.profile))
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(_printed(list(manifests.values()), args))
    for line in skipped:
        _say(for_terminal(line))
    return 1 if skipped else 0


def _kinds(source: str | None, manifests: Iterable[Manifest]) -> Table:
    """Return the table of kinds, with those that the ConfigMap in `source` or among the manifests adds."""
    from huddle_operator.files.manifests import read_objects
    from huddle_operator.read.workloads.table import ADDED_KINDS, BUILT_IN

    objects: list[Json] = []
    for manifest in manifests:
        with suppress(InputError):  # the faults of all the manifests are reported together, later
            objects += manifest.objects
    if source:
        objects = [obj for _, obj in read_objects([source])]
    name = ADDED_KINDS[3]
    found = next((obj for obj in objects if describe(obj) == f"ConfigMap {ADDED_KINDS[2]}/{name}"), None)
    if source and not found:
        raise InputError(f"{name_of(source)}: there is no ConfigMap {name} in the namespace {ADDED_KINDS[2]}")
    table, faults = BUILT_IN.with_added(found)
    if faults:
        raise InputError("\n".join(f"ConfigMap {name}: {fault}" for fault in faults))
    return table


def _say(message: str) -> None:
    print(f"huddle inject: {message}", file=sys.stderr)


def _check_arguments(args: argparse.Namespace) -> None:
    if not args.files:
        raise InputError("name the manifests with -f")
    if not args.profile and not args.gate:
        raise InputError("nothing to add: give --profile, --gate or both")
    if not args.profile and (_parameters(args) or args.plain_sidecar or args.copy or args.profile_file):
        raise InputError("these options need --profile")
    for source in args.files if args.in_place or args.copy else ():
        if source == "-" or (Path(source).exists() and not (Path(source).is_file() or Path(source).is_dir())):
            raise InputError(f"{name_of(source)} is not a file, so --in-place and --copy cannot write to it")


def _parameters(args: argparse.Namespace) -> dict[str, str]:
    parameters = {}
    for setting in args.set:
        name, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set {shown(setting)} is not NAME=VALUE")
        parameters[name] = value
    shorthands = {SIDECAR_VERSION: args.rxdm, "networks": args.networks}
    return parameters | {name: value for name, value in shorthands.items() if value is not None}


def _inject_all(manifests: list[Manifest], injection: Injection) -> None:
    faults = []
    for manifest in manifests:
        try:
            manifest.inject(injection)
        except InputError as error:
            faults.append(str(error))
    if faults:
        raise InputError("\n".join(faults))
    if not any(manifest.before for manifest in manifests):
        raise InputError(f"{', '.join(manifest.name for manifest in manifests)}: no Kubernetes objects")


def _printed(manifests: list[Manifest], args: argparse.Namespace) -> bytes:
    if args.diff:
        return "".join(line for manifest in manifests for line in _diff(manifest)).encode()
    if args.output != "json":
        return "---\n".join(manifest.new_yaml() for manifest in manifests).encode()
    objects = [obj for manifest in manifests for obj in manifest.objects]
    result = objects[0] if len(objects) == 1 else {"apiVersion": "v1", "kind": "List", "items": objects}
    return orjson.dumps(result, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def _diff(manifest: Manifest) -> list[str]:
    old, new = ([f"{line}\n" for line in t.split("\n")[:-1]] for t in (manifest.text, manifest.new_text()))
    return list(difflib.unified_diff(old, new, manifest.name, manifest.name))


def _copies(manifests: Mapping[str, Manifest], profile: str) -> dict[Path, tuple[Path, Manifest]]:
    copies: dict[Path, tuple[Path, Manifest]] = {}
    for source, manifest in manifests.items():
        path = Path(source)
        target = path.with_name(f"{path.stem}-{profile}{'.json' if manifest.is_json else '.yaml'}")
        if target in copies:
            raise InputError(f"{copies[target][0]} and {path} would both be written to {target}")
        copies[target] = path, manifest
    # In a folder, an earlier run's copy is not copied again.
    return {target: origin for target, origin in copies.items() if origin[0] not in copies}


def _write(files: Mapping[Path, tuple[Path, Manifest]]) -> None:
    """Write each target with its source's mode and encoding. None is replaced until all are on disk."""
    with ExitStack() as cleanup:
        staged = {}
        try:
            for target, (source, manifest) in files.items():
                content = encode(manifest.new_text(), like=source.read_bytes())
                handle, name = tempfile.mkstemp(dir=target.resolve().parent, prefix=".huddle-")
                staged[target] = Path(name)
                cleanup.callback(Path(name).unlink, missing_ok=True)
                with os.fdopen(handle, "wb") as stream:
                    stream.write(content)
                shutil.copymode(source, name)
            for target, temporary in staged.items():
                temporary.replace(target.resolve())
                _say(f"wrote {target}")
        except OSError as error:
            raise HuddleError(f"cannot write {target}: {error.strerror}") from None
