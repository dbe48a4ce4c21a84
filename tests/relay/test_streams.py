"""Streams, sizes, and either side going away."""

import asyncio
import json
import socket
import tracemalloc
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web

from shadowlane.core.http import upstream
from shadowlane.gateway.answers import AnswerReader
from shadowlane.gateway.routing import Router
from tests.support import wire
from tests.support.lane import Lane, until
from tests.support.servers import Servers
from tests.support.setups import one_version

CHAT = "/v1/chat/completions"


class Puppet:
    """An agent whose side of the connection the test writes itself."""

    def __init__(self):
        self.connections = asyncio.Queue()
        self.requests = 0

    async def __call__(self, reader, writer):
        await wire.read_message(reader)
        self.requests += 1
        closed = asyncio.Event()
        self.connections.put_nowait((writer, closed))
        try:
            await reader.read()
        finally:
            closed.set()


@pytest.fixture
async def puppet(servers, shadowlane):
    puppet = Puppet()
    puppet.lane = await shadowlane(one_version(await servers.raw(puppet), "openai-chat"))
    return puppet


async def open_stream(puppet, http):
    asking = asyncio.ensure_future(http.post(puppet.lane.url + CHAT, headers={"accept-encoding": "gzip"}))
    agent, closed = await puppet.connections.get()
    agent.write(wire.STREAM)
    return await asking, agent, closed


async def test_each_chunk_is_forwarded_at_once_and_uncompressed(puppet, http):
    answer, agent, _ = await open_stream(puppet, http)
    assert "content-encoding" not in answer.headers
    usage = json.dumps(
        {"text": "é€" * 250_000, "usage": {"prompt_tokens": 4, "completion_tokens": 2}}, ensure_ascii=False
    )
    large = f"data: {usage}\n\n".encode()
    inside_a_character = large.index("€".encode()) + 1
    for piece in (b": ping\n\n", large[:inside_a_character], large[inside_a_character:], b"data: [DONE]\n\n"):
        agent.write(wire.chunk(piece))
        assert await answer.content.readexactly(len(piece)) == piece
    agent.write(wire.chunk(b""))
    assert await answer.read() == b""
    [turn] = await puppet.lane.rows("turns", 1)
    assert (turn["failure"], turn["input_tokens"], turn["output_tokens"]) == (None, 4, 2)
    assert 0 < turn["first_byte_ms"] < turn["latency_ms"]


async def test_an_open_stream_does_not_hold_its_prompt(puppet):
    request = wire.post(CHAT.encode(), json.dumps({"messages": ["x" * 4_000_000]}).encode())
    tracemalloc.start()
    try:
        async with wire.connection(puppet.lane.url) as (reader, writer):
            writer.write(request)
            agent, _ = await puppet.connections.get()
            agent.write(wire.STREAM)
            await wire.read_head(reader)
            held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2_000_000


@pytest.mark.parametrize("answer_begun", [False, True])
async def test_when_the_client_leaves_the_upstream_is_closed_and_the_turn_abandoned(puppet, answer_begun):
    async with wire.connection(puppet.lane.url) as (reader, writer):
        writer.write(wire.post(CHAT.encode()))
        agent, closed = await puppet.connections.get()
        if answer_begun:
            agent.write(wire.STREAM + wire.chunk(b"data: {}\n\n"))
            await reader.readuntil(b"data: {}")
    await closed.wait()
    [turn] = await puppet.lane.rows("turns", 1)
    assert (turn["failure"], turn["status"]) == ("abandoned", 200 if answer_begun else None)


async def test_a_client_that_hangs_up_after_the_terminal_event_has_not_abandoned_it(puppet, http):
    answer, agent, closed = await open_stream(puppet, http)
    agent.write(wire.chunk(b"data: [DONE]\n\n"))
    await answer.content.readuntil(b"\n\n")
    answer.close()
    await closed.wait()
    assert (await puppet.lane.rows("turns", 1))[0]["failure"] is None


@pytest.mark.parametrize(
    "begun",
    [wire.STREAM + wire.chunk(b"data: 1\n\n"), b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\ndata: 1\n\n"],
)
async def test_an_upstream_that_dies_midway_breaks_the_clients_stream(puppet, http, begun):
    asking = asyncio.ensure_future(http.post(puppet.lane.url + CHAT))
    agent, _ = await puppet.connections.get()
    agent.write(begun)
    answer = await asking
    assert await answer.content.readexactly(9) == b"data: 1\n\n"
    agent.close()
    with pytest.raises(aiohttp.ClientPayloadError):
        await answer.read()
    assert (await puppet.lane.rows("turns", 1))[0]["failure"] == "broken"


async def test_an_http_1_0_client_sees_a_broken_stream_as_a_reset(puppet):
    async with wire.connection(puppet.lane.url) as (reader, writer):
        writer.write(b"POST /v1/chat/completions HTTP/1.0\r\nContent-Length: 0\r\n\r\n")
        agent, _ = await puppet.connections.get()
        agent.write(wire.STREAM + wire.chunk(b"data: 1\n\n"))
        await reader.readuntil(b"data: 1\n\n")
        agent.close()
        with pytest.raises(ConnectionResetError):
            await reader.read()


async def test_the_gateway_never_retries_a_live_request_that_may_have_been_read(servers, shadowlane):
    requests = []

    async def dies_on_reuse(reader, writer):
        requests.append(await wire.read_message(reader))
        writer.write(wire.OK)
        requests.append(await wire.read_message(reader))

    lane = await shadowlane(one_version(await servers.raw(dies_on_reuse)))
    sent = 0
    while (answer := await wire.exchange(lane.url, wire.post(body=b"%d" % sent)))[0] == b"HTTP/1.1 200 OK":
        sent += 1
    assert (answer[0][9:12], dict(answer[1])[b"x-should-retry"]) == (b"502", b"false")
    assert [body for _, _, body in requests] == [b"%d" % number for number in range(sent + 1)]
    assert (await lane.rows("turns", sent + 1))[-1]["failure"] == "broken"


async def test_an_unreachable_agent_gives_502_that_may_be_retried(shadowlane):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        lane = await shadowlane(one_version(f"http://127.0.0.1:{unused.getsockname()[1]}"))
        line, headers, _ = await wire.exchange(lane.url, wire.post())
    [turn] = await lane.rows("turns", 1)
    assert (line[9:12], b"x-should-retry" in dict(headers), turn["failure"]) == (b"502", False, "unreachable")
    assert dict(headers)[b"x-shadowlane-turn"].decode() == turn["id"]


async def test_an_answer_that_is_not_http_gives_502(servers, shadowlane):
    lane = await shadowlane(one_version(await servers.raw(wire.answering(b"SSH-2.0-server\r\n"))))
    assert (await wire.exchange(lane.url, wire.post()))[0][9:12] == b"502"


async def test_a_second_answer_to_one_request_never_reaches_another_client(servers, shadowlane):
    stray = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray"
    lane = await shadowlane(one_version(await servers.raw(wire.answering(wire.OK + stray))))
    assert [(await wire.exchange(lane.url, wire.post()))[2] for _ in range(3)] == [b"ok"] * 3


async def test_a_turn_past_the_agents_timeout_gets_504_and_no_retry(servers, shadowlane):
    lane = await shadowlane(one_version(await servers.raw(Puppet()), timeout="50ms"))
    line, headers, _ = await wire.exchange(lane.url, wire.post())
    assert (line[9:12], dict(headers)[b"x-should-retry"]) == (b"504", b"false")
    assert (await lane.rows("turns", 1))[0]["failure"] == "timeout"


async def test_an_answer_that_is_held_past_the_timeout_is_no_success(servers, shadowlane, monkeypatch):
    minting = wire.answering(b'HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\n{"id":"r1"}')
    lane = await shadowlane(one_version(await servers.raw(minting), "openai-responses", timeout="100ms"))
    monkeypatch.setattr(Router, "add_aliases", lambda *_: asyncio.Event().wait())
    await wire.exchange(lane.url, wire.post(b"/v1/responses"))
    [turn] = await lane.rows("turns", 1)
    assert (turn["status"], turn["failure"]) == (504, "timeout")


async def test_the_gateway_closes_an_idle_connection_before_any_common_server_would(puppet, http):
    asking = asyncio.ensure_future(http.post(puppet.lane.url + CHAT))
    agent, closed = await puppet.connections.get()
    agent.write(wire.OK)
    await (await asking).read()
    await closed.wait()
    assert upstream.IDLE_SECONDS < 1


async def test_a_connection_that_the_upstream_closed_while_idle_is_not_reused(servers, shadowlane):
    closed = asyncio.Queue()

    async def once(reader, writer):
        await wire.read_message(reader)
        writer.write(wire.OK)
        writer.write_eof()
        closed.put_nowait(await reader.read())

    lane = await shadowlane(one_version(await servers.raw(once)))
    for _ in range(3):
        assert (await wire.exchange(lane.url, wire.post()))[2] == b"ok"
        assert await closed.get() == b""


async def test_three_hundred_turns_can_be_open_at_once(servers, shadowlane):
    everyone = asyncio.Barrier(300)

    async def wait_for_all(request):
        await everyone.wait()
        return web.json_response({})

    lane = await shadowlane(one_version((await servers.http(wait_for_all)).url))
    answers = await asyncio.gather(*(lane.turn() for _ in range(300)))
    assert {answer["status"] for answer in answers} == {200}


def test_a_stream_may_be_silent_for_an_hour(tmp_path):
    """On a loop whose clock the test can move, so that every timer of every library falls due."""

    class Loop(asyncio.SelectorEventLoop):
        ahead = 0

        def time(self):
            return super().time() + self.ahead

    async def scenario():
        puppet = Puppet()
        async with AsyncExitStack() as stack:
            lane = Lane(
                tmp_path, one_version(await Servers(stack, None).raw(puppet)), None, own_process=False
            )
            stack.push_async_callback((await lane.start()).stop)
            reader, writer = await stack.enter_async_context(wire.connection(lane.url))
            writer.write(wire.post())
            agent, _ = await puppet.connections.get()
            for piece in (
                wire.STREAM,
                wire.chunk(b"data: 1\n\n"),
                wire.chunk(b"data: 2\n\n") + wire.chunk(b""),
            ):
                asyncio.get_running_loop().ahead += 4000
                await asyncio.sleep(0.01)
                agent.write(piece)
                await reader.readuntil(piece[-4:])
            return await lane.rows("turns", 1)

    with asyncio.Runner(loop_factory=Loop) as runner:
        assert runner.run(scenario())[0]["failure"] is None


async def test_a_20_mb_body_passes_in_each_direction(servers, shadowlane):
    async def echo(request):
        return web.Response(body=agent.seen[0].body)

    agent = await servers.http(echo)
    lane = await shadowlane(one_version(agent.url, "openai-chat"))
    body = json.dumps({"messages": [{"content": "x" * 20 * 2**20}], "user": "u1"}).encode()
    assert (await wire.exchange(lane.url, wire.post(CHAT.encode(), body)))[2] == body
    assert (await lane.rows("turns", 1))[0]["user"] == "u1"


async def test_a_slow_reader_holds_the_upstream_back(puppet):
    event, total = wire.chunk(b"data: " + b"x" * 2**20 + b"\n\n"), 120
    async with wire.connection(puppet.lane.url) as (reader, writer):
        writer.write(wire.post(CHAT.encode()))
        agent, _ = await puppet.connections.get()
        agent.write(wire.STREAM)
        written = 0

        async def produce():
            nonlocal written
            for written in range(1, total + 1):  # noqa: B007
                agent.write(event)
                await agent.drain()
            agent.write(wire.chunk(b"data: [DONE]\n\n") + wire.chunk(b""))

        producing = asyncio.create_task(produce())
        for _ in range(5000):  # everything shares this loop, so all that can move has moved by then
            await asyncio.sleep(0)
        assert 0 < written < 40  # what the kernel's socket buffers hold
        received = bytearray()
        while not received.endswith(b"\r\n0\r\n\r\n"):
            received += await reader.read(2**22)
        await producing
    assert received.count(b"x") >= total * 2**20


async def test_requests_past_the_limits_are_refused_without_being_read(servers, shadowlane):
    agent = await servers.agent("v1")
    lane = await shadowlane(one_version(agent.url) | {"limits": {"body": "1KB", "headers": "2KB"}})
    start = b"POST /turn HTTP/1.1\r\nHost: shop\r\n"
    cases = {
        start + b"Content-Length: 999999999\r\n\r\n": b"413",
        start + b"Content-Length: 1025\r\nExpect: 100-continue\r\n\r\n": b"413",
        start + b"Transfer-Encoding: chunked\r\n\r\n" + wire.chunk(b"x" * 1025): b"413",
        start + b"X-Long: " + b"x" * 3000: b"431",
        start + b"".join(b"X-%d: %b\r\n" % (n, b"x" * 500) for n in range(5)) + b"\r\n": b"431",
        start + b"A: 1\r\n" * 300: b"431",
        b"GET /" + b"x" * 3000: b"431",
        start + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n": b"400",
        b"CONNECT shop:443 HTTP/1.1\r\nHost: shop\r\n\r\n": b"400",
    }
    for request, status in cases.items():
        line, _, body = await wire.exchange(lane.url, request)
        assert (line[9:12], "error" in json.loads(body)) == (status, True), request[:80]
    assert agent.seen == []
    assert (await wire.exchange(lane.url, wire.post(body=b"x" * 1024)))[0] == b"HTTP/1.1 200 OK"


async def test_sigterm_lets_a_running_stream_finish(servers, shadowlane, http):
    puppet = Puppet()
    config = one_version(await servers.raw(puppet), "openai-chat") | {"limits": {"shutdown": "60s"}}
    puppet.lane = lane = await shadowlane(config, own_process=True)
    answer, agent, _ = await open_stream(puppet, http)
    lane.process.terminate()
    await until(lambda: "stopping" in lane.log)
    agent.write(wire.chunk(b"data: [DONE]\n\n") + wire.chunk(b""))
    assert await answer.read() == b"data: [DONE]\n\n"
    assert await lane.process.wait() == 0
    assert lane.select("SELECT failure FROM turns") == [{"failure": None}]


@pytest.mark.parametrize("text", [b"short", b"long" * 1000], ids=["at its end", "on its way"])
async def test_a_turn_is_recorded_even_if_reading_its_answer_fails(puppet, http, monkeypatch, caplog, text):
    def faulty(*_):
        raise KeyError("a fault in the reader")

    monkeypatch.setattr(AnswerReader, "feed", faulty)
    answer, agent, _ = await open_stream(puppet, http)
    agent.write(wire.chunk(b"data: %b\n\n" % text))
    if text == b"short":
        await answer.content.readany()
        agent.write(wire.chunk(b""))
    await until(lambda: "a fault in the reader" in caplog.text)
    await puppet.lane.stop()
    assert puppet.lane.select("SELECT failure, input_tokens FROM turns") == [
        {"failure": "abandoned", "input_tokens": None}
    ]
