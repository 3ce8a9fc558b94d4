"""Writes an accepted decision into the gang's record, which holds its room, and starts its commit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from huddle_operator import clock
from huddle_operator.api.gang import MAX_ASSIGNMENT_BYTES, Entry, Resize, Victim
from huddle_operator.api.values import rfc3339
from huddle_operator.cache.evictable import candidate_of, pods_to_evict
from huddle_operator.control import metrics
from huddle_operator.control.commit import Commits, Release
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs import status
from huddle_operator.control.outputs.publisher import Publisher
from huddle_operator.control.refresh import rebuild, sized
from huddle_operator.control.stopping.telling import stop_notice
from huddle_operator.gangs import records
from huddle_operator.gangs.records import Disturbance, GangRecord
from huddle_operator.gangs.state import GangState
from huddle_operator.read.pods import PodRecord
from huddle_operator.words import listed
from huddle_placement.model.gang import PodPlacement
from huddle_placement.model.ledger import Claim
from huddle_placement.model.plan import Eviction, Placed, Waiting


class _Seating(NamedTuple):
    entries: dict[str, Entry]
    releases: list[Release]
    stuck: list[PodRecord]  # pods that are pinned to a node where they cannot be bound


class Recorder:
    def __init__(self, leader: Leader, commits: Commits, publisher: Publisher) -> None:
        self._leader, self._cache = leader, leader.cache
        self._commits, self._publisher = commits, publisher

    async def place(self, gang_state: GangState, placed: Placed, *, backlog: bool) -> None:
        """Hold the gang's room and start its commit.

        In a `backlog`, a gang whose one pin says all there is to say is pinned before its Gang is written.
        """
        cache, gang = self._cache, placed.gang
        record = self._record(gang.key)
        entries, releases, stuck = await sized(len(gang.pods), lambda: _seating(gang_state, record, placed))
        self._publisher.note(placed)
        victims = [] if gang.policy.shadow else pods_to_evict(cache, placed.evictions) + stuck
        if entries == record.entries and not (releases or victims or placed.victims):
            return
        evictions = () if gang.policy.shadow else placed.evictions
        pin_first = backlog and bool(releases) and _pin_says_all(placed, record)
        undo = self._restorer([gang.key, *(each.holder for each in evictions if each.whole)])
        record.assign(entries)
        if len(record.status.assignment) > MAX_ASSIGNMENT_BYTES:
            undo()
            self._leader.refusals[gang.key] = (
                "its pods' and nodes' names are too long to record in one object"
            )
            return
        with self._preparing(gang.key, evictions, undo) as stopped:
            _add_victims(record, victims)
            _note_placement(record, placed)
            _note_size(record, gang_state, placed)
            if releases:
                record.update(stopped=None)
            cache.touch(gang.key)
            if pin_first:  # the refresh before the next slice charges it, and by then may cover its pin too
                self._publisher.defer(gang.key)
            else:
                self._publisher.describe(gang_state, record, clock.now())
                for claim_id in gang.replaces:
                    cache.backups.use_up(claim_id)
                await self._charge([*stopped, gang.key])
        self._commits.start(gang.key, releases, undo, pin_first=pin_first, stopped=stopped)

    async def evict(self, key: str, evictions: Sequence[Eviction]) -> None:
        """Start the commit of evictions that place nobody, such as a gang's own move."""
        victims = pods_to_evict(self._cache, evictions)
        undo = self._restorer([key, *(each.holder for each in evictions if each.whole)])
        with self._preparing(key, evictions, undo) as stopped:
            _add_victims(self._record(key), victims)
            await self._charge([*stopped, key])
        self._commits.start(key, [], undo, stopped=stopped)

    def wait(self, gang_state: GangState, waiting: Waiting) -> None:
        """Record that the gang waits. With no pod running, it lets go of what it held."""
        cache, key = self._cache, gang_state.id.key
        last = self._publisher.decision(key)
        if waiting.error and not (isinstance(last, Waiting) and last.error is waiting.error):
            cache.failures.report(key, waiting.error, "planning this gang")
        self._publisher.note(waiting)
        if self._leader.refusals.pop(key, None):
            self._publisher.changed(key)
        if gang_state.overdue and cache.can_evict(gang_state.overdue) and not waiting.gang.policy.shadow:
            self._withdraw(gang_state, self._record(key))
        elif (
            key in cache.records
            and cache.records[key].entries
            and not (gang_state.released or gang_state.keeps_room)
        ):
            cache.records[key].assign({})
            cache.touch(key)
            self._leader.wake()  # others may use that room

    def set_backups(self, claims: Iterable[Claim]) -> None:
        """Record a new backup node for each of these running pods."""
        cache, by_gang = self._cache, dict[str, dict[str, str]]()
        for claim in claims:
            by_gang.setdefault(claim.holder, {})[claim.id] = claim.backup
        for key in by_gang.keys() & cache.gang_states.keys():
            entries = dict(self._record(key).entries)
            for seat in cache.gang_states[key].seats:
                if seat.pod and seat.pod.uid in by_gang[key]:
                    entry = entries.get(seat.key) or records.entry_of(
                        PodPlacement(seat.pod.place), seat.pod.uid
                    )
                    entries[seat.key] = entry._replace(backup=by_gang[key][seat.pod.uid])
            self._record(key).assign(entries)
            cache.touch(key)

    def follow_victims(self) -> None:
        """Evict the recorded victims that are still there, and clear each list whose victims have all gone."""
        cache = self._cache
        for key, uids in list(cache.victims.items()):
            if key not in cache.gang_states or key in self._commits.busy:
                continue
            if self._commits.pending_victims(key):
                self._commits.start(key, [])
            elif cache.shadow or not cache.live_pods(uids):
                cache.records[key].update(victims=[])
                cache.records[key].disturbances.clear()
                cache.touch(key)
                self._leader.watches.changed.set()

    def _record(self, key: str) -> GangRecord:
        return self._cache.records.get(key) or self._cache.records.setdefault(key, GangRecord())

    def _restorer(self, keys: list[str]) -> Callable[[], None]:
        """Return a function that puts these gangs' records back as they are now."""
        found = {key: self._record(key) for key in keys if key in self._cache.gang_states}
        before = {key: replace(each, disturbances=dict(each.disturbances)) for key, each in found.items()}

        def undo() -> None:
            for key, record in found.items():
                old = before[key]
                record.status, record.entries = old.status, old.entries
                record.may_move, record.disturbances = old.may_move, old.disturbances
                self._cache.touch(key)
                self._publisher.forget(key)

        return undo

    @contextmanager
    def _preparing(
        self, key: str, evictions: Sequence[Eviction], undo: Callable[[], None]
    ) -> Iterator[list[str]]:
        """Note the evictions, and keep every changed record back for the gang's commit. An error undoes it all.

        This yields the other gangs that go whole.
        """
        cache = self._cache
        whole = [each for each in evictions if each.whole and each.holder in cache.gang_states]
        stopped = [each.holder for each in whole if each.holder != key]
        for holder in (*stopped, key):
            self._commits.prepare(holder)
        try:
            for each in evictions:
                victim = candidate_of(cache, each.holder)
                self._record(key).disturbances[each.holder] = Disturbance(each.cause, victim, each.whole)
            for each in whole:
                self._give_up_room(each, key)
            yield stopped
        except Exception:
            undo()
            for holder in (*stopped, key):
                self._commits.finish(holder)
            raise

    async def _charge(self, keys: list[str]) -> None:
        """Pass the room from whoever had it to whoever the changed records give it to."""
        for key in keys:
            self._cache.touch(key)
        for key in keys:
            await rebuild(self._cache, key)

    def _give_up_room(self, eviction: Eviction, taker: str) -> None:
        """Take all its seats from a gang that goes whole. A gang that is moved gets those of its destination."""
        record, to = self._record(eviction.holder), eviction.destination
        seats = zip(to.gang.pods, to.spots, strict=True) if to else ()
        record.assign({pod.seat: records.entry_of(spot, "") for pod, spot in seats})
        record.update(victims=[], hold=None)  # it no longer has a placement that needs them gone
        record.may_move = frozenset()
        if to:
            _note_placement(record, to)
            if eviction.is_automatic:
                self._cache.learner.note_move(to.gang, clock.now())
        if pods := pods_to_evict(self._cache, [eviction]):
            record.update(stopped=stop_notice(self._cache, pods, eviction, taker))
        self._publisher.forget(eviction.holder)

    def _withdraw(self, gang_state: GangState, record: GangRecord) -> None:
        """Evict the pods that cannot be bound, and the rest of the gang too if it has never run."""
        whole = not record.started and self._cache.can_evict(gang_state.released)
        _add_victims(record, gang_state.released if whole else gang_state.overdue)
        stuck = listed([f"{pod.name} on {pod.pin}" for pod in gang_state.overdue])
        message = f"{stuck} could not be bound, and there is no other place for it"
        record.update(
            phase="Withdrawn" if whole else "Degraded", reason="BindDeadlineExceeded", message=message
        )
        if whole:
            record.assign({})
        self._cache.touch(gang_state.id.key)
        self._commits.start(gang_state.id.key, [])


def _seating(gang_state: GangState, record: GangRecord, placed: Placed) -> _Seating:
    by_pod = {entry.pod: entry for entry in record.entries.values()}
    ready = not (placed.waits_for_room or placed.gang.policy.shadow)
    seating = _Seating({}, [], [])
    for seat, pod, spot in zip(gang_state.seats_of(placed.gang), placed.gang.pods, placed.spots, strict=True):
        uid = seat.pod.uid if seat.pod else ""
        known = by_pod.get(uid[: records.UID_PREFIX]) if pod.fixed else None
        if pod.fixed and seat.pod and not seat.pod.node:
            uid = ""  # a new entry must not vouch for a pin that Huddle did not make
        seating.entries[seat.key] = known._replace(node=spot.node) if known else records.entry_of(spot, uid)
        if seat.pod and seat.pod.gated and ready:
            seating.releases.append((seat.pod, pod, spot))
        elif seat.pod and not seat.pod.gated and not pod.fixed:
            seating.stuck.append(seat.pod)
    return seating


def _pin_says_all(placed: Placed, record: GangRecord) -> bool:
    """Return whether the next leader could learn the whole decision from the gang's only pod."""
    gang, spot = placed.gang, placed.spots[0]
    more = placed.victims or spot.cards or spot.backup or gang.reservation or gang.replaces
    return len(gang.pods) == 1 and not (more or record.entries or record.status.victims)


def _note_placement(record: GangRecord, placed: Placed) -> None:
    gang = placed.gang
    record.update(reservation=gang.reservation)
    record.may_move = frozenset()
    if not placed.kept or gang.failover:
        labels = [level.label for level in gang.policy.levels]
        bound = {} if placed.kept else dict(zip(labels, placed.lower_bound, strict=True))
        record.update(optimal=placed.optimal, lower_bound=bound, solve_seconds=round(placed.seconds, 4))
        status.note_spread(record, gang.policy.levels, placed.spread)
        metrics.PLACEMENTS.labels(str(placed.optimal).lower()).inc()
        metrics.SOLVE_SECONDS.observe(placed.seconds)


def _note_size(record: GangRecord, gang_state: GangState, placed: Placed) -> None:
    """Start the rest of an elastic gang that has grown and may grow again. A gang that starts or is whole has none."""
    had, has = len(gang_state.released), len(placed.spots)
    if not had or has >= gang_state.full_size:
        record.update(resized=None)
    elif placed.gang.resized_from:
        message = f"it grew from {had} to {has}"
        record.update(resized=Resize(cause="Grown", message=message, time=rfc3339(clock.now())))


def _add_victims(record: GangRecord, pods: list[PodRecord]) -> None:
    if pods:
        added = [Victim(namespace=pod.namespace, name=pod.name, uid=pod.uid) for pod in pods]
        record.update(victims=list(dict.fromkeys([*record.status.victims, *added])))
