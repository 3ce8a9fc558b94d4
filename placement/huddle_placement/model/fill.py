"""Chooses the waiting jobs that are drawn into a reservation, for Kubernetes and for Slurm."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True, slots=True)
class Promotion:
    promoted: str
    over: str
    ratio: float


@dataclass(frozen=True, slots=True)
class FillPolicy:
    order: tuple[str, ...] = ()  # classes, as name prefixes; empty: every job is of one class
    extra_nodes: int = 0
    promotions: tuple[Promotion, ...] = ()


@dataclass(frozen=True, slots=True)
class Candidate:
    id: str
    name: str
    nodes: int | Fraction


def class_order(policy: FillPolicy, waiting: Iterable[Candidate]) -> list[str]:
    """Return the classes of jobs in the order in which they are served, after promotions."""
    names = [job.name for job in waiting]
    order = list(policy.order)
    for rule in policy.promotions:
        backlog, other = (sum(name.startswith(c) for name in names) for c in (rule.promoted, rule.over))
        if other and backlog > rule.ratio * other and order.index(rule.promoted) > 1:
            order.remove(rule.promoted)
            order.insert(1, rule.promoted)
    return order or [""]


def draw(
    policy: FillPolicy,
    waiting: Iterable[Candidate],
    vacant: int | Fraction,
    *,
    overshoot: bool,
    could_run: Callable[[Candidate], bool] = lambda job: True,
) -> list[Candidate]:
    """Return the jobs to draw in, in the order served. `vacant` is how many nodes' worth is still to fill.

    With `overshoot`, the last job may be larger than what is left. Otherwise such a job is skipped. `could_run`
    may be slow, so it is asked only about a job that would otherwise be drawn.
    """
    by_name = sorted(waiting, key=lambda job: job.name)
    classes = class_order(policy, by_name)
    budget, drawn = vacant + policy.extra_nodes, []
    seen: set[str] = set()  # a name may begin with the prefixes of several classes
    for job in (job for prefix in classes for job in by_name if job.name.startswith(prefix)):
        if budget <= 0:
            break
        if job.id not in seen and (overshoot or job.nodes <= budget) and could_run(job):
            drawn.append(job)
            budget -= job.nodes
        seen.add(job.id)
    return drawn
