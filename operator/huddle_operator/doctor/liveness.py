"""Checks that an operator is at work, and that nothing waits for one in vain."""

from collections import defaultdict
from collections.abc import AsyncIterator

from huddle_operator.admin import release
from huddle_operator.api import names
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.settings import chosen_spec
from huddle_operator.doctor.findings import REINSTALL, Finding, ok, problem, warning
from huddle_operator.doctor.site import OperatorFlags, Site, own_kind
from huddle_operator.errors import InputError
from huddle_operator.kube.resources import PODS
from huddle_operator.raw import Json, dig
from huddle_operator.read.kinds import NAMESPACE
from huddle_operator.words import counted, listed

_KUBECTL = f"kubectl -n {names.SYSTEM_NAMESPACE}"
_WHY_NOT = (
    f"`{_KUBECTL} describe pods -l app.kubernetes.io/component=operator` and `{_KUBECTL} logs deployment/huddle` "
    "say what is wrong with its pods."
)
_OR_RELEASE = "or run `huddle release -A` to let the jobs run without Huddle."


async def operator(site: Site) -> AsyncIterator[Finding]:
    if not await site.is_installed():
        yield warning("Huddle is not installed.", "docs/install.md has the steps.")
        return
    leader, deployment = await site.leader(), await site.deployment()
    wanted, ready = dig(deployment, "spec", "replicas") or 0, dig(deployment, "status", "readyReplicas") or 0
    if not leader:
        scale_up = f"Its Deployment has no replicas. Run `{_KUBECTL} scale deployment/huddle --replicas=2`."
        remedy = _WHY_NOT if wanted else scale_up if deployment else REINSTALL
        yield problem("No replica of the operator renews the Lease, so no gang is placed.", remedy)
    elif ready < wanted:
        yield warning(
            f"Of the operator's {counted(wanted, 'replica')}, {wanted - ready} cannot take over.", _WHY_NOT
        )
    yield ok(f"The operator is alive, and {leader.partition('_')[0]} leads.")


async def gates(site: Site) -> AsyncIterator[Finding]:
    """Find the pods that are behind a gate of Huddle's which nobody will lift."""
    pages = site.kube.pages(PODS, fieldSelector="status.phase=Pending")
    pods = [pod async for page in pages for pod in page["items"] if pod["spec"].get("schedulingGates")]
    if pods:
        flags, installed, leader = await site.flags(), await site.is_installed(), await site.leader()
        cache = await site.cache(NAMESPACE, own_kind("PlacementPolicy")) if leader else None
        stuck: defaultdict[Finding, list[str]] = defaultdict(list)
        for pod in pods:
            if cause := _why_stuck(pod, flags, cache, installed=installed):
                stuck[cause].append(f"{pod['metadata']['namespace']}/{pod['metadata']['name']}")
        for cause, its in stuck.items():
            message = (
                f"Nobody will release {counted(len(its), 'gated pod')}, as {cause.message}: {listed(its)}."
            )
            yield cause._replace(message=message)
    yield ok("No pod waits behind a gate that nobody will lift.")


def _why_stuck(
    pod: Json, flags: OperatorFlags, cache: ClusterCache | None, *, installed: bool
) -> Finding | None:
    """Return the cause, as a clause, and its remedy. `cache` is None if no operator leads."""
    its = [gate["name"] for gate in pod["spec"]["schedulingGates"]]
    taken = flags.scope.gates_of(pod)
    if misspelt := [
        gate for gate in its if gate.startswith(names.PREFIX) and gate not in (names.GATE, *taken)
    ]:
        return problem(
            f"{misspelt[0]} is not Huddle's gate", f"Submit the job again with the gate {names.GATE}."
        )
    if cache is None:
        # Until Huddle is installed, or while it only shadows, GKE's gates are for GKE's own scheduler to lift.
        if names.GATE in its or (taken and installed and not flags.shadow):
            return problem("no operator is at work", f"Start the operator, {_OR_RELEASE}")
    elif names.GATE in its and not taken:
        remedy = (
            "Take the namespace out of the operator's --ignored-namespace, or run `huddle release -n NAME`."
        )
        return problem("the operator ignores the namespace", remedy)
    elif names.GATE in its and (flags.shadow or _has_shadow_policy(pod, cache)):
        return problem(
            "Huddle only shadows them", f"Turn off --shadow or the policy's `shadow`, {_OR_RELEASE}"
        )
    return None


def _has_shadow_policy(pod: Json, cache: ClusterCache) -> bool:
    try:
        return chosen_spec(cache.store, cache.namespaces, [pod])[1].shadow
    except InputError:  # it names a policy that does not exist, and its Gang says so
        return False


async def leftovers(site: Site) -> AsyncIterator[Finding]:
    """Find what an operator that has gone would have undone: suspensions, and its marks on nodes."""
    if await site.leader():
        yield ok("The operator looks after what it has suspended or marked.")
        return
    remedy, nodes = f"Start the operator, {_OR_RELEASE}", await site.nodes()
    workloads = await release.resume_workloads(site.kube, None, None, dry_run=True)
    if suspended := [f"{each.kind} {each.namespace}/{each.name}" for each in workloads if not each.error]:
        yield problem(f"Nobody will resume what Huddle has suspended: {listed(suspended)}.", remedy)
    if protected := release.protected(nodes):
        yield problem(f"Huddle's annotations keep an autoscaler from removing {listed(protected)}.", remedy)
    if tainted := await release.tainted_for_nothing(site.kube, nodes):
        yield problem(f"A Reservation that no longer exists has left its taint on {listed(tainted)}.", remedy)
    yield ok("No workload that you may list is left suspended, and no node is left marked.")
