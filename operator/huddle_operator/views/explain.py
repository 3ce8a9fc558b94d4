"""`huddle explain` for a terminal."""

from collections.abc import Sequence

from huddle_operator.api.gang import EXACT_QUEUE_POSITIONS
from huddle_operator.raw import Json
from huddle_operator.report.ranks import runs
from huddle_operator.report.shadow import first_nodes
from huddle_operator.views.plan import notes
from huddle_operator.views.ranks import show_ranks
from huddle_operator.views.terminal import Cell, Terminal, state
from huddle_operator.words import counted, listed
from huddle_placement.model.cluster import Tree

_MOST_DOMAINS = 48
_MOST_BLOCKERS = 12
_MOST_NODES = 8
_STORED = "this is what Huddle last wrote on the Gang, as you may not list the cluster's nodes and pods"


def show_account(out: Terminal, gang: Json, tree: Tree | None) -> None:
    """Without a tree, the ranks are listed by node."""
    reason = f" ({gang['reason']})" if gang["reason"] else ""
    phase = gang["phase"] if gang["phase"] in ("Forming", "Withdrawn") and gang["state"] == "Waiting" else ""
    out.line((f"{gang['namespace']}/{gang['name']}", "bold"), ": ", state(phase or gang["state"]), reason)
    out.sentence(", ".join(_facts(gang)))

    headings = {"Waiting": "Why it waits", "Degraded": "What is wrong"}
    out.section(headings.get(gang["state"], "Why it is here"), gang["why"])
    if gang["shadow"]:
        _show_shadow(out, gang["shadow"])
    if gang["blockers"]:
        _show_blockers(out, gang["blockers"])
    out.section("What would let it run", gang["remedies"])
    if gang["pods"] and tree:
        out.heading("Ranks along the tree")
        show_ranks(out, tree, gang["pods"], _MOST_DOMAINS)
    elif gang["pods"]:
        _show_nodes(out, gang["pods"])
    cards = [f"{' and '.join(p['cards'])} on {p['node']} for {p['name']}" for p in gang["pods"] if p["cards"]]
    also = [f"shared cards: {listed(cards, 6)}"] if cards else []
    out.section(
        "Also", [*notes(gang), *also, *([_STORED] if gang["source"] == "Gang" and not gang["shadow"] else ())]
    )


def _facts(gang: Json) -> list[str]:
    kind, name = gang["workload"]["kind"], gang["workload"]["name"]
    facts = [] if kind == "Pod" else [f"{kind} {name}"]
    if gang["size"]:
        facts += [counted(gang["size"], "pod"), f"priority {gang['priority']}", *gang["rules"]]
    if gang["team"]:
        facts.append(f"team {gang['team']}")
    if (place := gang["queuePosition"]) and gang["state"] in ("Waiting", "Degraded"):
        rounded = gang["source"] == "Gang" and place > EXACT_QUEUE_POSITIONS
        facts.append(f"{'among the first' if rounded else 'number'} {place} in the queue")
    return facts


def _show_shadow(out: Terminal, shadow: Json) -> None:
    sides = {"Huddle's plan": shadow.get("planned"), "where it went": shadow.get("actual")}
    if rows := [
        (side, at["spreadSummary"], first_nodes(at["nodes"], _MOST_NODES)) for side, at in sides.items() if at
    ]:
        out.heading("Shadow mode")
        out.table(("PLACEMENT", "SPREAD", "NODES"), rows, indent="  ")


def _show_blockers(out: Terminal, blockers: list[Json]) -> None:
    def row(each: Json) -> Sequence[Cell]:
        figures = ("-" if each[key] is None else str(each[key]) for key in ("priority", "gpus"))
        where = listed(each["nodes"], 2) + (f" (card {listed(each['cards'], 2)})" if each["cards"] else "")
        return (
            f"{each['namespace']}/{each['name']}",
            state(each["state"]),
            *figures,
            each["endsAt"] or "-",
            where,
        )

    out.heading("In its way")
    headers = ("HOLDER", "STATE", "PRIORITY", "GPUS", "ENDS", "NODES")
    out.table(headers, map(row, blockers[:_MOST_BLOCKERS]), right={2, 3}, indent="  ")
    if (more := len(blockers) - _MOST_BLOCKERS) > 0:
        out.sentence(f"and {more} more; -o json lists them all")


def _show_nodes(out: Terminal, pods: list[Json]) -> None:
    ranks: dict[str, list[int]] = {}
    for pod in pods:
        ranks.setdefault(pod["node"], []).append(pod["rank"])
    out.heading("Ranks by node")
    rows = [(node, runs(its)) for node, its in ranks.items()]
    out.table(("NODE", "RANKS"), rows[:_MOST_DOMAINS], indent="  ")
    if (more := len(rows) - _MOST_DOMAINS) > 0:
        out.sentence(f"and {counted(more, 'more node')}; -o json lists them all")
