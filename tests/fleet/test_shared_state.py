"""One contract, for the in-process state, Redis and a Redis Cluster."""

import asyncio
import math

import pytest
from multidict import istr

from shadowlane.core.config.root import Storage
from shadowlane.core.fleet.redis import Redis
from shadowlane.core.fleet.shared import RedisState
from shadowlane.core.runs import Run, World
from shadowlane.core.shared import SharedState, Space
from shadowlane.core.tools.calls import Entry, ToolCall, ToolResult
from tests.support.lane import until

pytestmark = pytest.mark.stores("embedded", "fleet", "cluster")
TEXT, NUMBER = Space("text", str, 60), Space("number", float, 60)


@pytest.fixture
async def shared(storage):
    if not (settings := storage()):
        yield SharedState()
        return
    redis = Redis(Storage(**settings))
    await redis.check()
    yield RedisState(redis)
    await redis.close()


async def test_values_are_kept_apart_by_space_and_key(shared):
    keys = ["", "a", "{a}", "}{", "a}:text", "ü\t*"]
    for key in keys:
        await shared.put(TEXT, key, f"value of {key}")
    assert [await shared.get(TEXT, key) for key in keys] == [f"value of {key}" for key in keys]
    assert await shared.get(Space("other", str, 60), "a") is None
    assert [await shared.delete(TEXT, "a"), await shared.delete(TEXT, "a")] == [True, False]
    assert await shared.get(TEXT, "a") is None


async def test_one_of_many_adders_wins_even_with_an_empty_value(shared):
    won = await asyncio.gather(*(shared.add(TEXT, "key", "x" * number) for number in range(50)))
    assert (sum(won), await shared.get(TEXT, "key")) == (1, "x" * won.index(True))


async def test_increases_are_never_lost_and_go_on_from_a_value_that_was_put(shared):
    await shared.put(NUMBER, "key", 0.5)
    totals = await asyncio.gather(*(shared.increase(NUMBER, "key") for _ in range(100)))
    assert sorted(totals) == [number + 1.5 for number in range(100)]
    assert await shared.increase(NUMBER, "tiny", 1e-7) == await shared.get(NUMBER, "tiny") == 1e-7


async def test_a_list_takes_an_item_only_at_the_place_asked_for(shared):
    places = await asyncio.gather(*(shared.append(TEXT, "list", str(n), at=0) for n in range(10)))
    assert sorted(places, key=str) == [0] + [None] * 9
    assert await shared.append(TEXT, "list", "second") == 1
    await shared.replace(TEXT, "list", 0, "first")
    await shared.replace(TEXT, "list", 2, "beyond its end")
    await shared.replace(TEXT, "gone", 0, "nowhere")
    assert (await shared.items(TEXT, "list"), await shared.items(TEXT, "gone")) == (["first", "second"], [])


async def test_what_a_worker_has_read_before_never_hides_a_change(shared):
    other = RedisState(shared._redis) if isinstance(shared, RedisState) else shared
    for letter in "ab":
        await other.put(TEXT, "large", letter * 5000)
        assert [await shared.get(TEXT, "large") for _ in range(2)] == [letter * 5000] * 2
    await other.delete(TEXT, "large")
    assert await shared.get(TEXT, "large") is None

    for change, expected in (
        (lambda: other.append(TEXT, "list", "a"), "a"),
        (lambda: other.append(TEXT, "list", "b"), "ab"),
        (lambda: other.replace(TEXT, "list", 0, "c"), "cb"),
        (lambda: other.delete(TEXT, "list"), ""),
        (lambda: asyncio.gather(*(other.append(TEXT, "list", "d") for _ in range(3))), "ddd"),
    ):
        await change()
        assert [await shared.items(TEXT, "list") for _ in range(2)] == [list(expected)] * 2


async def test_a_caller_that_leaves_or_has_an_odd_key_spoils_no_other_call(shared):
    await shared.put(TEXT, "key", "value")
    leaving, *staying = [asyncio.create_task(shared.get(TEXT, key)) for key in ("key", "\udcff", "key")]
    await asyncio.sleep(0)
    leaving.cancel()
    assert await asyncio.gather(*staying) == [None, "value"]


@pytest.mark.parametrize("odd", [None, 10**30, "half \ud83d"])
async def test_a_run_comes_back_whole(shared, odd):
    call = ToolCall("billing", "refund", True, {"share": 0.1, "note": [odd, "é", math.inf]}, "{}")
    entry = Entry(call, "real", ToolResult(200, None, bytes(range(256)), None, ((istr("ETag"), "7"),)))
    run = Run("token", "trace", "shadow", "support", "v2", "turn", world=World("seed", (entry,)))
    space = Space("run", Run, 60)
    await shared.put(space, "key", run)
    assert await shared.get(space, "key") == run


async def test_values_expire(shared):
    brief, counted = Space("brief", str, 0.05), Space("counted", float, 0.05)
    await shared.put(brief, "value", "x")
    await shared.append(brief, "list", "x")
    await shared.increase(counted, "number")

    async def all_gone():
        await shared.drop_expired()
        left = (
            await shared.get(brief, "value"),
            await shared.items(brief, "list"),
            await shared.get(counted, "number"),
        )
        return left == (None, [], None)

    await until(all_gone)
