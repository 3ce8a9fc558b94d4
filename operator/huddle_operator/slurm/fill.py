"""Chooses waiting jobs for a reservation, and moves them in batches."""

import asyncio
import logging
import shlex
from collections.abc import Callable, Sequence

from huddle_operator import clock
from huddle_operator.slurm import commands
from huddle_operator.slurm.records import Job, Reservation
from huddle_placement.model.fill import Candidate, FillPolicy, draw

log = logging.getLogger(__name__)

BATCH_SIZE = 10
#: A job that waits for one of these reasons could not start on a free node, so it is not worth moving.
NOT_READY = frozenset(
    (
        "Dependency",
        "DependencyNeverSatisfied",
        "JobHeldUser",
        "JobHeldAdmin",
        "BeginTime",
        "JobArrayTaskLimit",
    )
)


def is_eligible(job: Job, reservation: Reservation) -> bool:
    return (
        job.state == "PD"
        and job.reason not in NOT_READY
        and not job.reservations
        and (not reservation.partition or reservation.partition in job.partitions)
    )


def choose(reservation: Reservation, policy: FillPolicy, jobs: Sequence[Job]) -> list[Candidate]:
    inside = [job for job in jobs if reservation.name in job.reservations]
    waiting = [Candidate(job.id, job.name, job.nodes) for job in jobs if is_eligible(job, reservation)]
    occupied = sum(job.nodes for job in inside)
    log.info(
        "%s (%d nodes) has %d jobs on %d nodes; %d jobs on %d nodes are eligible",
        *(reservation.name, reservation.nodes, len(inside), occupied),
        *(len(waiting), sum(job.nodes for job in waiting)),
    )
    return draw(policy, waiting, reservation.nodes - occupied, overshoot=True)


def fill_once(reservation: Reservation, policy: FillPolicy, user: str, *, dry_run: bool) -> None:
    chosen = choose(reservation, policy, commands.show_queue(user))
    if not chosen:
        log.info("nothing to move")
    for start in range(0, len(chosen), BATCH_SIZE):
        batch = chosen[start : start + BATCH_SIZE]
        log.info("%s %s", "would move" if dry_run else "moving", ", ".join(job.name for job in batch))
        command = commands.move_command(reservation.name, [job.id for job in batch])
        if dry_run:
            print(shlex.join(command), flush=True)
            continue
        try:
            commands.execute(command)
        except commands.SlurmError as error:
            log.error("%s; going on with the rest", error)


def repeat(step: Callable[[], None], seconds: float, until: float) -> None:
    """Run `step` until the deadline, with a pause between runs. A failure is logged, as Slurm may come back."""
    while clock.now() < until:
        try:
            step()
        except commands.SlurmError as error:
            log.error("%s; waiting for the next check", error)
        # Only the pause runs on an event loop, which would put off Ctrl-C until a step had ended.
        asyncio.run(clock.sleep(max(0.0, min(seconds, until - clock.now()))))
    log.info("done: the time given by --until has passed")
