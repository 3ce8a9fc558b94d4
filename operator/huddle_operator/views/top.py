"""`huddle top` for a terminal."""

from collections import Counter
from collections.abc import Sequence

from huddle_operator.raw import Json
from huddle_operator.views.terminal import Cell, Terminal
from huddle_operator.words import counted

_MOST_ROWS = 48
_BAR = 20
_HELD_FOR = {
    "reserved": "idle in reservations",
    "waiting": "kept for gangs that have waited too long",
    "placed": "promised to pods that are about to start",
    "spare": "kept as spare nodes",
    "backup": "kept as backup room",
}


def show_top(out: Terminal, top: Json, *, every_row: bool) -> None:
    unit = f"{top['unit']}S"
    shown = top["domains"] if every_row else _fit_to_screen(top["domains"])
    depths = {level: depth for depth, level in enumerate(dict.fromkeys(d["level"] for d in shown), 1)}
    rows = [_row(f"{'  ' * depths[d['level']]}{d['level']} {d['path']}", d) for d in shown]
    headers = ("DOMAIN", "NODES", "FREE NODES", unit, "FREE", "USED", "HELD", "DOWN", "")
    out.table(headers, [_row("cluster", top["cluster"]), *rows], right=range(1, 8))
    if left_out := Counter(d["level"] for d in top["domains"]) - Counter(d["level"] for d in shown):
        more = " and ".join(counted(number, level) for level, number in left_out.items())
        out.sentence(f"{more} not shown; --level {[*left_out][-1]} lists them all")
    if held := [f"{amount} {_HELD_FOR[use]}" for use, amount in top["heldFor"].items() if amount]:
        out.sentence(f"HELD {top['unit']}s: {', '.join(held)}")

    out.line()
    columns = ("LEVEL", "DOMAINS", "LARGEST GANG", "IN", f"MOST FREE {unit}", "NODE LABEL")
    out.table(columns, map(_level_row, top["levels"]), right={1, 2, 4})
    if waiting := top["gangsWaiting"]:
        out.line()
        out.line(f"{counted(waiting, 'gang')} not yet placed; see `huddle plan`.")


def _fit_to_screen(domains: list[Json]) -> list[Json]:
    """Keep as many whole levels as fit a screen. If even the top one does not, keep its emptiest domains."""
    counts = Counter(domain["level"] for domain in domains)
    while len(counts) > 1 and counts.total() > _MOST_ROWS:
        counts.popitem()
    kept = [domain for domain in domains if domain["level"] in counts]
    if len(kept) > _MOST_ROWS:
        kept.sort(key=lambda domain: (-domain["freeNodes"], -domain["free"]))
    return kept[:_MOST_ROWS]


def _row(name: str, use: Json) -> Sequence[Cell]:
    used = round(_BAR * use["used"] / (use["total"] or 1))
    taken = round(_BAR * (use["total"] - use["free"]) / (use["total"] or 1))
    styles = {"nodes": "", "freeNodes": "green", "total": "", "free": "green", "used": ""}
    styles |= {"held": "yellow", "down": "red"}
    figures = [(str(use[key]), style if use[key] else "dim") for key, style in styles.items()]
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
