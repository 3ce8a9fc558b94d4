"""Repeats a pass until a deadline."""

import logging
import time
from collections.abc import Callable

from huddle_operator.slurm.commands import SlurmError

log = logging.getLogger(__name__)


def repeat(
    step: Callable[[], None],
    seconds: float,
    until: float,
    clock: Callable[[], float] = time.time,
    sleep: Callable[[float], None] = time.sleep,
) -> None:
    """A pass that fails is left to the next one, as a controller may be down for a while."""
    while clock() < until:
        try:
            step()
        except SlurmError as error:
            log.error("%s; waiting for the next check", error)
        sleep(max(0.0, min(seconds, until - clock())))
    log.info("done: the time given by --until has passed")
