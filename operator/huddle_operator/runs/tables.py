"""A report as text, as JSON and as CSV."""

import csv
import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple, fields
from typing import TextIO

from pydantic.alias_generators import to_camel

from huddle_operator.api.values import rfc3339
from huddle_operator.errors import printable
from huddle_operator.raw import Json
from huddle_operator.runs.compare import LEAST_GANGS, Comparison, Verdict
from huddle_operator.runs.figures import Figures, Report
from huddle_operator.simulate import kueue
from huddle_operator.simulate.report import as_json as camel_cased
from huddle_operator.simulate.report import span
from huddle_operator.views.terminal import Table, Terminal
from huddle_operator.words import counted

_FIGURES = ("jobs", "GPU-hours", "scattered", "lost", "idle", "mean wait", "p95 wait")
#: A spreadsheet takes a cell that begins with one of these for a formula.
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def hours(amount: float | None) -> str:
    """Write GPU-hours as a whole number, or with two digits if they are few."""
    if amount is None:
        return "-"
    digits = 1 - math.floor(math.log10(abs(amount))) if amount else 0
    return f"{amount:,.{min(max(digits, 0), 3)}f}"


def team_name(name: str) -> str:
    return name or "(no team)"


def summary(report: Report) -> dict[str, str]:
    total = report.total

    def part(amount: float | None) -> str:
        share = f" ({amount / total.gpu_hours:.1%})" if amount and total.gpu_hours else ""
        return "not known" if amount is None else f"{hours(amount)} GPU-hours{share}"

    never = f", and {total.never_started:,} that never started" if total.never_started else ""
    return {
        "From": rfc3339(report.start),
        "Until": rfc3339(report.end),
        "Jobs": f"{total.jobs:,}{never}",
        "Held": f"{hours(total.gpu_hours)} GPU-hours",
        "Scattered": part(total.scattered_gpu_hours),
        "Lost": part(total.lost_gpu_hours if report.is_priced else None),
        "Idle while gangs waited": part(total.idle_gpu_hours),
    }


def tables(report: Report) -> Iterator[Table]:
    def cells(figures: Figures) -> tuple[str, ...]:
        lost = figures.lost_gpu_hours if report.is_priced else None
        amounts = figures.gpu_hours, figures.scattered_gpu_hours, lost, figures.idle_gpu_hours
        waits = (
            span(s) if figures.jobs else "-" for s in (figures.mean_wait_seconds, figures.p95_wait_seconds)
        )
        return f"{figures.jobs:,}", *map(hours, amounts), *waits

    teams = [(team_name(team), *cells(figures)) for team, figures in report.teams.items()]
    yield Table("By team", ("team", *_FIGURES), teams)
    if len(report.months) > 1:
        yield Table("By month", ("month", *_FIGURES), [(m, *cells(f)) for m, f in report.months.items()])
    if len(report.months) > 1 and len(report.teams) > 1:
        rows = [(month, team_name(team), *cells(figures)) for month, team, figures in _by_both(report)]
        yield Table("By month and team", ("month", "team", *_FIGURES), rows, labels=2)


def _by_both(report: Report) -> list[tuple[str, str, Figures]]:
    return sorted((month, team, f) for team, its in report.team_months.items() for month, f in its.items())


def sides(comparison: Comparison) -> Table:
    named = {"as recorded": comparison.recorded, "Huddle": comparison.huddle, kueue.NAME: comparison.kueue}
    rows: list[tuple[str, ...]] = [
        (name, hours(side.lost_gpu_hours), span(side.mean_wait_seconds)) for name, side in named.items()
    ]
    title = (
        f"The same {comparison.jobs:,} jobs, replayed" if comparison.jobs != 1 else "The same job, replayed"
    )
    return Table(title, ("placed", "lost to spread", "mean wait"), rows)


def verdict(comparison: Comparison) -> str:
    """Return the saving, or why there is none, in a sentence or two."""
    saved, margin = comparison.saved_gpu_hours, comparison.margin_gpu_hours
    amount = f"{hours(abs(saved))} GPU-hours, give or take {hours(margin)}"
    match comparison.verdict:
        case Verdict.TOO_SHORT:
            return (
                f"The record is too short to tell. It has {counted(comparison.multi_node_jobs, 'job')} of several "
                f"nodes in {span(comparison.seconds)}, and a verdict needs {LEAST_GANGS} such jobs and a day."
            )
        case Verdict.NOTHING_TO_SAVE:
            return "There is no saving: by these assumptions, the jobs lost nothing to spread."
        case Verdict.NOISE:
            which = "less" if saved > 0 else "more"
            return f"There is no saving that can be told from noise: Huddle loses {which} by {amount}."
        case Verdict.UNPRICED:
            return (
                "No saving can be stated until you say what spread costs. Add --slowdown, such as block=10%."
            )
        case Verdict.COSTS:
            return f"There is no saving: Huddle would have lost more to spread, by {amount}."
    text = (
        f"Huddle would have saved {amount}, in {span(comparison.seconds)}. "
        f"That is {saved / comparison.gpu_hours:.2%} of what these jobs held."
    )
    if (rival := comparison.recorded.lost_gpu_hours - comparison.kueue.lost_gpu_hours) > 0:
        text += f" {kueue.NAME} for topology would have saved {hours(rival)}."
    return text


def show(report: Report, comparison: Comparison | None) -> None:
    terminal = Terminal()
    terminal.summary(summary(report))
    for each in tables(report):
        terminal.figures(each)
    terminal.section("Notes", report.notes)
    if comparison:
        terminal.figures(sides(comparison))
        terminal.line()
        terminal.sentence(verdict(comparison), indent="")
        terminal.section("Assumptions", comparison.assumptions)


def as_json(report: Report, comparison: Comparison | None) -> Json:
    def by_month(months: Mapping[str, Figures]) -> list[Json]:
        return [{"month": month} | camel_cased(figures) for month, figures in months.items()]

    teams = [
        {"name": team} | camel_cased(figures) | {"months": by_month(report.team_months[team])}
        for team, figures in report.teams.items()
    ]
    return {
        "start": report.start,
        "end": report.end,
        "total": camel_cased(report.total),
        "teams": teams,
        "months": by_month(report.months),
        "notes": report.notes,
    } | ({"comparison": camel_cased(comparison) | {"message": verdict(comparison)}} if comparison else {})


def write_csv(report: Report, stream: TextIO) -> None:
    """Write a row for each month and team. An apostrophe keeps a team's name from being run as a formula."""
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(("month", "team", *(to_camel(field.name) for field in fields(Figures))))
    for month, team, figures in _by_both(report):
        # A spreadsheet that splits at semicolons would begin a new cell after one.
        parts = (("'" * part.lstrip(' "').startswith(_FORMULA)) + part for part in printable(team).split(";"))
        writer.writerow((month, ";".join(parts), *astuple(figures)))
