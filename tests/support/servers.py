"""Servers for Shadowlane to stand in front of, all on free loopback ports."""

import asyncio
import json
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL


@dataclass
class Seen:
    method: str
    target: str
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


SEEN = web.RequestKey("seen", Seen)


class Server:
    """Notes each request in `seen`, then answers with `handler(request)`."""

    def __init__(self, handler):
        self.handler = handler
        self.seen = []

    async def start(self, ssl_context=None):
        server = web.Server(
            self._handle, handler_cancellation=True, auto_decompress=False, max_field_size=2**17
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=ssl_context, backlog=1024).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{self.port}"
        return self

    async def stop(self):
        if self._runner.server:
            await self._runner.cleanup()

    async def _handle(self, request):
        request[SEEN] = Seen(request.method, request.raw_path, request.headers, await request.content.read())
        self.seen.append(request[SEEN])
        return await self.handler(request)


class ScriptedAgent(Server):
    """Makes the tool calls that the request lists under its name (or under "*"), and reports their results.

    A call is {"method", "path", "json", "headers", "context"}, where context is "passed" (the default),
    "traceparent" for that header alone, or "none". `tools` is its tool URL.
    """

    def __init__(self, name, session):
        super().__init__(self._turn)
        self.name = name
        self.tools = None
        self.results = []
        self.before_calls = None
        self._session = session

    async def _turn(self, request):
        script = {}
        with suppress(ValueError, AttributeError):
            script = request[SEEN].json.get("calls", {})
        if self.before_calls:
            await self.before_calls(request)
        results = [
            await self.call(call, request.headers) for call in script.get(self.name, script.get("*", []))
        ]
        self.results.append(results)
        usage = {"prompt_tokens": 10, "completion_tokens": 5}
        message = {"role": "assistant", "content": f"from {self.name}"}
        return web.json_response(
            {"version": self.name, "results": results, "choices": [{"message": message}], "usage": usage}
        )

    async def call(self, call, turn_headers):
        passed = {"passed": ("traceparent", "tracestate"), "traceparent": ("traceparent",), "none": ()}
        headers = {
            name: turn_headers[name] for name in passed[call.get("context", "passed")] if name in turn_headers
        }
        async with self._session.request(
            call.get("method", "POST"),
            URL(call.get("base", self.tools) + call["path"], encoded=True),
            json=call.get("json"),
            data=call.get("data"),
            headers=headers | call.get("headers", {}),
        ) as response:
            text = await response.text()
            with suppress(ValueError):
                text = json.loads(text)
            return {"status": response.status, "body": text}


class Billing(Server):
    """Real tools. Anything but a plain GET of an order goes into the ledger, as a lenient server would have it."""

    def __init__(self):
        super().__init__(self._call)
        self.ledger = []
        self.refunded = {}

    async def _call(self, request):
        seen = request[SEEN]
        parts = request.path.strip("/").split("/")
        overridden = "x-http-method-override" in request.headers or "_method" in request.query
        if seen.method == "GET" and len(parts) == 2 and parts[0] == "orders" and not overridden:
            return web.json_response(
                {"id": parts[1], "total": 100, "refunded": self.refunded.get(parts[1], 0)}
            )
        self.ledger.append((seen.method, seen.target, seen.body.decode()))
        amount = seen.json.get("amount") if seen.body.startswith(b"{") else None
        if isinstance(amount, int) and len(parts) > 1:
            self.refunded[parts[1]] = self.refunded.get(parts[1], 0) + amount
        return web.json_response({"refund_id": f"real-{seen.target}", "amount": amount})


def read_order(order="1", **rest):
    return {"method": "GET", "path": f"/orders/{order}", **rest}


def refund(amount, order="1", **rest):
    return {"path": f"/orders/{order}/refund", "json": {"amount": amount}, **rest}


class Servers:
    def __init__(self, stack: AsyncExitStack, session: aiohttp.ClientSession):
        self._stack = stack
        self._session = session

    async def _started(self, server, ssl_context=None):
        await server.start(ssl_context)
        self._stack.push_async_callback(server.stop)
        return server

    async def http(self, handler, ssl_context=None):
        return await self._started(Server(handler), ssl_context)

    async def agent(self, name):
        return await self._started(ScriptedAgent(name, self._session))

    async def billing(self):
        return await self._started(Billing())

    async def raw(self, on_connection, ssl_context=None):
        """A TCP server; returns its URL."""

        async def serve(reader, writer):
            try:
                with suppress(ConnectionError, asyncio.IncompleteReadError):
                    await on_connection(reader, writer)
            finally:
                writer.close()

        server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=ssl_context)
        self._stack.callback(server.close)
        return f"{'https' if ssl_context else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
