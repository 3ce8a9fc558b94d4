"""Adds the hard rules to the model, one function for each. `Rule.check` judges the result independently."""

from collections import Counter

from huddle_placement.model.cluster import NODE
from huddle_placement.solver.reduce import rivals_on_a_node
from huddle_placement.solver.variables import Loading, Variables, total


def add_all(v: Variables) -> None:
    every_pod_is_placed(v)
    pods_fit_their_nodes(v)
    runs_stay_together(v)
    rivals_stay_apart(v)
    followers_stay_near(v)
    spread_stays_even(v)


def every_pod_is_placed(v: Variables) -> None:
    for c, (_, ranks) in enumerate(v.classes):
        v.model.add(total(v.pods_in(v.cells, [c])) == len(ranks))


def pods_fit_their_nodes(v: Variables) -> None:
    of_batch = [v.classes_of(batch.ranks) for batch in v.problem.batches]
    rivals = rivals_on_a_node(v.problem)
    for cell in v.cells:
        for loading in cell.loadings:
            v.problem.check_time()
            if loading.pods:
                _lone_node_holds_its_pods(v, loading)
                for these, those in rivals:
                    _lone_node_takes_no_rivals(v, loading, these, those)
            else:
                _group_has_enough_nodes(v, loading)
        for b, classes in enumerate(of_batch):
            slots = [p[b] * nodes for loading in cell.loadings for p, nodes, _ in loading.patterns if p[b]]
            lone = [loading.pods[b] for loading in cell.loadings if loading.pods]
            v.model.add(total(v.pods_in([cell], classes)) <= total([*slots, *lone]))


def _group_has_enough_nodes(v: Variables, loading: Loading) -> None:
    size = len(loading.group.nodes)
    v.model.add(total(nodes for _, nodes, _ in loading.patterns) <= size)
    for holder in loading.group.victims:
        v.model.add(total(nodes for _, nodes, evicts in loading.patterns if evicts) <= size * v.evict[holder])
    v.exact &= len(loading.group.victims) < 2  # where pods are packed, a node's victims go all or none


def _lone_node_holds_its_pods(v: Variables, loading: Loading) -> None:
    batches, room = v.problem.batches, v.problem.state.room
    (node,) = loading.group.nodes
    kept: dict[str, Counter[str]] = {holder: Counter() for holder in loading.group.victims}
    for claim in v.evictable.before.load(room.cluster.nodes[node].name).claims if v.evictable else ():
        if claim.holder in kept:
            kept[claim.holder].update(dict(claim.resources))
    sizes = [len(batch.ranks) for batch in batches]
    wants = [dict(batch.shape.requests) for batch in batches]
    for name in sorted({name for amounts in wants for name in amounts}):
        free = max(int(room.free(name)[node]), 0)
        asking = [b for b, amounts in enumerate(wants) if name in amounts]
        used = total(wants[b][name] * loading.pods[b] for b in asking)
        stays = [(amounts[name], v.evict[holder]) for holder, amounts in kept.items() if amounts[name]]
        limit = v.model.add(used + total(amount * (1 - evict) for amount, evict in stays) <= free)
        if sum(amount for amount, _ in stays) > free:  # already overcommitted, which matters only if used
            limit.only_enforce_if(v.any_of([loading.pods[b] for b in asking], sum(sizes)))
    sharers = v.problem.packed
    if len(sharers) > 1:  # what they take is not a sum, so one kind of them has the node
        v.model.add_at_most_one(v.any_of([loading.pods[b]], sizes[b]) for b in sharers)
        v.exact = False
    for holder in kept if sharers else ():
        v.model.add(total(loading.pods[b] for b in sharers) <= sum(sizes) * v.evict[holder])
        v.exact = False


def _lone_node_takes_no_rivals(v: Variables, loading: Loading, these: set[int], those: set[int]) -> None:
    sides = [[loading.pods[b] for b in sorted(side)] for side in (these - those, those - these) if side]
    present = [v.any_of(side, v.problem.size) for side in sides]
    v.model.add(total([*(loading.pods[b] for b in sorted(these & those)), *present]) <= 1)


def runs_stay_together(v: Variables) -> None:
    for rule, types in zip(v.problem.together, v.run_types, strict=True):
        v.runs.append({})
        examples, domains = dict(zip(types, rule.runs, strict=True)), v.by_domain(rule.domain)
        for kind, how_many in Counter(types).items():
            made_of = Counter(v.class_of[rank] for rank in examples[kind])
            for domain, cells in domains.items():
                runs = v.runs[-1][kind, domain] = v.count(how_many)
                for c, pods in made_of.items():
                    v.model.add(total(v.pods_in(cells, [c])) == pods * runs)
            v.model.add(total(v.runs[-1][kind, domain] for domain in domains) == how_many)


def rivals_stay_apart(v: Variables) -> None:
    for tie in v.problem.apart:
        if tie.key == NODE.label:
            continue  # part of each node's patterns
        sides = [tie.these - tie.those, tie.those - tie.these]
        both = v.classes_of(tie.these & tie.those)
        for domain, cells in v.by_domain(v.problem.state.cluster.partition(tie.key)).items():
            if domain >= 0:
                present = [
                    v.any_of(v.pods_in(cells, v.classes_of(side)), len(side)) for side in sides if side
                ]
                v.model.add(total([*v.pods_in(cells, both), *present]) <= 1)


def followers_stay_near(v: Variables) -> None:
    for tie in v.problem.near:
        these, those = v.classes_of(tie.these), v.classes_of(tie.those)
        for cells in v.by_domain(v.problem.state.cluster.partition(tie.key)).values():
            lonely = [cell for cell in cells if not tie.satisfied[cell.node]]
            v.model.add(total(v.pods_in(lonely, these)) <= len(tie.these) * total(v.pods_in(cells, those)))


def spread_stays_even(v: Variables) -> None:
    for tie in v.problem.even:
        these, those = v.classes_of(tie.these), v.classes_of(tie.those)
        cells = v.by_domain(v.problem.state.cluster.partition(tie.key))
        enough_domains = len(tie.existing) >= tie.skew.min_domains
        emptiest = v.count(min(tie.existing.values(), default=0) + len(tie.those) if enough_domains else 0)
        for domain, existing in tie.existing.items():
            pods = existing + total(v.pods_in(cells.get(domain, []), those))
            v.model.add(emptiest <= pods)
            if domain in cells:
                takes_one = v.any_of(v.pods_in(cells[domain], these), len(tie.these))
                v.model.add(pods <= emptiest + tie.skew.most).only_enforce_if(takes_one)
