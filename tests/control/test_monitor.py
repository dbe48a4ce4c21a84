import asyncio
import itertools
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from shadowlane.analysis.experiments.finding import Finding, StillReading
from shadowlane.console.analyst import Analyst
from shadowlane.console.monitor import Monitor
from shadowlane.core.errors import StoreUnavailable
from shadowlane.core.notices import Notices
from tests.support.setups import experiment, split


class DiesOnTheFirst:
    async def call(self, function, name, run, now):
        if name == "huge":
            raise StoreUnavailable("the analysis process keeps dying")
        return Finding("harm", "It is worse.", ("candidate",), False, False, False)


async def test_an_experiment_that_cannot_be_checked_leaves_no_other_unwatched(servers, shadowlane):
    experiments = {"huge": experiment(share=0.5), "bad": experiment("v1", "v3", share=0.5)}
    lane = await split(servers, shadowlane, experiments)
    for name in experiments:
        await lane.begin(name)
    with pytest.raises(ExceptionGroup):
        await Monitor(lane.controller, DiesOnTheFirst(), Notices(lane.controller)).check_all()
    assert list(map(lane.controller.snapshot.control.state_of, experiments)) == ["running", "rolled_back"]


async def test_a_long_first_reading_leaves_no_other_unwatched(servers, shadowlane, monkeypatch):
    experiments = {"huge": experiment(share=0.5), "bad": experiment("v1", "v3", share=0.5)}
    lane = await split(servers, shadowlane, experiments)
    for name in experiments:
        await lane.begin(name)
    clock = SimpleNamespace(time=time.time, monotonic=itertools.count(1).__next__)
    monkeypatch.setattr("shadowlane.console.monitor.time", clock)
    harms = iter([(), ("candidate",)])

    class ReadsUntilTheOtherIsStopped:
        async def call(self, function, name, run, now):
            await asyncio.sleep(0)
            if name == "huge" and lane.controller.snapshot.control.state_of("bad") == "running":
                return None
            return Finding("wait", "Wait.", next(harms) if name == "bad" else (), False, False, False)

    monitor = Monitor(lane.controller, ReadsUntilTheOtherIsStopped(), Notices(lane.controller))
    await asyncio.wait_for(monitor.check_all(), 30)
    assert lane.controller.snapshot.control.state_of("bad") == "rolled_back" and "huge" in monitor.findings


async def test_a_harm_check_goes_ahead_of_waiting_readouts_and_of_a_long_one_s_next_step(monkeypatch):
    done = []

    async def call_once(analyst, function, name):
        done.append(name)
        await asyncio.sleep(0)
        if name == "long" and done.count(name) == 1:
            raise StillReading

    monkeypatch.setattr(Analyst, "_call_once", call_once)
    calls = {"long": "experiments.readout", "short": "shadows.readout", "check": "experiments.monitor"}
    analyst = Analyst("sqlite://")
    await asyncio.gather(*(analyst.call(function, name) for name, function in calls.items()))
    assert done == ["long", "check", "short", "long"]


def test_analysis_offers_its_core_while_it_works_and_then_rests():
    program = """
import os, signal, time
from shadowlane.console import analyst
offers = []
os.sched_yield = lambda: offers.append(1)
with analyst._giving_way(0.00025):
    while len(offers) < 20:
        pass
made = len(offers)
while signal.getitimer(signal.ITIMER_REAL)[0]:
    time.sleep(0.001)
assert len(offers) == made
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=30)
