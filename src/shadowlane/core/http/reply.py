"""Answers to a client: those relayed from upstream, and those that Shadowlane gives itself."""

import socket
import struct

from aiohttp import HttpVersion11, web
from aiohttp.helpers import rfc822_formatted_time

from shadowlane.core import documents
from shadowlane.core.http.message import Headers, head_bytes


class Refusal(Exception):
    """An error answer, in the shape that LLM clients show to their users."""

    def __init__(self, status: int, code: str, message: str, *, retry: bool | None = None) -> None:
        """`retry=False` tells the OpenAI and Anthropic SDKs not to resend, which they otherwise do on 5xx."""
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = {} if retry is None else {"x-should-retry": str(retry).lower()}

    def response(self) -> web.Response:
        error = {"message": str(self), "type": "shadowlane_error", "code": self.code}
        response = json_response({"error": error}, self.status)
        response.headers.update(self.headers)
        if self.status in (413, 431):
            response.force_close()
        return response


def json_response(document: documents.Json, status: int = 200) -> web.Response:
    return web.Response(status=status, body=documents.dump(document), content_type="application/json")


class Reply(web.StreamResponse):
    """Writes straight to the client's socket. aiohttp's own writer would invent headers and re-encode others."""

    keep_alive = False  # in the base class it can't be set

    def __init__(self, incoming: web.BaseRequest) -> None:
        # Nothing that the base class sets up is used.
        self.incoming = incoming
        self.keep_alive = incoming.keep_alive
        self.started = self._ended = self._in_chunks = False
        self._protocol = incoming.protocol
        self._transport = self._protocol.transport
        self._unsent = b""

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        del self.incoming  # aiohttp holds an answer until the connection's next one has ended

    def start(self, status: int, reason: str, headers: Headers) -> None:
        """The head leaves with the first `send`, so that a small answer takes one packet."""
        modern = self.incoming.version >= HttpVersion11
        if (
            "content-length" not in headers
            and status not in (101, 204, 304)
            and self.incoming.method != "HEAD"
        ):
            self._in_chunks = modern
            self.keep_alive &= modern
            if modern:
                headers["Transfer-Encoding"] = "chunked"
        if status == 101:
            self.keep_alive = False
        elif not (self.keep_alive and modern):
            headers["Connection"] = "keep-alive" if self.keep_alive else "close"
        if "date" not in headers:
            headers["Date"] = rfc822_formatted_time()
        self._unsent = head_bytes(f"HTTP/1.1 {status} {reason}", headers)

    def send(self, data: bytes, last: bool) -> bool:
        """False while the client is not reading. Raises ConnectionError once it has left."""
        transport = self._transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError("the client has left")
        if self._in_chunks:
            if data:
                data = b"%x\r\n%b\r\n" % (len(data), data)
            if last:
                data += b"0\r\n\r\n"
        if not self.started:
            data, self._unsent, self.started = self._unsent + data, b"", True
        transport.write(data)
        self._ended = last
        # An empty buffer is the common case, and quicker to tell.
        return not (transport.get_write_buffer_size() and self._protocol.writing_paused)

    async def send_and_wait(self, data: bytes, last: bool) -> None:
        """Returns once the client is reading."""
        if not self.send(data, last):
            await self.incoming.writer.drain()

    def break_off(self) -> None:
        """End the answer in a way that no client can take for a clean end."""
        if self._ended:
            return  # the client has all of it, and may have sent its next request on this connection
        self.keep_alive = False
        transport = self.incoming.transport
        if transport and not transport.is_closing() and self.incoming.version < HttpVersion11:
            # Without chunks, a plain close is how an answer ends; only a reset says otherwise.
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
            transport.abort()
