"""Checks any placement against every hard rule, pod by pod, without the solver's arrays or models."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from huddle_placement import sharing
from huddle_placement.affinity import counted_nodes, repellers, selected_claims
from huddle_placement.model.cards import CardGrant
from huddle_placement.model.cluster import NODE, Node
from huddle_placement.model.gang import Gang, Pod, PodPlacement, PodTerm, Shape
from huddle_placement.model.ledger import ClaimKind, backup_room, claim_for_seat
from huddle_placement.model.round_trips import radius
from huddle_placement.model.state import State

_Placed = Sequence[tuple[Pod, PodPlacement]]


def violations(state: State, gang: Gang, spots: Sequence[PodPlacement]) -> Iterator[str]:
    """A sentence for each broken rule. `scene` must not hold the claims that these spots replace."""
    if len(spots) != len(gang.pods):
        yield f"{len(spots)} places for {len(gang.pods)} pods"
        return
    new = [(pod, spot) for pod, spot in zip(gang.pods, spots, strict=True) if not pod.fixed]
    named = {node for _, spot in new for node in (spot.node, spot.backup or spot.node)}
    if missing := named - state.cluster.index.keys():
        yield f"node {min(missing)} does not exist"
        return
    yield from _nodes_admit_their_pods(state, gang, new)
    yield from _resources_suffice(state, gang, new)
    yield from _cards_suffice(state, new)
    yield from _runs_are_together(state, gang, spots)
    yield from _pods_get_on(state, gang, new)
    if gang.one_per_node:
        on_node = Counter(spot.node for spot in spots)
        yield from (f"{spot.node} has several pods" for _, spot in new if on_node[spot.node] > 1)


def _nodes_admit_their_pods(state: State, gang: Gang, new: _Placed) -> Iterator[str]:
    shapes = {id(pod.shape): pod.shape for pod, _ in new}
    nodes: dict[int, set[str]] = {key: set() for key in shapes}
    for pod, spot in new:
        nodes[id(pod.shape)].update((spot.node, spot.backup or spot.node))
        if spot.backup == spot.node:
            yield f"{spot.node} is its own backup"
    reserved: dict[str, list[tuple[str, float, float]]] = {}
    for claim in state.room.special_claims.values():
        if claim.kind is ClaimKind.RESERVED:
            reserved.setdefault(claim.node, []).append((claim.holder, claim.starts_at, claim.ends_at))
    for key, shape in shapes.items():
        in_range = [radius(bound, gang.namespace, state.room, state.round_trips) for bound in shape.bounds]
        for name in nodes[key]:
            index = state.cluster.index[name]
            if cause := _refusal(state.cluster.nodes[index], shape):
                yield f"{name} {cause}"
            if not all(near[index] for near in in_range):
                yield f"{name} is out of a latency bound"
            windows = reserved.get(name, ())
            if gang.reservation and gang.reservation not in (holder for holder, _, _ in windows):
                yield f"{name} is not in reservation {gang.reservation}"
            for holder, start, end in windows:
                if holder != gang.reservation and state.now < end and start < state.now + gang.duration:
                    yield f"{name} is reserved by {holder}"


def _refusal(node: Node, shape: Shape) -> str:
    if node.cordoned or not node.ready or node.fault:
        return "is out of service"
    for taint in node.taints:
        if not any(toleration.tolerates(taint) for toleration in shape.tolerations):
            return f"has the taint {taint.key}"
    for rule in shape.node_rules:
        if not any(map(node.matches, rule.any_of)):
            return f"does not match the {rule.source}"
    return ""


def _resources_suffice(state: State, gang: Gang, new: _Placed) -> Iterator[str]:
    wanted: dict[str, dict[str, int]] = {}
    for pod, spot in new:
        amounts = wanted.setdefault(spot.node, {})
        for name, amount in pod.shape.requests:
            amounts[name] = amounts.get(name, 0) + amount
    wards = [claim_for_seat(gang, pod, spot, state.now) for pod, spot in new if spot.backup]
    for backup in {ward.backup for ward in wards}:
        before = state.room.load(backup).wards
        growth = backup_room([*before, *(w for w in wards if w.backup == backup)]) - backup_room(before)
        wanted[backup] = Counter(wanted.get(backup, {})) + growth
    for node, amounts in wanted.items():
        offers, used = state.cluster.nodes[state.cluster.index[node]].offers, state.room.load(node).used
        for name, amount in amounts.items():
            if used.get(name, 0) + amount > offers(name):
                yield f"{node} lacks {name}"


def _cards_suffice(state: State, new: _Placed) -> Iterator[str]:
    granted: dict[str, list[CardGrant]] = {}
    for pod, spot in new:
        if not pod.shape.asks and not spot.cards:
            continue
        cards = {card.id: card for card in state.cluster.nodes[state.cluster.index[spot.node]].cards}
        earlier = granted.setdefault(spot.node, state.room.load(spot.node).grants)
        for ask in pod.shape.asks:
            mine = [grant for grant in spot.cards if grant.container == ask.container and grant.card in cards]
            if len({grant.card for grant in mine}) != ask.count or len(mine) != ask.count:
                yield f"{pod.seat} does not have {ask.count} cards on {spot.node}"
            for grant in mine:
                card = cards[grant.card]
                (left,) = sharing.remaining([card], earlier)
                if sharing.share(card, ask) != grant._replace(slot=0):
                    yield f"{pod.seat} is not granted what it asks of card {card.id}"
                if not sharing.takes(card, left, grant):
                    yield f"card {card.id} of {spot.node} is overcommitted"
                earlier.append(grant)


def _runs_are_together(state: State, gang: Gang, spots: Sequence[PodPlacement]) -> Iterator[str]:
    def path(name: str, labels: Sequence[str], depth: int) -> object:
        values = [state.cluster.nodes[state.cluster.index[name]].labels.get(label) for label in labels]
        return tuple(values[: depth + 1]) if any(value is not None for value in values[depth:]) else name

    labels = [level.label for level in gang.policy.levels[:-1]]
    known = {spot.node for spot in spots} & state.cluster.index.keys()
    for rule in gang.together:
        domain = {name: path(name, labels, gang.policy.levels.index(rule.level)) for name in known}
        for run in rule.runs():
            old = {domain[spots[r].node] for r in run if gang.pods[r].fixed in known}
            new = {domain[spots[r].node] for r in run if not gang.pods[r].fixed}
            if new - old if old else len(new) > 1:
                yield f"ranks {run[0]} to {run[-1]} are not in one {rule.level.name}"


def _pods_get_on(state: State, gang: Gang, new: _Placed) -> Iterator[str]:
    def domain(node: str, key: str) -> str | None:
        found = state.cluster.node(node)
        return node if key == NODE.label else found.labels.get(key) if found else None

    def selects(term: PodTerm, labels: Mapping[str, str]) -> bool:
        return term.selects(gang.namespace, labels)

    for term, nodes in repellers(state).items():
        taken = {domain(node, term.key) for node in nodes} - {None}
        if any(selects(term, pod.labels) and domain(spot.node, term.key) in taken for pod, spot in new):
            yield "another pod's anti-affinity is broken"
    for shape in {pod.shape for pod, _ in new if pod.shape.minds_other_pods}:
        mine = [(pod, spot) for pod, spot in new if pod.shape == shape]
        for term in shape.anti_affinity:
            matching = [claim.node for claim in selected_claims(state, term)]
            matching += [spot.node for pod, spot in new if selects(term, pod.labels)]
            counts = Counter(domain(node, term.key) for node in matching)
            for pod, spot in mine:
                if (here := domain(spot.node, term.key)) is not None and counts[here] > selects(
                    term, pod.labels
                ):
                    yield f"the anti-affinity of {pod.seat} is broken"
        for term in shape.affinity:
            claims = selected_claims(state, term)
            old = [c.node for c in claims if all(t.selects(c.namespace, c.labels) for t in shape.affinity)]
            peers = [(pod, spot) for pod, spot in new if all(selects(t, pod.labels) for t in shape.affinity)]
            good = {
                domain(node, term.key) for node in old + [s.node for p, s in peers if not p.shape.affinity]
            }
            if not good - {None} and len({domain(spot.node, term.key) for _, spot in peers}) == 1:
                good = {domain(peers[0][1].node, term.key)}
            if any(domain(spot.node, term.key) not in good - {None} for _, spot in mine):
                yield f"a pod affinity on {term.key} is broken"
        for skew in shape.skews:
            counted = set(state.cluster.names(counted_nodes(state, shape, skew)))
            matching = [claim.node for claim in selected_claims(state, skew.term) if not claim.leaving]
            matching += [spot.node for pod, spot in new if selects(skew.term, pod.labels)]
            pinned_alone = skew.honours_affinity and skew.min_domains > 1
            for key in (skew.term.key, NODE.label)[: 1 + pinned_alone]:
                counts = Counter(domain(node, key) for node in matching if node in counted)
                domains = {domain(node, key) for node in counted}
                enough = key == skew.term.key and len(domains) >= skew.min_domains
                most = skew.most + (min(counts[d] for d in domains) if enough else 0)
                if any(s.node not in counted or counts[domain(s.node, key)] > most for _, s in mine):
                    yield f"the spread constraint on {skew.term.key} is broken"
