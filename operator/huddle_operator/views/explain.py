"""`huddle explain` for a terminal."""

from huddle_operator.raw import Json
from huddle_operator.views.plan import notes
from huddle_operator.views.ranks import show_ranks
from huddle_operator.views.terminal import Terminal, state
from huddle_operator.words import counted, listed
from huddle_placement.model.cluster import Tree

_MOST_DOMAINS = 48


def show_account(out: Terminal, gang: Json, tree: Tree) -> None:
    reason = f" ({gang['reason']})" if gang["reason"] else ""
    out.line((f"{gang['namespace']}/{gang['name']}", "bold"), ": ", state(gang["state"]), reason)
    kind, name = gang["workload"]["kind"], gang["workload"]["name"]
    facts = [] if kind == "Pod" else [f"{kind} {name}"]
    facts += [counted(gang["size"], "pod"), f"priority {gang['priority']}", *gang["rules"]]
    if gang["state"] == "Waiting" and gang["queuePosition"]:
        facts.append(f"number {gang['queuePosition']} in the queue")
    out.sentence(", ".join(facts))

    out.section("Why it waits" if gang["state"] == "Waiting" else "Why it is here", gang["why"])
    if gang["blockers"]:
        out.heading("In its way")
        rows = (
            (
                f"{each['namespace']}/{each['name']}",
                state(each["state"]),
                str(each["priority"]),
                str(each["gpus"]),
                each["endsAt"] or "-",
                listed(each["nodes"], 2),
            )
            for each in gang["blockers"]
        )
        out.table(("HOLDER", "STATE", "PRIORITY", "GPUS", "ENDS", "NODES"), rows, right={2, 3}, indent="  ")
    out.section("What would let it run", gang["remedies"])
    if gang["pods"]:
        out.heading("Ranks along the tree")
        show_ranks(out, tree, gang["pods"], _MOST_DOMAINS)
    out.section("Also", notes(gang))
