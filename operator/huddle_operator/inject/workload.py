"""Adds a profile and the gate to every pod template of one object."""

from dataclasses import dataclass, field
from typing import Any

from huddle_operator.api import names
from huddle_operator.errors import InputError, within
from huddle_operator.inject import kinds, trainjob
from huddle_operator.inject.containers import DEFAULT_GPU
from huddle_operator.inject.fields import clone, entries, mapping
from huddle_operator.inject.pod import Changed, has_gpus, with_gate, with_profile
from huddle_operator.inject.profiles import Profile
from huddle_operator.raw import Json
from huddle_operator.read.workloads.table import BUILT_IN, Entry, Table, makes_pods


@dataclass(frozen=True, slots=True)
class Injection:
    profile: Profile | None = None
    gate: bool = False
    kinds: Table = BUILT_IN


@dataclass(slots=True)
class Injected:
    obj: Json
    warnings: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # why pods that should have been changed were not


def inject(obj: Json, injection: Injection) -> Injected:
    """Return a copy of the object, changed if it is a workload. Raise InputError on a conflict."""
    result = Injected(clone(obj))
    for at, part, entry in kinds.parts(result.obj, injection.kinds):
        subject = "" if part is result.obj else f"the {part.get('kind')} at {at.removesuffix('.spec')} "
        if entry is None:
            _pass_over(part, subject, injection, result)
        elif entry.reader == "trainjob":
            result.warnings += _inject_train_job(part, injection).warnings
        elif not (
            _inject_templates(part, entry, at, injection, result) or any(injection.kinds.children(part))
        ):
            notes = result.skipped if makes_pods(part) else result.warnings
            notes.append(f"{subject}has no pod template; left alone")
    return result


def _pass_over(obj: Json, subject: str, injection: Injection, result: Injected) -> None:
    gpus = _mentions_gpus(obj, injection.profile)
    if makes_pods(obj) and (injection.gate or gpus):
        result.skipped.append(
            f"{subject}makes pods, but Huddle does not know this kind, so it was left alone; "
            "change its templates by hand, use the webhook, or describe the kind with --kinds"
        )
    elif gpus:
        result.warnings.append(
            f"{subject}has GPU containers, but is not a workload that Huddle places; left alone"
        )


def _inject_templates(obj: Json, entry: Entry, at: str, injection: Injection, result: Injected) -> bool:
    """Change the object's own templates, and return whether it has any."""
    templates, faults = list(kinds.templates(obj, entry)), []
    for inner, item, fields in templates:
        path = kinds.below(at, inner)
        try:
            with within(path), kinds.editing(item, fields) as template:
                if not entries(mapping(template, "spec"), "containers"):
                    raise InputError("the pod has no containers")
                changed, remarks = _inject_template(template, injection)
                template.update(changed)
        except InputError as error:
            faults.append(str(error))
            continue
        result.warnings += [f"{path}: {remark}" if path else remark for remark in remarks]
        if injection.profile and item.get("gpu") and not has_gpus(changed, injection.profile):
            result.skipped.append(
                f"{path}: its GPUs are not in the template, so the profile was not added; "
                f"give the pods {names.NETWORK_PROFILE} and let the webhook apply it"
            )
    if faults:
        raise InputError("\n".join(faults))
    return bool(templates)


def _inject_template(template: Json, injection: Injection) -> Changed:
    changed = with_profile(template, injection.profile) if injection.profile else Changed(template, [])
    return changed._replace(obj=with_gate(changed.obj)) if injection.gate else changed


def _inject_train_job(job: Json, injection: Injection) -> Changed:
    *earlier, template = trainjob.templates(job)
    warnings = []
    if (profile := injection.profile) and has_gpus(template, profile):
        trainjob.check_can_carry(profile)
        for other in earlier:
            with_profile(other, profile)  # for its conflicts alone
    elif profile:
        warnings.append("spec.trainer.resourcesPerNode has no GPU; if its runtime has, inject into that")
        injection = Injection(gate=injection.gate)
    changed, remarks = _inject_template(template, injection)
    if changed != template:
        trainjob.write_back(job, changed)
        warnings.append(f"only the runtime's `{trainjob.NODE}` pods are patched, not a launcher's")
    return Changed(job, warnings + remarks)


def _mentions_gpus(value: Any, profile: Profile | None) -> bool:
    if isinstance(value, list):
        return any(_mentions_gpus(item, profile) for item in value)
    if not isinstance(value, dict):
        return False
    gpus = (profile and profile.spec.gpu_resources) or [DEFAULT_GPU]
    if "image" in value and any(gpu in str(value.get("resources")) for gpu in gpus):
        return True
    return _mentions_gpus(list(value.values()), profile)
