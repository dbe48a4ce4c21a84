"""A call's JSON: read so that no parser could find other arguments in it, and written in one way only.

Arguments can be megabytes, and all this runs on the serving loop. So msgspec does the work, and Python walks a
document only where msgspec can't hold it (NaN, half an emoji) or it may have a key twice.
"""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec

from shadowlane.core.documents import Json

_WHOLE_FLOAT = (re.compile(rb"\.0[,}\]]"), re.compile(rb"e\+?\d+[,}\]]"))  # apart, each is a quick search
_sorted = msgspec.json.Encoder(order="sorted").encode
_with_whole_numbers = msgspec.json.Decoder(float_hook=lambda text: _whole(float(text))).decode


def parse_strictly(body: bytes) -> tuple[Json, str | None]:
    """The JSON in `body` or None, and why another parser might read it differently."""
    with suppress(ValueError, RecursionError):
        if _surely_has_no_twins(body, document := msgspec.json.decode(body)):
            return document, None
    doubts: list[str] = []

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # Parsers disagree on which of two equal keys counts, and Go's takes `Amount` for `amount`.
        folded = {key.casefold(): value for key, value in pairs}
        if len(folded) < len(pairs):
            doubts.extend(
                f"the body gives `{k}` twice" for k, value in pairs if folded[k.casefold()] != value
            )
        return dict(pairs)

    try:
        document = json.loads(body, object_pairs_hook=as_object)
    except (ValueError, RecursionError):
        return None, None
    return document, doubts[0] if doubts else None


def _surely_has_no_twins(body: bytes, document: Json) -> bool:
    """Reading it in one case merges keys that are twins, and each merger loses a colon."""
    if b"\\u003" in body:  # an escaped colon could make up for a lost one
        return False
    folded = msgspec.json.decode(msgspec.json.encode(document).decode().casefold())
    return msgspec.json.encode(folded).count(b":") == body.count(b":")


def canonical(arguments: dict[str, Any]) -> str:
    """Equal arguments have equal text."""
    with suppress(UnicodeEncodeError, TypeError):
        text = _sorted(arguments)
        if b"null" not in text or msgspec.json.decode(text) == arguments:  # it writes NaN as null
            has_whole = any(pattern.search(text) for pattern in _WHOLE_FLOAT)
            return (msgspec.json.encode(_with_whole_numbers(text)) if has_whole else text).decode()
    return json.dumps(whole_numbers(arguments), sort_keys=True, separators=(",", ":"))


def whole_numbers(value: Json) -> Json:
    """20.0 and 20 are one amount."""
    if isinstance(value, dict):
        return {key: whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [whole_numbers(item) for item in value]
    return _whole(value) if isinstance(value, float) else value


def _whole(number: float) -> float:
    return int(number) if number.is_integer() else number
