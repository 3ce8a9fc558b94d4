"""The guards, which say who may take or lose room. See `model.seams.Guard`."""

from huddle_placement.guards.disruption import DisruptionBudgets
from huddle_placement.guards.permission import EvictionPermission
from huddle_placement.guards.searches import SearchesAhead

GUARDS = (EvictionPermission(), DisruptionBudgets(), SearchesAhead())
