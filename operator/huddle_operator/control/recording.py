"""Writes an accepted decision into the gang's record, which holds its room, and starts its commit."""

from collections.abc import Iterable
from typing import NamedTuple

from huddle_operator import clock
from huddle_operator.api.gang import MAX_ASSIGNMENT_BYTES, Entry, Victim
from huddle_operator.cache.evictable import pods_to_evict
from huddle_operator.control import metrics
from huddle_operator.control.commit import Commits, Release
from huddle_operator.control.leader import Leader
from huddle_operator.control.outputs import status
from huddle_operator.control.outputs.publisher import Publisher
from huddle_operator.control.refresh import rebuild, sized
from huddle_operator.gangs import records
from huddle_operator.gangs.records import GangRecord
from huddle_operator.gangs.state import GangState
from huddle_operator.read.pods import PodRecord
from huddle_operator.words import listed
from huddle_placement.model.gang import PodPlacement
from huddle_placement.model.ledger import Claim
from huddle_placement.model.plan import Placed, Waiting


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
        victims = [] if gang.policy.shadow else pods_to_evict(cache, placed.victims) + stuck
        if entries == record.entries and not (releases or victims or placed.victims):
            return
        before = record.status, record.entries
        pin_first = backlog and bool(releases) and _pin_says_all(placed, record)

        def undo() -> None:
            record.status, record.entries = before
            self._publisher.forget(gang.key)

        record.assign(entries)
        if len(record.status.assignment) > MAX_ASSIGNMENT_BYTES:
            undo()
            self._leader.refusals[gang.key] = (
                "its pods' and nodes' names are too long to record in one object"
            )
            return
        self._commits.prepare(gang.key)
        try:
            _add_victims(record, victims)
            await self._hold(gang_state, record, placed, pin_first)
        except Exception:
            undo()
            self._commits.finish(gang.key)
            raise
        self._commits.start(gang.key, releases, undo, pin_first=pin_first)

    async def _hold(self, gang_state: GangState, record: GangRecord, placed: Placed, pin_first: bool) -> None:
        """Complete the record, and pass the room from whoever had it to the gang."""
        cache, gang = self._cache, placed.gang
        _note_placement(record, placed)
        cache.touch(gang.key)
        if pin_first:  # the refresh before the next slice charges it, and by then may cover its pin too
            self._publisher.defer(gang.key)
            return
        self._publisher.describe(gang_state, record, clock.now())
        for claim_id in gang.replaces:
            cache.backups.use_up(claim_id)
        for key in [*self._unseat(() if gang.policy.shadow else placed.victims), gang.key]:
            await rebuild(cache, key)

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

    def move(self, pod: PodRecord) -> None:
        """Record that a pod which has left its latency bound is to be evicted."""
        _add_victims(self._record(pod.holder), [pod])
        self._cache.touch(pod.holder)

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
                cache.touch(key)
                self._leader.watches.changed.set()

    def _record(self, key: str) -> GangRecord:
        return self._cache.records.get(key) or self._cache.records.setdefault(key, GangRecord())

    def _unseat(self, holders: tuple[str, ...]) -> list[str]:
        """Take from these evicted holders the seats that they hold for pods not yet released, and return them."""
        cache = self._cache
        kept = {key for key in holders if key in cache.gang_states and cache.gang_states[key].keeps_room}
        seated = [key for key in holders if (key in cache.queue or key in kept) and key in cache.records]
        for key in seated:
            cache.records[key].assign({})
            cache.records[key].update(victims=[])  # it no longer has a placement that needs them gone
            cache.touch(key)
            self._publisher.forget(key)
        return seated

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
    for seat, pod, spot in zip(gang_state.seats, placed.gang.pods, placed.spots, strict=True):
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


def _add_victims(record: GangRecord, pods: list[PodRecord]) -> None:
    if pods:
        added = [Victim(namespace=pod.namespace, name=pod.name, uid=pod.uid) for pod in pods]
        record.update(victims=list(dict.fromkeys([*record.status.victims, *added])))
