"""The checks of `huddle doctor`. They only read, and they need neither Huddle's CRDs nor its operator.

A check is an asynchronous generator of findings. It may end with `ok(...)`, which is shown only if it found nothing
else. If the user may not read something that a check needs, the check ends there, and the report says so.
"""

import asyncio
from collections.abc import AsyncIterator, Callable

from huddle_operator.doctor import admission, labels, liveness, permissions, resources, versions
from huddle_operator.doctor.findings import OK, PROBLEM, UNCHECKED, Finding, problem
from huddle_operator.doctor.site import Site
from huddle_operator.kube.client import ApiError
from huddle_operator.raw import Json

Check = Callable[[Site], AsyncIterator[Finding]]

#: The checks by their public names, in the order of the report.
CHECKS: dict[str, Check] = {
    "kubernetes": versions.kubernetes,
    "crds": versions.definitions,
    "operator": liveness.operator,
    "operator-version": versions.operator,
    "operator-rights": permissions.of_operator,
    "your-rights": permissions.of_user,
    "admission": admission.policies,
    "webhook": admission.webhook,
    "labels": labels.topology,
    "policies": resources.policies,
    "teams": resources.teams,
    "reservations": resources.reservations,
    "gates": liveness.gates,
    "leftovers": liveness.leftovers,
}
#: These have nothing to look at until Huddle is installed.
_AFTER_INSTALL = {
    "crds",
    "operator-version",
    "operator-rights",
    "admission",
    "policies",
    "teams",
    "reservations",
}


async def examine(site: Site) -> Json:
    """Return the report, which is the command's JSON. Raise ApiError if the server does not answer at all."""
    installed = await site.is_installed()
    names = [name for name in CHECKS if installed or name not in _AFTER_INSTALL]
    results = await asyncio.gather(*(findings_of(CHECKS[name], site) for name in names))
    findings = [
        {"check": name, **each._asdict()}
        for name, found in zip(names, results, strict=True)
        for each in found
    ]
    healthy = all(each["status"] != PROBLEM for each in findings)
    return {"healthy": healthy, "installed": installed, "findings": findings}


async def findings_of(check: Check, site: Site) -> list[Finding]:
    """Run one check. A request that fails becomes a finding, so that the other checks go on."""
    found = []
    try:
        async for finding in check(site):
            found.append(finding)
    except ApiError as error:
        found.append(_of_failure(error))
    return [each for each in found if each.status != OK] or found


def _of_failure(error: ApiError) -> Finding:
    if error.status != 403:
        return problem(f"The check could not finish: {error}.", "See to the API server, and try again.")
    _, _, request = str(error).partition(" cannot ")  # RBAC's words
    message = f"You may not {request}." if request else f"The check could not finish: {error}."
    return Finding(UNCHECKED, message)
