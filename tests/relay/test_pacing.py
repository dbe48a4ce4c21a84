"""Turns move in steps and answers are read late. Neither may show in what is relayed or recorded."""

import asyncio
import json

from shadowlane.gateway.live_exchange import LiveExchange
from tests.support import wire
from tests.support.lane import until
from tests.support.setups import one_version

CHAT = b"/v1/chat/completions"


def usage(tokens):
    return json.dumps({"usage": {"prompt_tokens": tokens, "completion_tokens": 1}}).encode()


async def reporting_usage(reader, writer):
    """Its answer has as many input tokens as the request's body says."""
    while True:
        body = usage(int((await wire.read_message(reader))[2]))
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))


def asking_for(tokens):
    return wire.post(CHAT, b"%d" % tokens, b"X-User-Id: %d\r\n" % tokens)


async def test_answers_that_come_together_each_reach_their_own_client_and_record(servers, shadowlane):
    lane = await shadowlane(one_version(await servers.raw(reporting_usage), "openai-chat"))
    answers = await asyncio.gather(*(wire.exchange(lane.url, asking_for(n)) for n in range(40)))
    assert [body for _, _, body in answers] == list(map(usage, range(40)))
    turns = await lane.rows("turns", 40)
    assert {int(turn["user"]): turn["input_tokens"] for turn in turns} == {n: n for n in range(40)}


async def test_a_turn_that_was_routed_is_recorded_once_whenever_its_client_leaves(servers, shadowlane):
    seen = []
    answer = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(usage(5)), usage(5))
    lane = await shadowlane(one_version(await servers.raw(wire.answering(answer, seen)), "openai-chat"))
    for passes in range(50):
        async with wire.connection(lane.url) as (_, writer):
            writer.write(asking_for(passes))
            for _ in range(passes):
                await asyncio.sleep(0)
    await wire.exchange(lane.url, asking_for(50))
    await until(lambda: lane.select("SELECT 1 FROM turns WHERE turns.user = '50'"))
    turns = await lane.rows("turns", len(seen))
    users = [turn["user"].encode() for turn in turns]
    assert len(set(users)) == len(users) and {body for _, _, body in seen} <= set(users)
    assert {turn["failure"] for turn in turns} == {"abandoned", None}
    if not lane.config.get("storage", {}).get("redis"):  # there, a client can leave in the midst of routing
        pins = lane.select("SELECT thread FROM pins")
        assert {turn["thread"] for turn in turns} == {pin["thread"] for pin in pins}
    assert {turn["input_tokens"] for turn in turns if not turn["failure"]} == {5}
    assert lane.select("SELECT sum(open_turns) AS n FROM progress") == [{"n": 0}]


async def test_a_client_that_leaves_just_after_the_end_has_abandoned_nothing(
    servers, shadowlane, monkeypatch
):
    """A WebSocket, since nothing in its answer says that it is over."""

    async def agent(reader, writer):
        await wire.read_head(reader)
        writer.write(b"HTTP/1.1 101 Switching Protocols\r\n" + upgrade)
        writer.close()

    def end_and_leave(exchange, error=None):
        end(exchange, error)
        if error is None:
            asyncio.current_task().cancel()

    upgrade, end = b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n", LiveExchange.end
    monkeypatch.setattr(LiveExchange, "end", end_and_leave)
    profile = {"requests": [{"route": "GET /talk", "kind": "turn"}]}
    lane = await shadowlane(one_version(await servers.raw(agent), profile))
    async with wire.connection(lane.url) as (_, writer):
        writer.write(b"GET /talk HTTP/1.1\r\nHost: shop\r\n" + upgrade)
        [turn] = await lane.rows("turns", 1)
    assert (turn["status"], turn["failure"]) == (101, None)


async def test_a_long_stream_is_read_whole_though_not_piece_by_piece(servers, shadowlane):
    word = b'data: {"choices": [{"delta": {"content": "parcel"}}]}\n\n'
    stream = (
        word * 70 + b'data: {"error": "late"}\n\n' + word * 70 + b"data: %b\n\ndata: [DONE]\n\n" % usage(9)
    )
    relayed = asyncio.Queue()

    async def agent(reader, writer):
        await wire.read_message(reader)
        writer.write(wire.STREAM)
        for start in range(0, len(stream), 333):
            writer.write(wire.chunk(stream[start : start + 333]))
            await relayed.get()
        writer.write(wire.chunk(b""))

    lane = await shadowlane(one_version(await servers.raw(agent), "openai-chat"))
    async with lane.http.post(lane.url + CHAT.decode()) as answer:
        got = b""
        async for piece in answer.content.iter_any():
            relayed.put_nowait(got := got + piece)
    [turn] = await lane.rows("turns", 1)
    assert (got, turn["failure"], turn["input_tokens"]) == (stream, "reported_error", 9)


async def test_more_pipelined_turns_than_the_listener_queues_are_answered_in_order(servers, shadowlane):
    lane = await shadowlane(one_version(await servers.raw(reporting_usage), "openai-chat"))
    async with wire.connection(lane.url) as (reader, writer):
        writer.write(b"".join(map(asking_for, range(100))))
        assert [(await wire.read_message(reader))[2] for _ in range(100)] == list(map(usage, range(100)))


async def test_a_body_sent_after_the_answer_to_a_head_request_is_not_relayed(servers, shadowlane):
    lane = await shadowlane(one_version(await servers.raw(wire.answering(wire.OK))))
    async with wire.connection(lane.url) as (reader, writer):
        writer.write(b"HEAD / HTTP/1.1\r\nHost: shop\r\n\r\n" + wire.post())
        assert (await wire.read_head(reader))[0] == b"HTTP/1.1 200 OK"
        assert (await wire.read_message(reader))[::2] == (b"HTTP/1.1 200 OK", b"ok")


async def test_a_head_is_refused_only_past_its_limit(servers, shadowlane):
    agent = await servers.raw(wire.answering(wire.OK))
    lane = await shadowlane(one_version(agent) | {"limits": {"headers": "2KB"}})
    for size, status in (2048, b"200"), (2080, b"431"):
        start = b"GET / HTTP/1.1\r\nHost: shop\r\n" + b"X-Note: abc\r\n" * 120 + b"X-Rest: "
        head = start.ljust(size - 4, b"x") + b"\r\n\r\n"
        assert (await wire.exchange(lane.url, head))[0][9:12] == status
