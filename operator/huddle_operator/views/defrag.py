"""`huddle defrag` and `huddle move` for a terminal."""

from huddle_operator.raw import Json
from huddle_operator.views.terminal import Terminal
from huddle_operator.words import listed


def show_moves(out: Terminal, goal: str, plan: Json) -> None:
    out.sentence(f"{goal}: {plan['message']}", indent="")
    if plan["moves"]:
        out.line()
        show_movers(out, plan["moves"])
    if room := plan.get("room"):
        out.line()
        out.sentence(f"The room: {room['spreadSummary']} ({listed(room['nodes'], 8)})", indent="")


def show_movers(out: Terminal, moves: list[Json]) -> None:
    rows = (
        (m["namespace"], m["name"], str(len(m["pods"])), str(m["gpus"]), _where(m["from"]), _where(m["to"]))
        for m in moves
    )
    out.table(("NAMESPACE", "GANG", "PODS", "GPUS", "FROM", "TO"), rows, right={2, 3})


def _where(place: Json) -> str:
    if len(place["nodes"]) <= 2 or place["domains"] == place["nodes"]:
        return listed(place["nodes"], 2)
    return f"{len(place['nodes'])} nodes in {place['level']} {listed(place['domains'], 2)}"
