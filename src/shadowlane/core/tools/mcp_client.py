"""Shadowlane's own requests to an MCP server: listing what it offers, and reads that opt in."""

import base64
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from shadowlane.core.http.connection import Broken, UpstreamError
from shadowlane.core.http.events import EventReader
from shadowlane.core.http.message import Headers, Request, json_request, origin
from shadowlane.core.http.upstream import Answer, Upstreams
from shadowlane.core.tools.mcp import (
    HANDSHAKE_REVISIONS,
    LISTS,
    META,
    STATELESS_REVISION,
    introduction,
    outcome_in,
)

_CLIENT = {"name": "shadowlane", "version": "1"}
_MAX_PAGES = 100


class McpSession:
    def __init__(self, upstreams: Upstreams, url: str, headers: dict[str, str]) -> None:
        self.server: dict[str, Any] = {}
        """The server's answer to the opening request."""
        self._upstreams = upstreams
        self._origin = origin(url)
        self._headers = headers | {"accept": "application/json, text/event-stream"}
        self._stateless = False
        self._requests = 0

    async def open(self) -> None:
        opening = {"protocolVersion": HANDSHAKE_REVISIONS[-1], "capabilities": {}, "clientInfo": _CLIENT}
        answer = await self._post({"id": 0, "method": "initialize", "params": opening})
        if result := _outcome(answer).get("result"):
            self._headers["mcp-protocol-version"] = str(result.get("protocolVersion"))
            if session := answer.headers.get("mcp-session-id"):
                self._headers["mcp-session-id"] = session
            await self._post({"method": "notifications/initialized"})
        else:
            self._stateless = True
            self._headers["mcp-protocol-version"] = STATELESS_REVISION
            result = _outcome(await self._send("server/discover", {})).get("result")
        if not result:
            raise Broken(f"it answered neither initialize (status {answer.status}) nor server/discover")
        self.server = result

    async def close(self) -> None:
        if "mcp-session-id" in self._headers:
            with suppress(UpstreamError):
                await self._upstreams.fetch(self._origin, Request("DELETE", "", Headers(self._headers)))

    async def request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """A `result` or an `error`."""
        answer = await self._send(method, params)
        if not (outcome := _outcome(answer)):
            raise Broken(f"it answered {method} with status {answer.status} and no JSON-RPC result")
        return outcome

    async def _send(self, method: str, params: dict[str, Any]) -> Answer:
        headers = {}
        if self._stateless:
            meta = {"protocolVersion": STATELESS_REVISION, "clientInfo": _CLIENT, "clientCapabilities": {}}
            params = params | {"_meta": {META + key: value for key, value in meta.items()}}
            name = params.get("name") or params.get("uri")
            headers = {"mcp-method": method} | ({"mcp-name": _as_header(str(name))} if name else {})
        self._requests += 1
        return await self._post({"id": self._requests, "method": method, "params": params}, headers)

    async def listing(self) -> dict[str, Any]:
        """What a client learns from this server before its first call."""
        found = introduction(self.server)
        for method, key in LISTS.items():
            if method.partition("/")[0] in (self.server.get("capabilities") or {}):
                found[key] = await self._all_pages(method, key)
        return found

    async def _all_pages(self, method: str, key: str) -> list[Any]:
        items: list[Any] = []
        params: dict[str, Any] = {}
        for _ in range(_MAX_PAGES):
            page = (await self.request(method, params)).get("result", {})
            if isinstance(page.get(key), list):
                items += page[key]
            elif key == "tools":  # servers often announce the other lists and don't serve them
                raise Broken("it refused tools/list")
            if not page.get("nextCursor"):
                return items
            params = {"cursor": page["nextCursor"]}
        raise Broken(f"its {method} has over {_MAX_PAGES} pages")

    async def _post(self, message: dict[str, Any], headers: dict[str, str] | None = None) -> Answer:
        request = json_request("", {"jsonrpc": "2.0"} | message, self._headers | (headers or {}))
        return await self._upstreams.fetch(self._origin, request)


def _as_header(value: str) -> str:
    if re.fullmatch(r"(?!=\?)[!-~]+", value):
        return value
    return f"=?base64?{base64.b64encode(value.encode('utf-8', 'replace')).decode()}?="


def _outcome(answer: Answer) -> dict[str, Any]:
    events = EventReader(answer.headers).feed(answer.body, last=True)
    return (outcome_in(events) or {}) if answer.status < 300 else {}


@asynccontextmanager
async def mcp_session(upstreams: Upstreams, url: str, headers: dict[str, str]) -> AsyncIterator[McpSession]:
    session = McpSession(upstreams, url, headers)
    await session.open()
    try:
        yield session
    finally:
        await session.close()
