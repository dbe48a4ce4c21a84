import asyncio
from functools import partial
from types import SimpleNamespace

import pytest

from shadowlane.core import pacing
from shadowlane.core.pacing import Lockstep, Rounds, next_pass, next_pass_regardless


def steps(log, name, count, fault=None):
    for number in range(count):
        log.append(f"{name}{number}")
        yield
    if fault:
        raise fault
    return name


async def test_work_takes_turns_and_each_gets_its_own_outcome():
    lockstep, log, fault = Lockstep(), [], ValueError()
    works = steps(log, "a", 3), steps(log, "b", 1, fault), steps(log, "c", 2)
    assert await asyncio.gather(*map(lockstep.run, works), return_exceptions=True) == ["a", fault, "c"]
    assert log == ["a0", "b0", "c0", "a1", "c1", "a2"]


async def test_cancelled_work_is_not_begun_and_holds_up_no_other():
    lockstep, log = Lockstep(), []
    lockstep.run(steps(log, "a", 1)).cancel()
    assert [await lockstep.run(steps(log, name, 1)) for name in "bc"] == ["b", "c"]
    assert log == ["b0", "c0"]


@pytest.mark.parametrize(("pass_seconds", "held_passes"), [(0.0011, 7), (0.015, 0)])
async def test_a_busy_loop_gathers_callbacks_for_a_bounded_time(monkeypatch, pass_seconds, held_passes):
    rounds, log, passes = Rounds(), [], 0
    monkeypatch.setattr(pacing, "time", SimpleNamespace(perf_counter=lambda: passes * pass_seconds))
    while not log:
        rounds.join(partial(log.append, passes))
        passes += 1
        await next_pass()
    assert log == list(range(held_passes + 1))


async def test_a_quiet_loop_holds_no_callback():
    ran = asyncio.Event()
    Rounds(seconds=3600).join(ran.set)
    await asyncio.wait_for(ran.wait(), 30)


async def test_a_cancellation_that_is_put_off_comes_at_the_next_wait():
    log = []

    async def work():
        await next_pass_regardless()
        log.append("went on")
        await asyncio.Event().wait()

    task = asyncio.create_task(work())
    await next_pass()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (log, task.cancelling()) == (["went on"], 1)
