"""`huddle plan` for a terminal: a row for each gang, then the details of each."""

from collections.abc import Sequence

from huddle_operator.raw import Json
from huddle_operator.report.dry_run import DryRun
from huddle_operator.report.wording import spread_words
from huddle_operator.views.defrag import show_movers
from huddle_operator.views.ranks import show_ranks
from huddle_operator.views.terminal import Cell, Terminal, state
from huddle_operator.words import counted, listed
from huddle_placement.model.plan import Decision, Placed

_MOST_DOMAINS = 12
_MOST_NAMES = 6


def show_plan(out: Terminal, dry_run: DryRun) -> None:
    decisions = {id(entry): dry_run.decided[key] for key, entry in dry_run.entries.items()}
    gangs = [(gang, decisions.get(id(gang))) for gang in dry_run.report["gangs"]]
    if gangs:
        headers = ("NAMESPACE", "GANG", "STATE", "PODS", "SPREAD", "REASON")
        out.table(headers, (_row(*each) for each in gangs), right={3})
    else:
        out.line("No gang is waiting to be placed.")
    for gang, decision in gangs:
        out.heading(f"{gang['namespace']}/{gang['name']}")
        for sentence in (gang["message"], *notes(gang)):
            out.sentence(sentence)
        if decision and gang["pods"]:
            tree = dry_run.cache.cluster.tree(decision.gang.policy.levels)
            show_ranks(out, tree, gang["pods"], _MOST_DOMAINS)
    if moves := dry_run.report.get("moves"):
        out.heading("Gangs that restart elsewhere")
        show_movers(out, moves)
    if reservations := dry_run.report.get("reservations"):
        out.line()
        rows = ((r["name"], r["phase"], listed(r["nodes"]) or "-", r["message"]) for r in reservations)
        out.table(("RESERVATION", "PHASE", "NODES", "MESSAGE"), rows)


def _row(gang: Json, decision: Decision | None) -> Sequence[Cell]:
    spread = (
        spread_words(decision.gang.policy.levels, decision.spread) if isinstance(decision, Placed) else "-"
    )
    pods = str(len(decision.gang.pods)) if decision else "-"
    return gang["namespace"], gang["name"], state(gang["state"]), pods, spread, gang["reason"] or "-"


def notes(gang: Json) -> list[str]:
    """Return sentences about a gang's victims, held nodes, spares, backups and unmodelled rules, if it has any."""
    victims = [f"{pod['namespace']}/{pod['name']}" for pod in gang["victims"]]
    backups = [f"{pod['backupNode']} for {pod['name']}" for pod in gang["pods"] if pod["backupNode"]]
    lists = {
        f"victims ({counted(len(victims), 'pod')})": victims,
        "held nodes": gang["heldNodes"],
        "spare nodes": gang["spares"],
        "backup nodes": backups,
        "not modelled, so left to kube-scheduler": gang["unmodelled"],
    }
    return [f"{label}: {listed(words, _MOST_NAMES)}" for label, words in lists.items() if words]


def summary(dry_run: DryRun) -> dict[str, object]:
    """Return the figures for the top of the HTML page."""
    gangs = dry_run.report["gangs"]
    waiting = [f"{gang['namespace']}/{gang['name']}" for gang in gangs if gang["state"] == "Waiting"]
    return {
        "Nodes": len(dry_run.cache.cluster),
        "Gangs placed": len(gangs) - len(waiting),
        "Waiting": listed(waiting) or "none",
    }
