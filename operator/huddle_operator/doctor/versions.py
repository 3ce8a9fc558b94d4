"""Checks that Kubernetes, the CRDs and the operator are of versions that suit this command."""

import re
from collections.abc import AsyncIterator, Iterator
from importlib import metadata

from huddle_operator.api import crds, names
from huddle_operator.doctor.findings import REINSTALL, UNCHECKED, Finding, ok, problem, warning
from huddle_operator.doctor.site import Site
from huddle_operator.kube import lease
from huddle_operator.kube.resources import CRDS
from huddle_operator.raw import Json, dig
from huddle_operator.shipped import OLDEST_KUBERNETES, TESTED_KUBERNETES
from huddle_operator.words import listed

_SAME_COMMAND = "Install the `huddle` command of the release that the cluster runs."


async def kubernetes(site: Site) -> AsyncIterator[Finding]:
    version = (await site.kube.request("GET", "/version"))["gitVersion"]
    if _numbers(version)[:2] < OLDEST_KUBERNETES:
        oldest = ".".join(map(str, OLDEST_KUBERNETES))
        yield problem(f"Kubernetes is {version}, and Huddle needs {oldest} or later.", "Upgrade the cluster.")
    elif _numbers(version)[:2] > _numbers(TESTED_KUBERNETES):
        yield ok(f"Kubernetes is {version}. Huddle is tested up to {TESTED_KUBERNETES}.")
    else:
        yield ok(f"Kubernetes is {version}.")


async def definitions(site: Site) -> AsyncIterator[Finding]:
    """Compare the CRDs with this command's models, field by field."""
    served, models = await site.served(), crds.custom_resources()
    if absent := [model.__name__ for model in models if model.plural not in served]:
        yield problem(f"There is no CRD for {listed(absent, len(absent))}.", REINSTALL)
    for model in (model for model in models if model.plural in served):
        crd = await site.kube.get(CRDS, None, f"{model.plural}.{names.GROUP}")
        schemas = {each["name"]: each.get("schema") for each in dig(crd, "spec", "versions") or ()}
        theirs = set(_fields(dig(schemas, names.VERSION, "openAPIV3Schema") or {}))
        ours = set(_fields(crds.schema_of(model)))
        if lacking := _outermost(ours - theirs):
            message = f"The CRD of {model.__name__} is older than this command. It lacks {listed(lacking)}."
            yield problem(message, REINSTALL)
        elif extra := _outermost(theirs - ours):
            message = f"The CRD of {model.__name__} is newer than this command. It adds {listed(extra)}."
            yield warning(message, _SAME_COMMAND)
    yield ok("The CRDs are those of this command.")


async def operator(site: Site) -> AsyncIterator[Finding]:
    if not (leader := await site.leader()):
        yield Finding(UNCHECKED, "No replica leads, so the operator's version is not known.")
        return
    theirs, ours = lease.version_of(leader), metadata.version("huddle")
    if theirs == ours:
        yield ok(f"The operator and this command are both {ours}.")
    else:
        message = f"The operator is {theirs or 'of the first release'}, and this command is {ours}."
        is_older = _numbers(theirs) < _numbers(ours)
        yield warning(message, "Upgrade the operator (docs/upgrade.md)." if is_older else _SAME_COMMAND)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _outermost(paths: set[str]) -> list[str]:
    return sorted(path for path in paths if path.rpartition(".")[0] not in paths)


def _fields(schema: Json, above: str = "") -> Iterator[str]:
    """Yield the path of every field in a schema, such as `spec.levels.name`."""
    for name, field in schema.get("items", schema).get("properties", {}).items():
        yield above + name
        yield from _fields(field, f"{above}{name}.")
