"""The scores, which rank placements of equal spread. See `model.seams.Score`."""

from huddle_placement.scores.card_fragmentation import card_fragmentation
from huddle_placement.scores.cloud_first import cloud_first
from huddle_placement.scores.later_gangs import later_gangs
from huddle_placement.scores.lent_domains import lent_domains
from huddle_placement.scores.replicas_apart import replicas_apart
from huddle_placement.scores.spares import own_spares_first
from huddle_placement.scores.tight_fit import tight_fit

SCORES = (
    tight_fit,
    later_gangs,
    lent_domains,
    card_fragmentation,
    replicas_apart,
    own_spares_first,
    cloud_first,
)
