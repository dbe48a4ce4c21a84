import asyncio

from shadowlane.core.pacing import Lockstep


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
