"""What is to be placed: pods, and the rules that bind them into a gang."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from huddle_placement.model.cards import CardGrant, CardRequest
from huddle_placement.model.cluster import NODE, Cluster, Level, Mask, Resources, is_accelerator
from huddle_placement.model.selectors import NODE_NAME, Requirement, Selector, Toleration, matches


@dataclass(frozen=True, slots=True)
class PodTerm:
    """The pods that an affinity or spread rule is about, and the node label that divides them."""

    selector: Selector
    namespaces: frozenset[str] | None  # None: all
    key: str

    def selects(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return (self.namespaces is None or namespace in self.namespaces) and matches(self.selector, labels)


@dataclass(frozen=True, slots=True)
class SpreadConstraint:
    """A hard topology spread constraint."""

    term: PodTerm
    most: int
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False


@dataclass(frozen=True, slots=True)
class LatencyBound:
    """An inclusive limit on the round trip to a node, a site or a workload."""

    origin: str
    microseconds: int


@dataclass(frozen=True, slots=True)
class NodeRule:
    """A node must match one of the selectors."""

    source: str  # for explanations: "node selector", "volume data-0"
    any_of: tuple[Selector, ...]

    def nodes(self, cluster: Cluster) -> Mask:
        mask = np.zeros(len(cluster), np.bool_)
        for selector in self.any_of:
            mask |= cluster.matching(selector)
        return mask


@dataclass(frozen=True, slots=True)
class Shape:
    """All that decides where a pod can go. Pods of one shape are interchangeable."""

    requests: Resources
    node_rules: tuple[NodeRule, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread_constraints: tuple[SpreadConstraint, ...] = ()
    card_requests: tuple[CardRequest, ...] = ()
    bounds: tuple[LatencyBound, ...] = ()
    backup: bool | None = False  # None: if another node is within its bounds
    needs: tuple[Hashable, ...] = ()  # what any other rule has read from the pod, as a type of its own

    @property
    def minds_other_pods(self) -> bool:
        return bool(self.affinity or self.anti_affinity or self.spread_constraints)

    @property
    def needs_only_room(self) -> bool:
        """Whether other pods bear on where it can go only through the resources they take."""
        return (
            not (self.minds_other_pods or self.card_requests or self.bounds or self.needs)
            and self.backup is False
        )

    def selected_nodes(self, cluster: Cluster) -> Mask:
        """Return the nodes that meet all its node rules."""
        mask = np.ones(len(cluster), np.bool_)
        for rule in self.node_rules:
            mask &= rule.nodes(cluster)
        return mask

    def large_enough_nodes(self, cluster: Cluster) -> Mask:
        """Return the selected nodes that would have room for one such pod if they were empty."""
        mask = self.selected_nodes(cluster)
        for name, amount in self.requests:
            mask &= cluster.allocatable(name) >= amount
        return mask


@dataclass(frozen=True, slots=True)
class PodPlacement:
    """Where one pod is, or is to be."""

    node: str
    cards: tuple[CardGrant, ...] = ()
    backup: str = ""


@dataclass(frozen=True, slots=True)
class Pod:
    seat: str  # its place in the gang, which a replacement inherits
    shape: Shape
    labels: Mapping[str, str] = field(default_factory=dict)
    exists: bool = True  # False: expected from a template
    fixed: str = ""  # the node of a pod that has been released; the others are placed around it
    held: PodPlacement | None = None  # what an earlier decision holds for it

    @property
    def node(self) -> str:
        """The node that it has or holds, if any."""
        return self.fixed or (self.held.node if self.held else "")


@dataclass(frozen=True, slots=True)
class Together:
    """Each run of `size` of these ranks sits in one domain of the level."""

    level: Level
    ranks: tuple[int, ...]
    size: int
    #: If the runs are segments, their full size. An elastic gang has each segment whole or not at all.
    segment: int = 0

    def runs(self) -> list[tuple[int, ...]]:
        return [self.ranks[i : i + self.size] for i in range(0, len(self.ranks), self.size)]


@dataclass(frozen=True, slots=True)
class Elastic:
    """The other sizes at which a gang can run. See `model.sizes`. The ranks here are those of the whole gang."""

    pods: tuple[Pod, ...] = field(hash=False)  # of the whole gang
    together: tuple[Together, ...]
    least: int  # the number of pods in its core
    present: frozenset[int]  # the core, and the steps that have room
    surplus: tuple[tuple[int, ...], ...]  # the steps that have room, in the order in which it loses them
    steps: tuple[tuple[int, ...], ...]  # the others, in the order in which it gains them
    resized_at: float = -math.inf
    _made: dict[int, tuple[tuple[Pod, ...], tuple[Together, ...]]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    def with_steps(self, count: int) -> tuple[tuple[Pod, ...], tuple[Together, ...]]:
        """Return the gang's pods and rules with so many steps more. They are the same objects each time."""
        if count not in self._made:
            new = {rank: n for n, rank in enumerate(sorted(self.present.union(*self.steps[:count])))}
            rules = tuple(rule for each in self.together for rule in _among(each, new))
            self._made[count] = tuple(self.pods[rank] for rank in new), rules
        return self._made[count]


def _among(rule: Together, new_ranks: Mapping[int, int]) -> list[Together]:
    """Return what the rule asks of these ranks alone, as a rule for each length of run that is left."""
    by_length: dict[int, list[int]] = {}
    for run in rule.runs():
        if left := [new_ranks[rank] for rank in run if rank in new_ranks]:
            by_length.setdefault(len(left), []).extend(left)
    return [replace(rule, ranks=tuple(ranks), size=length) for length, ranks in by_length.items()]


@dataclass(frozen=True, slots=True)
class Replica:
    """Marks a gang as one of several of a workload, which go to different domains of the level where they can."""

    of: str  # names the workload
    revision: str
    level: Level


@dataclass(frozen=True, slots=True)
class Policy:
    """What an administrator allows a gang."""

    levels: tuple[Level, ...] = (NODE,)
    time_limit: float = 2.0
    pipeline_weight: int = 70  # percent; data-parallel groups get the rest
    preempts: bool = False
    min_run_time: float = 0.0  # seconds
    hold_after: float = math.inf
    hold_min_pods: int = 1
    max_holds: int = 4
    shadow: bool = False
    cloud: Selector | None = None  # the nodes that pods with no bound prefer
    moves_pods: bool = False
    max_moves_per_hour: int = 20  # of gangs with a restart cost, counted over the whole cluster


@dataclass(frozen=True, slots=True)
class NodeOrder:
    """The new nodes that a waiting gang has asked an autoscaler for."""

    name: str
    since: float  # a node that is made from then on may be one of them
    counted_on: tuple[str, ...]  # the older nodes that have room for its other pods
    lacking: tuple[tuple[Shape, int], ...]  # the pods that the new nodes are for
    provisioned: bool = False  # the autoscaler says that the nodes are coming


@dataclass(frozen=True, slots=True, eq=False)
class Kind:
    """How many pods of each shape a gang has yet to place. Like gangs share one, so it is a quick cache key."""

    pods: tuple[tuple[Shape, int], ...]


_shared_kind = lru_cache(maxsize=4096)(Kind)


@dataclass(frozen=True, eq=False)
class Gang:
    """A pod's rank is its place in `pods`. Compared by identity, so an unchanged gang is recognised at once."""

    key: str  # unique in the cluster; the holder of its claims
    namespace: str
    name: str
    pods: tuple[Pod, ...]
    policy: Policy = Policy()
    workload: str = ""  # the name by which latency bounds refer to it
    together: tuple[Together, ...] = ()
    preferred: Level | None = None
    max_wait: float = 0.0
    pipeline_size: int = 0
    one_per_node: bool = False
    priority: int = 0
    created: float = 0.0
    arrival: int = 0  # orders gangs created in the same second
    duration: float = math.inf
    #: What crossing each of the policy's levels costs, as a share of its run time.
    slowdown: tuple[float, ...] = ()
    restart_cost: float = math.inf  # the seconds that a restart loses; if finite, Huddle may move the gang
    spares: int = 0  # how many idle nodes to keep beside it
    replica: Replica | None = None
    reservation: str = ""
    team: str = ""  # the Team that it asks for, which counts only if that selects its namespace
    #: Its unplaced pods were promised room beside pods that run, or their node has failed.
    repair: bool = False
    starting: bool = False  # it has yet to run whole, and its first placement holds a seat for each pod
    held_nodes: tuple[str, ...] = ()  # what an earlier pass held for it while it starved
    may_move: frozenset[str] = frozenset()  # holders that an administrator lets it displace
    failover: tuple[str, ...] = ()  # backup nodes whose shared room it may use, after a node has failed
    replaces: frozenset[str] = frozenset()  # ids of the claims that a new placement replaces
    elastic: Elastic | None = None  # then `pods` may be fewer than it wants
    resized_from: tuple[Pod, ...] = ()  # the `pods` that it has in the snapshot, if a pass has added steps
    order: NodeOrder | None = None

    @property
    def queued_pods(self) -> tuple[Pod, ...]:
        """The `pods` of the gang in the snapshot. They tell by identity whether a decision is still about it."""
        return self.resized_from or self.pods

    @cached_property
    def bounds(self) -> tuple[LatencyBound, ...]:
        return tuple(dict.fromkeys(bound for pod in self.pods if not pod.fixed for bound in pod.shape.bounds))

    @cached_property
    def demand(self) -> Counter[str]:
        """What the pods still to be placed request in all."""
        demand: Counter[str] = Counter()
        for requests, pods in Counter(pod.shape.requests for pod in self.pods if not pod.fixed).items():
            demand.update({name: amount * pods for name, amount in requests})
        return demand

    @cached_property
    def unplaced(self) -> list[int]:
        return [rank for rank, pod in enumerate(self.pods) if not pod.fixed]

    @property
    def runs_in_part(self) -> bool:
        """Whether some of its pods have been released already."""
        return len(self.unplaced) < len(self.pods)

    @property
    def required_depth(self) -> int | None:
        """The depth of the finest level at which the whole gang must be in one domain, if there is one."""
        whole = (rule.level for rule in self.together if rule.size == len(self.pods))
        return max(map(self.policy.levels.index, whole), default=None)

    @cached_property
    def by_shape(self) -> dict[Shape, list[int]]:
        """The ranks still to be placed, for each shape."""
        by_identity: dict[int, list[int]] = {}  # hashing a shape for each of thousands of pods is slow
        for rank in self.unplaced:
            by_identity.setdefault(id(self.pods[rank].shape), []).append(rank)
        found: dict[Shape, list[int]] = {}
        for ranks in by_identity.values():
            found.setdefault(self.pods[ranks[0]].shape, []).extend(ranks)
        return {shape: sorted(ranks) for shape, ranks in found.items()}

    @cached_property
    def kind(self) -> Kind:
        return _shared_kind(tuple((shape, len(ranks)) for shape, ranks in self.by_shape.items()))

    @cached_property
    def starves_at(self) -> float:
        """The time from which room may be held for it."""
        large = len(self.pods) >= self.policy.hold_min_pods
        return self.created + self.policy.hold_after if large else math.inf

    @cached_property
    def largest_shape(self) -> Shape:
        """The shape that asks for most accelerators, and then for most CPU."""

        def size(shape: Shape) -> tuple[int, int]:
            whole = sum(amount for name, amount in shape.requests if is_accelerator(name))
            return whole + len(shape.card_requests), dict(shape.requests).get("cpu", 0)

        return max({id(pod.shape): pod.shape for pod in self.pods}.values(), key=size)

    def within(self, level: Level) -> Together:
        return Together(level, tuple(range(len(self.pods))), len(self.pods))

    def with_steps(self, count: int) -> "Gang":
        """Return an elastic gang with so many steps more."""
        if not (count and self.elastic):
            return self
        pods, together = self.elastic.with_steps(count)
        return replace(self, pods=pods, together=together, resized_from=self.queued_pods)

    def with_short_limit(self) -> "Gang":
        """Return the same gang with a tenth of its time limit, for a question on the side."""
        return replace(self, policy=replace(self.policy, time_limit=self.policy.time_limit / 10))

    def with_shapes(self, change: Callable[[Shape], Shape]) -> "Gang":
        """Return the same gang with each shape changed. Pods that shared a shape still share one."""
        shapes = {id(pod.shape): pod.shape for pod in self.pods}
        changed = {key: change(shape) for key, shape in shapes.items()}
        return replace(self, pods=tuple(replace(pod, shape=changed[id(pod.shape)]) for pod in self.pods))

    def confined(self, nodes: tuple[str, ...], source: str) -> "Gang":
        """Return the same gang, allowed on these nodes only."""
        rule = NodeRule(source, ((Requirement(NODE_NAME, "In", nodes),),))
        return self.with_shapes(lambda shape: replace(shape, node_rules=(*shape.node_rules, rule)))

    def loosened(self, level: str, coarser: Level | None) -> "Gang":
        """Return the same gang with its rules on the named level moved to a coarser one, or else dropped."""
        kept = [rule for rule in self.together if rule.level.name != level]
        moved = [replace(r, level=coarser) for r in self.together if r.level.name == level and coarser]
        return replace(self, together=(*kept, *moved))
