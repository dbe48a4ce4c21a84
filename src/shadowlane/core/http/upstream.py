"""The one upstream client: pooled HTTP/1.1 connections on httptools.

It adds nothing but Host and Content-Length, keeps no cookies, follows no redirect, decodes nothing and
never sends a request twice.
"""

import asyncio
import ssl
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from shadowlane.core.deadlines import Deadlines
from shadowlane.core.http.connection import Broken, Check, Connection, Unreachable
from shadowlane.core.http.encodings import MAX_DECODED_BYTES
from shadowlane.core.http.message import Headers, Origin, Request
from shadowlane.core.pacing import Rounds

CONNECT_SECONDS = 10.0
# Below any common server's keep-alive time, so that it never closes a connection as we reuse it.
IDLE_SECONDS = 0.75


class Answer(NamedTuple):
    status: int
    headers: Headers
    body: bytes


class _Collector:
    def __init__(self, limit: int) -> None:
        self._limit, self._body = limit, bytearray()

    def head(self, status: int, headers: Headers) -> None:
        self._head = status, headers

    def piece(self, data: bytes, last: bool) -> None:
        self._body += data
        if len(self._body) > self._limit:
            raise Broken(f"the answer is over {self._limit >> 20} MB")

    def answer(self) -> Answer:
        return Answer(*self._head, bytes(self._body))


async def whole_answer(
    connection: Connection, request: Request, limit: int = MAX_DECODED_BYTES, last_check: Check | None = None
) -> Answer:
    collector = _Collector(limit)
    await connection.carry(request, collector, last_check)
    return collector.answer()


@cache
def _tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()


class Upstreams:
    """A pool with no cap on connections. Live and shadow traffic each have their own."""

    def __init__(self) -> None:
        self._idle: defaultdict[Origin, list[Connection]] = defaultdict(list)
        self._loop = asyncio.get_running_loop()
        self._rounds = Rounds()
        self.deadlines = Deadlines()
        self._sweep_timer: asyncio.TimerHandle | None = None

    async def connect(self, origin: Origin) -> Connection:
        idle = self._idle[origin]
        while idle:
            connection = idle.pop()
            if (
                self._loop.time() - connection.idle_since < IDLE_SECONDS
                and not connection.transport.is_closing()
            ):
                return connection
            connection.transport.close()
        try:
            with self.deadlines.after(CONNECT_SECONDS):
                _, connection = await self._loop.create_connection(
                    lambda: Connection(origin, self._keep, self._rounds),
                    origin.host,
                    origin.port,
                    ssl=_tls_context() if origin.tls else None,
                )
        except OSError as error:
            raise Unreachable(f"no connection to {origin.authority}: {str(error) or 'timed out'}") from None
        return connection

    async def fetch(self, origin: Origin, request: Request) -> Answer:
        return await whole_answer(await self.connect(origin), request)

    def _keep(self, connection: Connection) -> None:
        connection.idle_since = self._loop.time()
        self._idle[connection.origin].append(connection)
        if self._sweep_timer is None:
            self._sweep_timer = self._loop.call_later(IDLE_SECONDS, self._sweep)

    def close(self) -> None:
        self._close_idle(before=float("inf"))

    def _sweep(self) -> None:
        self._close_idle(before=self._loop.time() - IDLE_SECONDS)
        self._sweep_timer = (
            self._loop.call_later(IDLE_SECONDS, self._sweep) if any(self._idle.values()) else None
        )

    def _close_idle(self, before: float) -> None:
        for idle in self._idle.values():
            expired = [connection for connection in idle if connection.idle_since <= before]
            del idle[: len(expired)]
            for connection in expired:
                connection.transport.close()
