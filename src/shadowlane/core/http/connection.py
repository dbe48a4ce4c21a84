"""One upstream HTTP/1.1 connection. It hands an answer on as it arrives, without waking a task for each piece."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol, cast

import httptools

from shadowlane.core.http.message import Headers, Origin, Request, head_bytes
from shadowlane.core.pacing import Rounds

_MAX_HEAD_BYTES = 2**20
Check = Callable[[], object]
_Waiter = asyncio.Future[Awaitable[None] | None]


class UpstreamError(Exception):
    pass


class Unreachable(UpstreamError):
    """Nothing was sent."""


class Broken(UpstreamError):
    """The request may have been read."""


class Receiver(Protocol):
    """What it raises ends the exchange, and comes out of `carry`."""

    def head(self, status: int, headers: Headers) -> object:
        """A piece follows, empty if none has come yet."""

    def piece(self, data: bytes, last: bool) -> Awaitable[None] | None:
        """Return something to wait for, and no more comes until that is done."""


class Connection(asyncio.Protocol):
    """Is used for one `carry`, or is given back with `release`."""

    transport: asyncio.Transport

    def __init__(self, origin: Origin, keep: Callable[["Connection"], None], rounds: Rounds) -> None:
        self.origin = origin
        self.idle_since = 0.0
        self.reason = ""
        self._keep = keep
        self._rounds = rounds
        self._loop = asyncio.get_running_loop()
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)
        self._receiver: Receiver | None = None
        self._waiter: _Waiter | None = None
        self._writable: asyncio.Future[None] | None = None
        self._method = ""
        self._status = self._head_size = 0
        self._headers = Headers()
        self._told_head = self._framed = self._complete = self._reusable = self._paused = False
        self._error: str | None = None

    async def carry(self, request: Request, receiver: Receiver, last_check: Check | None = None) -> None:
        """Returns at the end of the answer. Without `last_check`, nothing else runs before the request is written.

        With it, the request is written in the next pass, in a row with others, which wakes their server only once.
        `last_check` is called just before that, and may raise.
        """
        try:
            self._waiter = self._loop.create_future()
            if last_check:
                self._loop.call_soon(
                    self._send, self._waiter, self._head_of(request), request, receiver, last_check
                )
            else:
                self._send(self._waiter, self._head_of(request), request, receiver, None)
            while (pending := await self._waiter) is not None:
                await pending
                if self._paused and not self.transport.is_closing():
                    self._paused = False
                    self.transport.resume_reading()
                self._waiter = self._loop.create_future()
                self._deliver()
        finally:
            self._receiver = self._waiter = None
            self.release()

    async def write(self, data: bytes) -> None:
        """Raw bytes, after a 101."""
        if not self.transport.is_closing():
            self.transport.write(data)
            if self._writable:
                await self._writable

    def release(self) -> None:
        if self._reusable and not (self._pieces or self._paused or self.transport.get_write_buffer_size()):
            self._keep(self)
        else:
            self.transport.abort()

    def _head_of(self, request: Request) -> bytes:
        method, headers, size = request.method, request.headers, len(request.body)
        if "content-length" in headers:
            if headers["content-length"] != str(size):
                headers = request.with_headers({"Content-Length": str(size)}).headers
            length = ""
        else:
            length = f"\r\nContent-Length: {size}" if size or method in ("POST", "PUT", "PATCH") else ""
        host = "" if "host" in headers else f"\r\nHost: {self.origin.authority}"
        return head_bytes(f"{method} {self.origin.target(request.target)} HTTP/1.1{host}{length}", headers)

    def _send(
        self, waiter: _Waiter, head: bytes, request: Request, receiver: Receiver, last_check: Check | None
    ) -> None:
        if waiter.done():  # cancelled, so the connection may be another's by now
            return
        try:
            if last_check:
                last_check()
            if self.transport.is_closing():
                raise Unreachable("the connection closed before the request was sent")
            self._receiver, self._method = receiver, request.method
            self._status = self._head_size = 0
            self._told_head = self._complete = self._reusable = False
            self.transport.writelines((head, request.body))
        except Exception as error:
            waiter.set_exception(error)

    def _tell_head(self) -> None:
        headers, self._headers, self._told_head = self._headers, Headers(), True
        if self._receiver is not None and self._waiter and not self._waiter.done():
            try:
                self._receiver.head(self._status, headers)
            except Exception as error:
                self._waiter.set_exception(error)

    def _deliver(self) -> None:
        waiter, receiver, pieces, pending = self._waiter, self._receiver, self._pieces, None
        if waiter is None or receiver is None or waiter.done():
            if pieces and not self.transport.is_closing():
                self._paused = True
                self.transport.pause_reading()
            return
        if pieces:
            data = b"".join(pieces)
            pieces.clear()
            try:
                pending = receiver.piece(data, self._complete)
            except Exception as error:
                waiter.set_exception(error)
                return
        if pending is not None or self._complete:
            waiter.set_result(pending)
        elif self._error:
            waiter.set_exception(Broken(self._error))

    def _fail(self, reason: str) -> None:
        self._error = self._error or reason
        self._reusable = False
        self.transport.abort()

    def _end(self) -> None:
        self._complete = True
        self._pieces.append(b"")

    # Callbacks of asyncio

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if self.origin.tls:
            # While paused, TLS reads ahead, and drops what it holds if it gets as far as the socket's end.
            self.transport.set_read_buffer_limits(high=1, low=0)  # type: ignore[attr-defined]

    def data_received(self, data: bytes) -> None:
        if self._status == 101:
            self._pieces.append(data)
        else:
            try:
                self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                self.on_body(data[upgrade.args[0] :])
            except httptools.HttpParserError:
                self._fail("the answer is not valid HTTP")
        if not self._status:
            self._head_size += len(data)
            if self._head_size > _MAX_HEAD_BYTES:
                self._fail("the head of the answer is over 1 MB")
        elif not self._told_head:
            self._tell_head()
        if self._complete:
            self._rounds.join(self._deliver)
        else:
            self._deliver()

    def connection_lost(self, error: Exception | None) -> None:
        if self._status and not (self._framed or self._complete or error or self._error):
            self._end()  # such a body ends where the connection does
        self._error = self._error or "the connection closed before the answer was complete"
        self._reusable = False
        self.resume_writing()
        self._deliver()

    def pause_writing(self) -> None:
        self._writable = self._loop.create_future()

    def resume_writing(self) -> None:
        if self._writable and not self._writable.done():
            self._writable.set_result(None)

    # Callbacks of the parser

    def on_message_begin(self) -> None:
        if self._complete or not self._method:
            raise Broken("an answer that nobody asked for")
        self.reason = ""

    def on_status(self, reason: bytes) -> None:
        self.reason += reason.decode("utf-8", "surrogateescape")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:  # later ones are trailers
            self._headers.add(name.decode(), value.decode("utf-8", "surrogateescape"))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200 and status != 101:
            self._headers.clear()
            return
        self._status = status
        self._framed = "content-length" in self._headers or "transfer-encoding" in self._headers
        self._pieces.append(b"")
        if self._method == "HEAD" and status != 101:
            self._complete = True
            raise Broken("the parser would wait for a body, or take the next bytes for one")

    def on_message_complete(self) -> None:
        if self._status > 101:
            self._end()
            # Uvicorn closes the connection after a crash without saying so, which would fail the next request.
            self._reusable = self._parser.should_keep_alive() and self._status != 500
