"""A client and a server that cost little, for requests and answers of any shape."""

import asyncio
import json
from contextlib import asynccontextmanager
from typing import NamedTuple

import httptools

from bench.relay import load


class Client(load.Client):
    async def send(self, method, path, body=b"", **headers):
        """The answer's body. Any status but 200 raises."""
        head = {
            "host": "127.0.0.1",
            "content_type": "application/json",
            "content_length": len(body),
        } | headers
        lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in head.items())
        self.done, self.pieces = asyncio.get_running_loop().create_future(), []
        self.transport.write(f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body)
        try:
            await self.done
        except RuntimeError:
            raise RuntimeError(f"{method} {path}: {b''.join(self.pieces)[:300]}") from None
        return b"".join(self.pieces)

    def on_body(self, piece):
        self.pieces.append(piece)


class Request(NamedTuple):
    path: str
    headers: dict[str, str]
    body: bytes


def encoded(document):
    return json.dumps(document).encode()


def json_answer(body):
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (
        len(body),
        body,
    )


def stream_answer(events):
    """Each event is a chunk, and all are sent at once."""
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(event), event) for event in (*events, b""))
    return (
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks
    )


class _Server(asyncio.Protocol):
    def __init__(self, answer):
        self._answer, self._parser = answer, httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_url(self, url):
        self._path, self._headers, self._pieces = url.decode(), {}, []

    def on_header(self, name, value):
        self._headers[name.decode().lower()] = value.decode()

    def on_body(self, piece):
        self._pieces.append(piece)

    def on_message_complete(self):
        self._task = asyncio.create_task(
            self._reply(Request(self._path, self._headers, b"".join(self._pieces)))
        )

    async def _reply(self, request):
        try:
            self._transport.write(await self._answer(request))
        except Exception:
            self._transport.close()
            raise


@asynccontextmanager
async def serving(answer):
    """The URL of a server in this process. `answer` turns a Request into the bytes to send."""
    server = await asyncio.get_running_loop().create_server(lambda: _Server(answer), "127.0.0.1", 0)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
