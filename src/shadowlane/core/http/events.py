"""Reads a body piece by piece as events: those of a server-sent stream, or the whole body as one."""

import re
from collections.abc import Sequence

from msgspec import Struct

from shadowlane.core.http.encodings import MAX_DECODED_BYTES, Undecodable, decoder
from shadowlane.core.http.message import Headers, media_type

_BOM = b"\xef\xbb\xbf"
_LINE_FEED, _RETURN = b"\n\r"
Searches = Sequence[re.Pattern[bytes]]


class Event(Struct, gc=False):
    name: str | None
    data: bytes
    is_wanted: bool = True


class EventReader:
    """Works on bytes, so a character split across pieces is never seen in halves."""

    def __init__(self, headers: Headers, wanted: Searches | None = None, gives_all: bool = False) -> None:
        """Stream events in which `wanted` finds nothing are passed over, or with `gives_all` only marked."""
        self.is_stream = media_type(headers) == "text/event-stream"
        self._decode = decoder(headers["content-encoding"]) if "content-encoding" in headers else None
        self._wanted, self._gives_all = wanted, gives_all
        self._pending = bytearray()
        self.unreadable = self._after_return = False

    def feed(self, piece: bytes, last: bool) -> list[Event]:
        if self.unreadable:
            return []
        try:
            if self._decode and piece:
                piece = self._decode(piece)
            if len(self._pending) + len(piece) > MAX_DECODED_BYTES:
                raise Undecodable("too large")
        except Undecodable:
            self.unreadable = True
            self._pending.clear()
            return []
        if not self.is_stream:
            if last:
                return [Event(None, bytes(self._pending + piece) if self._pending else piece)]
            self._pending += piece
            return []
        if _RETURN in piece or self._after_return:
            piece = self._with_line_feeds(piece)
        if self._pending or piece[-2:] != b"\n\n":
            piece = self._whole_events(piece, last)
        if self._wanted is None:
            return _events(piece, is_wanted=True)
        if not finds(self._wanted, piece):
            return _events(piece, is_wanted=False) if self._gives_all else []
        events, done = [], 0
        for start, end in _spans_with(self._wanted, piece):
            if self._gives_all:
                events += _events(piece[done:start], is_wanted=False)
            events += _events(piece[start:end], is_wanted=True)
            done = end
        if self._gives_all:
            events += _events(piece[done:], is_wanted=False)
        return events

    def _with_line_feeds(self, piece: bytes) -> bytes:
        if not piece:
            return piece
        rest_of_line_end = self._after_return and piece[0] == _LINE_FEED
        self._after_return = piece[-1] == _RETURN
        return piece[rest_of_line_end:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _whole_events(self, piece: bytes, last: bool) -> bytes:
        pending = self._pending
        searched = max(len(pending) - 1, 0)
        pending += piece
        end = len(pending) if last else pending.rfind(b"\n\n", searched)
        if end < 0:
            return b""
        complete = bytes(pending[:end])
        del pending[: end + 2]
        return complete


def finds(wanted: Searches, text: bytes) -> bool:
    for search in wanted:  # noqa: SIM110 (a generator costs more than the searches)
        if search.search(text):
            return True
    return False


def _spans_with(wanted: Searches, text: bytes) -> list[tuple[int, int]]:
    text, spans = text + b"\n\n", set()
    for search in wanted:
        end = 0
        while end < len(text) - 2 and (found := search.search(text, end)):
            end = text.index(b"\n\n", found.start())
            spans.add((text.rfind(b"\n\n", 0, found.start()) + 1, end))
            end += 1
    return sorted(spans)


def _events(text: bytes, is_wanted: bool) -> list[Event]:
    events = []
    for block in text.split(b"\n\n"):
        name, data = None, []
        for line in block.removeprefix(_BOM).split(b"\n"):
            field, _, value = line.partition(b":")
            if field == b"data":
                data.append(value.removeprefix(b" "))
            elif field == b"event":
                name = value.strip().decode("utf-8", "replace")
        if name or data:
            events.append(Event(name, b"\n".join(data), is_wanted))
    return events
