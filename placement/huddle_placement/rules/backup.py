"""A pod that wants a backup gets a second node, which keeps room to run it if its own node fails."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from huddle_placement.model.cluster import Ints
from huddle_placement.model.gang import Gang, Shape
from huddle_placement.model.ledger import LedgerView
from huddle_placement.model.plan import Placed, Reason, Waiting
from huddle_placement.model.round_trips import reach
from huddle_placement.model.seams import Rule, Seated
from huddle_placement.model.snapshot import MonitoredPod
from huddle_placement.model.state import State, allowed
from huddle_placement.solver.backup import BackedUpPod, Pair, Tally, least_of
from huddle_placement.solver.problem import build_problem


class BackupNodes(Rule):
    def complete(self, state: State, plan: Placed) -> Placed | Waiting:
        """Give each pod that wants one a backup node. A replacement runs even if none is left for it."""
        gang = plan.gang
        wanting = (
            rank for shape, ranks in gang.by_shape.items() if shape.backup is not False for rank in ranks
        )
        ranks = sorted(rank for rank in wanting if not plan.spots[rank].backup)
        if not ranks:
            return plan
        roams = may_change_host(plan)
        tally = Tally(state.room if roams else state.room.change(plan.claims(state.now)))
        for rank in ranks:
            shape = gang.pods[rank].shape
            options = hosts_and_backups(state, gang, shape, None if roams else plan.spots[rank].node)
            if pair := _choose(state, tally, options, shape):
                tally.add(options, pair)
                plan = with_pair(state, plan, rank, pair)
            elif not (gang.repair or plan.kept) and (shape.backup or len(options.backups) > 1):
                return Waiting(gang, Reason.NO_BACKUP, detail=str(len(options.backups)), retry_in_pass=True)
        return plan

    def check(self, state: State, gang: Gang, new: Seated) -> Iterator[str]:
        """The other rules check that a backup node is suitable, in range, and has the room."""
        return (f"{spot.node} is its own backup" for _, spot in new if spot.backup == spot.node)


def _in_range(state: State, gang: Gang, shape: Shape) -> Ints:
    """Return the nodes that the pod may use, the best backups first.

    The best are those that most other pods could share or, for a pod with no bound, those of the cloud.
    """
    nodes = np.flatnonzero(allowed(state.cluster, state.exclusions(gang, shape)))
    if shape.bounds:
        merit = reach(state.cluster, state.snapshot.round_trips, min(b.microseconds for b in shape.bounds))
    else:
        merit = state.cluster.matching(gang.policy.cloud or ()).astype(np.int64)
    return nodes[np.argsort(-merit[nodes], kind="stable")]


def hosts_and_backups(state: State, gang: Gang, shape: Shape, host: str | None) -> BackedUpPod:
    """Return the nodes that could run this pod and the nodes that could back it up.

    If `host` is given, the pod stays there. Otherwise the emptiest hosts come first.
    """
    nodes = _in_range(state, gang, shape)
    if host is not None:
        return BackedUpPod(shape.requests, [state.cluster.index[host]], nodes.tolist(), charged=True)
    (batch,) = build_problem(state, gang).batches
    hosts = nodes[::-1][batch.room_for[nodes[::-1]] > 0]
    cloud = state.cluster.matching(gang.policy.cloud or ())[hosts]
    if cloud.any() and not shape.bounds:
        hosts = hosts[cloud]
    hosts = hosts[np.argsort(-batch.room_for[hosts], kind="stable")]
    return BackedUpPod(shape.requests, hosts.tolist(), nodes.tolist())


def may_change_host(plan: Placed) -> bool:
    """Return whether the plan is of a lone pod, whose host can be chosen to save backup room."""
    shape = plan.gang.pods[0].shape
    simple = not (shape.card_requests or shape.needs or shape.minds_other_pods)
    return len(plan.spots) == 1 and simple and not (plan.kept or plan.evictions)


def with_pair(state: State, plan: Placed, rank: int, pair: Pair) -> Placed:
    """Return the plan with this host and backup node for one rank."""
    host, backup = (state.cluster.nodes[index].name for index in pair)
    spot = replace(plan.spots[rank], node=host, backup=backup)
    return replace(plan, spots=(*plan.spots[:rank], spot, *plan.spots[rank + 1 :]))


def _choose(state: State, tally: Tally, options: BackedUpPod, shape: Shape) -> Pair | None:
    """Return the cheapest pair. A new backup node is opened where it serves most origins not yet served."""
    pair, opened = tally.cheapest(options), {node for node, _ in tally.size}
    if pair is None or pair[1] in opened or not shape.bounds:
        return pair
    limit = min(bound.microseconds for bound in shape.bounds)
    merit = reach(state.cluster, state.snapshot.round_trips, limit, tuple(sorted(opened)))
    return tally.cheapest(replace(options, backups=sorted(options.backups, key=lambda node: -merit[node])))


def least_possible(state: State, monitored: Sequence[MonitoredPod], resource: str) -> int:
    """Return a proven lower bound on the backup room of these pods, wherever in their ranges they run."""
    protected = [pod for pod in monitored if pod.claim.backup]
    if not protected:
        return 0
    ranges = [_in_range(state, pod.gang, pod.shape).tolist() for pod in protected]
    pods = [
        BackedUpPod(pod.shape.requests, nodes, nodes) for pod, nodes in zip(protected, ranges, strict=True)
    ]
    return least_of(
        LedgerView(state.cluster), pods, resource, protected[0].gang.policy.time_limit, state.stopwatch
    )
