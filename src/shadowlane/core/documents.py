"""JSON that other programs wrote: parsing it, and reaching into it by dotted path.

A path is steps joined by dots:

    usage         that key, or that place in a list if it is a number
    a|b           each of these keys
    result?       that key if it is there; otherwise the step is left out
    *             every child
    **            the node with all that lies below it
    type=a|b      the node itself, if its `type` is one of these; `!=` if it is none of them
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, Literal, NamedTuple

import msgspec

Json = Any
_decode = msgspec.json.Decoder().decode
_dump = json.JSONEncoder(separators=(",", ":")).encode
_NO_KEY = object()
_TEST = re.compile(r"([^!=]+)(!?=)(.+)")


class Step(NamedTuple):
    kind: Literal["key", "optional", "*", "**", "=", "!="]
    keys: tuple[str, ...] = ()
    values: tuple[Json, ...] = ()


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
    """The object or list that `text` spells, as arguments often do; otherwise None."""
    # A note such as "[3 items cut]" has neither sign, and failing to parse is slow.
    return parse(text) if text.lstrip()[:1] in ("{", "[") and ('"' in text or "," in text) else None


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


@cache
def steps(path: str) -> tuple[Step, ...]:
    return tuple(map(_step, path.split("."))) if path else ()


def _step(text: str) -> Step:
    if text in ("*", "**"):
        return Step("*" if text == "*" else "**")
    if test := _TEST.fullmatch(text):
        values = tuple({"true": True, "false": False}.get(value, value) for value in test[3].split("|"))
        return Step("=" if test[2] == "=" else "!=", (test[1],), values)
    return Step("optional" if text.endswith("?") else "key", tuple(text.removesuffix("?").split("|")))


def _keys(node: Json, step: Step) -> Iterable[Any]:
    kind, keys, _ = step
    if isinstance(node, dict):
        return node if kind == "*" else filter(node.__contains__, keys)
    if not isinstance(node, list):
        return ()
    if kind == "*":
        return range(len(node))
    return [int(key) for key in keys if key.isdecimal() and int(key) < len(node)]


def _passes(node: Json, test: Step) -> bool:
    return isinstance(node, dict) and (node.get(test.keys[0]) in test.values) == (test.kind == "=")


def _descendants(node: Json) -> Iterator[Json]:
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, dict | list):
            yield node
            pending.extend(reversed(node.values() if isinstance(node, dict) else node))


def _below(node: Json, step: Step) -> list[Json]:
    """Where a step that is no test leads."""
    if not isinstance(node, (dict, list)):
        return [node] if step.kind == "optional" else []
    if (kind := step.kind) == "**":
        return list(_descendants(node))
    if kind == "*":
        return node if isinstance(node, list) else list(node.values())
    return list(map(node.__getitem__, _keys(node, step))) or ([node] if kind == "optional" else [])


@cache
def _route(path: str) -> tuple[tuple[object, bool, Step, str], ...]:
    """For each step: its one key, whether only an object with that key passes, the step, and the path after it."""
    route = []
    for step in steps(path):
        key = step.keys[0] if step.kind in ("key", "optional") and len(step.keys) == 1 else _NO_KEY
        is_field = key is not _NO_KEY and step.kind == "key" and not step.keys[0].isdecimal()
        route.append((key, is_field, step, path := path.partition(".")[2]))
    return tuple(route)


def find(document: Json, path: str) -> list[Json]:
    """Every value at `path` that is not null, in document order."""
    # Most paths lead to one value, and most end early. The first four branches follow those without lists.
    for key, is_field, step, rest in _route(path):
        if isinstance(document, dict) and key in document:
            document = document[key]
        elif is_field:
            return []
        elif key == "0" and type(document) is list and document:
            document = document[0]
        elif key is not _NO_KEY and step.kind == "optional" and type(document) is dict:
            continue
        elif step.values:
            if not _passes(document, step):
                return []
        elif len(below := _below(document, step)) == 1:
            document = below[0]
        else:
            return _walk(below, rest) if below else []
    return [] if document is None else [document]


def _walk(nodes: list[Json], path: str) -> list[Json]:
    """A step at a time for all of `nodes`, since a history has hundreds."""
    for key, is_field, step, _ in _route(path):
        if step.values:
            nodes = [node for node in nodes if _passes(node, step)]
        elif is_field:
            nodes = [node[key] for node in nodes if isinstance(node, dict) and key in node]
        else:
            nodes = [below for node in nodes for below in _below(node, step)]
        if not nodes:
            return nodes
    return [node for node in nodes if node is not None]


def first(document: Json, path: str) -> Json:
    found = find(document, path)
    return found[0] if found else None


def first_of(document: Json, paths: Iterable[str]) -> Json:
    for path in paths:
        if (value := first(document, path)) is not None:
            return value
    return None


def slots(document: Json, path: str) -> list[tuple[Json, Any]]:
    """Each (container, key) at `path`, for changing the document in place."""
    if not path:
        return []
    above, last = path.rpartition(".")[0], steps(path)[-1]
    if last.kind in ("=", "!="):
        return [(node, key) for node, key in slots(document, above) if _passes(node[key], last)]
    found = [(node, key) for node in find(document, above) for key in _keys(node, last)]
    if last.kind == "optional":
        found += [(node, key) for node, key in slots(document, above) if not list(_keys(node[key], last))]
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
