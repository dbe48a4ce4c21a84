"""A request with a last check is written one pass after it is handed over. Much can happen in between."""

import asyncio
from contextlib import closing

import pytest

from shadowlane.core.http.connection import Unreachable
from shadowlane.core.http.message import Headers, Request, origin
from shadowlane.core.http.upstream import Upstreams, whole_answer
from tests.support import wire


def send(connection, body, check=lambda: None):
    return whole_answer(connection, Request("POST", "/", Headers(), body), last_check=check)


@pytest.fixture
async def used(servers):
    """A pool that holds a used connection, the server's origin, and the requests that it has seen."""
    seen = []
    place = origin(await servers.raw(wire.answering(wire.OK, seen)))
    with closing(Upstreams()) as pool:
        await send(await pool.connect(place), b"first")
        yield pool, place, seen


async def assert_nothing_came_between(pool, place, seen):
    assert (await send(await pool.connect(place), b"last")).body == b"ok"
    assert [body for _, _, body in seen] == [b"first", b"last"]


async def test_a_check_that_fails_keeps_the_request_back(used):
    pool, place, _ = used
    with pytest.raises(ZeroDivisionError):
        await send(await pool.connect(place), b"refund", lambda: 1 / 0)
    await assert_nothing_came_between(*used)


async def test_a_request_that_is_cancelled_before_its_pass_is_not_sent(used):
    pool, place, _ = used
    sending = asyncio.create_task(send(await pool.connect(place), b"refund"))
    asyncio.get_running_loop().call_soon(sending.cancel)
    await asyncio.wait([sending])
    await assert_nothing_came_between(*used)


async def test_a_connection_that_closes_before_its_pass_counts_as_never_reached(used):
    pool, place, _ = used
    connection = await pool.connect(place)
    asyncio.get_running_loop().call_soon(connection.transport.close)
    with pytest.raises(Unreachable):
        await send(connection, b"refund")
    await assert_nothing_came_between(*used)
