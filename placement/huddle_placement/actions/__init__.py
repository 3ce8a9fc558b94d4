"""The actions, in the order in which a pass runs them. An action only proposes; `admit` decides."""

from huddle_placement.actions.allocate import allocate, explain, wait_for_rules
from huddle_placement.actions.background import continued_in_background, resume
from huddle_placement.actions.base import Action, Sweep
from huddle_placement.actions.book import book
from huddle_placement.actions.hold import hold
from huddle_placement.actions.keep import keep
from huddle_placement.actions.move_drifted import move_drifted
from huddle_placement.actions.preempt import preempt
from huddle_placement.actions.regroup import regroup
from huddle_placement.actions.relocate import relocate
from huddle_placement.actions.share_backups import renew_backups, share_backups

BEFORE: tuple[Sweep, ...] = (book,)
FOR_EACH_GANG: tuple[Action, ...] = (
    keep,
    wait_for_rules,
    resume,
    continued_in_background(allocate),
    regroup,
    continued_in_background(relocate),
    continued_in_background(preempt),
    explain,
    hold,
)
BEFORE_COMMIT: tuple[Sweep, ...] = (share_backups,)
AFTER: tuple[Sweep, ...] = (renew_backups, move_drifted)
