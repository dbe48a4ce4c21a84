"""W3C trace context, which ties a tool call to the run that made it.

Context travels on to the LLM provider, so it holds only an opaque token.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from multidict import istr

from shadowlane.core.http.message import Headers
from shadowlane.core.ids import random_hex

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?"
)
_PARENT, _STATE = istr("traceparent"), istr("tracestate")
_VENDOR = "shadowlane="
_MAX_MEMBERS = 32
# Shadow contexts can be told at sight, so they are still refused after their run has closed.
_SHADOW_MARK = "5ad01a4e5ad0"


class Context(NamedTuple):
    trace_id: str | None
    token: str | None

    @property
    def is_shadow(self) -> bool:
        return (self.trace_id or "").startswith(_SHADOW_MARK) or (self.token or "").startswith(_SHADOW_MARK)


NONE = Context(None, None)


class Parent(NamedTuple):
    trace_id: str
    span_id: str
    flags: str


def parent_in(carrier: Mapping[str, object]) -> Parent | None:
    parent = carrier.get("traceparent")
    match = _TRACEPARENT.fullmatch(parent) if isinstance(parent, str) else None
    return Parent(*match.groups()) if match else None


def read(carrier: Mapping[str, object]) -> Context:
    """From headers, or from an MCP request's `_meta`."""
    if "traceparent" not in carrier and "tracestate" not in carrier:
        return NONE
    parent = parent_in(carrier)
    tokens = [member.removeprefix(_VENDOR) for member in _tracestate(carrier) if member.startswith(_VENDOR)]
    return Context(parent.trace_id if parent else None, tokens[0] if tokens else None)


def begin_live(headers: Headers, trace_id: str | None) -> tuple[str, str]:
    """Continue the caller's trace, or begin one. Returns the trace id and the run's token."""
    if trace_id is None:
        return _begin(headers, "")
    token = random_hex(24)
    others = [member for member in _tracestate(headers) if not member.startswith(_VENDOR)]
    headers[_STATE] = ",".join([_VENDOR + token, *others[: _MAX_MEMBERS - 1]])
    return trace_id, token


def begin_shadow(headers: Headers) -> tuple[str, str]:
    return _begin(headers, _SHADOW_MARK)


def _begin(headers: Headers, mark: str) -> tuple[str, str]:
    digits = random_hex(24 + 16 + 32 - len(mark))
    token, trace_id = mark + digits[:24], mark + digits[40:]
    headers[_PARENT] = f"00-{trace_id}-{digits[24:40]}-01"
    headers[_STATE] = _VENDOR + token
    return trace_id, token


def _tracestate(carrier: Mapping[str, object]) -> list[str]:
    if "tracestate" not in carrier:
        return []
    values = carrier.getall("tracestate") if hasattr(carrier, "getall") else [carrier["tracestate"]]
    return [member.strip() for value in values for member in str(value).split(",") if member.strip()]
