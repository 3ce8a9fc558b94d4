"""One planning pass over the queue. The operator, `huddle plan` and `huddle simulate` all run this."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from huddle_placement import actions
from huddle_placement.actions.base import Sweep
from huddle_placement.admit import admit, state_of
from huddle_placement.decisions import Decisions
from huddle_placement.model.gang import Gang
from huddle_placement.model.layered import LayeredMap
from huddle_placement.model.plan import Proposal, Reason, Waiting
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.model.state import State
from huddle_placement.queue.order import Queue
from huddle_placement.queue.refusals import RefusalCache


def decide(snapshot: Snapshot, now: float, memory: RefusalCache | None = None) -> Decisions:
    """Run a whole pass. Give the same `memory` each time, to skip gangs for which nothing has changed."""
    return Pass(snapshot, now, memory or RefusalCache()).run()


class Pass:
    """Decides the queue in slices, so that the caller can carry out each slice before the next is decided."""

    def __init__(self, snapshot: Snapshot, now: float, memory: RefusalCache) -> None:
        self._state, self._memory = state_of(snapshot, now), memory
        self._queue: Queue | None = None
        self._retries: list[Gang] = []
        self._waiting: dict[str, Waiting] = {}  # this and the next three are of the current slice
        self._order: dict[str, Gang] = {}
        self._errors: list[Exception] = []
        self._swept: list[Proposal] = []

    def run(self, seconds: float = math.inf) -> Decisions:
        """Decide gangs in queue order for about this long, and return those decisions."""
        deadline = self._state.stopwatch() + seconds
        if self._queue is None:
            self._queue = self._begin()
        while self._queue:
            self._consider(self._queue.pop(self._state))
            if self._state.stopwatch() > deadline:
                break
        self._retry()
        if self._sweep(actions.BEFORE_COMMIT):
            self._retry()
        if not self._queue:
            self._sweep(actions.AFTER)
        return self._hand_out(complete=not self._queue)

    def _begin(self) -> Queue:
        """Run the first actions, and return the queue. An error in `BEFORE` ends the pass, as all gangs need it."""
        self._memory.begin_pass(self._state.snapshot)
        for sweep in actions.BEFORE:
            self._admit_all(sweep)
        self._sweep(actions.AHEAD_OF_QUEUE)
        return Queue(self._state, self._memory)

    def _consider(self, gang: Gang) -> None:
        """Decide one gang. If that raises, the gang waits and the others go on."""
        self._order[gang.key] = gang
        try:
            why = self._memory.recent_error(gang, self._state.now) or self._schedule(gang)
        except Exception as error:
            why = self._memory.note_error(gang, self._state.now, error)
        if why:
            self._waiting[gang.key] = why
            if why.retry_in_pass:
                self._retries.append(gang)

    def _schedule(self, gang: Gang) -> Waiting | None:
        """Take each action's offers in turn until the gang has a plan. Otherwise return why it waits."""
        state, began = self._state, self._state.stopwatch()
        why = rejection = None
        for action in actions.FOR_EACH_GANG:
            for offer in action(state, gang, why, self._memory):
                if isinstance(offer, Waiting):
                    why = offer
                    continue
                if isinstance(result := admit(state, offer), State):
                    state = result
                    self._note(offer)
                elif result.reason is Reason.REJECTED:  # the next offer or action may do better
                    rejection = result
                else:
                    why = why or result
                if plan := state.plans.get(gang.key):
                    plan = replace(plan, seconds=plan.seconds + state.stopwatch() - began)
                    self._state = replace(state, plans=state.plans.updated({gang.key: plan}))
                    self._sweep([partial(sequel, plan=plan) for sequel in actions.ONCE_PLACED])
                    return None
        self._state = state
        return why or rejection

    def _retry(self) -> None:
        """Consider again the gangs that a later decision may have helped, until that places no more."""
        while self._retries:
            again, self._retries = self._retries, []
            for gang in again:
                self._consider(gang)
            if not any(gang.key in self._state.plans for gang in again):
                return

    def _sweep(self, sweeps: Sequence[Sweep]) -> bool:
        """Run actions that are about no single gang, and return whether they changed anything."""
        before = self._state
        for sweep in sweeps:
            try:
                self._admit_all(sweep)
            except Exception as error:
                self._errors.append(error)
        return self._state is not before

    def _admit_all(self, sweep: Sweep) -> None:
        for proposal in sweep(self._state):
            if isinstance(result := admit(self._state, proposal), State):
                self._state = result
                self._note(proposal)

    def _note(self, admitted: Proposal) -> None:
        """Keep a proposal that places no gang. The others are found among the state's plans."""
        if not admitted.plans:
            self._swept.append(admitted)

    def _hand_out(self, *, complete: bool) -> Decisions:
        """Return the slice's decisions. Its plans are final from here on, as the caller commits them."""
        state, searches = self._state, self._memory.unstarted_searches()
        outcomes = (
            state.plans.get(key) or self._waiting.get(key) or state.why_stopped(gang)
            for key, gang in self._order.items()
        )
        gangs = list(filter(None, outcomes))
        gangs += [plan for key, plan in state.plans.items() if key not in self._order]  # not queued
        decisions = Decisions(state, gangs, tuple(self._swept), searches, self._errors, complete)
        self._state = replace(state, plans=LayeredMap())
        self._waiting, self._order, self._errors, self._swept = {}, {}, [], []
        return decisions
