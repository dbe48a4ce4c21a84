"""MCP messages over streamable HTTP, in the handshake revisions and the stateless one."""

import json
from typing import Any, NamedTuple

from shadowlane.core import documents
from shadowlane.core.config.tools import Tool, ToolServer
from shadowlane.core.http.encodings import Undecodable
from shadowlane.core.http.events import Event
from shadowlane.core.http.message import Request
from shadowlane.core.http.reply import Refusal
from shadowlane.core.tools.calls import UNDECLARED, ToolCall, tool_call
from shadowlane.core.tools.spelling import parse_strictly

HANDSHAKE_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_REVISION = "2026-07-28"
META = "io.modelcontextprotocol/"
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
_HOUSEKEEPING = {
    *LISTS,
    "initialize",
    "server/discover",
    "ping",
    "logging/setLevel",
    "subscriptions/listen",
    "resources/subscribe",
    "resources/unsubscribe",
}
_READS = {"resources/read", "prompts/get", "completion/complete", "tasks/get", "tasks/result", "tasks/list"}
_READ = Tool(effect="read")
MAX_BATCH = 100


class Message(NamedTuple):
    id: Any
    method: str | None
    """None for a client's answer to the server, and for a request without a body."""
    params: dict[str, Any]
    stateless: bool

    @property
    def expects_answer(self) -> bool:
        return self.id is not None and self.method is not None

    @property
    def meta(self) -> dict[str, Any]:
        meta = self.params.get("_meta")
        return meta if isinstance(meta, dict) else {}

    def answer(self, outcome: dict[str, Any]) -> dict[str, Any]:
        """`outcome` holds a `result` or an `error`, perhaps taped from a client of another revision."""
        if "error" in outcome:
            return {"jsonrpc": "2.0", "id": self.id, "error": outcome["error"]}
        result = outcome["result"]
        if self.stateless:
            cached = self.method in (*LISTS, "server/discover", "resources/read")
            result = (
                {"resultType": "complete"}
                | ({"ttlMs": 0, "cacheScope": "private"} if cached else {})
                | result
            )
        return {"jsonrpc": "2.0", "id": self.id, "result": result}

    def failure(self, text: str) -> dict[str, Any]:
        """As a tool's own error where it can be one, so that the model reads it and the session lives on."""
        if self.method == "tools/call":
            return self.answer({"result": {"content": [{"type": "text", "text": text}], "isError": True}})
        return self.answer({"error": {"code": -32603, "message": text}})


def split_batch(request: Request) -> list[Request] | None:
    """One request for each message of a batch; None if the body is not one."""
    if request.body.startswith(b"{") and "content-encoding" not in request.headers:
        return None  # without parsing it twice
    if not isinstance(messages := request.document, list):
        return None
    if not 0 < len(messages) <= MAX_BATCH:
        raise Refusal(400, "not_mcp", f"A batch holds 1 to {MAX_BATCH} messages.")
    return [request.with_document(message) for message in messages]


def parse_mcp(server: str, spec: ToolServer, request: Request) -> tuple[Message, ToolCall | None]:
    """The message, and the call in it. What can't be read with certainty is refused, not passed on."""
    stateless = request.headers.get("mcp-protocol-version", "") >= STATELESS_REVISION
    if not request.body:
        return Message(None, None, {}, stateless), None
    try:
        document, doubt = parse_strictly(request.plain_body())
    except Undecodable:
        document = doubt = None
    if not isinstance(document, dict):
        raise Refusal(400, "not_mcp", "The body must be a JSON-RPC message.")
    method, params = document.get("method"), document.get("params") or {}
    if not isinstance(params, dict) or not isinstance(method, str | None):
        raise Refusal(400, "not_mcp", "`method` must be text, and `params` an object.")
    if _is_unclear(request, document, params, bool(doubt)):
        raise Refusal(400, "not_mcp", "Write `method`, `params`, `name` and `arguments` once, in lower case.")
    message = Message(document.get("id"), method, params, stateless)
    if method is None or method in _HOUSEKEEPING or method.startswith("notifications/"):
        return message, None
    if method != "tools/call":
        arguments = {key: value for key, value in params.items() if key != "_meta"}
        tool = spec.tools.get(method, _READ) if method in _READS else UNDECLARED
        return message, tool_call(server, method, tool, arguments, ambiguity=doubt)
    name, arguments = params.get("name"), params.get("arguments") or {}
    if not isinstance(name, str) or not isinstance(arguments, dict):
        raise Refusal(
            400, "not_mcp", "A tools/call needs `params.name` as text and `params.arguments` as an object."
        )
    return message, tool_call(server, name, spec.tools.get(name, UNDECLARED), arguments, ambiguity=doubt)


def _is_unclear(request: Request, document: dict[str, Any], params: dict[str, Any], has_twins: bool) -> bool:
    """Whether another parser could find a different method or tool in the message."""
    keys = [*document, *params]
    if has_twins:
        envelope = json.loads(request.plain_body(), object_pairs_hook=list)
        inner = [pair for key, value in envelope if key == "params" and params for pair in value or ()]
        keys = [pair[0] for pair in (*envelope, *inner) if isinstance(pair, tuple)]
    routing = [key for key in keys if key.casefold() in ("method", "params", "name", "arguments")]
    return len(set(routing)) < len(routing) or any(key != key.casefold() for key in routing)


def outcome_in(events: list[Event]) -> dict[str, Any] | None:
    """The answer among a response's events; the others are progress and questions from the server."""
    for event in events:
        document = documents.parse(event.data)
        if isinstance(documents.first(document, "result"), dict):
            return {"result": document["result"]}
        if type(documents.first(document, "error.code")) is int:
            return {"error": document["error"]}
    return None


def asks_for_input(outcome: dict[str, Any]) -> bool:
    """In the stateless revision, the client answers the server's question by making the call again."""
    return bool(documents.first(outcome, "result.resultType") == "input_required")


def introduction(result: dict[str, Any]) -> dict[str, Any]:
    """What a server says of itself when a client opens."""
    meta = result.get("_meta") if "supportedVersions" in result else None
    found = {
        "serverInfo": meta.get(META + "serverInfo") if isinstance(meta, dict) else result.get("serverInfo"),
        "instructions": result.get("instructions"),
    }
    return {key: value for key, value in found.items() if value}


def is_failure(outcome: dict[str, Any]) -> bool:
    return "result" not in outcome or bool(outcome["result"].get("isError"))
