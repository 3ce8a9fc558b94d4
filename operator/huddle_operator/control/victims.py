"""Checks the victims in a gang's record against the policy, before any of them is evicted.

The record may have been read from a Gang that a tenant wrote, and the policy may have changed since the
decision. So the check relies only on the pods, the nodes and the policy as they are now.

A gang may always evict its own pods. Any other pod must pass three tests:

1. It is neither a daemon nor in an ignored namespace.
2. The gang may preempt its holder, or may move it.
3. Its holder stands in the way: the recorded placement is valid without the victims, and not with this one.
"""

import asyncio
import math
from collections.abc import Collection, Iterable
from dataclasses import replace

from huddle_operator import clock
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.settings import reservations
from huddle_operator.read.pods import PodRecord
from huddle_operator.words import listed
from huddle_placement.actions.book import bookings_of
from huddle_placement.admit import state_of
from huddle_placement.model.gang import Gang, PodPlacement
from huddle_placement.model.ledger import Claim, ClaimKind
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.model.state import State


async def refused_victims(
    cache: ClusterCache,
    key: str,
    victims: Iterable[PodRecord],
    approved: Collection[str],
    needed: Collection[str] = (),
) -> dict[str, str]:
    """Return the victims that the gang may not evict, as a reason for each pod's UID.

    `approved` are the holders that an administrator lets the gang move. `needed` are holders that skip the
    third test, because this leader has itself found that they must go.
    """
    by_holder: dict[str, list[PodRecord]] = {}
    for pod in victims:
        if pod.holder != key:
            by_holder.setdefault(pod.holder, []).append(pod)
    gang = gang_state.gang if (gang_state := cache.gang_states.get(key)) else None
    reasons = {holder: _objection(cache, gang, pods, approved) for holder, pods in by_holder.items()}
    allowed = {holder for holder, reason in reasons.items() if not reason}
    if gang and (doubtful := allowed.difference(needed)):
        claims = {holder: _claims(cache, pods) for holder, pods in by_holder.items()}
        blocking = await asyncio.to_thread(_in_the_way, _state(cache), gang, claims, allowed, doubtful)
        reasons |= dict.fromkeys(doubtful - blocking, "it is not in the way of the gang's placement")
    return {pod.uid: reasons[holder] for holder, pods in by_holder.items() for pod in pods if reasons[holder]}


def _objection(
    cache: ClusterCache, gang: Gang | None, pods: list[PodRecord], approved: Collection[str]
) -> str:
    """Return why the policy protects these pods of one holder from the gang, or an empty string."""
    if any(pod.permanent for pod in pods):
        return "it is a daemon"
    if pods[0].namespace in cache.scope.ignored_namespaces:
        return "its namespace is ignored"
    if gang is None or gang.policy.shadow:
        return "the gang is not being placed"
    holder = pods[0].holder
    members = cache.live_pods(cache.members.get(holder, ()))
    if gang.policy.preempts and max(pod.priority for pod in (*pods, *members)) < gang.priority:
        return ""
    if holder in approved or (gang.policy.moves_pods and gang.bounds):
        staying = [pod for pod in pods if math.isinf(pod.deleted_at)]
        comes_back = all(pod.gate for pod in pods) and cache.can_evict(staying)
        return "" if comes_back else "it would not come back after a move"
    return "its priority is not lower" if gang.policy.preempts else "the policy allows no preemption"


def _claims(cache: ClusterCache, pods: list[PodRecord]) -> list[Claim]:
    """Return the room that evicting these pods of one holder would free, its held seats included."""
    gang_state = cache.gang_states.get(pods[0].holder)
    held = [c for c in gang_state.claims.values() if c.kind is ClaimKind.HELD] if gang_state else []
    taken = (cache.ledger.claims.get(pod.uid) for pod in pods)
    return [
        *(replace(claim, leaving=False) for claim in taken if claim and claim.kind is not ClaimKind.HELD),
        *held,
    ]


def _state(cache: ClusterCache) -> State:
    now, room = clock.now(), cache.room
    bookings = bookings_of(room, tuple(reservations(cache.store, cache.levels)), now)
    return state_of(Snapshot(room, (), clock.elapsed, round_trips=cache.round_trips), now, bookings)


def _in_the_way(
    state: State, gang: Gang, claims: dict[str, list[Claim]], allowed: set[str], doubtful: set[str]
) -> set[str]:
    """Return those of the `doubtful` holders without whose room the gang's placement is invalid.

    If it is invalid even with all the `allowed` holders gone, evicting helps nobody, and the set is empty.
    """
    if not all(pod.fixed or pod.held for pod in gang.pods):
        return set()
    spots = tuple(pod.held if pod.held and not pod.fixed else PodPlacement(pod.fixed) for pod in gang.pods)
    staying = [claim for holder in claims.keys() - allowed for claim in claims[holder]]
    named = [claim for each in claims.values() for claim in each]
    cleared = state.without_replaced(gang).after_evictions().change(staying, named)
    if any(cleared.violations(gang, spots)):
        return set()
    return {holder for holder in doubtful if any(cleared.change(claims[holder]).violations(gang, spots))}


def describe_refusal(victims: Iterable[PodRecord], refused: dict[str, str]) -> str:
    """Return a sentence that names the refused victims, each with its reason."""
    named = [f"{pod.namespace}/{pod.name} ({refused[pod.uid]})" for pod in victims if pod.uid in refused]
    return f"the gang may not evict {listed(named)}"
