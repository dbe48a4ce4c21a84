import asyncio
import time

import pytest

from shadowlane.core.deadlines import Deadlines

TICK = 0.002  # the loop's clock counts whole milliseconds


async def waited(deadlines, seconds, work=None):
    """How long it took to time out."""
    began = time.monotonic()
    with pytest.raises(TimeoutError), deadlines.after(seconds):
        await (work or asyncio.Future())
    assert asyncio.current_task().cancelling() == 0
    return time.monotonic() - began


async def test_each_wait_gets_its_whole_time_though_they_share_a_timer():
    deadlines, waits = Deadlines(), []
    for _ in range(8):
        waits.append(asyncio.create_task(waited(deadlines, 0.05)))
        await asyncio.sleep(0.013)
    assert min(await asyncio.gather(*waits)) > 0.05 - TICK


async def test_a_short_wait_is_not_held_up_by_a_long_one():
    deadlines = Deadlines()
    long = asyncio.create_task(waited(deadlines, 3600))
    await asyncio.create_task(waited(deadlines, 0.01))
    assert not long.done()
    long.cancel()


async def test_a_wait_that_ended_in_time_cancels_nothing_and_later_ones_still_end():
    deadlines = Deadlines()
    with deadlines.after(0.02):
        await asyncio.sleep(0)
    for _ in range(2):
        assert await asyncio.create_task(waited(deadlines, 0.02)) > 0.02 - TICK


async def test_an_outer_deadline_passes_through_an_inner_one():
    deadlines = Deadlines()

    async def inner():
        with deadlines.after(3600):
            await asyncio.Future()

    assert await waited(deadlines, 0.01, inner()) > 0.01 - TICK


async def test_a_cancellation_that_comes_with_the_deadline_goes_first():
    async def work():
        with Deadlines().after(0.001):
            try:
                await asyncio.Future()
            finally:
                asyncio.current_task().cancel()

    task = asyncio.create_task(work())
    await asyncio.wait([task])
    assert task.cancelled()
