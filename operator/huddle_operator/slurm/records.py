"""Parses the output of scontrol and squeue."""

import re
from dataclasses import dataclass
from typing import Any

import orjson

from huddle_operator.api.values import shown
from huddle_operator.errors import HuddleError

#: Partitions, reasons and names may hold commas. The name may hold anything, so it comes last.
QUEUE_FORMAT = "%i|%P|%v|%t|%D|%r|%j"
_QUEUE_LINE = re.compile(r"(\d[\d_+]*)\|([^|]*)\|([^|]*)\|([A-Z]+)\|(\d+)(K?)(?:-\w+)?\|([^|]*)\|(.*)")


@dataclass(frozen=True, slots=True)
class Reservation:
    name: str
    nodes: int
    partition: str  # empty if it has none


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    name: str
    partitions: tuple[str, ...]  # a pending job may ask for several
    reservations: tuple[str, ...]
    state: str
    nodes: int
    reason: str


def reservations_in_json(text: str) -> list[Reservation] | None:
    """Return None if the text is not scontrol's JSON, which needs Slurm 23.02 and a plugin."""
    try:
        return [
            Reservation(item["name"], _number(item.get("node_count")), item.get("partition") or "")
            for item in orjson.loads(text)["reservations"]
        ]
    except (ValueError, KeyError, TypeError):
        return None


def _number(value: Any) -> int:
    """Read a number that is either plain or wrapped as `{"set": true, "number": 4}`."""
    return int((value.get("number") if isinstance(value, dict) else value) or 0)


def reservations_in_text(text: str) -> list[Reservation]:
    found = []
    for block in re.split(r"^ReservationName=", text, flags=re.MULTILINE)[1:]:
        fields = dict(reversed(re.findall(r"\s(\w+)=(\S*)", block)))  # a comment, at the end, may mimic a key
        name = re.split(r"\s+\w+=", block, maxsplit=1)[0]
        if not fields.get("NodeCnt", "").isdecimal():
            raise HuddleError(f"scontrol gave no node count for the reservation {name}")
        found.append(
            Reservation(name, int(fields["NodeCnt"]), ",".join(_listed(fields.get("PartitionName", ""))))
        )
    return found


def jobs_in(text: str) -> list[Job]:
    jobs = []
    for line in filter(None, text.split("\n")):
        if match := _QUEUE_LINE.fullmatch(line):
            job_id, partitions, reservations, state, count, kilo, reason, name = match.groups()
            nodes = int(count) * (1024 if kilo else 1)
            jobs.append(Job(job_id, name, _listed(partitions), _listed(reservations), state, nodes, reason))
        elif not jobs or line.count("|") >= QUEUE_FORMAT.count("|"):  # otherwise, a name's second line
            raise HuddleError(f"cannot read this line of squeue's output: {shown(line)}")
    return jobs


def _listed(field: str) -> tuple[str, ...]:
    return () if field in ("", "(null)") else tuple(field.split(","))
