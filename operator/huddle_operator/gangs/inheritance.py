"""Passes a record's entries on to seats that have other keys.

The seat of a pod with no index is named after the pod, as in `worker/=train-x7k2p`. The pod's replacement has
another name, and so another seat, but it should get the same node.
"""

from collections.abc import Iterator, Sequence

from huddle_operator.api.gang import Entry
from huddle_operator.gangs.seats import Seat


def pass_on(entries: dict[str, Entry], seats: Sequence[Seat]) -> set[str]:
    """Add an entry for each seat that inherits one. Return the keys that those entries had."""
    return {*_follow_renamed(entries, seats), *_inherit_unnumbered(entries, seats)} if entries else set()


def _follow_renamed(entries: dict[str, Entry], seats: Sequence[Seat]) -> Iterator[str]:
    """Let a pod keep the entry that it got while Huddle did not yet read its kind's roles and indexes."""
    by_pod = {key.partition("/=")[2]: key for key in entries if "/=" in key}
    for seat in seats if by_pod else ():
        if seat.pod and seat.key not in entries and (key := by_pod.get(seat.pod.name)):
            entries[seat.key] = entries.pop(key)
            yield key


def _inherit_unnumbered(entries: dict[str, Entry], seats: Sequence[Seat]) -> Iterator[str]:
    """Let a pod with no index take over the entry of one that is gone, or that was only expected."""
    keys = {seat.key for seat in seats}
    spare: dict[str, list[str]] = {}
    for key in reversed(entries):
        if "/=" in key and key not in keys:
            spare.setdefault(key.partition("/=")[0], []).append(key)
    for seat in seats if spare else ():
        waiting = seat.index is None and seat.key not in entries and (not seat.pod or seat.pod.gated)
        if waiting and spare.get(seat.role.name):
            key = spare[seat.role.name].pop()
            entries[seat.key] = entries[key]
            yield key
