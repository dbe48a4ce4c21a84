from itertools import pairwise

from shadowlane.core import courtesy
from shadowlane.core.courtesy import NO_COURTESY, Courtesy


class Clock:
    def __init__(self, extra_wait):
        self.now, self.pauses, self.extra_wait = 0.0, [], extra_wait

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.pauses.append((self.now, self.now + seconds + self.extra_wait))
        self.now = self.pauses[-1][1]


def work(monkeypatch, extra_wait, make=Courtesy):
    """A tenth of a second, in steps of 10 microseconds."""
    monkeypatch.setattr(courtesy, "time", clock := Clock(extra_wait))
    for _ in make().between(range(10_000)):
        clock.now += 1e-5
    return clock


def test_beside_an_idle_loop_no_stretch_is_long(monkeypatch):
    pauses = work(monkeypatch, extra_wait=0).pauses
    stretches = [later[0] - earlier[1] for earlier, later in pairwise(pauses)]
    assert len(stretches) > 400 and max(stretches) < 0.00025


def test_beside_a_busy_loop_the_work_stops_pausing(monkeypatch):
    assert len(work(monkeypatch, extra_wait=0.005).pauses) == 8


def test_work_on_the_loop_itself_never_pauses(monkeypatch):
    assert work(monkeypatch, 0, lambda: NO_COURTESY).pauses == []
