"""A solve that needs longer than a first try, and so continues on a worker thread.

The worker only reads a state that never changes. A later pass takes its result to `admit`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from huddle_placement.model.gang import Gang
from huddle_placement.model.plan import Proposal, Waiting


@dataclass(eq=False)
class Search:
    gang: Gang
    work: Callable[[], Iterable[Proposal | Waiting]]
    best_so_far: Proposal | None  # what the first try found
    offers: list[Proposal | Waiting] | None = None  # set when it ends
    error: Exception | None = None
    started: bool = False  # or cancelled
    token: object = field(default_factory=object)  # a cache key that does not keep the state alive

    def cancel(self) -> None:
        """Keep the work from beginning. Work that has begun runs to its end."""
        self.started = True

    def run(self) -> None:
        """Do the work, unless that has begun already. This never raises."""
        if self.started:
            return
        self.started = True
        try:
            self.offers = list(self.work())
        except Exception as error:
            self.error, self.offers = error, []
