"""Keeps backup room small: pods on different hosts can share one backup node, as one host fails at a time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from huddle_placement.model.gang import Gang, Pod
from huddle_placement.model.plan import Proposal
from huddle_placement.model.snapshot import MonitoredPod
from huddle_placement.model.state import State
from huddle_placement.rules.backup import hosts_and_backups, may_change_host, with_pair
from huddle_placement.rules.latency import times_to
from huddle_placement.solver.backup import Tally, least_room


def share_backups(state: State) -> Iterator[Proposal]:
    """Choose hosts and backups again, all together, for the lone pods that this pass has placed."""
    plans = [p for p in state.plans.values() if p.spots[0].backup and p.is_new and may_change_host(p)]
    if len(plans) < 2:
        return
    state = state.with_holds(state.holds)
    claims = [plan.claims(state.now)[0] for plan in plans]
    followed = _followed(state)
    stays = [plan.gang.key in followed for plan in plans]
    bare = state.change(
        [replace(c, backup="") for c, stay in zip(claims, stays, strict=True) if stay], claims
    )
    options = [
        hosts_and_backups(bare, plan.gang, plan.gang.pods[0].shape, plan.spots[0].node if stay else None)
        for plan, stay in zip(plans, stays, strict=True)
    ]
    before = [(state.cluster.index[claim.node], state.cluster.index[claim.backup]) for claim in claims]
    pairs = least_room(
        bare.room, options, before, state.with_patience().time_limit(plans[0].gang), state.stopwatch
    )
    changed = [
        with_pair(state, p, 0, new) for p, new, old in zip(plans, pairs, before, strict=True) if new != old
    ]
    if changed:
        yield Proposal(plans=tuple(changed))


def _followed(state: State) -> set[str]:
    """Return the holders that another gang's rules rely on. They keep their hosts."""
    running = ((pod.gang.namespace, pod.shape) for pod in state.snapshot.monitored)
    gangs = [*state.snapshot.gangs, *(Gang("", ns, "", (Pod("", shape),)) for ns, shape in set(running))]
    rules = state.rulebook.rules
    return {h for gang in gangs for rule in rules for h in rule.relies_on(state, gang) if h != gang.key}


def renew_backups(state: State) -> Iterator[Proposal]:
    """Give running pods new backup nodes where the old ones no longer do. No pod is moved."""
    cluster = state.cluster
    wanting = [
        pod for pod in still_running(state) if pod.shape.backup is not False and not _in_limbo(state, pod)
    ]
    if not wanting:
        return
    bare = state.change([replace(pod.claim, backup="") for pod in wanting], [pod.claim for pod in wanting])
    options = {pod.claim.id: hosts_and_backups(bare, pod.gang, pod.shape, pod.claim.node) for pod in wanting}
    tally, pairs = Tally(bare.room), {}
    for pod in wanting:  # first keep the backups that are still good
        mine = options[pod.claim.id]
        pair = (mine.hosts[0], cluster.index.get(pod.claim.backup, -1))
        if pair[1] in mine.backups and tally.fits(pair[1], tally.growth(mine, pair)):
            pairs[pod.claim.id] = pair
            tally.add(mine, pair)
    for claim_id, mine in options.items():
        if claim_id not in pairs and (found := tally.cheapest(mine)):
            pairs[claim_id] = found
            tally.add(mine, found)
    if state.snapshot.reoptimise and pairs:
        limit = wanting[0].gang.policy.time_limit
        better = least_room(
            bare.room, [options[claim_id] for claim_id in pairs], list(pairs.values()), limit, state.stopwatch
        )
        pairs = dict(zip(pairs, better, strict=True))
    backups = {claim_id: cluster.nodes[backup].name for claim_id, (_, backup) in pairs.items()}
    claims = (pod.claim for pod in wanting if backups.get(pod.claim.id, "") != pod.claim.backup)
    yield Proposal(revised=tuple(replace(claim, backup=backups.get(claim.id, "")) for claim in claims))


def still_running(state: State) -> list[MonitoredPod]:
    """Return the monitored pods that this pass has neither replaced nor evicted."""
    staying = cache(lambda node: {claim.id for claim in state.room.load(node).claims if not claim.leaving})
    return [pod for pod in state.snapshot.monitored if pod.claim.id in staying(pod.claim.node)]


def _in_limbo(state: State, pod: MonitoredPod) -> bool:
    """Return whether the pod's node is down or an origin of its has no pod. It then keeps its backup."""
    node = state.cluster.node(pod.claim.node)
    return (
        node is None or not node.ready or any(times_to(state, pod.gang, b) is None for b in pod.shape.bounds)
    )
