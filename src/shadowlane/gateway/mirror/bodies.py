"""The redacted content that is stored with a pair or a transcript.

Each part is redacted by itself, so that a long request can't use up the room of the answers, and so that a
user's redaction rules apply to their data and never to the keys that hold it together.
"""

import json
import math
from contextlib import suppress
from urllib.parse import parse_qsl

from shadowlane.core import documents
from shadowlane.core.config.agents import Redaction
from shadowlane.core.documents import Json
from shadowlane.core.http.message import Request, media_type
from shadowlane.core.pacing import Steps, at_once
from shadowlane.core.redaction import MAX_ITEMS, MAX_TEXT, Redactor, Unredactable, redactor_of
from shadowlane.core.tools.calls import Entry
from shadowlane.gateway.mirror.effects import Difference
from shadowlane.gateway.mirror.shortening import shortened

CLIENT = "client"
"""The server of the tools that the client runs."""
# Characters for each part. Live turns wait while it is redacted.
ROOM, _LEAST_ROOM = 6000, 300
_DECODER = json.JSONDecoder()
Sides = dict[str, tuple[str | None, list[Entry]]]
"""For `live` and `shadow`, what the run said and its calls."""


def described(differences: list[Difference], rules: Redaction) -> list[dict[str, Json]]:
    """The first few, or none if a redaction fails. The pair's counts still hold them all."""
    redactor, room = redactor_of(rules), _share_of_room(len(differences))
    try:
        return [
            {
                "kind": found.kind,
                "server": found.server,
                "tool": _redacted(found.tool, redactor),
                "fields": _redacted(found.fields, redactor),
                "live": found.live and _redacted(found.live.arguments, redactor, room),
                "shadow": found.shadow and _redacted(found.shadow.arguments, redactor, room),
            }
            for found in differences[:MAX_ITEMS]
        ]
    except Unredactable:
        return []


def bodies(request: Request, sides: Sides, rules: Redaction, room: int = ROOM) -> Json:
    """`room` is for each part. None if a redaction fails."""
    return at_once(redacting(request, sides, redactor_of(rules), room))


def redacting(request: Request, sides: Sides, redactor: Redactor, room: int) -> Steps[Json]:
    size = math.inf if "content-encoding" in request.headers else len(request.body)
    try:
        kept = {"request": _redacted(_asked(request), redactor, room, size)}
        for side, (text, entries) in sides.items():
            yield
            kept[side] = {
                "text": text and _text(text, redactor, room),
                "calls": entries
                and [
                    _call(entry, redactor, _share_of_room(len(entries), room))
                    for entry in entries[:MAX_ITEMS]
                ],
                "calls_cut": len(entries[MAX_ITEMS:]),
            }
    except Unredactable:
        return None
    return kept


def outline(entry: Entry) -> dict[str, Json]:
    """A call without its result, and not yet redacted."""
    call = entry.call
    return {
        "server": call.server,
        "tool": call.tool,
        "write": call.is_write,
        "arguments": call.arguments,
        "source": "client" if call.server == CLIENT and entry.result is None else entry.source,
        "failed": entry.failed,
        "rule": entry.rule,
    }


def _call(entry: Entry, redactor: Redactor, room: int) -> Json:
    result = entry.result
    return outline(entry) | {
        "tool": _redacted(entry.call.tool, redactor),
        "arguments": _redacted(entry.call.arguments, redactor, room),
        "status": result and result.status,
        "result": result and _redacted(_content(result.body), redactor, room, len(result.body)),
    }


def _asked(request: Request) -> Json:
    """Only forms of body in which the redaction can find fields and words."""
    if (document := request.document) is not None:
        return document
    kind = media_type(request.headers)
    if "content-encoding" not in request.headers:
        if kind == "application/x-www-form-urlencoded":
            return dict(parse_qsl(request.body.decode("utf-8", "replace")))
        if kind in ("", "text/plain"):
            return _content(request.body)
    return f"[{len(request.body)} bytes of {kind or 'data'}]"


def _text(text: str, redactor: Redactor, room: int) -> Json:
    """Where a profile names no text, it is a stream's events end to end. Fields are only found in each alone."""
    if text[0] != "{":
        return _redacted(text, redactor, room, len(text))
    return "\n".join(_redacted(piece, redactor, room) for piece in _pieces(text))


def _pieces(text: str) -> list[str]:
    pieces, start = [], 0
    with suppress(ValueError, RecursionError):
        while text.startswith("{", start):
            end = _DECODER.raw_decode(text, start)[1]
            pieces.append(text[start:end])
            start = end
    return [*pieces, text[start:]][-MAX_ITEMS:] if text[start:] else pieces[-MAX_ITEMS:]


def _content(body: bytes) -> Json:
    document = documents.parse(body)
    return body.decode("utf-8", "replace") if document is None else document


def _share_of_room(parts: int, room: int = ROOM) -> int:
    return max(room // max(parts, 1), _LEAST_ROOM)


def _redacted(value: Json, redactor: Redactor, room: int = ROOM, sent_size: float = math.inf) -> Json:
    if sent_size > room:
        try:
            value = shortened(value, room, sent_size)
        except RecursionError:
            raise Unredactable from None
    return redactor.document(value, room if room > ROOM else MAX_TEXT)
