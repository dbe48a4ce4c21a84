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
from shadowlane.core.documents import Json, parse, written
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
        self._patterns = patterns
        self.hides = remembered(lambda name: _is_sensitive(name) or name.lower() in fields)
        self.name = remembered(self.text)
        """Like `text`, for what comes with most requests, such as a key."""

    def document(self, document: Json, max_text: int = MAX_TEXT) -> Json:
        """Raises Unredactable."""
        try:
            return _Walk(self, max_text + _OVERLAP).value(document)
        except Exception as error:
            log.error("redaction failed with %s, so nothing was stored", type(error).__name__)
            raise Unredactable from None

    def is_plain(self, text: str) -> bool:
        """No rule can match it, and it holds no JSON. That is so for most, and quick to tell."""
        return not self._patterns and (
            (len(text) <= _LONGEST_HARMLESS_WORD and text.isalpha())
            or not _may_need_work(text.encode("utf-8", "replace"))
        )

    def text(self, text: str, searched: int = MAX_TEXT + _OVERLAP) -> str:
        head = without_sensitive(text[:searched])
        for pattern in self._patterns:
            head = pattern.sub(HIDDEN, head)
        if "=" in head or ":" in head:
            for named in [match for match in _named_values(head) if self.hides(match[1])]:
                head = head[: named.start(2)] + HIDDEN + head[named.end(2) :]
        return head if len(text) <= searched else f"{head[:-_OVERLAP]}[cut]"


_redactor = lru_cache(maxsize=64)(Redactor)


class _Walk(Struct, gc=False):
    _redactor: Redactor
    _searched: int
    _room: int = MAX_VALUES

    def value(self, value: Json) -> Json:
        self._room -= 1
        if self._room < 0:
            return "[cut]"
        if isinstance(value, str):
            if len(value) <= self._searched and self._redactor.is_plain(value):
                return value
            if value.lstrip()[:1] in ("{", "[") and isinstance(inner := parse(value), dict | list):
                return written(self.value(inner)).decode()  # arguments often travel as text
            return self._redactor.text(value, self._searched)
        if isinstance(value, dict):
            return self._fields(value)
        if isinstance(value, (list, tuple)):
            kept = [self.value(item) for item in value[-MAX_ITEMS:]]  # a history ends with what matters
            return (
                kept if len(value) <= MAX_ITEMS else [f"[{len(value) - MAX_ITEMS} earlier items cut]", *kept]
            )
        if isinstance(value, int):
            return HIDDEN if abs(value) >= _SMALLEST_CARD and is_card(str(value)) else value
        return value if value is None or math.isfinite(value) else str(value)

    def _fields(self, fields: dict[str, Json]) -> dict[str, Json]:
        hides, redacted_name, kept = self._redactor.hides, self._redactor.name, {}
        # As in a list of headers.
        labelled = "name" in fields and isinstance(fields["name"], str) and hides(fields["name"])
        for key in fields if len(fields) <= self._room else islice(fields, self._room):
            hidden = hides(key) or (labelled and key == "value")
            kept[redacted_name(key)] = HIDDEN if hidden else self.value(fields[key])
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
