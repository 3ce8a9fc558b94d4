"""The metrics that every replica serves. Their names and labels are public. `cluster_metrics` has the others."""

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, generate_latest

from huddle_operator.kube import evict
from huddle_placement.model.plan import SHRUNK, EvictionCause

LEADER = Gauge("huddle_leader", "1 while this replica holds the Lease.")
SYNCED = Gauge("huddle_synced", "1 while this replica's view of the cluster is fit to plan on.")
WATCH_AGE = Gauge(
    "huddle_watch_age_seconds", "Time since a watch was last known to be current.", ["resource"]
)
GANGS = Gauge("huddle_gangs", "Gangs by phase.", ["phase"])
OLDEST_WAIT = Gauge("huddle_oldest_waiting_seconds", "Age of the gang that has waited longest.")
PLACEMENTS = Counter(
    "huddle_placements", "Placements committed, by whether they are proven optimal.", ["optimal"]
)
REJECTED_PLANS = Counter("huddle_rejected_plans", "Plans that the live ledger no longer allowed.")
REGISTRY.register(evict.EVICTIONS)
DISTURBANCES = Counter(
    "huddle_disturbances", "Gangs and other pods that Huddle has stopped, by cause.", ["cause"]
)
for _cause in (*EvictionCause, SHRUNK, "QuotaReturned"):
    DISTURBANCES.labels(_cause)  # Prometheus sees no increase in a counter's first value, so each begins at 0
WAIT_SECONDS = Histogram(
    "huddle_wait_seconds",
    "Time from the creation of a gang's pods until all were bound.",
    buckets=(2, 10, 30, 60, 300, 900, 1800, 3600, 2 * 3600, 6 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400),
)
INTERNAL_ERRORS = Counter(
    "huddle_internal_errors", "Exceptions in Huddle's own code that made one gang wait."
)
WRITE_ERRORS = Counter("huddle_write_errors", "Writes that the API server refused, or kept failing.")
SOLVE_SECONDS = Histogram(
    "huddle_solve_seconds", "Time to place one gang.", buckets=(0.005, 0.02, 0.1, 0.5, 1, 2, 5, 20)
)
PASS_SECONDS = Histogram(
    "huddle_pass_seconds",
    "Time for one planning pass over the queue.",
    buckets=(0.005, 0.02, 0.1, 0.5, 2, 5, 20, 60),
)


def exposition() -> bytes:
    return generate_latest()
