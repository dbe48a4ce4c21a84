"""JSON that other programs wrote: parsing it, and reaching into it by the paths of `core.paths`."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from shadowlane.core.paths import finder, keys_at, steps

Json = Any
_decode = msgspec.json.Decoder().decode
_dump = json.JSONEncoder(separators=(",", ":")).encode


def parse(data: bytes | str) -> Json:
    """The document, or None when `data` is not JSON."""
    try:
        try:
            return _decode(data)
        except ValueError:
            # Agents accept half an emoji or a NaN, so the ids beside one must still be found.
            return json.loads(data)
    except (ValueError, RecursionError):
        return None


def held_in(text: str) -> Json:
    """The document that `text` spells, as arguments often do, perhaps twice over; otherwise None."""
    is_note = text.endswith("cut]")  # most shortened lists have one, and failing to parse is slow
    return parse(text) if text.lstrip().startswith(("{", "[", '"{', '"[')) and not is_note else None


def dump(document: Json) -> bytes:
    return _dump(document).encode()


def written(document: Json) -> bytes:
    """Several times quicker than `dump`, but not for passing on: it writes null for a NaN."""
    try:
        return msgspec.json.encode(document)
    except UnicodeEncodeError:  # half an emoji, which only an escape can hold
        return dump(document)


def may_hold(document: Json, texts: Iterable[str]) -> bool:
    """False only if no string or number in `document` has any of `texts` in it."""
    try:
        whole = msgspec.json.encode(document)
        for text in texts:
            if whole.find(msgspec.json.encode(text)[1:-1]) >= 0:
                return True
    except UnicodeEncodeError:
        return True
    return False


def find(document: Json, path: str) -> list[Json]:
    """Every value at `path` that is not null, in document order."""
    return finder(path)(document)


def first(document: Json, *paths: str) -> Json:
    found = finder(*paths)(document)
    return found[0] if found else None


def slots(document: Json, path: str) -> list[tuple[Json, Any]]:
    """Each (container, key) at `path`, for changing the document in place."""
    if not path:
        return []
    (above, _, last_text), last = path.rpartition("."), steps(path)[-1]
    if last.kind in ("=", "!="):
        return [(node, key) for node, key in slots(document, above) if find(node[key], last_text)]
    found = [(node, key) for node in find(document, above) for key in keys_at(node, last)]
    if last.kind == "optional":
        found += [(node, key) for node, key in slots(document, above) if not list(keys_at(node[key], last))]
    return found


def remove(document: Json, path: str) -> None:
    for container, key in reversed(slots(document, path)):
        del container[key]


def merged(base: Json, changes: Json) -> Json:
    """`base` with `changes` laid over it: objects merge, anything else is replaced."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


def copy(document: Json) -> Json:
    return msgspec.to_builtins(document)


def map_text(document: Json, change: Callable[[str], Json]) -> Json:
    """A copy in which `change` has been applied to every string value."""
    if isinstance(document, str):
        return change(document)
    if isinstance(document, dict):
        return {key: map_text(value, change) for key, value in document.items()}
    if isinstance(document, list):
        return [map_text(value, change) for value in document]
    return document
