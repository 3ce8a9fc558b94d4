"""The actions, in the order in which a pass runs them. An action only proposes; `admit` decides."""

from huddle_placement.actions.allocate import allocate, explain, wait_for_rules
from huddle_placement.actions.await_ends import await_ends
from huddle_placement.actions.background import continued_in_background, resume
from huddle_placement.actions.base import Action, Sequel, Sweep
from huddle_placement.actions.book import book
from huddle_placement.actions.give_back import give_back
from huddle_placement.actions.heal import heal
from huddle_placement.actions.hold import hold
from huddle_placement.actions.keep import keep
from huddle_placement.actions.least_loss import at_least_loss
from huddle_placement.actions.limits import preempt_at_limit, wait_for_limits
from huddle_placement.actions.make_room import make_room
from huddle_placement.actions.move_drifted import move_drifted
from huddle_placement.actions.move_on_request import move_on_request
from huddle_placement.actions.preempt import preempt
from huddle_placement.actions.reclaim import reclaim
from huddle_placement.actions.regroup import regroup
from huddle_placement.actions.relocate import relocate
from huddle_placement.actions.resize import at_best_size, grow
from huddle_placement.actions.share_backups import renew_backups, share_backups
from huddle_placement.actions.spares import (
    allocate_beside_spares,
    renew_spares,
    renew_spares_in_turn,
    spares_for_plan,
)
from huddle_placement.actions.tighten import tighten
from huddle_placement.actions.vacate import vacate
from huddle_placement.actions.within_guarantee import on_safe_nodes

BEFORE: tuple[Sweep, ...] = (book,)
AHEAD_OF_QUEUE: tuple[Sweep, ...] = (vacate, renew_spares_in_turn)
FOR_EACH_GANG: tuple[Action, ...] = (
    keep,
    wait_for_rules,
    at_best_size(on_safe_nodes(at_least_loss(resume))),
    wait_for_limits,
    at_best_size(on_safe_nodes(at_least_loss(allocate_beside_spares))),
    at_best_size(on_safe_nodes(at_least_loss(continued_in_background(allocate)))),
    regroup,
    give_back,
    continued_in_background(relocate),
    make_room,
    reclaim,
    continued_in_background(preempt),
    preempt_at_limit,
    explain,
    heal,
    hold,
    await_ends,
)
ONCE_PLACED: tuple[Sequel, ...] = (spares_for_plan,)
BEFORE_COMMIT: tuple[Sweep, ...] = (share_backups,)
AFTER: tuple[Sweep, ...] = (renew_backups, move_on_request, move_drifted, tighten, renew_spares, grow)
