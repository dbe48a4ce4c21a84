"""Listening sockets, and reading a request from one within the size limits."""

import asyncio
from collections.abc import Awaitable, Callable
from socket import socket
from typing import Any

from aiohttp import HttpVersion11, web
from aiohttp.http_exceptions import HttpProcessingError, LineTooLong
from aiohttp.web_protocol import RequestHandler
from msgspec import msgpack

from shadowlane.core.config.base import Address
from shadowlane.core.config.root import Limits
from shadowlane.core.errors import StoreUnavailable
from shadowlane.core.http.message import Request, drop_hop_by_hop
from shadowlane.core.http.reply import Refusal

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
MAX_HEADERS = 256
_pack = msgpack.Encoder().encode


def _head_too_large(limit: int) -> Refusal:
    return Refusal(
        431, "head_too_large", f"The request's head is over {limit} bytes or {MAX_HEADERS} headers."
    )


def _body_too_large(limit: int) -> Refusal:
    return Refusal(413, "body_too_large", f"The request's body is over the limit of {limit} bytes.")


def url_of(bound: socket) -> str:
    return Address(*bound.getsockname()[:2]).url


class _Connection(RequestHandler):
    def close_after_next_answer(self) -> None:
        """The answer says so. A client that finds its idle connection closed may have just sent a turn on it."""
        if make := self._request_factory:
            self._request_factory = lambda message, *rest: make(message._replace(should_close=True), *rest)

    def resume_reading(self, resume_parser: bool = True) -> None:
        """Every body asks for this twice. With no pause and no request queued, there is nothing to resume."""
        if self._reading_paused or self._messages:
            super().resume_reading(resume_parser)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if isinstance(exc, Refusal):
            return exc.response()
        if isinstance(exc, StoreUnavailable):
            return Refusal(503, "store_unavailable", "Shadowlane can't reach its store.").response()
        if not isinstance(exc, HttpProcessingError):
            return super().handle_error(request, status, exc, message)
        # Not logged: the parser's message quotes the request, credentials included.
        too_large = isinstance(exc, LineTooLong) or "Too many headers" in exc.message
        refusal = (
            _head_too_large(self.max_field_size) if too_large else Refusal(400, "not_http", "Malformed HTTP.")
        )
        response = refusal.response()
        response.force_close()
        return response


class Listener:
    """Serves `handler`, which may raise Refusal. It is cancelled when its client leaves."""

    def __init__(self, handler: Handler, limits: Limits, **server_options: Any) -> None:
        self._limits = limits
        self._leaving = False
        self._server = web.Server(handler, handler_cancellation=True, **server_options)

    async def open(self, bound: socket) -> None:
        loop = asyncio.get_running_loop()

        def connection() -> _Connection:
            made = _Connection(
                self._server,
                loop=loop,
                access_log=None,  # type: ignore[arg-type]
                auto_decompress=False,
                max_line_size=self._limits.headers,
                max_field_size=self._limits.headers,
                max_headers=MAX_HEADERS,
            )
            if self._leaving:
                made.close_after_next_answer()
            return made

        self._socket = await loop.create_server(connection, sock=bound, backlog=4096)

    def give_notice(self) -> None:
        """Goes on serving, but keeps no connection, so that each client asks its load balancer anew."""
        self._leaving = True
        for connection in self._server.connections:
            assert isinstance(connection, _Connection)
            connection.close_after_next_answer()

    async def close(self, grace: float) -> None:
        self._socket.close()
        self._server.pre_shutdown()
        # aiohttp waits this long for a handler, and as long again before it cancels it.
        await self._server.shutdown(max(grace / 2, 0.01))


async def read_request(incoming: web.BaseRequest, limits: Limits) -> Request:
    """The whole request, without the headers that only concern this hop."""
    message = incoming._message  # each of its public properties costs a call
    target = message.path if message.path[:1] == "/" else incoming.rel_url.raw_path_qs
    if target[:1] != "/" or message.method == "CONNECT":
        raise Refusal(400, "bad_target", "The request target must be a path.")
    if len(target) + _size_on_the_wire(message.raw_headers) > limits.headers:
        raise _head_too_large(limits.headers)
    headers, content = message.headers.copy(), incoming.content
    drop_hop_by_hop(headers)
    headers.popall("host", None)
    waits_to_continue = headers.popall("expect", None)
    body = content.read_nowait()
    if not content.at_eof():
        body = await _rest_of_body(incoming, body, limits.body, bool(waits_to_continue))
    if len(body) > limits.body:
        raise _body_too_large(limits.body)
    return Request(message.method, target, headers, body)


def _size_on_the_wire(headers: tuple[tuple[bytes, bytes], ...]) -> int:
    """Packing them is much quicker than adding them up. It frames a header with five bytes, and HTTP with four."""
    return len(_pack(headers)) - len(headers)


async def _rest_of_body(
    incoming: web.BaseRequest, start: bytes, limit: int, waits_to_continue: bool
) -> bytes:
    if (incoming.content_length or 0) > limit:
        raise _body_too_large(limit)
    if waits_to_continue and incoming.transport and incoming.version >= HttpVersion11:
        incoming.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    pieces, size = [start], len(start)
    while size <= limit and not incoming.content.at_eof():
        pieces.append(await incoming.content.readany())
        size += len(pieces[-1])
    return b"".join(pieces)
