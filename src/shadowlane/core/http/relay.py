"""Carries one request upstream and its answer back, piece by piece."""

import asyncio
from collections.abc import Awaitable, Generator
from typing import Any, Protocol

from aiohttp import web
from msgspec import Struct
from multidict import istr

from shadowlane.core.http.connection import Check, Connection, Unreachable, UpstreamError
from shadowlane.core.http.message import Headers, Origin, Request, drop_hop_by_hop
from shadowlane.core.http.reply import Refusal, Reply

_TUNNEL_BUFFER_PIECES = 16
_FOR, _PROTO, _HOST = (istr(f"X-Forwarded-{part}") for part in ("For", "Proto", "Host"))


class Tap(Protocol):
    """Sees the answer just before the client does."""

    def head(self, status: int, headers: Headers) -> Awaitable[None] | None: ...

    def piece(self, data: bytes, last: bool) -> Awaitable[None] | None:
        """Return something to wait for if the client must not see this piece yet."""


def add_forwarded_headers(request: Request, incoming: web.BaseRequest, host: str) -> None:
    headers, peer = request.headers, incoming.protocol.peername
    client = peer[0] if peer else "unknown"
    if _FOR in headers:
        client = ", ".join([*headers.popall(_FOR), client])
    headers.add(_FOR, client)
    headers.setdefault(_PROTO, "http")
    if host:
        headers.setdefault(_HOST, host)


async def relay(
    connection: Connection,
    request: Request,
    reply: Reply,
    prefix: str,
    tap: Tap | None = None,
    last_check: Check | None = None,
) -> None:
    """`prefix` is the path at which this listener shows the upstream."""
    if _asks_for_websocket(reply.incoming):
        request = request.with_headers({"Connection": "Upgrade", "Upgrade": "websocket"})
    copier = _Copier(connection, reply, prefix, tap)
    try:
        await connection.carry(request, copier, last_check)
    finally:
        if copier.pump:
            copier.pump.cancel()
        for unstarted in copier.pending:
            if asyncio.iscoroutine(unstarted):
                unstarted.close()


class _Copier(Struct):
    """Awaiting it sends what it had to hold back, and waits until the client reads again."""

    connection: Connection
    reply: Reply
    prefix: str
    tap: Tap | None
    pending: tuple[Awaitable[None], ...] = ()
    held: tuple[bytes, bool] | None = None
    pump: "asyncio.Task[None] | None" = None

    def head(self, status: int, headers: Headers) -> None:
        if status != 101:
            drop_hop_by_hop(headers)
        if "location" in headers:
            point_redirect_here(headers, self.connection.origin, self.prefix)
        if self.tap is not None and (pending := self.tap.head(status, headers)):
            self.pending = (pending,)
        self.reply.start(status, self.connection.reason, headers)
        if status == 101:
            self.tap, self.pump = None, _pump_frames(self.reply, self.connection)

    def piece(self, data: bytes, last: bool) -> Awaitable[None] | None:
        if self.tap is not None and (pending := self.tap.piece(data, last)):
            self.pending += (pending,)
        if self.pending:
            self.held = data, last
            return self
        return None if self.reply.send(data, last) else self

    def __await__(self) -> Generator[Any, None, None]:
        return self._catch_up().__await__()

    async def _catch_up(self) -> None:
        for pending in self.pending:
            await pending
        held, self.held, self.pending = self.held, None, ()
        if held:
            await self.reply.send_and_wait(*held)
        else:
            await self.reply.incoming.writer.drain()


def point_redirect_here(headers: Headers, upstream: Origin, prefix: str) -> None:
    if "location" in headers and (rest := upstream.relative(headers["location"])) is not None:
        headers["Location"] = prefix + rest or "/"  # or the client's next request would go around us


def upstream_failure(error: UpstreamError | TimeoutError, reply: Reply, what: str) -> Refusal | None:
    """The answer for a failed relay; None where one had begun, which is broken off instead."""
    if reply.started:
        reply.break_off()
        return None
    if isinstance(error, Unreachable):
        return Refusal(502, "unreachable", f"The {what} can't be reached. It has not seen this request.")
    if isinstance(error, TimeoutError):
        return Refusal(
            504, "timeout", f"The {what} took too long. It may have acted on this request.", retry=False
        )
    return Refusal(
        502, "broken", f"The {what} failed: {error}. It may have acted on this request.", retry=False
    )


def _asks_for_websocket(incoming: web.BaseRequest) -> bool:
    headers = incoming.headers
    return (
        "upgrade" in headers
        and headers["upgrade"].lower() == "websocket"
        and "upgrade" in headers.get("connection", "").lower()
    )


class _ClientBytes:
    """Takes the place of aiohttp's WebSocket parser, so that frames pass as they are."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._pieces: asyncio.Queue[bytes] = asyncio.Queue()

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self._pieces.put_nowait(data)
        if self._pieces.qsize() > _TUNNEL_BUFFER_PIECES:
            self._transport.pause_reading()
        return False, b""

    def feed_eof(self) -> None:
        pass

    async def pump(self, connection: Connection) -> None:
        while True:
            await connection.write(await self._pieces.get())
            if self._pieces.empty() and not self._transport.is_closing():
                self._transport.resume_reading()


def _pump_frames(reply: Reply, connection: Connection) -> "asyncio.Task[None] | None":
    protocol = reply.incoming.protocol
    if protocol.transport is None:
        return None
    from_client = _ClientBytes(protocol.transport)
    protocol.set_parser(from_client)  # type: ignore[arg-type]
    return asyncio.create_task(from_client.pump(connection), name="websocket to upstream")
