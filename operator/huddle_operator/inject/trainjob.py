"""Injects into a TrainJob, which has no pod template of its own but can patch that of its runtime.

The TrainJob's settings for its training pods are gathered into a template. Changes to it are written back:

    env, resources      spec.trainer.env, spec.trainer.resourcesPerNode
    the rest            spec.runtimePatches, or spec.podTemplateOverrides if it is written for Trainer 2.1

No patch can add a container or a resource claim.
"""

from huddle_operator.api import names
from huddle_operator.errors import InputError
from huddle_operator.inject.fields import append, clone, ensure, entries, mapping, named
from huddle_operator.inject.profiles import Profile
from huddle_operator.raw import Json

NODE = "node"  # what Trainer calls both the training Job and its container
MANAGER = names.PREFIX + "inject"
_IN_TRAINER = {"env": "env", "resources": "resourcesPerNode"}
_JOBSET_SPEC = ("trainingRuntimeSpec", "template", "spec")
_POD = ("template", "spec", "template")


def check_can_carry(profile: Profile) -> None:
    if profile.spec.sidecar or profile.spec.resource_claims:
        part = "sidecar" if profile.spec.sidecar else "resource claims"
        raise InputError(
            f"a TrainJob cannot add the {part} of profile {profile.name} to its pods; inject the profile "
            f"into its runtime, or give the pods {names.NETWORK_PROFILE} and let the webhook apply it"
        )


def templates(job: Json) -> list[Json]:
    """Return a template for each patch of the training pods, and at least one. Only the last may be changed."""
    return [_template(job, patch) for patch in _patches(job) or [{}]]


def write_back(job: Json, template: Json) -> None:
    if mapping(job, "spec").get("podSpecOverrides"):
        raise InputError("podSpecOverrides (Trainer 2.0) cannot set annotations; inject into its runtime")
    template = clone(template)
    container = named(template["spec"], "containers", NODE) or {}
    for field, key in _IN_TRAINER.items():
        if (value := container.pop(field, None)) is not None:
            ensure(job, "spec", "trainer")[key] = value
    patch = patches[-1] if (patches := _patches(job)) else _new_patch(job)
    if len(container) == 1 and not named(mapping(patch, "spec"), "containers", NODE):
        template["spec"]["containers"].remove(container)
        if not template["spec"]["containers"]:
            del template["spec"]["containers"]
    patch.update({key: template[key] for key in ("metadata", "spec") if template.get(key)})


def _template(job: Json, patch: Json) -> Json:
    template = clone({key: mapping(patch, key) for key in ("metadata", "spec")})
    spec, trainer = template["spec"], mapping(job, "spec", "trainer")
    container = named(spec, "containers", NODE) or append(spec, "containers", {"name": NODE})
    container.update({field: clone(trainer[key]) for field, key in _IN_TRAINER.items() if key in trainer})
    return template


def _patches(job: Json) -> list[Json]:
    spec = mapping(job, "spec")
    overrides = entries(spec, "podTemplateOverrides")
    jobs = (named(mapping(p, *_JOBSET_SPEC), "replicatedJobs", NODE) for p in entries(spec, "runtimePatches"))
    return [
        *(one for one in overrides if entries(one, "targetJobs") == [{"name": NODE}]),
        *(mapping(one, *_POD) for one in jobs if one and mapping(one, *_POD)),
    ]


def _new_patch(job: Json) -> Json:
    spec = ensure(job, "spec")
    if "podTemplateOverrides" in spec:
        return append(spec, "podTemplateOverrides", {"targetJobs": [{"name": NODE}]})
    ours = next((patch for patch in entries(spec, "runtimePatches") if patch.get("manager") == MANAGER), None)
    jobset = ensure(ours or append(spec, "runtimePatches", {"manager": MANAGER}), *_JOBSET_SPEC)
    node = named(jobset, "replicatedJobs", NODE) or append(jobset, "replicatedJobs", {"name": NODE})
    return ensure(node, *_POD)
