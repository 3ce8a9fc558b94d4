"""A solve keeps to its time limit, and running out of time never counts as a proof."""

import itertools
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

import pytest

from huddle_placement.cycle import decide
from huddle_placement.diagnose import diagnose, never_fits
from huddle_placement.model.cluster import NODE, resources
from huddle_placement.model.gang import PodTerm, Shape, Together
from huddle_placement.model.ledger import Claim
from huddle_placement.model.plan import Placed, Reason, Waiting
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.solver.backup import BackedUpPod, least_room
from huddle_placement.solver.solve import solve
from huddle_placement.solver.victims import Candidate, cheapest
from tests.placement.clusters import GPU, RACK, busy, gang, nodes, shape, state

APART = (PodTerm((), None, NODE.label),)


def timed_by(given: State, stopwatch: Callable[[], float], **fields) -> State:
    return replace(given, snapshot=replace(given.snapshot, stopwatch=stopwatch), **fields)


def out_after(looks: int) -> Callable[[], float]:
    """Return a stopwatch that stands still for so many looks, and then finds an hour gone at each."""
    return itertools.chain([0.0] * looks, itertools.count(3600.0, 3600.0)).__next__


@pytest.fixture
def work() -> Iterator[Callable[[], float]]:
    """A stopwatch that counts a microsecond for each function call, so it is the same on any machine."""
    calls, before = itertools.count(), sys.getprofile()
    sys.setprofile(lambda _frame, event, _arg: event in ("call", "c_call") and next(calls))
    yield lambda: next(calls) / 1e6
    sys.setprofile(before)


def unlike(pods: int, most_gpus: int, **rules) -> list[Shape]:
    return [Shape(resources({GPU: 1 + i % most_gpus, "cpu": 5000 + 3 * i}), **rules) for i in range(pods)]


def barely_fitting(full_nodes: int) -> list[Shape]:
    rng = random.Random(1)
    pairs = [(rng.randrange(16100, 24000), rng.randrange(16100, 24000)) for _ in range(full_nodes)]
    return [Shape((("cpu", size),)) for size in sorted(s for a, b in pairs for s in (a, b, 63940 - a - b))]


HARD = {
    "24 that barely fit": (8, barely_fitting(8)),
    "48 that barely fit": (16, barely_fitting(16)),
    "300 kept apart": (300, unlike(300, 1, anti_affinity=APART)),
    "1000 unlike": (500, unlike(1000, 5)),
}


@pytest.mark.parametrize("limit", [0.03, 0.1])
@pytest.mark.parametrize("case", HARD)
def test_a_hard_gang_comes_back_in_about_its_time(case, limit, work):
    size, shapes = HARD[case]
    given, job = timed_by(state(nodes([4] * (size // 4))), work, max_seconds=limit), gang("g", shapes)
    began = work()
    result = solve(given, job)
    assert work() - began < limit + 0.04
    assert isinstance(result, Placed) or result.reason is Reason.UNDECIDED


def test_choosing_victims_keeps_to_its_deadline(work):
    cluster = nodes([4] * 10)
    claims = [
        claim for node in cluster for i in range(4) for claim in busy(f"{node.name} {i}", node.name, gpus=2)
    ]
    candidates = {claim.holder: Candidate((claim,), 1, {}) for claim in claims}
    given, job = timed_by(state(cluster, claims), work), gang("g", unlike(24, 5))
    began = work()
    assert cheapest(given, job, candidates, {}, list(candidates), began + 0.02)[:2] == (
        tuple(candidates),
        False,
    )
    assert work() - began < 0.04


def test_sharing_backups_keeps_to_its_time(work):
    room, everywhere = state(nodes([100])).room, range(100)
    pods = [BackedUpPod((("cpu", 100 + i),), everywhere, everywhere) for i in range(100)]
    start = [(i, (i + 1) % 100) for i in everywhere]
    began = work()
    assert least_room(room, pods, start, 0.02, work) == start
    assert work() - began < 0.04


@pytest.mark.parametrize("case", ["300 kept apart", "1000 unlike"])
def test_many_unlike_pods_that_plainly_fit_are_placed_and_proven(case):
    size, shapes = HARD[case]
    placed = solve(state(nodes([4] * (size // 4))), gang("g", shapes))
    assert (placed.spread[-1], placed.optimal) == ({300: 300, 500: 375}[size], True)


def roles_in_racks():
    """Roles of 4, 3 and 3 pods that each need a rack. On racks of 6 and 4, only a search places them."""
    roles = [Together(RACK, tuple(ranks), len(ranks)) for ranks in (range(4), range(4, 7), range(7, 10))]
    return gang("g", 10, together=roles)


@pytest.mark.parametrize(
    "job", [roles_in_racks(), gang("g", [shape(5), shape(4), shape(3), shape(4), shape(2)] * 3)]
)
def test_time_running_out_at_any_moment_gives_no_false_proof(job):
    given = state(nodes([6, 4]))
    best = solve(given, job)
    for looks in range(1, 1000):
        result = solve(timed_by(given, out_after(looks)), job)
        if not isinstance(result, Placed):
            assert result.reason is Reason.UNDECIDED
            continue
        assert result.lower_bound <= best.spread <= result.spread
        assert not list(given.violations(job, result.spots))
        if result.optimal:
            break
    assert looks > 1 and result.optimal and result.spread == best.spread


def test_a_side_question_that_timed_out_is_asked_again():
    given, job = state(nodes([5, 5])), roles_in_racks()
    assert never_fits(timed_by(given, out_after(1)), job) is None
    assert never_fits(given, job) is None  # not on every pass
    again = diagnose(given, job).retry_at
    assert diagnose(replace(given, now=again), job).reason is Reason.NEVER_FITS


def test_a_side_question_that_timed_out_is_asked_again_with_more_time():
    given, job = state(nodes([5, 5])), roles_in_racks()
    assert never_fits(timed_by(given, out_after(1), max_seconds=0.02), job) is None
    assert never_fits(given, job) is True


def test_a_proven_answer_outlasts_a_question_about_the_nodes_as_they_are():
    given, job = state(nodes([5, 5])), roles_in_racks()
    assert never_fits(given, job) is True
    given.room.daemons_only(given.cluster)  # as the choice of spares and the reports do
    assert never_fits(timed_by(given, out_after(1)), job) is True


def hard_to_explain(work):
    cluster = nodes([4] * 4)
    hard = gang("hard", barely_fitting(16), segment=(12, RACK))
    room = state(cluster, [Claim(n.name, n.name, (("cpu", 60_000),), "busy") for n in cluster]).room
    return Snapshot(room, (hard, gang("easy", 1, created=1)), work, first_try=0.005)


def test_the_explanation_of_a_deleted_gang_is_not_finished(work):
    snapshot, memory = hard_to_explain(work), RefusalCache()
    (search,) = decide(snapshot, 2, memory).searches
    decide(replace(snapshot, gangs=()), 2, memory)
    search.run()
    assert search.offers is None


def test_a_hard_explanation_is_finished_on_a_worker(work):
    snapshot, memory = hard_to_explain(work), RefusalCache()
    began = work()
    first = decide(snapshot, 2, memory)
    assert work() - began < 0.06
    assert [type(each) for each in first.gangs] == [Waiting, Placed] and first.gangs[0].unsure

    (search,) = first.searches
    search.run()
    later = decide(snapshot, 2, memory)
    assert not (search.error or later.searches) and later.gangs[0].seconds > first.gangs[0].seconds
