"""GPU share left unallocated when the openb trace's pods have filled a cluster."""

import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import mean, median
from typing import NamedTuple

import numpy as np
from ortools.linear_solver import pywraplp  # type: ignore[import-untyped]

from benchmarks.markdown import skipped, table
from benchmarks.options import Options
from huddle_operator.files import traces
from huddle_operator.files.traces import OpenbNode, OpenbPod
from huddle_placement.cycle import decide
from huddle_placement.model.cards import Card, CardRequest
from huddle_placement.model.cluster import Cluster, Ints, Node, resources
from huddle_placement.model.gang import Gang, Pod, Shape
from huddle_placement.model.ledger import ClaimKind, LedgerView
from huddle_placement.model.plan import Placed
from huddle_placement.model.snapshot import Snapshot

TITLE = "Shares of cards"
NODES, PODS = "openb/openb_node_list_all_node.csv", "openb/openb_pod_list_default.csv"
SEEDS = range(100, 108)  # the heuristic was tuned on seeds below 100
PARTS = 8  # a seed replays on one of this many equal parts of the trace's cluster
DEMAND = 1.3  # pods arrive until they have asked for this many times the GPUs
TARGET = 0.3
_GPU, _SLICES, _MIB = "nvidia.com/gpu", 20, 16_000


class Outcome(NamedTuple):
    unallocated: float  # of all GPU share
    seconds: Sequence[float] = ()  # of each decision


class Candidates(NamedTuple):
    """The nodes that a pod fits. GPU amounts are in percent of a card."""

    free_cpu: Ints
    free_gpu: Ints
    all_gpu: Ints
    on_chosen_cards: Ints  # free on the tightest cards that take it


#: The lowest score wins.
BASELINES: dict[str, Callable[[Candidates], Ints]] = {
    # A card counts as 16 CPUs, as on the trace's largest nodes.
    "best fit, by node": lambda c: c.free_cpu + 160 * c.free_gpu,
    "best fit, by card": lambda c: 1000 * c.on_chosen_cards + c.free_gpu,
    "vNPU binpack": lambda c: 10**6 * c.free_gpu // np.maximum(c.all_gpu, 1),
}


def percent(pod: OpenbPod) -> int:
    return -(-pod.gpu_milli // 10)


def part_of(nodes: Sequence[OpenbNode], seed: int) -> list[OpenbNode]:
    """Every few nodes by size, so that each part has the mix of the whole."""
    part = sorted(nodes, key=lambda n: (n.gpus, n.cpu_milli, n.memory_mib, n.name))[seed % PARTS :: PARTS]
    random.Random(seed).shuffle(part)
    return part


def arrivals(pods: Sequence[OpenbPod], gpus: int, seed: int) -> Iterator[OpenbPod]:
    rng, asked = random.Random(seed), 0
    while asked < DEMAND * 100 * gpus:
        pod = rng.choice(pods)
        asked += pod.gpus * percent(pod)
        yield pod


def replay_baseline(
    nodes: Sequence[OpenbNode], pods: Sequence[OpenbPod], score: Callable[[Candidates], Ints]
) -> Outcome:
    cpu, memory, gpus = np.array([(node.cpu_milli, node.memory_mib, node.gpus) for node in nodes]).T
    free = 100 * (np.arange(gpus.max()) < gpus[:, None])
    for pod in pods:
        takes = free >= percent(pod)
        fits = np.flatnonzero(
            (cpu >= pod.cpu_milli) & (memory >= pod.memory_mib) & (takes.sum(1) >= pod.gpus)
        )
        if len(fits):
            cards = np.argsort(np.where(takes, free, 101)[fits], axis=1, kind="stable")[:, : pod.gpus]
            on_chosen = np.take_along_axis(free[fits], cards, 1).sum(1)
            best = np.argmin(score(Candidates(cpu[fits], free[fits].sum(1), 100 * gpus[fits], on_chosen)))
            free[fits[best], cards[best]] -= percent(pod)
            cpu[fits[best]] -= pod.cpu_milli
            memory[fits[best]] -= pod.memory_mib
    return Outcome(free.sum() / (100 * gpus.sum()))


def as_node(position: int, node: OpenbNode) -> Node:
    name = f"n{position}"
    cards = tuple(Card(f"{name}-{i}", i, "gpu", node.gpu_model, _SLICES, 100, _MIB) for i in range(node.gpus))
    offered = {"cpu": node.cpu_milli, "memory": node.memory_mib, _GPU: node.gpus * _SLICES}
    return Node(name, {}, offered, cards=cards)


def as_gang(position: int, pod: OpenbPod) -> Gang:
    asks = (CardRequest("gpu", 0, pod.gpus, percent(pod), memory_percent=percent(pod)),) if pod.gpus else ()
    shape = Shape(
        resources({"cpu": pod.cpu_milli, "memory": pod.memory_mib, _GPU: pod.gpus}), card_requests=asks
    )
    return Gang(f"p{position}", "default", pod.name, (Pod("0", shape),))


def replay_huddle(nodes: Sequence[OpenbNode], pods: Sequence[OpenbPod]) -> Outcome:
    room, seconds = LedgerView(Cluster(as_node(*each) for each in enumerate(nodes))), []
    for gang in (as_gang(*each) for each in enumerate(pods)):
        began = time.perf_counter()
        (decision,) = decide(Snapshot(room, (gang,), time.perf_counter, explain=False), 0.0).gangs
        seconds.append(time.perf_counter() - began)
        if isinstance(decision, Placed):
            room = room.change(replace(claim, kind=ClaimKind.BOUND) for claim in decision.claims(0.0))
    used: Counter[str] = Counter()
    for grant in (grant for claim in room.claims() for grant in claim.cards):
        used[grant.card] += grant.cores
    if max(used.values()) > 100:
        raise AssertionError(f"card {used.most_common(1)[0][0]} is overcommitted")
    return Outcome(1 - used.total() / (100 * sum(node.gpus for node in nodes)), seconds)


def perfect_packing(pods: Sequence[OpenbPod]) -> float:
    """The share that the best packing of these pods leaves of its cards, were CPU and memory no limit.

    A linear program over flows: a card is a path that climbs from 0 percent by the sizes of its shares.
    """
    wanted: Counter[int] = Counter()
    for pod in (pod for pod in pods if pod.gpus and pod.gpu_milli):
        wanted[percent(pod)] += pod.gpus
    lp = pywraplp.Solver.CreateSolver("GLOP")
    steps = {(at, size): lp.NumVar(0, lp.infinity(), "") for size in wanted for at in range(101 - size)}
    for level in range(1, 100):
        reaching = [steps[level - size, size] for size in wanted if size <= level]
        leaving = [steps[level, size] for size in wanted if level + size <= 100]
        lp.Add(lp.Sum(reaching) >= lp.Sum(leaving))
    for size, shares in wanted.items():
        lp.Add(lp.Sum([steps[at, size] for at in range(101 - size)]) >= shares)
    lp.Minimize(lp.Sum([steps[0, size] for size in wanted]))
    lp.Solve()
    return float(1 - sum(size * n for size, n in wanted.items()) / (100 * lp.Objective().Value()))


def compare(nodes: Sequence[OpenbNode], pods: Sequence[OpenbPod], seeds: Sequence[int]) -> list[str]:
    """The cells of one row of the table."""
    baselines: dict[str, list[float]] = {name: [] for name in BASELINES}
    ours = []
    for seed in seeds:
        part = part_of(nodes, seed)
        arriving = list(arrivals(pods, sum(node.gpus for node in part), seed))
        for name, score in BASELINES.items():
            baselines[name].append(replay_baseline(part, arriving, score).unallocated)
        ours.append(replay_huddle(part, arriving))
    best, left = min(baselines.values(), key=mean), [outcome.unallocated for outcome in ours]
    gain, gains = 1 - mean(left) / mean(best), [1 - a / b for a, b in zip(left, best, strict=True)]
    floor = perfect_packing(pods)
    return [
        *(f"{mean(shares):.2%}" for shares in baselines.values()),
        f"**{mean(left):.2%}**",
        f"{gain:.0%} ({min(gains):.0%} to {max(gains):.0%})",
        "met" if gain >= TARGET else "missed",
        f"{floor:.2%} ({1 - floor / mean(best):.0%} less)",
        f"{1000 * median(s for outcome in ours for s in outcome.seconds):.1f} ms",
    ]


def run(options: Options) -> str:
    node_file, pod_file = options.file(NODES), options.file(PODS)
    if not node_file or not pod_file:
        return skipped(TITLE, PODS if node_file else NODES)
    nodes = traces.openb_nodes(traces.parse_trace(node_file.read_text(), node_file.name))
    pods = traces.openb_pods(traces.parse_trace(pod_file.read_text(), pod_file.name))
    seeds = SEEDS[:1] if options.quick else SEEDS
    fractional = [pod for pod in pods if pod.gpus and pod.gpu_milli < 1000]
    header = [
        "pods",
        *BASELINES,
        "Huddle",
        "less than the best of those (by seed)",
        f"target of {TARGET:.0%}",
    ]
    header += ["perfect packing", "median decision"]
    rows = [
        [f"the {len(fractional):,} fractional", *compare(nodes, fractional, seeds)],
        [f"all {len(pods):,}", *compare(nodes, pods, seeds)],
    ]
    return f"""## {TITLE}

GPU share left unallocated in a full cluster, on Alibaba's openb trace. Lower is better.

{table(header, rows)}

Each seed ({len(seeds)} here, none used for tuning) takes one in {PARTS} of the {len(nodes):,} nodes, with
the same mix of sizes. Pods are drawn from the trace at random until they have asked for {DEMAND:.0%} of the
GPUs. They arrive one by one and never leave; one that does not fit is dropped. CPU and memory count. A pod
takes the same percentage of a card's cores and memory.

Huddle decides through `decide`, and knows only the pods placed so far. The others are re-implemented here,
and all take the tightest card of their node. Best fit by node takes the node with the least CPU and GPU
free, and by card the tightest card anywhere. vNPU binpack is the score of openFuyao's Volcano plugin: the
node whose cards are fullest. Perfect packing is what an offline optimum leaves of its cards, with the
trace's mix of sizes and no limit on CPU or memory. Doing much better takes turning away pods that fit.
"""
