"""Checks the victims in a gang's record against the policy, before any of them is evicted.

The record may have been read from a Gang that a tenant wrote, and the policy may have changed since the
decision. So the check relies only on the pods, the nodes and the policy as they are now.

A gang may always evict its own pods. Any other pod must pass three tests:

1. It is neither a daemon nor in an ignored namespace.
2. The planner's guards let the gang evict its holder, for some cause.
3. Its holder stands in the way: the recorded placement is valid without the victims, and not with this one.
   This is not asked of a holder that has already lost a pod, which goes whole.
"""

import asyncio
import math
from collections.abc import Collection, Iterable
from dataclasses import replace

from huddle_operator import clock
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.evictable import candidate_of
from huddle_operator.cache.snapshot import snapshot_for
from huddle_operator.gangs.records import Disturbance
from huddle_operator.gangs.seats import is_live
from huddle_operator.read.pods import PodRecord, by_holder
from huddle_operator.words import listed
from huddle_placement.actions.book import bookings_of
from huddle_placement.admit import state_of
from huddle_placement.model.gang import Gang, PodPlacement
from huddle_placement.model.ledger import Claim, ClaimKind
from huddle_placement.model.plan import EvictionCause
from huddle_placement.model.state import State


async def refused_victims(
    cache: ClusterCache,
    key: str,
    victims: Iterable[PodRecord],
    approved: Collection[str],
    admitted: Collection[str] = (),
) -> dict[str, str]:
    """Return the victims that the gang may not evict, as a reason for each pod's UID.

    `approved` are the holders that an administrator lets the gang move. `admitted` are holders that skip the
    tests, because the planner has only just chosen them. The record's `disturbances` are brought up to date.
    """
    holders, known = by_holder(victims), cache.records[key].disturbances
    if (own := holders.pop(key, None)) and cache.records[key].status.stopped:
        begun = any(math.isfinite(pod.deleted_at) for pod in own)
        known.setdefault(key, Disturbance(EvictionCause.MOVED, None, begun=begun, inherited=True))
    if not (unchecked := holders.keys() - set(admitted)):
        return {}
    gang = gang_state.gang if (gang_state := cache.gang_states.get(key)) else None
    if gang is None or gang.policy.shadow:
        return {pod.uid: "the gang is not being placed" for holder in unchecked for pod in holders[holder]}
    state, asking = _state(cache), replace(gang, may_move=frozenset(approved))
    reasons = {holder: _objection(cache, state, asking, holders[holder], known) for holder in unchecked}
    allowed = {holder for holder in holders if not reasons.get(holder)}
    if doubtful := {holder for holder in allowed & unchecked if not known[holder].begun}:
        claims = {holder: _claims(cache, pods) for holder, pods in holders.items()}
        blocking = await asyncio.to_thread(_in_the_way, state, gang, claims, allowed, doubtful)
        reasons |= dict.fromkeys(doubtful - blocking, "it is not in the way of the gang's placement")
    return {pod.uid: reason for holder, reason in reasons.items() if reason for pod in holders[holder]}


def _objection(
    cache: ClusterCache, state: State, gang: Gang, pods: list[PodRecord], known: dict[str, Disturbance]
) -> str:
    """Return why these pods of one holder are protected from the gang, or an empty string."""
    if any(pod.permanent for pod in pods):
        return "it is a daemon"
    if pods[0].namespace in cache.scope.ignored_namespaces:
        return "its namespace is ignored"
    holder = pods[0].holder
    if holder not in known:
        staying = {p.uid for p in cache.pods_of(holder) if is_live(p, ()) and not p.gated}
        whole = staying <= {pod.uid for pod in pods}
        known[holder] = Disturbance(
            EvictionCause.PREEMPTED, candidate_of(cache, holder), whole, inherited=True
        )
    disturbance = known[holder]
    disturbance.begun |= any(math.isfinite(pod.deleted_at) for pod in pods)
    if all(math.isfinite(pod.deleted_at) for pod in pods):
        return ""
    if victim := disturbance.victim:
        victim = replace(victim, min_run_time=0.0) if disturbance.begun else victim
        state = replace(state, snapshot=replace(state.snapshot, evictable={holder: victim}))
    for cause in (disturbance.cause, *EvictionCause):
        if all(guard.may_evict(state, gang, holder, cause) for guard in state.rulebook.guards):
            disturbance.cause = cause
            return ""
    return "the policy does not allow it"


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
    now, snapshot = clock.now(), snapshot_for(cache, ())
    return state_of(snapshot, now, bookings_of(snapshot.room, snapshot.reservations, now))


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
