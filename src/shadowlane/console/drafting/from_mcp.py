"""Drafts tools from a running MCP server. It lists them, and calls none."""

import asyncio
from typing import Any

from shadowlane.console.commands.client import Failed
from shadowlane.console.drafting.draft import Drafted, action_in, idempotency_key
from shadowlane.core import documents
from shadowlane.core.http.connection import UpstreamError
from shadowlane.core.http.upstream import Upstreams
from shadowlane.core.tools.mcp_client import mcp_session

_SECONDS = 30


async def mcp_tools(url: str, headers: dict[str, str]) -> dict[str, Drafted]:
    upstreams = Upstreams()
    try:
        async with asyncio.timeout(_SECONDS), mcp_session(upstreams, url, headers) as session:
            listing = await session.listing()
    except (UpstreamError, TimeoutError) as error:
        raise Failed(
            f"can't list the tools at {url}: {str(error) or 'timed out'}. Give the server's streamable HTTP "
            "endpoint, with --header if it needs credentials; for an OpenAPI document, give a saved file"
        ) from None
    finally:
        upstreams.close()
    named = (tool for tool in listing.get("tools", ()) if isinstance(documents.first(tool, "name"), str))
    return {tool["name"]: _drafted(tool) for tool in named}


def _drafted(tool: dict[str, Any]) -> Drafted:
    read_only = documents.first(tool, "annotations.readOnlyHint")
    doubt = None
    if read_only is not True:
        doubt = None if read_only is False else "the server does not say whether it only reads"
    elif documents.first(tool, "annotations.destructiveHint") is True:
        doubt = "the server calls it both read-only and destructive"
    elif verb := action_in(tool["name"]):
        doubt = f"the server calls it read-only, but its name says `{verb}`"
    else:
        return Drafted({}, is_read=True)
    arguments = documents.first(tool, "inputSchema.properties")
    return Drafted(idempotency_key(arguments if isinstance(arguments, dict) else ()), False, doubt)
