"""Evictions keep within what each PodDisruptionBudget allows."""

from collections import Counter
from collections.abc import Iterable

from huddle_placement.model.plan import Eviction, Proposal, Waiting
from huddle_placement.model.seams import Guard
from huddle_placement.model.state import State


class DisruptionBudgets(Guard):
    def refuse(self, state: State, proposal: Proposal) -> Waiting | None:
        if evictions := proposal.all_evictions:
            left = budgets_left(state)
            for budget, pods in _taken(state, evictions).items():
                if pods > left[budget]:
                    return proposal.rejected(f"the disruption budget {budget} does not allow it")
        return None


def budgets_left(state: State) -> Counter[str]:
    """Return how many more pods each budget lets go, after the evictions of this pass so far."""
    left = Counter(state.snapshot.budgets)
    left.subtract(_taken(state, state.evictions))
    return left


def _taken(state: State, evictions: Iterable[Eviction]) -> Counter[str]:
    taken: Counter[str] = Counter()
    for eviction in evictions:
        victim = state.snapshot.evictable.get(eviction.holder)
        for budget, pods in victim.disruptions.items() if victim else ():
            taken[budget] += pods if eviction.whole else min(pods, len(eviction.claims))
    return taken
