"""The only way in which a decision enters the state of a pass.

The operator calls `admit` a second time, on the live ledger, before it holds any room. The plans are
complete by then, so that call never solves.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

from huddle_placement.guards import GUARDS
from huddle_placement.model.ledger import Claim, ClaimKind
from huddle_placement.model.plan import Eviction, Placed, Proposal, Reason, Waiting
from huddle_placement.model.seams import Rulebook
from huddle_placement.model.snapshot import Booking, Snapshot, Spares
from huddle_placement.model.state import State
from huddle_placement.rules import RULES
from huddle_placement.scores import SCORES

_RULEBOOK = Rulebook(RULES, GUARDS, SCORES)


def state_of(snapshot: Snapshot, now: float, bookings: Iterable[Booking] = ()) -> State:
    """Return the state in which nothing has been admitted yet, except these bookings."""
    state = State(snapshot, _RULEBOOK, now, snapshot.room, snapshot.first_try)
    return _with_spares(_with_bookings(state, tuple(bookings)), snapshot.spares)


def admit(state: State, proposal: Proposal) -> State | Waiting:
    """Return the state with the whole proposal carried out, or the first reason to refuse it."""
    if refusal := _ask_guards(state, proposal) or _check_holds(state, proposal):
        return refusal
    revised = [state.plans[plan.gang.key] for plan in proposal.plans if plan.gang.key in state.plans]
    after = state.change(remove=[claim for plan in revised for claim in plan.claims(state.now)])
    after = _with_evictions(after, proposal.all_evictions)
    for plan in proposal.plans:
        result = _with_plan(after, plan)
        if isinstance(result, Waiting):
            return result
        after = result
    for eviction in proposal.all_evictions:
        if problem := _destination_problem(after, eviction):
            return proposal.rejected(f"for {eviction.holder}, {problem}")
        after = after.change(eviction.destination_claims(state.now))
    disturbed = {plan.gang.key for plan in revised} | {e.holder for e in proposal.all_evictions}
    if problem := _broken_dependent(state, after, disturbed) or _overcommitted(after, proposal.revised):
        return proposal.rejected(problem)
    after = _with_bookings(_with_revised(after, proposal.revised), proposal.bookings)
    after = _with_spares(after, proposal.spares)
    if proposal.holds or proposal.searching:
        after = replace(
            after, holds=after.holds + proposal.holds, searching=after.searching + proposal.searching
        )
    return after


def _ask_guards(state: State, proposal: Proposal) -> Waiting | None:
    for guard in state.rulebook.guards:
        for eviction in proposal.all_evictions:
            if not (proposal.gang and guard.may_evict(state, proposal.gang, eviction.holder, eviction.cause)):
                return proposal.rejected(f"{eviction.holder} may not be evicted")
        if refusal := guard.refuse(state, proposal):
            return refusal
    return None


def _check_holds(state: State, proposal: Proposal) -> Waiting | None:
    """Refuse a malformed hold, as every later gang would see it. No rule is asked, since held nodes may be busy."""
    for hold in proposal.holds:
        if not hold.claims:
            return proposal.rejected("a hold has no claims")
        if missing := [node for node in hold.nodes if node not in state.cluster.index]:
            return proposal.rejected(f"node {missing[0]} does not exist")
    return None


def _present(state: State, claims: Iterable[Claim]) -> list[Claim]:
    """Return the claims as the state has them. Those that have gone meanwhile are left out."""
    claims = list(claims)
    ids = {claim.id for claim in claims}
    return [
        c for node in {claim.node for claim in claims} for c in state.room.load(node).claims if c.id in ids
    ]


def _leaving(claim: Claim) -> Claim:
    return replace(claim, leaving=True, ends_at=math.inf)


def _with_evictions(state: State, evictions: tuple[Eviction, ...]) -> State:
    """Mark the victims' claims as leaving. A victim loses any plan that it got earlier in the pass."""
    if not evictions:
        return state
    going = [c for c in _present(state, (c for e in evictions for c in e.claims)) if not c.leaving]
    room = state.room.change(map(_leaving, going), going)
    gone = {eviction.holder for eviction in evictions if eviction.whole}
    plans = state.plans.updated(dict.fromkeys(gone))
    return replace(state, room=room, plans=plans, evictions=state.evictions + evictions)


def _with_plan(state: State, plan: Placed) -> State | Waiting:
    gang = plan.gang
    seen = state.without_outranked_holds(gang) if plan.waits_for_room else state
    seen = seen.without_replaced(gang) if plan.kept else seen.seen_by(gang)
    seen = seen.after_evictions() if plan.waits_for_room else seen
    if not plan.completed:
        if plan.kept and (problem := next(seen.violations(gang, plan.spots), None)):  # its nodes may be gone
            return Waiting(gang, Reason.REJECTED, detail=problem)
        for rule in state.rulebook.rules:
            if isinstance(result := rule.complete(seen, plan), Waiting):
                return result
            plan = result
        plan = replace(plan, completed=True)
    if problem := next(seen.violations(gang, plan.spots), None):
        return Waiting(gang, Reason.REJECTED, detail=problem)
    old = state.replaced_by(gang) if gang.replaces else ()
    # A pinned pod that the plan replaces may yet be bound, so it keeps its room until it has been evicted.
    pins = (_leaving(claim) for claim in old if claim.kind is ClaimKind.PINNED)
    room = state.room.change([*plan.claims(state.now), *pins], old)
    return replace(state, room=room, plans=state.plans.updated({gang.key: plan}))


def _destination_problem(state: State, eviction: Eviction) -> str:
    """Return why a moved holder could not restart at its destination, once the evictions are over."""
    if (plan := eviction.destination) is None:
        return ""
    return next(state.seen_by(plan.gang).after_evictions().violations(plan.gang, plan.spots), "")


def _broken_dependent(before: State, after: State, disturbed: set[str]) -> str:
    """Return how a plan of this pass breaks a rule, now that a gang it relies on is moved or evicted."""
    for key, plan in after.plans.items() if disturbed else ():
        relied_on = (
            h for rule in before.rulebook.rules for h in rule.relies_on(before, plan.gang) if h != key
        )
        if not disturbed.isdisjoint(relied_on):
            others = after.change(remove=plan.claims(after.now)).without_replaced(plan.gang).after_evictions()
            if problem := next(others.violations(plan.gang, plan.spots), None):
                return f"for {key}, {problem}"
    return ""


def _with_revised(state: State, claims: tuple[Claim, ...]) -> State:
    if not claims:
        return state
    backups = {claim.id: claim.backup for claim in claims}
    old = _present(state, claims)
    return state.change([replace(claim, backup=backups[claim.id]) for claim in old], old)


def _overcommitted(state: State, revised: tuple[Claim, ...]) -> str:
    """Return which node would lack room for the revised claims, if any would."""
    room = _with_revised(state, revised).room
    for name in {claim.backup for claim in revised} - {""}:
        node, before = state.cluster.node(name), state.room.load(name).used
        for resource, used in room.load(name).used.items():
            if node is None or used > max(node.offers(resource), before.get(resource, 0)):
                return f"{name} lacks {resource}"
    return ""


def _with_bookings(state: State, bookings: tuple[Booking, ...]) -> State:
    if not bookings:
        return state
    earlier = filter(None, (state.bookings.get(booking.reservation.name) for booking in bookings))
    room = state.room.change(
        (claim for booking in bookings for claim in booking.claims()),
        (claim for booking in earlier for claim in booking.claims()),
    )
    return replace(state, room=room, bookings={**state.bookings, **{b.reservation.name: b for b in bookings}})


def _with_spares(state: State, spares: tuple[Spares, ...]) -> State:
    return replace(state, spares={**state.spares, **{s.gang.key: s for s in spares}}) if spares else state
