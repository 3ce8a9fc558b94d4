"""What an action is."""

from collections.abc import Callable, Iterator
from typing import Protocol

from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Placed, Proposal, Waiting
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache

#: Proposals, the best first. A refusal among them becomes the reason why the gang waits.
Offers = Iterator[Proposal | Waiting]
#: An action for one gang. It is told why the actions before it did not place the gang, if they said.
Action = Callable[[State, Gang, Waiting | None, RefusalCache], Offers]
#: An action that is about no single gang.
Sweep = Callable[[State], Iterator[Proposal]]


class Sequel(Protocol):
    """An action that follows a gang's placement at once, before the next gang is considered."""

    def __call__(self, state: State, plan: Placed) -> Iterator[Proposal]: ...
