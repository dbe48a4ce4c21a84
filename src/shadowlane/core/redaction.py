"""Makes a document fit to store: personal data and credentials out, and its size bounded."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

from msgspec import Struct

from shadowlane.core.config.agents import Redaction
from shadowlane.core.config.base import CREDENTIAL_NAME
from shadowlane.core.documents import Json, held_in, written
from shadowlane.core.names import remembered
from shadowlane.core.sensitive_text import CARD_LIKE, HIDDEN, PATTERNS, is_card, sieve, without_sensitive

log = logging.getLogger(__name__)
MAX_TEXT = 4000
MAX_ITEMS = 50
MAX_VALUES = 5000
_OVERLAP = 500  # searched beyond the cut, so that it never leaves the first half of a secret

_SENSITIVE_FIELD = re.compile(
    r"card[-_]?(number|no)|(^|[-_])(cv[vc]2?|ssn|iban|pin|dob|otp|pwd)($|[-_])|birth|passport|phone|passw|passphrase",
    re.I,
)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[.\[\] ]")
# As in a URL's query, a form, a header line or JSON that is cut short.
_NAMED_VALUE = re.compile(r"""(?<![\w-])([\w-]{3,40})(?:=["']?|["']: ?["']|: )(?=([^\s"'&,;]{4,500}))""")
_NAME_BACKWARDS = re.compile(r""":["']?[\w-]{3,40}""")
_SMALLEST_CARD = 10**12
_may_need_work = sieve(*PATTERNS, CARD_LIKE.pattern, _NAMED_VALUE.pattern, r"^\s*[\[{]")
_LONGEST_HARMLESS_WORD = 19  # an AWS key can be 20 letters


class Unredactable(Exception):
    """Then nothing is stored, since that is better than the raw value."""


def redacted_json(document: Json, rules: Redaction) -> str | None:
    """None if redaction fails."""
    try:
        return written(redactor_of(rules).document(document)).decode()
    except Unredactable:
        return None


def redacted_text(text: str, rules: Redaction) -> str:
    return redactor_of(rules).text(text)


def redactor_of(rules: Redaction) -> "Redactor":
    return _redactor(*rules.compiled)


class Redactor:
    """An agent's rules, with the built-in ones."""

    def __init__(self, fields: frozenset[str], patterns: tuple[re.Pattern[str], ...]) -> None:
        self.patterns = patterns
        self.hides = remembered(lambda name: _is_sensitive(name) or name.lower() in fields)
        self.name = remembered(self.text)
        """Like `text`, for what comes with most requests, such as a header's usual value."""
        self.key = remembered(lambda name: (self.text(name), self.hides(name)))
        """As it is stored, and whether its value is hidden."""

    def document(self, document: Json, max_text: int = MAX_TEXT) -> Json:
        """Raises Unredactable."""
        try:
            searched = max_text + _OVERLAP
            return _Walk(self, searched, 0 if self.patterns else searched).value(document)
        except Exception as error:
            log.error("redaction failed with %s, so nothing was stored", type(error).__name__)
            raise Unredactable from None

    def text(self, text: str, searched: int = MAX_TEXT + _OVERLAP) -> str:
        head = without_sensitive(text[:searched])
        for pattern in self.patterns:
            head = pattern.sub(HIDDEN, head)
        if "=" in head or ":" in head:
            for named in [match for match in _named_values(head) if self.hides(match[1])]:
                head = head[: named.start(2)] + HIDDEN + head[named.end(2) :]
        return head if len(text) <= searched else f"{head[:-_OVERLAP]}[cut]"


_redactor = lru_cache(maxsize=64)(Redactor)


class _Walk(Struct, gc=False):
    _redactor: Redactor
    _searched: int
    _sieved: int
    """A text this short stays as it is if no built-in rule can match it. That is so for most, and quick to tell."""
    _room: int = MAX_VALUES

    def value(self, value: Json) -> Json:
        if isinstance(value, str):
            if (length := len(value)) < self._sieved and (
                (length <= _LONGEST_HARMLESS_WORD and value.isalpha())
                or not _may_need_work(value.encode("utf-8", "replace"))
            ):
                return value
            if (inner := held_in(value)) is not None:
                return written(self.value(inner)).decode()
            return self._redactor.text(value, self._searched)
        if isinstance(value, dict):
            return self._fields(value) if self._room > 0 else "[cut]"
        if isinstance(value, (list, tuple)):
            return self._items(value) if self._room > 0 else "[cut]"
        if isinstance(value, int):
            return HIDDEN if abs(value) >= _SMALLEST_CARD and is_card(str(value)) else value
        return value if value is None or math.isfinite(value) else str(value)

    def _items(self, items: Sequence[Json]) -> list[Json]:
        kept = [f"[{len(items) - MAX_ITEMS} earlier items cut]"] if len(items) > MAX_ITEMS else []
        self._room -= len(latest := items[-MAX_ITEMS:])  # a history ends with what matters
        for item in latest:
            kept.append(self.value(item))
        return kept

    def _fields(self, fields: dict[str, Json]) -> dict[str, Json]:
        room, read_key, kept = self._room, self._redactor.key, {}
        is_wide = 2 * len(fields) > room
        self._room = room // 2 if is_wide else room - len(fields)  # some is left for what its fields hold
        for key, value in islice(fields.items(), room) if is_wide else fields.items():
            name, is_hidden = read_key(key)
            kept[name] = HIDDEN if is_hidden else self.value(value)
        # As in a list of headers.
        if "value" in fields and isinstance(label := fields.get("name"), str) and self._redactor.hides(label):
            kept[read_key("value")[0]] = HIDDEN
        return kept


def _named_values(text: str) -> Iterator[re.Match[str]]:
    """The last one first. Trying every word is slow, so the search skips to each sign and runs backwards."""
    for found in _NAME_BACKWARDS.finditer(text.replace("=", ":")[::-1]):
        if match := _NAMED_VALUE.match(text, len(text) - found.end()):
            yield match


def _is_sensitive(name: str) -> bool:
    name = name[:200]
    words = _WORD_BREAK.sub("_", name)
    return any(
        pattern.search(text) for pattern in (CREDENTIAL_NAME, _SENSITIVE_FIELD) for text in (name, words)
    )
