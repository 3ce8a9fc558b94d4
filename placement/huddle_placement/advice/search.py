"""Finds the remedies for one waiting gang. A remedy is offered only if a trial pass then starts the gang."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile

import numpy as np

from huddle_placement.advice.forecast import as_booked, for_trials, queue_in, starts
from huddle_placement.advice.outlook import Outlook
from huddle_placement.advice.remedies import Remedy, RemedyKind
from huddle_placement.cycle import decide
from huddle_placement.decisions import Decisions
from huddle_placement.diagnose import at_best
from huddle_placement.model.cluster import Mask
from huddle_placement.model.plan import Cause, Placed, Reason, Waiting
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.model.state import allowed
from huddle_placement.solver.problem import build_problem

_FOR_NODES = {
    Cause.CORDONED: RemedyKind.UNCORDON,
    Cause.NOT_READY: RemedyKind.RECOVER,
    Cause.TAINT: RemedyKind.TOLERATE,
}
_SUPPOSED_RUN = 3600.0  # seconds between the ends that are made up to see whether a hold would help
_HOLD_TRIAL_SECONDS = 1.0
_COUNTING_SECONDS = 3.0  # to find the fewest new nodes; each trial is a pass over the gangs ahead


def remedies_for(decisions: Decisions, waiting: Waiting, outlook: Outlook) -> tuple[Remedy, ...]:
    """Return alternatives, each of which lets the gang start. The gang must be one of the pass's."""
    search = _Search(decisions, waiting, outlook)
    steps = (search.move, search.reservations, search.nodes, search.overdue, search.wait, search.hold)
    return tuple(remedy for step in (*steps, search.add_nodes, search.loosen) for remedy in step())


def waiting_out(outlook: Outlook) -> Remedy:
    """Return the remedy of waiting for an expected start. The forecast was its trial."""
    return Remedy(RemedyKind.WAIT, tuple(each.holder for each in outlook.blockers), until=outlook.start)


class _Search:
    """Each public method yields the remedies of one kind that pass their trial."""

    def __init__(self, decisions: Decisions, waiting: Waiting, outlook: Outlook) -> None:
        self._state, self._waiting, self._outlook = decisions.state, waiting, outlook
        key, snapshot = waiting.gang.key, decisions.state.snapshot
        queue = [each for each in decisions.gangs if isinstance(each, Waiting)]
        hopeless = {each.gang.key for each in queue if each.reason is Reason.NEVER_FITS} - {key}
        snapshot = replace(snapshot, reservations=as_booked(decisions))
        self._snapshot = for_trials(snapshot, (gang for gang in snapshot.gangs if gang.key not in hopeless))
        self._gang = next(gang for gang in self._snapshot.gangs if gang.key == key)
        self._ahead = next((place for place, each in enumerate(queue) if each.gang.key == key), 0)

    def move(self) -> Iterator[Remedy]:
        # Huddle moves a gang with a restart cost unasked.
        if self._gang.runs_in_part and self._gang.restart_cost == math.inf:
            yield from self._first(Remedy(RemedyKind.MOVE))

    def reservations(self) -> Iterator[Remedy]:
        """Yield remedies that use a reservation of the gang's namespace, or end one of another namespace.

        Nobody is told to end a maintenance window.
        """
        in_the_way = {detail for cause, detail in self._exclusions() if cause is Cause.RESERVED}
        for name, booking in sorted(self._state.bookings.items()):
            if self._gang.namespace not in booking.reservation.namespaces:
                if name in in_the_way and not booking.reservation.maintenance:
                    yield from self._first(Remedy(RemedyKind.END_RESERVATION, nodes=booking.nodes, name=name))
            elif name != self._gang.reservation and not self._gang.runs_in_part:
                yield from self._first(Remedy(RemedyKind.USE_RESERVATION, name=name))

    def nodes(self) -> Iterator[Remedy]:
        short = self._waiting.shortage
        for (cause, detail), mask in self._exclusions().items():
            kind = _FOR_NODES.get(cause)
            if kind is RemedyKind.TOLERATE and (
                self._gang.runs_in_part or detail.startswith("node.kubernetes.io/")
            ):
                continue
            if kind and (plan := self._try(wide := Remedy(kind, nodes=self._names(mask), name=detail))):
                used = self._names(mask & self._state.cluster.named(spot.node for spot in plan.spots))
                fewest = used[: short.need - short.have] if short else used
                yield from self._first(*(replace(wide, nodes=them) for them in (fewest, used) if them), wide)

    def overdue(self) -> Iterator[Remedy]:
        everyone = Remedy(RemedyKind.STOP, overdue=tuple(claim.holder for claim in self._outlook.overdue))
        if everyone.overdue and (plan := self._try(everyone)):
            there = {c.holder for spot in plan.spots for c in self._state.room.load(spot.node).claims}
            needed = tuple(holder for holder in everyone.overdue if holder in there)
            yield from self._first(replace(everyone, overdue=needed or everyone.overdue), everyone)
        elif late := tuple(each.holder for each in self._outlook.blockers if each.overdue):
            yield from self._after_the_others(Remedy(RemedyKind.STOP, overdue=late))

    def wait(self) -> Iterator[Remedy]:
        blockers, start = self._outlook.blockers, self._outlook.start
        if start < math.inf:
            yield waiting_out(self._outlook)
        elif not any(each.overdue for each in blockers):
            yield from self._after_the_others(Remedy(RemedyKind.WAIT))

    def hold(self) -> Iterator[Remedy]:
        """Compare the gang's start with and without a hold, supposing that its blockers end one by one."""
        gang, blockers, now = self._gang, self._outlook.blockers, self._state.now
        if gang.starves_at < math.inf or self._ahead >= gang.policy.max_holds or gang.policy.shadow:
            return
        if not blockers or len(self._snapshot.gangs) <= self._ahead + 1:
            return
        unknown = [each for each in blockers if each.ends_at == math.inf and not each.overdue]
        ends = {each.holder: now + n * _SUPPOSED_RUN for n, each in enumerate(unknown, 1)}
        claims = [claim for claim in self._snapshot.room.claims() if claim.holder in ends]
        room = self._snapshot.room.change([replace(c, ends_at=ends[c.holder]) for c in claims], claims)
        supposed, remedy = replace(self._snapshot, room=room), Remedy(RemedyKind.HOLD, count=len(gang.pods))
        held, unheld = self._start(remedy.applied(supposed, gang, now)), self._start(supposed)
        if held is not None and unheld is not None and held < unheld:
            yield remedy

    def add_nodes(self) -> Iterator[Remedy]:
        """Yield new nodes like the roomiest that the gang could use in the domain that is short."""
        short, gang = self._waiting.shortage, self._gang
        if short is None or short.seat or gang.reservation:
            return
        ideal = at_best(self._state, gang)
        batch = max(build_problem(ideal, gang).batches, key=lambda batch: len(batch.ranks))
        room_for = ideal.capacity(batch.shape) * allowed(ideal.cluster, batch.excluded)
        level = short.level or max(
            (r.level for r in gang.together), key=gang.policy.levels.index, default=None
        )
        tree = ideal.cluster.tree(gang.policy.levels)
        depth = tree.depth(level) if level else 0
        if short.domain:
            paths = np.array([tree.path(depth, domain) for domain in range(len(tree.starts[depth]))])
            chosen = int((paths == short.domain).argmax())
            if self._waiting.reason is Reason.NEVER_FITS:  # domains that are equal when empty may differ now
                sizes = tree.totals(depth, room_for)
                free = tree.totals(depth, np.minimum(room_for, self._state.capacity(batch.shape)))
                chosen = int(np.where(sizes == sizes[chosen], free, -1).argmax())
            room_for = room_for * (tree.domain[depth] == chosen)
        if not room_for.any():
            return
        model = int(room_for.argmax())
        count = math.ceil((short.need - short.have) / (1 if gang.one_per_node else int(room_for[model])))
        remedy = Remedy(RemedyKind.ADD_NODES, nodes=(ideal.cluster.nodes[model].name,), count=count)
        if level:
            remedy = replace(remedy, level=level.name, name=tree.path(depth, int(tree.domain[depth][model])))
        yield from self._with_enough(remedy)

    def loosen(self) -> Iterator[Remedy]:
        waiting = self._waiting
        if waiting.fits_within and not self._gang.runs_in_part and waiting.reason is not Reason.PREFERRED:
            yield from self._first(
                Remedy(RemedyKind.LOOSEN, level=waiting.fits_within[0], name=waiting.fits_within[1])
            )

    def _with_enough(self, remedy: Remedy) -> Iterator[Remedy]:
        """Raise the number of new nodes until the gangs ahead leave enough of them.

        If time runs out, the number is the least that is known to be enough.
        """
        deadline = self._state.stopwatch() + _COUNTING_SECONDS
        if self._try(remedy):
            yield remedy
            return
        ahead = takewhile(lambda gang: gang.key != self._gang.key, queue_in(self._snapshot, self._state.now))
        pods_ahead = sum(len(gang.unplaced) for gang in ahead)
        most = min(pods_ahead, len(self._state.cluster)) + len(self._gang.unplaced)
        too_few, enough = remedy.count, most
        if enough > too_few and self._try(replace(remedy, count=enough)):
            while enough - too_few > 1 and self._state.stopwatch() < deadline:
                count = (too_few + enough) // 2
                if self._try(replace(remedy, count=count)):
                    enough = count
                else:
                    too_few = count
            yield replace(remedy, count=enough)

    def _after_the_others(self, remedy: Remedy) -> Iterator[Remedy]:
        """Add the blockers that are worth waiting for, and the gangs ahead if they would take the room."""
        remedy = replace(remedy, holders=tuple(b.holder for b in self._outlook.blockers if not b.overdue))
        if remedy.holders or remedy.overdue:
            yield from self._first(remedy, *([replace(remedy, count=self._ahead)] if self._ahead else ()))

    def _exclusions(self) -> dict[tuple[Cause, str], Mask]:
        found = (each for shape in self._gang.by_shape for each in self._state.exclusions(self._gang, shape))
        return {(each.cause, each.detail): each.nodes for each in found}

    def _names(self, mask: Mask) -> tuple[str, ...]:
        return self._state.cluster.names(mask)

    def _first(self, *candidates: Remedy) -> Iterable[Remedy]:
        """Return the first candidate that passes its trial, if any does."""
        return next(([remedy] for remedy in dict.fromkeys(candidates) if self._try(remedy)), [])

    def _try(self, remedy: Remedy) -> Placed | None:
        """Return the gang's plan in a pass with the remedy applied. Gangs behind it cannot change that."""
        now, key = self._state.now, self._gang.key
        snapshot = remedy.applied(self._snapshot, self._gang, now)
        queue = queue_in(snapshot, now)
        last = next(place for place, gang in enumerate(queue) if gang.key == key)
        return decide(replace(snapshot, gangs=tuple(queue[: last + 1])), now).state.plans.get(key)

    def _start(self, snapshot: Snapshot) -> float | None:
        """Return when the gang starts, which may be never. Return None if time ran out."""
        deadline, first = snapshot.stopwatch() + _HOLD_TRIAL_SECONDS, decide(snapshot, self._state.now)
        times = (
            each.time for each in starts(snapshot, first, deadline) if each.plan.gang.key == self._gang.key
        )
        time = self._state.now if self._gang.key in first.state.plans else next(times, math.inf)
        return time if time < math.inf or snapshot.stopwatch() < deadline else None
