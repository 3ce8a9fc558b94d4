"""The teams' benchmark: a quick run, its rival, and its watch for loops."""

from dataclasses import replace

import pytest

from benchmarks import teams
from benchmarks.options import Options
from benchmarks.teams import cases, loops, sharing
from huddle_operator.simulate import jobs
from huddle_operator.simulate.replay import Rules, replay
from huddle_placement.cycle import decide
from huddle_placement.model.gang import Policy


def job(name, submitted, hours, gpus):
    return replace(jobs.of_gpus(loops.SITE, name, submitted * 3600, hours * 3600, gpus), team=name[0])


def test_a_quick_run_needs_no_data():
    text = " ".join(teams.run(Options(quick=True)).split())
    assert "They need `--data`" in text and "Of 3 histories" in text and "| even demand | 6 | 48 |" in text


def test_the_rivals_on_a_case_that_can_be_checked_by_eye():
    # Team b borrows four of a's nodes. For one of them, the newest gang loses 24 GPU-hours and the other 16.
    work = [job("b-old", 0, 9, 8), job("b-small", 1, 9, 8), job("b-new", 2, 9, 24), job("a", 3, 1, 8)]
    found = sharing.measure(cases.Case("", {"a": 4, "b": 1}, {"a": 1, "b": 1}, work))
    assert (found.huddle.lost_gpu_hours, found.newest_first.lost_gpu_hours) == (16, 24)
    assert (found.within, found.late, found.private_work, found.work) == (2, [], 24, 48)


def test_gangs_that_take_turns_are_a_loop():
    def whoever_waits_wins(snapshot, now):
        return decide(replace(snapshot, gangs=tuple(replace(g, priority=1) for g in snapshot.gangs)), now)

    work, rules = [job("a", 0, 9, 72), job("b", 1, 9, 72)], Rules(Policy(loops.SITE.levels, preempts=True))
    with pytest.raises(loops.LoopError):
        replay(loops.SITE, work, rules, loops.watched(whoever_waits_wins))
