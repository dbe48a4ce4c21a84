"""Shortens a document before it is redacted. Values go whole, since half of a secret would not be recognised."""

import math
from itertools import islice

from msgspec import Struct

from shadowlane.core import documents
from shadowlane.core.documents import Json
from shadowlane.core.redaction import MAX_ITEMS, MAX_TEXTS_AROUND

_ALWAYS_KEPT = 100
_MAX_FIELDS = 1000
# With this much room a longer text stays, and the redaction cuts it where that is safe.
_ROOM_FOR_TEXT = 1000
_NESTED = (dict, list)
# Writing a value out measures it many times quicker than counting does, but can't stop early.
# So only a modest document is written out, and only until that has added up to a few times its size.
_MODEST_SIZE, _WRITINGS = 64 * 2**10, 3


def shortened(value: Json, room: int, sent_size: float = math.inf) -> Json:
    """To about `room` characters. `sent_size` is the length of the text that it was read from."""
    return _Shortening(_WRITINGS * sent_size if sent_size <= _MODEST_SIZE else 0).value(value, room)[0]


class _Shortening(Struct, gc=False):
    _left_to_write: float
    _texts_around: int = 0

    def value(self, value: Json, room: int) -> tuple[Json, int]:
        """With its size, so that no level has to measure it again."""
        if isinstance(value, list):
            return self._latest(value, room)
        if isinstance(value, dict):
            return self._shared_out(value, room)
        if isinstance(value, str) and len(value) > max(room, _ALWAYS_KEPT):
            if (inner := documents.held_in(value)) is not None:
                value = self._as_text(inner, room)
            elif room < _ROOM_FOR_TEXT:
                value = "[cut]"
        return value, _counted(value, room)

    def _as_text(self, inner: Json, room: int) -> str:
        if self._texts_around == MAX_TEXTS_AROUND:
            return "[cut]"
        self._texts_around += 1
        inner = self.value(inner, room)[0]
        self._texts_around -= 1
        return documents.dump(inner).decode()

    def _latest(self, items: list[Json], room: int) -> tuple[list[Json], int]:
        """A history ends with what matters."""
        kept: list[Json] = []
        used = 0
        most = len(items) if len(items) <= MAX_ITEMS else MAX_ITEMS - 1  # the note of the cut is an item too
        for item in islice(reversed(items), most):
            # Counting each item first would take seconds for lists within lists.
            if self._left_to_write <= 0 or (size := self._size(item, room)) > room - used:
                item, size = self.value(item, room - used)
            kept.append(item)
            if (used := used + size) >= room:
                break
        if len(kept) < len(items):
            kept.append(f"[{len(items) - len(kept)} earlier items cut]")
            used += _counted(kept[-1], room)
        return kept[::-1], used + len(kept) + 1

    def _shared_out(self, fields: dict[str, Json], room: int) -> tuple[dict[str, Json], int]:
        """Short fields stay whole, and the long ones share what is left."""
        if len(fields) > _MAX_FIELDS:
            fields = dict(islice(fields.items(), _MAX_FIELDS)) | {"[cut]": "[cut]"}
        sizes = {key: self._size(value, room) for key, value in fields.items()}
        if sum(sizes.values()) > room:
            fields = fields.copy()
            for done, key in enumerate(sorted(fields, key=sizes.__getitem__)):
                if sizes[key] > (share := room // (len(fields) - done)):
                    fields[key], sizes[key] = self.value(fields[key], share)
                room -= len(key) + sizes[key]
        return fields, sum(sizes.values()) + sum(map(len, fields)) + 3 * len(fields) + 1

    def _size(self, value: Json, enough: int) -> int:
        if self._left_to_write <= 0 or not isinstance(value, _NESTED):
            return _counted(value, enough)
        size = len(documents.written(value).decode())
        self._left_to_write -= size
        return size


def _counted(value: Json, enough: int) -> int:
    """About its length as JSON. Counting stops past `enough`, or each level would measure megabytes anew."""
    size, pending = 0, [value]
    while pending:
        node = pending.pop()
        if isinstance(node, str):
            size += len(node) + 2
        elif isinstance(node, _NESTED):
            size += len(node) + 1
            if size <= enough:
                pending += node
                if isinstance(node, dict):
                    pending += node.values()
        else:
            size += len(str(node))
        if size > enough:
            break
    return size
