"""The requests of the pods on a node, and the room that it keeps as a backup, fit what the node offers."""

from collections import Counter
from collections.abc import Iterator

from huddle_placement.model.cluster import Ints
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.ledger import backup_room, claim_for_seat
from huddle_placement.model.seams import Rule, Seated
from huddle_placement.model.state import State


class ResourceRequests(Rule):
    def capacity(self, state: State, shape: Shape) -> Ints:
        return state.room.room_for(shape.requests)

    def check(self, state: State, gang: Gang, new: Seated) -> Iterator[str]:
        wanted: dict[str, dict[str, int]] = {}
        for pod, spot in new:
            if (amounts := wanted.get(spot.node)) is None:
                wanted[spot.node] = dict(pod.shape.requests)
            else:
                for name, amount in pod.shape.requests:
                    amounts[name] = amounts.get(name, 0) + amount
        backed_up = [claim_for_seat(gang, pod, spot, state.now) for pod, spot in new if spot.backup]
        for backup in {claim.backup for claim in backed_up}:
            before = state.room.load(backup).backed_up
            growth = backup_room([*before, *(w for w in backed_up if w.backup == backup)]) - backup_room(
                before
            )
            wanted[backup] = Counter(wanted.get(backup, {})) + growth
        nodes, index, load = state.cluster.nodes, state.cluster.index, state.room.load
        for node, amounts in wanted.items():
            offers, used = nodes[index[node]].offers, load(node).used
            for name, amount in amounts.items():
                if used.get(name, 0) + amount > offers(name):
                    yield f"{node} lacks {name}"
