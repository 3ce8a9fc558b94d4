"""The metrics about the cluster and its teams. Only the leader reports them, so two replicas never count twice.

A scrape takes a sample on the event loop, and all else happens on a thread. One sample is worked on at a time.
"""

import asyncio
import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from huddle_operator import clock
from huddle_operator.control.leader import Leader
from huddle_operator.control.tally import WAIT_SECONDS, WAITS, Counts, add_counts
from huddle_operator.report.figures import OTHER, Figures, Sample, TeamFigures, sample_of
from huddle_placement.model.plan import EvictionCause

#: So many Teams, namespaces without a Team, and degraded gangs have series of their own.
MOST_TEAMS, MOST_NAMESPACES, MOST_GANGS = 200, 50, 20
_UNUSED_SECONDS = 3600.0  # a namespace that has had nothing for this long loses its series
_LONGEST_GAP = 300.0  # seconds; a loss is taken to have gone on for no longer than this since the last scrape
_REST_RATIO = 10  # an answer is given again until this many times its making has passed

_TEAM_STATES = ("used", "idle", "held")
_LOSSES = ("Spread", "Degraded", *(cause.value for cause in EvictionCause))


class ClusterMetrics:
    def __init__(self) -> None:
        self.leader: Leader | None = None  # set once this replica leads
        self._series, self._turn = Series(), asyncio.Lock()
        self._text, self._fresh_until = b"", -math.inf

    async def exposition(self) -> bytes:
        """Return the metrics as text. It is empty on a standby, and while the view of the cluster is stale."""
        if (leader := self.leader) is None or not leader.watches.current:
            return b""
        async with self._turn:
            if (began := clock.elapsed()) >= self._fresh_until:
                try:
                    sample = sample_of(leader.cache, clock.now())
                    self._text = await asyncio.to_thread(self._series.render, sample, leader.tally.take())
                except Exception as error:  # the operator's own metrics are still served
                    leader.cache.failures.report("", error, "working out the cluster's metrics")
                    self._text = b""
                self._fresh_until = began + _REST_RATIO * (clock.elapsed() - began)
            return self._text


class Series(Collector):
    """Keeps the teams' counters from one sample to the next, and keeps the number of series within bounds."""

    def __init__(self) -> None:
        self._totals: dict[str, Counts] = {}  # of each team that has series
        self._last_active: dict[str, float] = {}  # of each namespace that has series
        self._late: dict[str, Counts] = {}  # counts that wait for the next sample
        self._sampled_at = math.inf
        self._families: list[Metric] = []

    def collect(self) -> Iterable[Metric]:
        return self._families

    def render(self, sample: Sample, counts: Mapping[str, Counts]) -> bytes:
        """Return the metrics as text. `counts` are those of the tally since the last call."""
        figures, known = Figures(sample), self._totals
        labels = self._labels(sample, figures, counts)
        self._totals = {label: known.get(label, {}) for label in labels}
        teams = {label: TeamFigures() for label in labels}
        for name, its in figures.teams.items():
            teams.get(name, teams[OTHER]).add(its)

        # Prometheus sees no increase in a counter's first value, so a new series begins at 0.
        late, self._late = self._late, {}
        for name, more in (*late.items(), *counts.items(), *self._losses(teams, sample.now)):
            label = name if name in teams else OTHER
            add_counts(self._totals[label] if label in known else self._late.setdefault(label, {}), more)
        self._families = [*_of_cluster(figures), *_of_teams(teams), *_counters(self._totals)]
        return generate_latest(self)

    def _labels(self, sample: Sample, figures: Figures, counts: Mapping[str, Counts]) -> list[str]:
        """Return the teams that have series. A namespace keeps its own while it is active, so none flickers."""

        def is_implied(team: str) -> bool:
            namespace = team.partition("/")[2]
            return namespace in sample.namespaces and not (sample.teams and sample.teams.named(namespace))

        sizes = dict.fromkeys(counts, 0) | {
            n: t.gpus.total() + t.waiting_gpus for n, t in figures.teams.items()
        }
        kept = {team: sample.now if team in sizes else when for team, when in self._last_active.items()}
        kept = {
            team: at for team, at in kept.items() if is_implied(team) and sample.now - at < _UNUSED_SECONDS
        }
        new = sorted(filter(is_implied, sizes.keys() - kept.keys()), key=lambda team: (-sizes[team], team))
        self._last_active = kept | dict.fromkeys(new[: MOST_NAMESPACES - len(kept)], sample.now)
        return [*islice(sample.teams.by_name if sample.teams else (), MOST_TEAMS), *self._last_active, OTHER]

    def _losses(self, teams: Mapping[str, TeamFigures], now: float) -> list[tuple[str, Counts]]:
        """Return the GPU-seconds that each team has lost since the last sample, at the present rate."""
        seconds, self._sampled_at = min(max(now - self._sampled_at, 0.0), _LONGEST_GAP), now
        return [
            (name, {"Spread": t.lost_to_spread / 1000 * seconds, "Degraded": t.gpus["idle"] / 1000 * seconds})
            for name, t in teams.items()
        ]


def _gauge(name: str, meaning: str, label: str, values: Iterable[tuple[str, float]]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values:
        family.add_metric([key], value)
    return family


def _of_cluster(figures: Figures) -> Iterator[Metric]:
    by_state = ((state, figures.gpus[state] / 1000) for state in (*_TEAM_STATES, "free", "down"))
    yield _gauge("huddle_gpus", "The cluster's GPUs by state.", "state", by_state)
    yield _gauge(
        "huddle_largest_free_domain_gpus",
        "The most GPUs that are free in one domain of the level.",
        "level",
        ((level, gpus / 1000) for level, (gpus, _) in figures.largest_free.items()),
    )
    yield _gauge(
        "huddle_largest_free_domain_nodes",
        "The most whole nodes that are free in one domain of the level.",
        "level",
        ((level, nodes) for level, (_, nodes) in figures.largest_free.items()),
    )
    yield _gauge(
        "huddle_scattered_gpus",
        "The GPUs of running jobs that use more domains of the level than they need.",
        "level",
        ((level, figures.scattered[level] / 1000) for level in figures.largest_free),
    )
    yield _gauge(
        "huddle_degraded_gang_gpus",
        f"The GPUs of the {MOST_GANGS} gangs that have been degraded longest.",
        "gang",
        ((gang, gpus / 1000) for gang, gpus in islice(figures.degraded.items(), MOST_GANGS)),
    )


def _of_teams(teams: Mapping[str, TeamFigures]) -> Iterator[Metric]:
    gpus = GaugeMetricFamily("huddle_team_gpus", "A team's GPUs by state.", labels=["team", "state"])
    for name, team in teams.items():
        for state in _TEAM_STATES:
            gpus.add_metric([name, state], team.gpus[state] / 1000)
    yield gpus
    yield _gauge(
        "huddle_team_guaranteed_gpus",
        "The GPUs that a Team without children is guaranteed.",
        "team",
        ((name, team.guaranteed / 1000) for name, team in teams.items() if team.guaranteed),
    )
    yield _gauge(
        "huddle_team_waiting_gangs",
        "A team's waiting gangs.",
        "team",
        ((name, team.waiting_gangs) for name, team in teams.items()),
    )
    yield _gauge(
        "huddle_team_waiting_gpus",
        "The GPUs that a team's waiting gangs ask for.",
        "team",
        ((name, team.waiting_gpus / 1000) for name, team in teams.items()),
    )
    yield _gauge(
        "huddle_team_oldest_waiting_seconds",
        "The longest that one of a team's waiting gangs has waited.",
        "team",
        ((name, team.oldest_wait) for name, team in teams.items()),
    )


def _counters(totals: Mapping[str, Counts]) -> Iterator[Metric]:
    waits = SummaryMetricFamily(
        "huddle_team_wait_seconds", "How long a team's gangs waited before they started.", labels=["team"]
    )
    lost = CounterMetricFamily(
        "huddle_lost_gpu_seconds", "GPU time that did no lasting work.", labels=["team", "cause"]
    )
    for name, counts in totals.items():
        waits.add_metric([name], int(counts.get(WAITS, 0)), counts.get(WAIT_SECONDS, 0.0))
        for cause in _LOSSES:
            lost.add_metric([name, cause], counts.get(cause, 0.0))
    yield from (waits, lost)
