"""`huddle top` for a terminal."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from huddle_operator.raw import Json
from huddle_operator.views.terminal import Cell, Terminal
from huddle_operator.words import counted

_MOST_ROWS = 48
_MOST_JOBS = 20
_BAR = 20
#: For each use of empty room: its column, which is shown only if it has any, and what that means.
_HELD_FOR = {
    "reserved": ("RESERVED", "in an open reservation, and not in use"),
    "waiting": ("HELD", "kept for a gang that has waited too long"),
    "placed": ("PROMISED", "kept for pods that are about to start or to come back"),
    "spare": ("SPARE", "on a gang's spare nodes"),
    "backup": ("BACKUP", "kept for pods whose own node may fail"),
}


def show_top(out: Terminal, top: Json, *, every_row: bool) -> None:
    """With `every_row`, list all the domains of the report. Otherwise list what fits a screen."""
    _show_domains(out, top, top["domains"] if every_row else _fit_to_screen(top["domains"]))
    out.line()
    columns = ("LEVEL", "DOMAINS", "LARGEST GANG", "IN", f"MOST FREE {top['unit']}S", "NODE LABEL")
    out.table(columns, map(_level_row, top["levels"]), right={1, 2, 4})
    if top["multiNodeJobs"]:
        out.line()
        _show_scattered(out, top)
    if waiting := top["gangsWaiting"]:
        out.line()
        out.line(f"{counted(waiting, 'gang')} not yet placed; see `huddle plan`.")


def _show_domains(out: Terminal, top: Json, shown: list[Json]) -> None:
    kept = [use for use in _HELD_FOR if top["heldFor"][use]]
    depths = {level: depth for depth, level in enumerate(dict.fromkeys(d["level"] for d in shown), 1)}
    rows = [_row("cluster", top["cluster"] | {"heldFor": top["heldFor"]}, kept)]
    rows += [_row(f"{'  ' * depths[d['level']]}{d['level']} {d['path']}", d, kept) for d in shown]
    amounts = (f"{top['unit']}S", "FREE", "USED", *(_HELD_FOR[use][0] for use in kept), "DOWN")
    out.table(("DOMAIN", "NODES", "FREE NODES", *amounts, ""), rows, right=range(1, 3 + len(amounts)))
    if left_out := Counter(d["level"] for d in top["domains"]) - Counter(d["level"] for d in shown):
        more = " and ".join(counted(number, level) for level, number in left_out.items())
        out.sentence(f"{more} not shown; --level {[*left_out][-1]} lists them all")
    for use in kept:
        out.sentence(": ".join(_HELD_FOR[use]))


def _show_scattered(out: Terminal, top: Json) -> None:
    jobs, running = top["scatteredJobs"], counted(top["multiNodeJobs"], "multi-node job")
    if not jobs:
        out.line(f"Scattered: none of {running}.")
        return
    gpus, movable = sum(job["gpus"] for job in jobs), sum(bool(job["tighterNow"]) for job in jobs)
    out.line(
        (f"Scattered: {len(jobs)} of {running}, with {round(gpus, 3)} {top['unit']}s.", "bold"),
        f" A tighter place is free now for {movable}.",
    )
    # A level with as many domains as the next only counts those again.
    levels = [a for a, b in pairwise(top["levels"]) if a["domains"] != b["domains"]] + top["levels"][-1:]
    headers = ("JOB", f"{top['unit']}S", *(f"{level['name'].upper()}S" for level in levels), "FREE NOW")
    out.table(headers, (_job_row(job, levels) for job in jobs[:_MOST_JOBS]), right={1})
    if (more := len(jobs) - _MOST_JOBS) > 0:
        out.sentence(f"and {more} more; -o json lists them all")


def _job_row(job: Json, levels: list[Json]) -> Sequence[Cell]:
    def spread(label: str) -> Cell:
        used, least = job["spread"][label], job["least"][label]
        return (f"{used} (needs {least})", "yellow") if used > least else str(used)

    tighter = job["tighterNow"]
    place = tighter and ", ".join(counted(tighter[level["nodeLabel"]], level["name"]) for level in levels)
    spreads = (spread(level["nodeLabel"]) for level in levels)
    return f"{job['namespace']}/{job['name']}", str(job["gpus"]), *spreads, (place, "green") if place else "-"


def _fit_to_screen(domains: list[Json]) -> list[Json]:
    """Keep as many whole levels as fit a screen. If even the top one does not, keep its emptiest domains."""
    counts = Counter(domain["level"] for domain in domains)
    while len(counts) > 1 and counts.total() > _MOST_ROWS:
        counts.popitem()
    kept = [domain for domain in domains if domain["level"] in counts]
    if len(kept) > _MOST_ROWS:
        kept.sort(key=lambda domain: (-domain["freeNodes"], -domain["free"]))
    return kept[:_MOST_ROWS]


def _row(name: str, use: Json, kept: list[str]) -> Sequence[Cell]:
    used = round(_BAR * use["used"] / (use["total"] or 1))
    taken = round(_BAR * (use["total"] - use["free"]) / (use["total"] or 1))
    styles = {"nodes": "", "freeNodes": "green", "total": "", "free": "green", "used": ""}
    styles |= dict.fromkeys(kept, "yellow") | {"down": "red"}
    amounts = use | use["heldFor"]
    figures = [(str(amounts[key]), style if amounts[key] else "dim") for key, style in styles.items()]
    return name, *figures, ("#" * used + "-" * (taken - used) + "." * (_BAR - taken), "cyan")


def _level_row(level: Json) -> Sequence[Cell]:
    largest = level["largestGang"]
    where = counted(largest["nodes"], "node"), largest["domain"] or "-"
    return level["name"], str(level["domains"]), *where, str(level["mostFree"]), level["nodeLabel"]


def summary(top: Json) -> dict[str, object]:
    """Return the figures for the top of the HTML page."""
    use, grouping = top["cluster"], {domain["level"] for domain in top["domains"]}
    return {
        "Nodes": use["nodes"],
        **{f"{top['unit']}s {state}": use[state] for state in ("free", "used", "held")},
        **{
            f"Largest gang in one {level['name']}": counted(level["largestGang"]["nodes"], "node")
            for level in top["levels"][:-1]
            if level["name"] in grouping
        },
    }
