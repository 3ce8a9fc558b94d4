"""Checks Huddle's own resources, with the operator's validators. It also finds those that match nothing."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence

from huddle_operator import clock
from huddle_operator.api import names
from huddle_operator.api.policy import PlacementPolicy, PolicySpec
from huddle_operator.api.reservation import Reservation
from huddle_operator.api.settings import parse_setting
from huddle_operator.api.team import Team
from huddle_operator.cache import settings
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.control.acceptance import problem_with
from huddle_operator.doctor.findings import Finding, ok, problem, warning
from huddle_operator.doctor.site import Site, own_kind
from huddle_operator.errors import InputError
from huddle_operator.read.kinds import MODELS, NAMESPACE
from huddle_operator.read.policy import apply_policy, reservation_of
from huddle_operator.report.wording import booking_state
from huddle_operator.words import listed
from huddle_placement.actions.book import bookings_of


async def policies(site: Site) -> AsyncIterator[Finding]:
    """Check the PlacementPolicies, and that the resources of the kinds with no check of their own are valid."""
    kinds = [kind for kind in MODELS if kind not in ("Team", "Reservation")]
    cache = await site.cache(NAMESPACE, *map(own_kind, kinds))
    for kind in kinds:
        for finding in _invalid(cache, kind):
            yield finding
    found = cache.store.models(PlacementPolicy)
    for name, policy in found.items():
        for cause in _unusable(policy, cache):
            yield _about(problem, "PlacementPolicy", name, cause)
        for cause in _unmatched(policy.spec, cache):
            yield _about(warning, "PlacementPolicy", name, cause, "label what it should match")
        if (winner := _first_alike(policy, found.values())) != name:
            cause = f"it selects the same pods as {winner}, which comes first by name and so applies instead"
            yield _about(warning, "PlacementPolicy", name, cause, f"move its settings to {winner}")
    yield _all_sound("PlacementPolicy", list(found))


async def teams(site: Site) -> AsyncIterator[Finding]:
    cache = await site.cache(NAMESPACE, own_kind("Team"), own_kind("PlacementPolicy"))
    for finding in _invalid(cache, "Team"):
        yield finding
    for fault in cache.teams.all_faults(cache.room):
        if fault.condition:  # a namespace that does not exist gets a warning below
            yield _about(problem, "Team", fault.team, fault.message)
    found = cache.store.models(Team)
    parents = {team.spec.parent for team in found.values()}
    for name, team in found.items():
        selector = team.spec.namespace_selector
        selects = team.spec.namespaces or (selector and any(map(selector.matches, cache.namespaces.values())))
        if not selects and name not in parents:
            yield _about(
                warning, "Team", name, "it has no namespace and no child", "label a namespace for it"
            )
        for finding in _unknown_namespaces(cache, "Team", name, team.spec.namespaces):
            yield finding
    yield _all_sound("Team", list(found))


async def reservations(site: Site) -> AsyncIterator[Finding]:
    cache = await site.cache(NAMESPACE, own_kind("Reservation"), own_kind("PlacementPolicy"))
    for finding in _invalid(cache, "Reservation"):
        yield finding
    found, now = cache.store.models(Reservation), clock.now()
    for name, model in found.items():
        try:
            reservation_of(model, cache.levels)
        except InputError as error:
            yield _about(problem, "Reservation", name, str(error))
    for booking in bookings_of(cache.room, tuple(settings.reservations(cache.store, cache.levels)), now):
        wanted, (phase, message) = booking.reservation, booking_state(booking, now)
        if phase == "Expired":
            continue
        if not booking.nodes:
            yield _about(problem, "Reservation", wanted.name, f"it has no nodes: {message}")
        elif len(booking.nodes) < wanted.count:
            cause = message or "some of its nodes do not exist"
            yield _about(warning, "Reservation", wanted.name, cause, "put the nodes back in service")
        for finding in _unknown_namespaces(cache, "Reservation", wanted.name, sorted(wanted.namespaces)):
            yield finding
    yield _all_sound("Reservation", list(found))


def _unusable(policy: PlacementPolicy, cache: ClusterCache) -> Iterator[str]:
    """Yield each reason why a valid policy cannot work on this cluster."""
    spec = policy.spec
    resolved = apply_policy(policy.name, spec, cache.cluster, shadow=False)
    yield from resolved.unlabelled
    try:
        resolved.check_defaults({key: parse_setting(key, text) for key, text in spec.defaults.items()})
    except InputError as error:
        yield str(error)


def _unmatched(spec: PolicySpec, cache: ClusterCache) -> Iterator[str]:
    if spec.namespace_selector and not any(map(spec.namespace_selector.matches, cache.namespaces.values())):
        yield "spec.namespaceSelector matches no namespace, so the policy covers no pod"
    if spec.node_selector and not cache.cluster.matching(spec.node_selector.compile()).any():
        yield "spec.nodeSelector matches no node, so the policy's pods wait"


def _first_alike(policy: PlacementPolicy, policies: Iterable[PlacementPolicy]) -> str:
    """Return the first name among the policies that have this one's selectors, which include itself."""

    def selectors(spec: PolicySpec) -> tuple[object, ...]:
        return spec.namespace_selector, spec.pod_selector, set(spec.scheduler_names)

    return min(each.name for each in policies if selectors(each.spec) == selectors(policy.spec))


def _invalid(cache: ClusterCache, kind: str) -> Iterator[Finding]:
    for obj in cache.store.all(own_kind(kind)):
        if cause := problem_with(MODELS[kind], obj):
            yield _about(problem, kind, obj["metadata"]["name"], cause)


def _unknown_namespaces(
    cache: ClusterCache, kind: str, name: str, wanted: Sequence[str]
) -> Iterator[Finding]:
    if unknown := [each for each in wanted if each not in cache.namespaces]:
        cause = f"spec.namespaces: there is no namespace {listed(unknown)}"
        yield _about(warning, kind, name, cause, "create the namespace")


def _about(
    status: Callable[[str, str], Finding], kind: str, name: str, cause: str, or_else: str = ""
) -> Finding:
    """Return a finding about one resource. The remedy is to edit it, `or_else` to change the cluster."""
    title = f"{kind} {name}: "
    remedy = f"Correct it with `kubectl edit {MODELS[kind].plural}.{names.GROUP} {name}`"
    return status(
        f"{title}{cause.removeprefix(title).rstrip('.')}{'' if cause.endswith('?') else '.'}",
        f"{remedy}, or {or_else}." if or_else else f"{remedy}.",
    )


def _all_sound(kind: str, found: list[str]) -> Finding:
    return ok(
        f"Every {kind} is sound: {listed(found)}." if found else f"There is no {kind}, and none is needed."
    )
