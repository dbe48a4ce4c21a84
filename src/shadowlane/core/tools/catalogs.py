"""What each MCP server offers, kept so that the simulator can introduce itself as that server."""

import asyncio
import logging
from functools import lru_cache
from typing import Any

from shadowlane.core import documents
from shadowlane.core.config.tools import ToolServer
from shadowlane.core.errors import StoreUnavailable
from shadowlane.core.http.connection import UpstreamError
from shadowlane.core.http.upstream import Upstreams
from shadowlane.core.memory import Remembered
from shadowlane.core.records import Catalog
from shadowlane.core.tools.mcp import LISTS, Message, introduction
from shadowlane.core.tools.mcp_client import mcp_session

log = logging.getLogger(__name__)
_LISTING_SECONDS = 10
_parsed = lru_cache(maxsize=64)(documents.parse)


class Catalogs:
    def __init__(self, stored: Remembered[Catalog], upstreams: Upstreams) -> None:
        self._stored = stored
        self._upstreams = upstreams

    async def known(self, agent: str, server: str) -> dict[str, Any]:
        """Callers must not change it in place."""
        try:
            stored = await self._stored.get((agent, server))
        except StoreUnavailable:
            return {}
        return _parsed(stored.listing) if stored else {}

    async def get(self, agent: str, server: str, spec: ToolServer) -> dict[str, Any]:
        listing = await self.known(agent, server)
        return listing if "tools" in listing else await self.refresh(agent, server, spec)

    async def refresh(self, agent: str, server: str, spec: ToolServer) -> dict[str, Any]:
        """Ask the server. If it won't say, what live runs were told still stands."""
        try:
            async with (
                asyncio.timeout(_LISTING_SECONDS),
                mcp_session(self._upstreams, spec.url, spec.headers) as session,
            ):
                await self._update(agent, server, await session.listing())
        except (UpstreamError, TimeoutError) as error:
            log.warning("can't list the tools of %s/%s: %s", agent, server, str(error) or "timed out")
        return await self.known(agent, server)

    async def overhear(self, agent: str, server: str, message: Message, result: dict[str, Any]) -> None:
        """Learn from an answer on its way to a live run."""
        changes = introduction(result) if message.method in ("initialize", "server/discover") else {}
        if (key := LISTS.get(message.method or "")) and isinstance(items := result.get(key), list):
            if message.params.get("cursor") or result.get("nextCursor"):  # a page adds to what is known
                known = (await self.known(agent, server)).get(key, [])
                items = list({str(documents.first(item, "name")): item for item in known + items}.values())
            changes[key] = items
        if changes:
            await self._update(agent, server, changes)

    async def _update(self, agent: str, server: str, changes: dict[str, Any]) -> None:
        before = await self.known(agent, server)
        if before | changes != before:
            await self._stored.put(
                (agent, server), Catalog(agent, server, documents.dump(before | changes).decode())
            )
