"""Finds the NetworkProfiles that `huddle inject` can use."""

import argparse
import asyncio

from huddle_operator.api import names
from huddle_operator.api.network import NetworkProfile
from huddle_operator.errors import HuddleError, InputError
from huddle_operator.files.manifests import read_objects
from huddle_operator.inject.profiles import builtin_profiles, resolve, unknown_profile
from huddle_operator.kube.resources import ours
from huddle_operator.raw import Json, group_of


def _profiles_in(objects: list[Json]) -> dict[str, Json]:
    return {
        str(obj["metadata"].get("name")): obj
        for obj in objects
        if (group_of(obj), obj["kind"]) == (names.GROUP, NetworkProfile.__name__)
    }


def _profile_files(args: argparse.Namespace) -> dict[str, Json]:
    return _profiles_in([obj for _, obj in read_objects(args.profile_file)])


def find_profile(args: argparse.Namespace, inputs: list[Json]) -> NetworkProfile:
    """Look in the files, then the cluster, then the built-in profiles.

    For a built-in name, the cluster is read only if --kubeconfig or --context is given.
    """
    name, builtins = args.profile, builtin_profiles()
    known = _profiles_in(inputs) | _profile_files(args)
    if name not in known and (args.kubeconfig or args.context):
        known |= asyncio.run(_cluster_profiles(args))
    elif name not in known and name not in builtins:
        try:
            known |= asyncio.run(_cluster_profiles(args))
        except HuddleError as error:
            raise InputError(f"{unknown_profile(name, known)} (the cluster was not read: {error})") from None
    if name not in known and name not in builtins:
        raise InputError(unknown_profile(name, known))
    return NetworkProfile.parse(known[name]) if name in known else builtins[name]


async def _cluster_profiles(args: argparse.Namespace) -> dict[str, Json]:
    from huddle_operator.kube.client import ApiError, connect  # slow to import, and seldom needed

    async with connect(args.kubeconfig, args.context) as kube:
        try:
            return _profiles_in(await kube.items(ours(NetworkProfile.plural, NetworkProfile.__name__)))
        except ApiError as error:
            if error.status != 404:  # Huddle is not installed
                raise
            return {}


def list_profiles(args: argparse.Namespace) -> None:
    known = asyncio.run(_cluster_profiles(args)) if args.kubeconfig or args.context else {}
    own = {name: NetworkProfile.parse(obj) for name, obj in (known | _profile_files(args)).items()}
    for name, written in sorted({**builtin_profiles(), **own}.items()):
        profile = resolve(written)
        print(f"{name}: {profile.spec.description}".rstrip())
        for parameter, value in profile.spec.parameters.items():
            print(f"  {parameter}={value}")
