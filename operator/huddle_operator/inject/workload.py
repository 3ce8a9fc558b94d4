"""Adds a profile and the gate to every pod template of one object."""

from dataclasses import dataclass
from typing import Any

from huddle_operator.errors import InputError, within
from huddle_operator.inject import kinds, trainjob
from huddle_operator.inject.containers import DEFAULT_GPU
from huddle_operator.inject.fields import clone, entries, mapping
from huddle_operator.inject.pod import Changed, has_gpus, with_gate, with_profile
from huddle_operator.inject.profiles import Profile
from huddle_operator.raw import Json


@dataclass(frozen=True, slots=True)
class Injection:
    profile: Profile | None = None
    gate: bool = False


def inject(obj: Json, injection: Injection) -> Changed:
    """Return a copy of the object, changed if it is a workload. Raise InputError on a conflict."""
    obj = clone(obj)
    if not kinds.is_workload(obj):
        unknown = "has GPU containers, but Huddle does not know this kind; left alone"
        return Changed(obj, [unknown] if _mentions_gpus(obj, injection.profile) else [])
    if kinds.kind_of(obj) == kinds.TRAIN_JOB:
        return _inject_train_job(obj, injection)
    templates = kinds.templates(obj)
    warnings = [] if templates else ["has no pod template; left alone"]
    faults = []
    for path, template in templates:
        try:
            with within(path):
                if not entries(mapping(template, "spec"), "containers"):
                    raise InputError("the pod has no containers")
                changed, remarks = _inject_template(template, injection)
        except InputError as error:
            faults.append(str(error))
        else:
            template.update(changed)
            warnings += [f"{path}: {remark}" if path else remark for remark in remarks]
    if faults:
        raise InputError("\n".join(faults))
    return Changed(obj, warnings)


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
