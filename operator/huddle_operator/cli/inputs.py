"""The ClusterCache that a read-only command works on: from files, from the live cluster, or files on top of it."""

import argparse
import asyncio
import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from huddle_operator import clock
from huddle_operator.api import names, values
from huddle_operator.cli import options
from huddle_operator.errors import InputError, for_terminal, within
from huddle_operator.raw import Json

if TYPE_CHECKING:
    from huddle_operator.cache.cluster import ClusterCache
    from huddle_operator.offline.imported_labels import ImportedLabels


def add_inputs(parser: argparse.ArgumentParser, namespace: str) -> None:
    """`namespace` is what -n means to the command."""
    options.add_files(parser)
    options.add_namespace(parser, namespace)
    options.add_cluster(parser)
    options.add_scope(parser)
    parser.add_argument("--now", metavar="TIME", help="the time to plan at, such as 2026-01-31T09:00:00Z")
    options.add_latency(parser)


def recover_gang(args: argparse.Namespace) -> None:
    """Take the gang's name back from -f, which in `-f nodes.yaml train` has read it as a second file."""
    words = [w for w in args.files[1:] if w != "-" and not w.endswith((".yaml", ".yml", ".json"))]
    if args.gang is None and len(strays := [word for word in words if not os.path.lexists(word)]) == 1:
        args.gang = strays[0]
        args.files.remove(args.gang)


def check_apply(args: argparse.Namespace) -> None:
    if args.apply and (args.files or args.now or args.latency_matrix):
        raise InputError(
            "--apply acts on the live cluster as it is, so -f, --now and --latency-matrix cannot be used"
        )


def files_read(args: argparse.Namespace) -> list[str | None]:
    return [*args.files, args.latency_matrix, args.latency_names]


def read_cache(
    args: argparse.Namespace, *, as_stored: bool = False, warn_of_teams: bool = True
) -> tuple["ClusterCache", float]:
    """Return the filled cache and the time. With no node in the files, the live cluster is read first.

    Sets `args.live` to say so, and `args.default_namespace` to -n or else the context's namespace.
    With `as_stored`, a dump is taken as it stands, so its suspended workloads are not planned as if resumed.
    """
    from huddle_operator.cache.cluster import ClusterCache
    from huddle_operator.files.manifests import read_objects
    from huddle_operator.files.matrices import read_matrix
    from huddle_operator.offline.imported_labels import ImportedLabels
    from huddle_operator.offline.load import load
    from huddle_placement.model.round_trips import RoundTrips

    with within("--now"):
        now = values.timestamp(args.now) if args.now else clock.now()
    if args.latency_names and not args.latency_matrix:
        raise InputError("--latency-names needs --latency-matrix")
    matrix = read_matrix(args.latency_matrix, args.latency_names) if args.latency_matrix else None
    objects = read_objects(args.files)
    for name in set(args.files) - {"-"}:
        if Path(name).is_file() and not any(source.startswith(name) for source, _ in objects):
            print(f"warning: {for_terminal(name)} holds no object", file=sys.stderr)
    cache = ClusterCache(options.scope_of(args), live=False)
    imported = ImportedLabels(objects)
    objects = [(source, imported.applied_to(obj)) for source, obj in imported.others]
    args.live = not any(obj["kind"] == "Node" for _, obj in objects)
    namespace = asyncio.run(_read_cluster(args, cache, imported, now)) if args.live else "default"
    args.default_namespace = args.namespace or namespace
    admit, as_stored = partial(_with_profile, cache), as_stored and not args.live
    remarks = load(cache, objects, args.default_namespace, now, admit, as_stored=as_stored)
    faults = cache.teams.all_faults(cache.room) if warn_of_teams else []
    for remark in (*imported.warnings(), *remarks, *(f"Team {f.team}: {f.message}" for f in faults)):
        print(f"warning: {for_terminal(remark)}", file=sys.stderr)
    if matrix:
        cache.round_trips += (RoundTrips(matrix.names, matrix.micros),)
    return cache, now


def read_namespace(args: argparse.Namespace, namespace: str | None) -> tuple["ClusterCache", str]:
    """Return a cache of one namespace's pods, workloads and Gangs, and its name. None means the context's."""
    from huddle_operator.cache.cluster import ClusterCache
    from huddle_operator.control.sources import GANG, POD, read_kinds
    from huddle_operator.kube.client import ApiError, Kube, connect
    from huddle_operator.kube.discovery import objects_of
    from huddle_operator.read.workloads import watched
    from huddle_operator.read.workloads.base import ResourceKind

    cache, now = ClusterCache(options.scope_of(args), live=False), clock.now()

    async def read(kube: Kube, kind: ResourceKind) -> None:
        try:
            async for obj in objects_of(kube, kind, namespace or kube.login.namespace):
                _add(cache, obj, now)
        except ApiError as error:
            if error.status != 403 or kind in (POD, GANG):
                raise

    async def read_all() -> str:
        async with connect(args.kubeconfig, args.context) as kube:
            await read(kube, GANG)  # alone first, so that a user with no rights here is refused once
            cache.store.kinds = await read_kinds(kube)
            await asyncio.gather(*(read(kube, kind) for kind in (POD, *watched(cache.kinds))))
            return namespace or kube.login.namespace

    name = asyncio.run(read_all())
    cache.refresh(now)
    return cache, name


async def _read_cluster(
    args: argparse.Namespace, cache: "ClusterCache", imported: "ImportedLabels", now: float
) -> str:
    """Fill the cache from the live cluster, and return the context's namespace."""
    from huddle_operator.control.sources import ESSENTIAL, Source, read_kinds, sources
    from huddle_operator.kube.client import ApiError, Kube, connect
    from huddle_operator.kube.discovery import objects_of
    from huddle_operator.read.kinds import PRIORITY_CLASS
    from huddle_operator.read.workloads.trainjob import RUNTIMES

    async def read(kube: Kube, source: Source) -> None:
        try:
            async for obj in objects_of(kube, source.kind, source.namespace, **source.params):
                _add(cache, imported.applied_to(obj), now)
        except ApiError as error:
            if error.status != 403 or source.kind in ESSENTIAL[:2]:
                raise
            if not source.namespace:
                print(
                    f"warning: going on without {source.kind.plural}, which you may not list", file=sys.stderr
                )

    try:
        async with connect(args.kubeconfig, args.context) as kube:
            cache.store.kinds = await read_kinds(kube)
            wanted = [*sources(cache.kinds), *map(Source, (PRIORITY_CLASS, *RUNTIMES))]
            first, *others = wanted
            await read(kube, first)  # alone, so that a user with no rights is refused once
            await asyncio.gather(*(read(kube, source) for source in others))
            return kube.login.namespace
    except InputError as error:
        raise InputError(f"there is no Node in the input, so the cluster is read, but {error}") from None


def _add(cache: "ClusterCache", obj: Json, now: float) -> None:
    from huddle_operator.offline.load import add_gang

    try:
        if (obj["apiVersion"], obj["kind"]) == (names.API_VERSION, "Gang"):
            add_gang(cache, obj)
        else:
            cache.apply(obj, now)
    except InputError as error:
        print(f"warning: {for_terminal(error)}", file=sys.stderr)


def _with_profile(cache: "ClusterCache", pod: Json) -> Json:
    """What the webhook would make of a pod from a template, so that a sidecar's requests count."""
    from huddle_operator.gangs.membership import lacks_profile

    annotations = pod["metadata"]["annotations"]
    if not lacks_profile(annotations):
        return pod
    from huddle_operator.api.network import NetworkProfile
    from huddle_operator.inject.pod import with_profile
    from huddle_operator.inject.profiles import builtin_profiles, resolve, unknown_profile

    name = annotations[names.NETWORK_PROFILE]
    profiles = {**builtin_profiles(), **cache.store.models(NetworkProfile)}
    try:
        if name not in profiles:
            raise InputError(unknown_profile(name, profiles))
        return with_profile(pod, resolve(profiles[name]))[0]
    except InputError as error:
        annotations[names.PROFILE_ERROR] = str(error)
        return pod
