"""Finds why a gang does not fit, and the smallest change that would let it run. Others put that in words."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from huddle_placement.model.cluster import Cluster, Ints, Level, Mask, Tree
from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import Claim, ClaimKind
from huddle_placement.model.plan import Cause, Obstacle, Placed, Reason, Shortage, Waiting
from huddle_placement.model.state import State
from huddle_placement.solver.problem import Batch, Problem, build_problem
from huddle_placement.solver.reduce import heaviest
from huddle_placement.solver.solve import solve
from huddle_placement.solver.start import quanta_for
from huddle_placement.solver.uniform import holdings

_MOST_BLOCKERS = 12
_MOST_DIAGNOSES = 64  # kept for one ledger; each may name every node
#: A question that ran out of time is asked again after this many seconds.
_RETRY_SECONDS = 300.0


@dataclass(slots=True)
class _Answer:
    """What is known of whether a gang never fits."""

    never: bool | None = None  # None: not proven either way
    tried_for: float = -math.inf  # the time limit of the last try
    retry_at: float = -math.inf


def at_best(state: State, gang: Gang) -> State:
    """Return the state with every node back in service, and only daemons and the gang's own pods on them."""
    mended = state.cluster.memo("mended", lambda: Cluster(node.mended() for node in state.cluster.nodes))
    room = state.room.daemons_only(mended)
    running = (c for node in {pod.fixed for pod in gang.pods} for c in state.room.load(node).claims)
    own = state.bookings.get(gang.reservation)
    room = room.change([*(own.claims() if own else ()), *(c for c in running if c.holder == gang.key)])
    if state.snapshot.teams or state.snapshot.ordering:  # no limit binds, and no node is kept for an order
        state = replace(state, snapshot=replace(state.snapshot, teams=None, ordering=()))
    return replace(state, room=room, bookings={gang.reservation: own} if own else {})


def never_fits(state: State, gang: Gang) -> bool | None:
    """Return whether the gang would not fit even an empty cluster, or None if time ran out.

    Its pod affinities and latency bounds are left out, as they depend on other pods.
    """
    if any(pod.shape.affinity or pod.shape.bounds for pod in gang.pods):
        gang = gang.with_shapes(lambda shape: replace(shape, affinity=(), bounds=()))
    ideal, gang = at_best(state, gang), gang.with_short_limit()
    answer, limit = _known_answer(state, ideal, gang), state.time_limit(gang)
    if answer.never is None and (state.now >= answer.retry_at or limit > answer.tried_for):
        fits = _fits(ideal, gang)
        answer.never = None if fits is None else not fits
        answer.tried_for, answer.retry_at = limit, state.now + _RETRY_SECONDS
    return answer.never


def _known_answer(state: State, ideal: State, gang: Gang) -> _Answer:
    """Return the record that like gangs share for many passes, or a new one if the gang is a special case."""
    runs = tuple((shape, len(list(pods))) for shape, pods in groupby(pod.shape for pod in gang.pods))
    if gang.runs_in_part or any(s.minds_other_pods for s, _ in runs) or _has_repellers(ideal):
        return _Answer()
    inside = (booking.nodes for booking in ideal.bookings.values())
    question = ("never fits", runs, gang.together, gang.one_per_node, gang.policy.levels, *inside)
    return state.room.daemons_only(ideal.cluster).memo(question, _Answer)


def _has_repellers(state: State) -> bool:
    """Return whether any pod has an anti-affinity. Where a gang fits then depends on its labels."""
    return state.room.memo("repelling", lambda: any(c.repels for c in state.room.special_claims.values()))


def _fits(state: State, gang: Gang) -> bool | None:
    """Return whether the gang fits, or None if time ran out."""
    result = solve(state, gang, first_fit=True)
    return True if isinstance(result, Placed) else False if result.reason is Reason.NO_ROOM else None


def diagnose(state: State, gang: Gang) -> Waiting:
    """Return the refusal, with its causes, of a gang that is proven not to fit.

    Gangs of plain, like pods that ask the same of the same ledger share one diagnosis.
    """
    shape, *others = gang.by_shape
    if others or not shape.needs_only_room or gang.runs_in_part or _has_repellers(state):
        return _diagnose(state, gang)
    terms = (gang.together, gang.one_per_node, gang.policy)
    asked = (shape, len(gang.pods), *terms, state.now, state.max_seconds, state.rules_key(gang))
    latest = state.room.memo("diagnoses", dict[Hashable, Waiting])
    found = latest.get(asked) or _diagnose(state, replace(gang, key=""))
    if len(latest) >= _MOST_DIAGNOSES:
        latest.clear()
    latest[asked] = found
    if found.shortage and gang.key in found.shortage.blockers:  # a gang is not in its own way
        return _diagnose(state, gang)
    return replace(found, gang=gang)


def _diagnose(state: State, gang: Gang) -> Waiting:
    never, ideal = never_fits(state, gang), at_best(state, gang)
    shortage = _worst_shortage(build_problem(ideal if never else state, gang), ideal)
    fits_within, sure = _looser(state, gang)
    found = Waiting(gang, Reason.NEVER_FITS, shortage, fits_within=fits_within)
    if never is None or not sure:
        found = replace(found, unsure=True, retry_at=state.now + _RETRY_SECONDS)
    if never:
        return found
    if shortage is None:
        return replace(found, reason=Reason.NOT_TOGETHER)
    reason = Reason.NO_DOMAIN if shortage.level or shortage.segment else Reason.NO_ROOM
    claims = (
        c for obstacle in shortage.obstacles for node in obstacle.nodes for c in state.room.load(node).claims
    )
    overdue = {c.holder: c for c in claims if c.holder in shortage.blockers and c.is_overdue(state.now)}
    return replace(found, reason=reason, overdue=tuple(overdue.values()))


def _looser(state: State, gang: Gang) -> tuple[tuple[str, str] | None, bool]:
    """Return the least loosening of one level that lets the gang run now, and whether no try timed out.

    A loosening is the level's name and that of the coarser level, which is empty if the rule is dropped.
    """
    levels, sure = gang.policy.levels, True
    for level in sorted({rule.level for rule in gang.together}, key=levels.index, reverse=True):
        for coarser in (*reversed(levels[: levels.index(level)]), None):
            if fits := _fits(state, gang.loosened(level.name, coarser).with_short_limit()):
                return (level.name, coarser.name if coarser else ""), sure
            sure &= fits is not None
    return None, sure


def _worst_shortage(problem: Problem, ideal: State) -> Shortage | None:
    """Return the shortage of the first batch that does not fit by itself, or else any of the whole gang.

    If all the pods request the same, the whole gang's counts where it is the greater.
    """
    batches = problem.batches
    first = next(filter(None, (_shortage(problem, ideal, batch) for batch in batches)), None)
    if len(batches) < 2 or (first and len({batch.shape.requests for batch in batches}) > 1):
        return first
    ranks = tuple(rank for batch in batches for rank in batch.ranks)
    largest = max(batches, key=lambda batch: len(batch.ranks))
    everyone = replace(largest, ranks=ranks, room_for=heaviest(problem, [1] * len(batches)))
    found = filter(None, (first, _shortage(problem, ideal, everyone)))
    return max(found, key=lambda each: each.need - each.have, default=None)


def _shortage(problem: Problem, ideal: State, batch: Batch) -> Shortage | None:
    tree = problem.tree
    need = len(batch.ranks)
    could = ideal.capacity(batch.shape)
    quanta = quanta_for(problem, batch.ranks, need)
    segments = {depth: size for depth, size in quanta.items() if size < need}
    whole = max((depth for depth, size in quanta.items() if size == need), default=None)
    held = holdings(tree, batch.room_for, segments)[whole or 0] if len(could) else could
    inside, path = np.ones(len(could), np.bool_), ""
    have = int(held.sum())
    if whole is not None and len(held):
        hopeful = tree.totals(whole, could * ~_excluded_for_good(batch)) >= need
        best = int(np.argmax(held + hopeful * need))
        have, inside, path = int(held.max()), tree.domain[whole] == best, tree.path(whole, best)
        have = have if have >= need else int(held[best])
    if have >= need:
        return None
    obstacles = tuple(_obstacles(problem, batch, could, inside))
    blockers, suffice = _blockers(problem, batch, obstacles, need - have)
    return Shortage(
        need,
        have,
        whole_nodes=int(could.max(initial=0)) == 1 or problem.gang.one_per_node,
        seat="" if need == problem.size else problem.gang.pods[batch.ranks[0]].seat,
        level=None if whole is None else tree.levels[whole],
        domain=path,
        segment=_failing_segment(tree, batch, segments, whole),
        obstacles=obstacles,
        blockers=blockers,
        blockers_suffice=suffice and not segments and len(problem.batches) == 1,
    )


def _failing_segment(
    tree: Tree, batch: Batch, segments: dict[int, int], whole: int | None
) -> tuple[int, Level] | None:
    """Return the size and level of the finest segments that, with those inside them, leave too little room."""
    for depth in sorted(segments, reverse=True):
        inner = {d: size for d, size in segments.items() if d >= depth}
        held = holdings(tree, batch.room_for, inner)[whole or 0] if len(batch.room_for) else batch.room_for
        if (held.sum() if whole is None else held.max(initial=0)) < len(batch.ranks):
            return segments[depth], tree.levels[depth]
    return None


def _excluded_for_good(batch: Batch) -> Mask:
    lasting = [exclusion.nodes for exclusion in batch.excluded if exclusion.cause is Cause.SELECTOR]
    mask: Mask = np.any([np.zeros(len(batch.room_for), np.bool_), *lasting], axis=0)
    return mask


def _obstacles(problem: Problem, batch: Batch, could: Ints, inside: Mask) -> Iterator[Obstacle]:
    """Yield why nodes take fewer pods than they `could`. Each node appears once, under its first cause."""
    state, room, cluster, shape = problem.state, problem.state.room, problem.state.cluster, batch.shape
    if problem.gang.one_per_node:
        could = could.clip(max=1)
    now = np.minimum(state.capacity(shape), could)
    causes = [(e.cause, e.detail, e.nodes) for e in batch.excluded]
    awaited: dict[str, list[str]] = {}
    for claim in room.special_claims.values():
        if claim.kind is ClaimKind.STARVATION:
            awaited.setdefault(claim.holder, []).append(claim.node)
    causes += [
        (Cause.HELD, holder, cluster.named(nodes) & (now < could)) for holder, nodes in awaited.items()
    ]
    for name, amount in sorted(shape.requests, key=lambda request: "/" not in request[0]):
        causes.append((Cause.TOO_SMALL, name, cluster.allocatable(name) < amount))
        causes.append((Cause.BUSY, name, room.free(name) // amount < np.maximum(could, 1)))
    full = inside & (now < np.maximum(could, 1)) & (room.room_for(shape.requests) > 0)
    causes += [found for rule in state.rulebook.rules for found in rule.why_full(state, shape, full)]
    excuses = np.sum([np.zeros(len(could), np.int64), *(e.nodes for e in batch.excluded)], axis=0)
    left = inside.copy()
    for cause, detail, nodes in sorted(causes, key=lambda item: item[0].value):
        if (these := nodes & left).any():
            left &= ~these
            gain = (could - now)[these] if cause in (Cause.BUSY, Cause.CARDS) else now[these & (excuses == 1)]
            yield Obstacle(cause, detail, cluster.names(these), int(gain.sum()))


def _blockers(
    problem: Problem, batch: Batch, obstacles: tuple[Obstacle, ...], missing: int
) -> tuple[tuple[str, ...], bool]:
    """Return the holders that are most in the way, and whether their end would make room for `missing` pods."""
    state, room, cluster = problem.state, problem.state.room, problem.state.cluster
    busy = [o for o in obstacles if o.cause in (Cause.BUSY, Cause.CARDS)]
    claims: dict[str, list[Claim]] = {}
    weight: Counter[str] = Counter()
    for obstacle, node in ((o, name) for o in busy for name in o.nodes):
        for claim in room.load(node).claims:
            takes = dict(claim.resources).get(obstacle.detail, len(claim.cards) or len(claim.needs))
            if takes and not claim.permanent and claim.holder != problem.gang.key:
                claims.setdefault(claim.holder, []).append(claim)
                offered = cluster.nodes[cluster.index[node]].offers(obstacle.detail)
                weight[claim.holder] += 1_000_000 * takes // max(offered, takes)
    nodes = cluster.named(node for obstacle in busy for node in obstacle.nodes)
    most = 1 if problem.gang.one_per_node else len(batch.ranks)
    before = state.capacity(batch.shape)[nodes].clip(max=most).sum()
    chosen: list[str] = []
    for holder in sorted(weight, key=lambda holder: (-weight[holder], holder))[:_MOST_BLOCKERS]:
        chosen.append(holder)
        state = state.change(remove=claims[holder])
        if state.capacity(batch.shape)[nodes].clip(max=most).sum() - before >= missing:
            return tuple(chosen), True
    return tuple(chosen), False
