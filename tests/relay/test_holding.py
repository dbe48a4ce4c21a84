"""What happens between a piece's arrival and the relay's next step."""

import asyncio
import json
import socket
import ssl

import pytest
import trustme

from shadowlane.core.config.root import Limits
from shadowlane.core.http import upstream
from shadowlane.core.http.listener import Listener, read_request, url_of
from shadowlane.core.http.message import Headers, Request, origin
from shadowlane.core.http.relay import relay, upstream_failure
from shadowlane.core.http.reply import Reply
from tests.support import wire
from tests.support.setups import one_version


async def settle(rounds=50):
    """Everything shares this loop, so all that can move has moved by then."""
    for _ in range(rounds):
        await asyncio.sleep(0)


class Holder:
    """Takes no second piece until `released` is done."""

    def __init__(self):
        self.body, self.has_head = b"", asyncio.Event()
        self.released = asyncio.get_running_loop().create_future()

    def head(self, status, headers):
        self.has_head.set()

    def piece(self, data, last):
        self.body += data
        return None if self.released.done() else self.released


@pytest.mark.parametrize("length", [b"", b"Content-Length: 3\r\n"])
async def test_an_https_agent_that_closes_while_a_piece_is_held_loses_nothing(servers, monkeypatch, length):
    authority, serving = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(trusting := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    monkeypatch.setattr(upstream, "_tls_context", lambda: trusting)
    holder = Holder()

    async def agent(reader, writer):
        await wire.read_message(reader)
        writer.write(b"HTTP/1.1 200 OK\r\n%bConnection: close\r\n\r\n" % length)
        await holder.has_head.wait()
        for piece in b"a", b"b", b"c":
            writer.write(piece)
            await settle()
        writer.transport.abort()
        await settle()
        holder.released.set_result(None)

    connection = await upstream.Upstreams().connect(origin(await servers.raw(agent, serving)))
    await connection.carry(Request("GET", "/", Headers()), holder)
    assert holder.body == b"abc"


async def test_a_timeout_just_after_the_last_piece_leaves_the_clients_connection_open(servers):
    agent, pool, late = origin(await servers.raw(wire.answering(wire.OK))), upstream.Upstreams(), []

    class Expiring:
        def __init__(self, limit):
            self.limit = limit

        def head(self, status, headers):
            pass

        def piece(self, data, last):
            self.limit.reschedule(0)

    async def handle(incoming):
        request, reply = await read_request(incoming, Limits()), Reply(incoming)
        try:
            async with asyncio.timeout(None) as limit:
                await relay(await pool.connect(agent), request, reply, "", Expiring(limit))
        except TimeoutError as error:
            late.append(upstream_failure(error, reply, "agent"))
        return reply

    listener, bound = Listener(handle, Limits()), socket.create_server(("127.0.0.1", 0))
    await listener.open(bound)
    try:
        async with wire.connection(url_of(bound)) as (reader, writer):
            for _ in range(2):
                writer.write(wire.post())
                assert (await wire.read_message(reader))[2] == b"ok"
    finally:
        await listener.close(0)
        pool.close()
    assert late == [None, None]


async def test_answers_with_links_do_not_pile_up_for_a_client_that_is_not_reading(servers, shadowlane):
    card, asked, total = json.dumps({"name": "x" * 1_000_000}).encode(), [], 30
    answer = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(card), card)
    lane = await shadowlane(one_version(await servers.raw(wire.answering(answer, asked)), "a2a"))
    async with wire.connection(lane.url) as (reader, writer):
        writer.write(b"GET /.well-known/agent-card.json HTTP/1.1\r\nHost: shop\r\n\r\n" * total)
        await settle(3000)
        assert 0 < len(asked) < total  # what the kernel's socket buffers hold
        for _ in range(total):
            assert (await wire.read_message(reader))[2] == card
