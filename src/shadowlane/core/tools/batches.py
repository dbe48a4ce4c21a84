"""JSON-RPC batches, which MCP's revision 2025-03-26 allows. Each message is handled as a request of its own."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from shadowlane.core import documents
from shadowlane.core.http.events import EventReader
from shadowlane.core.http.message import Headers
from shadowlane.core.http.reply import Reply, json_response
from shadowlane.core.tools.mcp import outcome_in
from shadowlane.core.tools.requests import Batch, ToolRequest

Handler = Callable[[ToolRequest, Reply], Awaitable[web.StreamResponse]]


async def respond(
    asked: ToolRequest | Batch, incoming: web.BaseRequest, handle: Handler
) -> web.StreamResponse:
    if isinstance(asked, ToolRequest):
        return await handle(asked, Reply(incoming))
    answers = []
    for member in asked:
        assert member.mcp
        held = _Held(incoming)
        response = await handle(member, held)
        if isinstance(response, web.Response):
            held.start(response.status, "", Headers(response.headers))
            held.send(response.body if isinstance(response.body, bytes) else b"", last=True)
        if held.given_status in (401, 404) and member is asked[0]:
            # The client must log in or open a new session, and learns that from the status.
            return web.Response(status=held.given_status, headers=held.challenge)
        if member.mcp.expects_answer:
            failure = f"The tool server gave status {held.given_status} and no answer."
            answers.append(member.mcp.answer(held.outcome) if held.outcome else member.mcp.failure(failure))
    return json_response(answers) if answers else web.Response(status=202)


class _Held(Reply):
    """Keeps the answer in place of sending it."""

    outcome: dict[str, documents.Json] | None = None

    def start(self, status: int, reason: str, headers: Headers) -> None:
        self.given_status = status
        self.challenge = [("WWW-Authenticate", value) for value in headers.getall("www-authenticate", ())]
        self._reader = EventReader(headers)

    def send(self, data: bytes, last: bool) -> bool:
        self.outcome = self.outcome or outcome_in(self._reader.feed(data, last))
        return True

    def break_off(self) -> None:
        pass
