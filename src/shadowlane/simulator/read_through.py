"""The only way from the simulator to a real tool: a declared read that has opted in."""

import asyncio
import re

from shadowlane.core import documents
from shadowlane.core.http.connection import UpstreamError
from shadowlane.core.http.encodings import Undecodable, decode_whole
from shadowlane.core.http.message import Headers, Request, origin
from shadowlane.core.http.upstream import Upstreams
from shadowlane.core.tools import mcp
from shadowlane.core.tools.calls import UNDECLARED, ToolCall, ToolResult, kept_result
from shadowlane.core.tools.http_calls import may_leave_its_root, parse_http_call
from shadowlane.core.tools.mcp_client import mcp_session
from shadowlane.core.tools.requests import ToolRequest
from shadowlane.simulator.results import Unsimulable

_SECONDS = 30
# Any other header could change what the request means to the server.
_KEPT_HEADERS = re.compile(r"accept(-language)?|authorization|x-api-key|mcp-param-.+")
_ABOUT_THE_BODY = ("content-encoding", "content-type")
# These say something about the simulator's request, and nothing about the world.
_NO_ANSWER = (401, 403, 408, 429)


def opted_in(asked: ToolRequest, call: ToolCall) -> bool:
    return asked.server.tools.get(call.tool, UNDECLARED).read_through and not call.is_write


async def read_through(upstreams: Upstreams, asked: ToolRequest, call: ToolCall) -> tuple[ToolResult, bool]:
    """The real result, and whether it is a failure."""
    if not opted_in(asked, call) or call.ambiguity:
        raise Unsimulable(
            f"this call may not reach the real tool: {call.ambiguity or 'it is not a plain read'}"
        )
    given = {name.lower(): value for name, value in asked.request.headers.items()}
    headers = {name: value for name, value in given.items() if _KEPT_HEADERS.fullmatch(name)}
    try:
        async with asyncio.timeout(_SECONDS):
            if asked.mcp:
                result, failed = await _over_mcp(upstreams, asked, call, headers | asked.server.headers)
            else:
                headers |= {name: given[name] for name in _ABOUT_THE_BODY if name in given}
                result, failed = await _over_http(upstreams, asked, call, headers | asked.server.headers)
    except (UpstreamError, TimeoutError, Undecodable):
        raise Unsimulable("the real tool did not answer the read") from None
    if result is None:
        raise Unsimulable("the real tool's answer is over 1 MB")
    return result, failed


async def _over_http(
    upstreams: Upstreams, asked: ToolRequest, call: ToolCall, headers: dict[str, str]
) -> tuple[ToolResult | None, bool]:
    request = Request(asked.request.method, asked.request.target, Headers(headers), asked.request.body)
    # What leaves is judged once more, since a live id that a client chose may have been put into its path.
    if may_leave_its_root(request.path) or not opted_in(
        asked, parse_http_call(call.server, asked.server, request)
    ):
        raise Unsimulable("with its live ids, this call is not a plain read")
    place = origin(asked.server.url)
    answer = await upstreams.fetch(place, request)
    if answer.status in _NO_ANSWER or answer.status >= 500:
        raise Unsimulable(f"the real tool answered the read with status {answer.status}")
    body = decode_whole(answer.headers.get("content-encoding"), answer.body)
    location = place.relative(answer.headers["location"]) if "location" in answer.headers else None
    return kept_result(answer.status, answer.headers, body, location), answer.status >= 400


async def _over_mcp(
    upstreams: Upstreams, asked: ToolRequest, call: ToolCall, headers: dict[str, str]
) -> tuple[ToolResult | None, bool]:
    assert asked.mcp and asked.mcp.method
    method = asked.mcp.method
    params = {"name": call.tool, "arguments": call.arguments} if method == "tools/call" else call.arguments
    async with mcp_session(upstreams, asked.server.url, headers) as session:
        outcome = await session.request(method, params)
    if mcp.asks_for_input(outcome):
        raise Unsimulable("the real tool asked for more input")
    return kept_result(200, Headers(), documents.dump(outcome), None), mcp.is_failure(outcome)
