"""Admits a gang that does not fit after the others of its pass, by placing them all together."""

from collections.abc import Sequence
from dataclasses import replace

from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Placed
from huddle_placement.model.state import State
from huddle_placement.packing import has_in_total
from huddle_placement.solver.joint import is_plain, solve_jointly
from huddle_placement.solver.solve import solve
from huddle_placement.verify import violations

_MOST_GANGS = 16


def could_fit_in_total(state: State, gang: Gang) -> bool:
    """Whether enough is free at all. Moving other gangs about changes where room is, not how much."""
    return has_in_total(state.room, gang.demand)


def regroup(state: State, newcomers: Sequence[Placed], gang: Gang, deadline: float) -> list[Placed] | None:
    """Revised placements, the gang's last. Each earlier gang stays in, and is spread no wider."""
    if not is_plain(gang):
        return None
    earlier = [p for p in newcomers if is_plain(p.gang) and p.gang.policy.levels == gang.policy.levels][
        -_MOST_GANGS:
    ]
    key = ("without", *(plan.gang.key for plan in earlier))
    bare = state.room.memo(
        key, lambda: state.change(remove=[c for p in earlier for c in p.claims(state.now)])
    )
    if not earlier or not isinstance(first := solve(bare, gang), Placed):
        return None
    plans = _gang_first(bare, earlier, first) or solve_jointly(bare, earlier, gang, deadline)
    for plan in plans or ():
        if any(violations(bare, plan.gang, plan.spots)):
            return None
        bare = bare.change(plan.claims(state.now))
    return plans


def _gang_first(state: State, earlier: Sequence[Placed], first: Placed) -> list[Placed] | None:
    """The quick try: the gang takes its best place, and the others theirs around it."""
    plans = [first]
    for old in earlier:
        state = state.change(plans[-1].claims(state.now))
        new = solve(state, old.gang)
        if not isinstance(new, Placed) or any(a > b for a, b in zip(new.spread, old.spread, strict=True)):
            return None
        plans.append(replace(old, spots=new.spots, spread=new.spread))
    return [*plans[1:], first]
