"""Prints `huddle teams`."""

from collections.abc import Iterator, Sequence

from huddle_operator.raw import Json
from huddle_operator.views.terminal import Terminal
from huddle_operator.words import amount

_HEADERS = ("TEAM", "WEIGHT", "RESOURCE", "GUARANTEE", "LIMIT", "USED", "BORROWED", "FAIR SHARE", "WAITING")
_FIGURES = ("guarantee", "limit", "used", "borrowed", "fairShare")


def show_teams(out: Terminal, teams: Sequence[Json]) -> None:
    if not teams:
        out.line("There is no Team, so all gangs share one queue.")
        return
    out.table(_HEADERS, _rows(teams), right={1, 3, 4, 5, 6, 7, 8})
    out.section("Promised domains", [f"{t['name']}: {d['name']}" for t in teams for d in t["domains"]])
    missing = [f"{team['name']}: {name}" for team in teams for name in team["missingNamespaces"]]
    out.section("Namespaces that do not exist", missing)
    out.section("Problems", [f"{team['name']}: {text}" for team in teams for text in team["problems"]])


def _rows(teams: Sequence[Json]) -> Iterator[list[str]]:
    indent: dict[str, str] = {}
    for team in teams:
        indent[team["name"]] = indent[team["parent"]] + "  " if team["parent"] else ""
        name, weight, waiting = (
            indent[team["name"]] + team["name"],
            f"{team['weight']:g}",
            str(team["waitingGangs"]),
        )
        for each in team["resources"]:
            figures = ("-" if each[key] is None else amount(each[key]) for key in _FIGURES)
            yield [name, weight, each["name"], *figures, waiting]
            name = weight = waiting = ""
