"""Runs Slurm's commands. Nothing goes through a shell."""

import logging
import os
import shlex
import subprocess
from collections.abc import Sequence

from huddle_operator.errors import HuddleError
from huddle_operator.slurm import records

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 120
QUEUE_ATTEMPTS = 3


class SlurmError(HuddleError):
    """A command is missing, or failed."""


def show_reservations(name: str) -> list[records.Reservation]:
    command = ["scontrol", "show", "res", name]
    reply = _run([*command, "--json"])
    found = records.reservations_in_json(reply.stdout)
    if found is not None and reply.returncode == 0:
        return found
    reply = _run(command)
    if f"Reservation {name} not found" in reply.stdout + reply.stderr:
        return []
    return records.reservations_in_text(_output(reply))


def show_queue(user: str) -> list[records.Job]:
    """Return the user's jobs. Each task of an array counts as a job, so that it can be moved alone."""
    command = ["squeue", "--noheader", "--array", "-u", user, "-o", records.QUEUE_FORMAT]
    for _ in range(QUEUE_ATTEMPTS - 1):
        try:
            return records.jobs_in(execute(command))
        except SlurmError as error:
            log.warning("%s; trying again", error)
    return records.jobs_in(execute(command))


def move_command(reservation: str, job_ids: Sequence[str]) -> list[str]:
    return ["scontrol", "update", f"ReservationName={reservation}", f"JobID={','.join(job_ids)}"]


def execute(command: Sequence[str]) -> str:
    return _output(_run(command))


def _run(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    # A user's SQUEUE_STATES or SQUEUE_PARTITION would hide jobs that occupy the reservation.
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith(("SQUEUE_", "SCONTROL_"))
    }
    try:
        return subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    except OSError as error:
        raise SlurmError(
            f"cannot run {command[0]}: {error.strerror}; are Slurm's commands on PATH?"
        ) from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"`{shlex.join(command)}` took over {TIMEOUT_SECONDS} s") from None


def _output(reply: subprocess.CompletedProcess[str]) -> str:
    if reply.returncode:
        cause = "; ".join((reply.stderr or reply.stdout).strip().splitlines()[:10])
        raise SlurmError(f"`{shlex.join(reply.args)}` failed: {cause or f'exit code {reply.returncode}'}")
    return reply.stdout
