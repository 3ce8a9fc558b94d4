"""The guards, which say who may take or lose room. See `model.seams.Guard`."""

from huddle_placement.guards.between_teams import BetweenTeams
from huddle_placement.guards.disruption import DisruptionBudgets
from huddle_placement.guards.limits import TeamLimits
from huddle_placement.guards.min_run_time import MinRunTime
from huddle_placement.guards.min_size import MinSize
from huddle_placement.guards.move_limit import MoveLimit
from huddle_placement.guards.permission import EvictionPermission
from huddle_placement.guards.searches import SearchesAhead

GUARDS = (
    EvictionPermission(),
    MinRunTime(),
    BetweenTeams(),
    TeamLimits(),
    MinSize(),
    DisruptionBudgets(),
    MoveLimit(),
    SearchesAhead(),
)
