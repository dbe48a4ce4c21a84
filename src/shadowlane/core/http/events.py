"""Reads a body piece by piece as events: those of a server-sent stream, or the whole body as one."""

from collections.abc import Iterator

from msgspec import Struct

from shadowlane.core.automata import Words
from shadowlane.core.http.encodings import MAX_DECODED_BYTES, Undecodable, decoder
from shadowlane.core.http.message import Headers, media_type

_BOM = b"\xef\xbb\xbf"
_PART_BYTES = 4096
_LINE_FEED, _RETURN = b"\n\r"


class Event(Struct, gc=False):
    name: str | None
    data: bytes
    is_wanted: bool = True


class EventReader:
    """Works on bytes, so a character split across pieces is never seen in halves."""

    def __init__(self, headers: Headers, wanted: Words | None = None, gives_all: bool = False) -> None:
        """Stream events that hold none of `wanted` are passed over, or with `gives_all` only marked."""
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
        if len(piece) <= _PART_BYTES:
            return self._events_in(piece)
        return [event for part in _parts(piece) for event in self._events_in(part)]

    def _events_in(self, piece: bytes) -> list[Event]:
        wanted = self._wanted
        has_wanted = wanted is None or wanted.any_in(piece)
        if not (has_wanted or self._gives_all):
            return []
        events = []
        for block in filter(None, piece.split(b"\n\n")):
            is_wanted = has_wanted and (wanted is None or wanted.any_in(block))
            if (is_wanted or self._gives_all) and (event := _event(block, is_wanted)):
                events.append(event)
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


def _parts(piece: bytes) -> Iterator[bytes]:
    """Of whole events. One wanted word then has only those of its own part searched one by one."""
    start = 0
    while (end := piece.find(b"\n\n", start + _PART_BYTES)) >= 0:
        yield piece[start:end]
        start = end + 2
    yield piece[start:]


def _event(block: bytes, is_wanted: bool) -> Event | None:
    name, data = None, []
    for line in block.removeprefix(_BOM).split(b"\n"):
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip().decode("utf-8", "replace")
    return Event(name, b"\n".join(data), is_wanted) if name or data else None
