"""Makes a document fit to store: personal data and credentials out, and its size bounded."""

import logging
import math
import re
from collections.abc import Iterator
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
MAX_TEXTS_AROUND = 4
"""How deep JSON is followed into texts. Writing it again doubles its backslashes at each level."""
_OVERLAP = 500  # searched beyond the cut, so that it never leaves the first half of a secret

_SENSITIVE_FIELD = re.compile(
    r"card[-_]?(number|no)|(^|[-_])(cv[vc]2?|ssn|iban|pin|dob|otp|pwd)($|[-_])|birth|passport|phone|passw|passphrase",
    re.I,
)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[.\[\] ]")
_QUOTE = r"""\\{0,15}["']"""
# As in a URL's query, a form, a header line, or JSON that is cut short or quoted.
_NAMED_VALUE = re.compile(
    rf"""(?<![\w-])([\w-]{{3,40}})(?:=|{_QUOTE}: ?|: )(?:({_QUOTE})|(?=([^\s"'&,;]{{3,500}})))"""
)
_NAME_BACKWARDS = re.compile(r""":(?:["']\\{0,15})?[\w-]{3,40}""")
_SMALLEST_CARD = 10**12
_may_need_work = sieve(*PATTERNS, CARD_LIKE.pattern, _NAMED_VALUE.pattern, r'^\s*"?[\[{]')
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
        self.name = remembered(lambda name: (self.text(name), self.hides(name)))
        """For what comes with most requests, such as a key: as it is stored, and whether it names a secret."""

    def document(self, document: Json, max_text: int = MAX_TEXT) -> Json:
        """Raises Unredactable."""
        try:
            return _Walk(self, max_text + _OVERLAP).value(document)
        except Exception as error:
            log.error("redaction failed with %s, so nothing was stored", type(error).__name__)
            raise Unredactable from None

    def text(self, text: str, searched: int = MAX_TEXT + _OVERLAP) -> str:
        head = without_sensitive(text[:searched])
        for pattern in self.patterns:
            head = pattern.sub(HIDDEN, head)
        if "=" in head or ":" in head:
            for named in [match for match in _named_values(head) if self.hides(match[1])]:
                if (end := _end_of_value(head, named)) > named.end():
                    head = head[: named.end()] + HIDDEN + head[end:]
        return head if len(text) <= searched else f"{head[:-_OVERLAP]}[cut]"


_redactor = lru_cache(maxsize=64)(Redactor)


class _Walk(Struct, gc=False):
    _redactor: Redactor
    _searched: int
    _room: int = MAX_VALUES
    _texts_around: int = 0

    def value(self, value: Json) -> Json:
        self._room -= 1
        if self._room < 0:
            return "[cut]"
        if isinstance(value, str):
            if self._redactor.patterns or len(value) > self._searched:
                return self._text(value)
            # For most, it is quick to tell that no built-in rule can match and that they hold no JSON.
            is_word = len(value) <= _LONGEST_HARMLESS_WORD and value.isalpha()
            is_plain = is_word or not _may_need_work(value.encode("utf-8", "replace"))
            return value if is_plain else self._text(value)
        if isinstance(value, dict):
            return self._fields(value)
        if isinstance(value, (list, tuple)):
            kept = [f"[{len(value) - MAX_ITEMS} earlier items cut]"] if len(value) > MAX_ITEMS else []
            for item in value[-MAX_ITEMS:]:  # a history ends with what matters
                kept.append(self.value(item))
            return kept
        if isinstance(value, int):
            return HIDDEN if abs(value) >= _SMALLEST_CARD and is_card(str(value)) else value
        return value if value is None or math.isfinite(value) else str(value)

    def _text(self, text: str) -> str:
        if (inner := held_in(text)) is None:
            return self._redactor.text(text, self._searched)
        if self._texts_around == MAX_TEXTS_AROUND or not self._room:
            return "[cut]"
        self._texts_around += 1
        inner = self.value(inner)
        self._texts_around -= 1
        return written(inner).decode()

    def _fields(self, fields: dict[str, Json]) -> dict[str, Json]:
        hides, read_name, kept = self._redactor.hides, self._redactor.name, {}
        # As in a list of headers.
        labelled = "value" in fields and isinstance(label := fields.get("name"), str) and hides(label)
        for key, value in fields.items() if len(fields) <= self._room else islice(fields.items(), self._room):
            name, is_secret = read_name(key)
            kept[name] = HIDDEN if is_secret or (labelled and key == "value") else self.value(value)
        return kept


def _named_values(text: str) -> Iterator[re.Match[str]]:
    """The last one first. Trying every word is slow, so the search skips to each sign and runs backwards."""
    for found in _NAME_BACKWARDS.finditer(text.replace("=", ":")[::-1]):
        if match := _NAMED_VALUE.match(text, len(text) - found.end()):
            yield match


def _end_of_value(text: str, named: re.Match[str]) -> int:
    """One in quotes may hold spaces, and quotes that are escaped further. It may also be cut short."""
    start, quote = named.end(), named[2]
    if not quote:
        return start + len(named[3].rstrip("\\"))
    closing = re.compile(rf"(?<!\\){re.escape(quote)}").search(text, start, start + _OVERLAP)
    return closing.start() if closing else start + _OVERLAP


def _is_sensitive(name: str) -> bool:
    name = name[:200]
    words = _WORD_BREAK.sub("_", name)
    return any(
        pattern.search(text) for pattern in (CREDENTIAL_NAME, _SENSITIVE_FIELD) for text in (name, words)
    )
