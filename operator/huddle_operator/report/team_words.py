"""Says in sentences how a gang's team bears on its wait."""

from huddle_operator.words import amount
from huddle_placement.model.plan import Overrun
from huddle_placement.model.selectors import Selector
from huddle_placement.model.teams import unit


def pool_words(pool: Selector) -> str:
    """Write a selector as kubectl takes it: `pool=h100`."""
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    return ",".join(
        ("{}={}" if (r.operator, len(r.values)) == ("In", 1) else forms[r.operator]).format(
            r.key, ",".join(r.values)
        )
        for r in pool
    )


def _limit(over: Overrun) -> str:
    where = f" on the nodes with {pool_words(over.pool)}" if over.pool else ""
    return f"team {over.team} has a limit of {amount(over.limit / unit(over.resource))}{where}"


def below_full_size(over: Overrun) -> str:
    used, wanted = (amount(n / unit(over.resource)) for n in (over.used, over.wanted))
    return f"its full size needs {wanted} more {over.resource}, but {_limit(over)}, and uses {used}"


def over_limit(over: Overrun) -> str:
    limit, used, wanted = (n / unit(over.resource) for n in (over.limit, over.used, over.wanted))
    text = f"needs {amount(wanted)} {over.resource}; {_limit(over)}"
    if wanted > limit:
        return f"{text}; it can run only if the limit is raised to {amount(wanted)}"
    total = used + wanted
    return (
        f"{text}, and uses {amount(used)}; it can run once the team frees {amount(total - limit)}, "
        f"or the limit is raised to {amount(total)}"
    )


def kept_under_limit(over: Overrun, starving: str) -> str:
    wanted = amount(over.wanted / unit(over.resource))
    return (
        f"{_limit(over)}, and {starving} has waited long for {wanted} {over.resource} of that; "
        "it can run after that gang, or with a higher priority"
    )
