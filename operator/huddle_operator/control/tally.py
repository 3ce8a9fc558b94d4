"""Adds up each team's waits and lost work between one scrape and the next."""

from collections.abc import Sequence

from huddle_operator import clock
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.control import metrics
from huddle_operator.gangs.records import Disturbance
from huddle_operator.gangs.state import GangState
from huddle_operator.read.pods import PodRecord
from huddle_operator.report.figures import OTHER, team_of
from huddle_operator.report.usage import Meter

#: Besides these two, a team's counts have the GPU-seconds that it has lost, under the name of their cause.
WAITS, WAIT_SECONDS = "waits", "wait seconds"
_MOST_TEAMS = 10_000  # so that an operator that is never scraped does not grow

Counts = dict[str, float]


class Tally:
    def __init__(self) -> None:
        self._by_team: dict[str, Counts] = {}

    def take(self) -> dict[str, Counts]:
        """Return the counts by team, and start again from none."""
        taken, self._by_team = self._by_team, {}
        return taken

    def started(self, cache: ClusterCache, state: GangState) -> None:
        """Count the wait of a gang whose pods are now all bound."""
        if bound := [pod for pod in state.pods if pod.node]:
            last = min(max(pod.started for pod in bound), clock.now())
            seconds = max(last - min(pod.created for pod in bound), 0.0)
            metrics.WAIT_SECONDS.observe(seconds)
            team = team_of(cache.teams.declared, state.id.namespace, state.gang.team if state.gang else "")
            self._add(team, {WAITS: 1, WAIT_SECONDS: seconds})

    def stopped(self, cache: ClusterCache, pods: Sequence[PodRecord], why: Disturbance) -> None:
        """Count the work that a holder loses by a stop. One that only shrinks is taken to lose none."""
        claims = [claim for pod in pods if pod.node and (claim := cache.ledger.claims.get(pod.uid))]
        meter = Meter(cache.cluster)
        if claims and why.victim and why.whole and meter.unit == "GPU":
            lost = meter.total(claims) / 1000 * why.victim.lost_seconds(clock.now())
            self._add(team_of(cache.teams.declared, claims[0].namespace, claims[0].team), {why.cause: lost})

    def _add(self, team: str, counts: Counts) -> None:
        has_room = team in self._by_team or len(self._by_team) < _MOST_TEAMS
        add_counts(self._by_team.setdefault(team if has_room else OTHER, {}), counts)


def add_counts(total: Counts, more: Counts) -> None:
    for name, amount in more.items():
        total[name] = total.get(name, 0.0) + amount
