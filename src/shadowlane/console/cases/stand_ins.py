"""Well-formed values in place of redacted ones. An agent that is given "[redacted]" would rightly ask again."""

import re

from shadowlane.core import documents
from shadowlane.core.documents import Json
from shadowlane.core.sensitive_text import HIDDEN
from shadowlane.core.tools.likeness import CUT_ITEMS, GAP

# Each is reserved for examples or tests, so that it is nobody's.
_BY_WORD = {
    r"e[-_ ]?mail": "customer@example.com",
    r"phone|mobile": "+12025550100",
    r"card": "4242424242424242",
    r"iban": "DE89370400440532013000",
    r"birth|(?<![a-z])dob": "1990-01-01",
}
_WORDS = re.compile("|".join(f"({word})" for word in _BY_WORD), re.IGNORECASE)
_VALUES = list(_BY_WORD.values())
_LOOK_BACK = 40


def filled(value: Json, usual: str | None = None, key: str = "") -> Json:
    """The kind is told by the field's name or the words just before. In prose that has none, it is `usual`."""
    if isinstance(value, dict):
        if key == "properties":  # a tool's schema, where the definition of `phone` was taken for a number
            value = {name: {} if item == HIDDEN else item for name, item in value.items()}
        return {name: filled(item, usual, name) for name, item in value.items()}
    if isinstance(value, list):
        return [
            filled(item, usual, key)
            for item in value
            if not (isinstance(item, str) and CUT_ITEMS.fullmatch(item))
        ]
    if not (isinstance(value, str) and HIDDEN in value):
        return value
    if value == HIDDEN:
        return _named_in(key) or HIDDEN
    if isinstance(inner := documents.parse(value), dict | list):
        return documents.dump(filled(inner, usual)).decode()
    *before, rest = value.split(HIDDEN)
    return "".join(text + (_named_in(text[-_LOOK_BACK:]) or usual or HIDDEN) for text in before) + rest


def usual_in(arguments: list[dict[str, Json]]) -> str | None:
    """If all that was hidden in a turn's calls is of one kind, that is likely what the user typed."""
    kinds = {_named_in(name) for fields in arguments for name, value in fields.items() if value == HIDDEN}
    return kinds.pop() if len(kinds) == 1 else None


def has_gaps(value: Json, usual: str | None = None) -> bool:
    """Whether an agent would still be given less than the live one had."""
    return bool(CUT_ITEMS.search(repr(value)) or GAP.search(repr(filled(value, usual))))


def _named_in(text: str) -> str | None:
    found = [match.lastindex for match in _WORDS.finditer(text)]
    return _VALUES[found[-1] - 1] if found and found[-1] else None
