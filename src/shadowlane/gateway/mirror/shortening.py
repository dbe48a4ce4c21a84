"""Shortens a document before it is redacted. Values go whole, since half of a secret would not be recognised."""

from itertools import islice

from shadowlane.core import documents
from shadowlane.core.documents import Json
from shadowlane.core.redaction import MAX_ITEMS

_ALWAYS_KEPT = 100
_MAX_FIELDS = 1000
# With this much room a longer text stays, and the redaction cuts it where that is safe.
_ROOM_FOR_TEXT = 1000


def shortened(value: Json, room: int) -> Json:
    """To about `room` characters."""
    if isinstance(value, list):
        return _latest(value, room)
    if isinstance(value, dict):
        return _shared_out(value, room)
    if not isinstance(value, str) or len(value) <= max(room, _ALWAYS_KEPT):
        return value
    if value.lstrip()[:1] in ("{", "[") and isinstance(inner := documents.parse(value), dict | list):
        return documents.dump(shortened(inner, room)).decode()
    return value if room >= _ROOM_FOR_TEXT else "[cut]"


def _latest(items: list[Json], room: int) -> list[Json]:
    """A history ends with what matters."""
    kept: list[Json] = []
    most = len(items) if len(items) <= MAX_ITEMS else MAX_ITEMS - 1  # the note of the cut is an item too
    while len(kept) < most and (room > 0 or not kept):
        kept.append(shortened(items[-1 - len(kept)], room))
        room -= _size(kept[-1], room)
    cut = [f"[{len(items) - len(kept)} earlier items cut]"] if len(kept) < len(items) else []
    return cut + kept[::-1]


def _shared_out(fields: dict[str, Json], room: int) -> dict[str, Json]:
    """Short fields stay whole, and the long ones share what is left."""
    if len(fields) > _MAX_FIELDS:
        fields = dict(islice(fields.items(), _MAX_FIELDS)) | {"[cut]": "[cut]"}
    sizes, kept = {key: _size(value, room) for key, value in fields.items()}, dict[str, Json]()
    if sum(sizes.values()) <= room:
        return fields
    for key in sorted(fields, key=sizes.__getitem__):
        kept[key] = shortened(fields[key], room // (len(fields) - len(kept)))
        room -= len(key) + _size(kept[key], room)
    return {key: kept[key] for key in fields}


def _size(value: Json, enough: int) -> int:
    """About its length as JSON. Counting stops past `enough`, or each level would measure megabytes anew."""
    size, pending = 0, [value]
    while pending:
        node = pending.pop()
        if isinstance(node, str):
            size += len(node) + 2
        elif isinstance(node, dict | list):
            size += len(node) + 1
            if size <= enough:
                pending += (*node, *node.values()) if isinstance(node, dict) else node
        else:
            size += len(str(node))
        if size > enough:
            break
    return size
