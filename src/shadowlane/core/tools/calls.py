"""A tool call, its result, and their entry on a run's tape."""

import copy
import re
from typing import Any, Literal

from msgspec import Struct

from shadowlane.core import documents
from shadowlane.core.config.base import CREDENTIAL_NAME
from shadowlane.core.config.tools import Tool
from shadowlane.core.http.message import Headers
from shadowlane.core.tools.spelling import canonical

MAX_RESULT_BYTES = 2**20
UNDECLARED = Tool()
_NOT_REPLAYED = re.compile(
    r"content-(type|length|encoding|md5|digest)|transfer-encoding|connection|keep-alive|location|date|server"
    r"|alt-svc|.*(session|trace).*",
    re.IGNORECASE,
)
_SCALAR = re.compile(r"-?\d{1,100}(\.\d{1,100})?([eE][+-]?\d{1,2})?|(?i:true|false)", re.ASCII)

Source = Literal[
    "real",  # the real tool answered a live run
    "replayed",
    "approximate",  # replayed, though the two runs' writes may have changed the answer
    "simulated",
    "read_through",
    "missed",
    "blocked",  # by a safety rule
    "refused",  # by a freeze, or because a shadow called the live listener
]


class ToolCall(Struct, frozen=True):
    server: str
    tool: str
    is_write: bool
    arguments: dict[str, Any]
    compared: str
    """The arguments that matter, spelled in one way. Equal calls of a tool have equal text."""
    idempotency_key: str | None = None
    from_text: tuple[str, ...] = ()
    """Arguments from a path, query or form, where numbers arrive as text."""
    ambiguity: str | None = None
    """Why the real tool might read other arguments than these."""
    could_be: tuple[str, ...] = ()
    """Other tools that the real server might take it for."""

    def equals(self, other: "ToolCall") -> bool:
        return (self.tool, self.compared, self.server) == (other.tool, other.compared, other.server)

    def repeats(self, other: "ToolCall") -> bool:
        return (
            self.idempotency_key is not None
            and self.idempotency_key == other.idempotency_key
            and self.equals(other)
        )


class ToolResult(Struct, frozen=True):
    """For MCP, `body` is the JSON-RPC answer."""

    status: int
    content_type: str | None
    body: bytes
    location: str | None = None
    """Below the tool server's URL."""
    headers: tuple[tuple[str, str], ...] = ()
    """Those that an agent may act on, like ETag and Link."""


class Entry(Struct, frozen=True):
    call: ToolCall
    source: Source
    result: ToolResult | None = None
    """None when it was not kept: the run is not mirrored, or the result was too large or never came."""
    failed: bool = False
    rule: str | None = None
    critical: bool = False
    twin: int | None = None
    """For a shadow's call, the place on the live tape of the call that it equals."""


def kept_result(status: int, headers: Headers, body: bytes, location: str | None) -> ToolResult | None:
    """An HTTP answer as a tape holds it; None if it is too large for one."""
    if len(body) > MAX_RESULT_BYTES:
        return None
    kept = tuple(
        (name, value)
        for name, value in headers.items()
        if not (_NOT_REPLAYED.fullmatch(name) or CREDENTIAL_NAME.search(name))
    )
    return ToolResult(status, headers.get("content-type"), body, location, kept)


def tool_call(server: str, name: str, tool: Tool, arguments: dict[str, Any], **rest: Any) -> ToolCall:
    kept = arguments
    if tool.ignore_args or tool.idempotency_key:
        kept = copy.deepcopy(arguments)
        for path in tool.ignore_args:
            documents.remove(kept, path)
        if tool.idempotency_key and (key := kept.pop(tool.idempotency_key, None)) is not None:
            rest["idempotency_key"] = str(key)
    return ToolCall(server, name, tool.effect == "write", arguments, canonical(kept), **rest)


def typed(value: documents.Json) -> documents.Json:
    """The number or boolean that a text spells; anything else as it is."""
    if not (isinstance(value, str) and _SCALAR.fullmatch(value)):
        return value
    if value.isalpha():
        return value.lower() == "true"
    return int(value) if value.lstrip("-").isdigit() else float(value)


def same_value(left: documents.Json, right: documents.Json) -> bool:
    """A path or query has only text, so "20" there is the 20 of a body. The ids "07" and "7" still differ."""
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same_value, left, right))
    return bool(left == right if type(left) is type(right) else typed(left) == typed(right))
