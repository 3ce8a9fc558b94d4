"""Words for what a wait or a move is expected to save."""

from huddle_operator.api.values import rfc3339
from huddle_operator.words import counted
from huddle_placement.model.plan import Payoff

_MINUTE, _HOUR = 60, 3600


def of_waiting(payoff: Payoff) -> str:
    """Return a sum such as `waiting about 12 minutes for one block saves about 50 minutes`."""
    domains = (
        f"one {payoff.level.name}" if payoff.domains == 1 else counted(payoff.domains, payoff.level.name)
    )
    return (
        f"waiting about {_time(payoff.wait)} for {domains} saves about {_time(payoff.saving)}; "
        f"it takes what there is by {rfc3339(payoff.until)}"
    )


def of_moving(gpu_seconds: float) -> str:
    hours = gpu_seconds / _HOUR
    return f"expected to save {hours:,.{0 if hours >= 10 else 1}f} GPU-hours"


def _time(seconds: float) -> str:
    if seconds >= 3 * _HOUR:
        return counted(round(seconds / _HOUR), "hour")
    return counted(max(round(seconds / _MINUTE), 1), "minute")
