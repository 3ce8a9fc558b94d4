"""The clock that holds background threads still."""

import pytest

from huddle_operator import clock


@pytest.fixture
def machine(monkeypatch):
    """The machine's time, which passes only in a sleep."""

    class Machine:
        now = 100.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(clock, "time", fake := Machine())
    return fake


def test_a_pause_stops_background_work_and_takes_nothing_from_its_time_limit(machine):
    background = clock.BackgroundClock()
    began = background.run(clock.elapsed)
    background.pause(2)
    assert clock.elapsed() == 100
    assert (background.run(clock.elapsed), machine.now) == (began, 102)


def test_background_work_keeps_half_its_time_however_often_it_is_paused(machine):
    background = clock.BackgroundClock()
    for _ in range(80):
        background.pause(2)
        background.elapsed()
        machine.sleep(0.25)
    assert (background.elapsed(), machine.now) == (120, 140)
