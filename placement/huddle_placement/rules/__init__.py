"""The rules, which say where pods may go. See `model.seams.Rule`."""

from huddle_placement.rules.affinity import PodAffinity
from huddle_placement.rules.backup import BackupNodes
from huddle_placement.rules.cards import SharedCards
from huddle_placement.rules.cliques import Cliques
from huddle_placement.rules.devices import DeviceClaims
from huddle_placement.rules.latency import LatencyBounds
from huddle_placement.rules.nodes import SuitableNodes
from huddle_placement.rules.ordered_nodes import OrderedNodes
from huddle_placement.rules.reservation import Reservations
from huddle_placement.rules.resources import ResourceRequests
from huddle_placement.rules.spares import SpareNodes
from huddle_placement.rules.spread import SpreadConstraints
from huddle_placement.rules.team_limits import ClosedPools
from huddle_placement.rules.topology import Topology

RULES = (
    SuitableNodes(),
    Reservations(),
    ClosedPools(),
    SpareNodes(),
    OrderedNodes(),
    LatencyBounds(),
    ResourceRequests(),
    SharedCards(),
    DeviceClaims(),
    PodAffinity(),
    SpreadConstraints(),
    Topology(),
    Cliques(),
    BackupNodes(),
)
