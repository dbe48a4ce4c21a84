"""Shortens a document before it is redacted. Values go whole, since half of a secret would not be recognised."""

from itertools import islice

from shadowlane.core import documents
from shadowlane.core.documents import Json
from shadowlane.core.redaction import MAX_ITEMS

_ALWAYS_KEPT = 100
_MAX_FIELDS = 1000
# With this much room a longer text stays, and the redaction cuts it where that is safe.
_ROOM_FOR_TEXT = 1000
_NESTED = (dict, list)


def shortened(value: Json, room: int) -> Json:
    """To about `room` characters."""
    return _shortened(value, room)[0]


def _shortened(value: Json, room: int) -> tuple[Json, int]:
    """With its size, so that no level has to measure it again."""
    if isinstance(value, list):
        return _latest(value, room)
    if isinstance(value, dict):
        return _shared_out(value, room)
    if isinstance(value, str) and len(value) > max(room, _ALWAYS_KEPT):
        if value.lstrip()[:1] in ("{", "[") and isinstance(inner := documents.parse(value), dict | list):
            value = documents.dump(shortened(inner, room)).decode()
        elif room < _ROOM_FOR_TEXT:
            value = "[cut]"
    return value, _size(value, room)


def _latest(items: list[Json], room: int) -> tuple[list[Json], int]:
    """A history ends with what matters."""
    kept: list[Json] = []
    used = 0
    most = len(items) if len(items) <= MAX_ITEMS else MAX_ITEMS - 1  # the note of the cut is an item too
    while len(kept) < most and (used < room or not kept):
        item, size = _shortened(items[-1 - len(kept)], room - used)
        kept.append(item)
        used += size
    if len(kept) < len(items):
        kept.append(f"[{len(items) - len(kept)} earlier items cut]")
        used += _size(kept[-1], room)
    return kept[::-1], used + len(kept) + 1


def _shared_out(fields: dict[str, Json], room: int) -> tuple[dict[str, Json], int]:
    """Short fields stay whole, and the long ones share what is left."""
    if len(fields) > _MAX_FIELDS:
        fields = dict(islice(fields.items(), _MAX_FIELDS)) | {"[cut]": "[cut]"}
    sizes = {key: _size(value, room) for key, value in fields.items()}
    if sum(sizes.values()) > room:
        fields = fields.copy()
        for done, key in enumerate(sorted(fields, key=sizes.__getitem__)):
            fields[key], sizes[key] = _shortened(fields[key], room // (len(fields) - done))
            room -= len(key) + sizes[key]
    return fields, sum(sizes.values()) + sum(map(len, fields)) + 3 * len(fields) + 1


def _size(value: Json, enough: int) -> int:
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
