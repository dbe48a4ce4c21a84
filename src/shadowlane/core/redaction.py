"""Makes a document fit to store: personal data and credentials out, and its size bounded."""

import json
import logging
import math
import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from shadowlane.core.config.agents import Redaction
from shadowlane.core.config.base import CREDENTIAL_NAME
from shadowlane.core.documents import Json, parse, written
from shadowlane.core.names import remembered
from shadowlane.core.sensitive_text import HIDDEN, is_card, without_sensitive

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
_NAME_BACKWARDS = re.compile(r"""[=:]["']?[\w-]{3,40}""")
_SMALLEST_CARD = 10**12
_SHORTEST_KEY = 19


class Unredactable(Exception):
    """Then nothing is stored, since that is better than the raw value."""


def redacted(document: Json, rules: Redaction, max_text: int = MAX_TEXT) -> Json:
    try:
        return _Redactor(*rules.compiled, max_text + _OVERLAP).value(document)
    except Exception as error:
        log.error("redaction failed with %s, so nothing was stored", type(error).__name__)
        raise Unredactable from None


def redacted_json(document: Json, rules: Redaction) -> str | None:
    """None if redaction fails."""
    try:
        return written(redacted(document, rules)).decode()
    except Unredactable:
        return None


def redacted_text(text: str, rules: Redaction) -> str:
    return _Redactor(*rules.compiled).text(text)


class _Redactor(Struct, gc=False):
    fields: frozenset[str]
    patterns: tuple[re.Pattern[str], ...]
    searched: int = MAX_TEXT + _OVERLAP
    room: int = MAX_VALUES

    def value(self, value: Json) -> Json:
        self.room -= 1
        if self.room < 0:
            return "[cut]"
        if isinstance(value, str):
            if value.lstrip()[:1] in ("{", "[") and isinstance(inner := parse(value), dict | list):
                return json.dumps(self.value(inner), ensure_ascii=False)  # arguments often travel as text
            return self.text(value)
        if isinstance(value, dict):
            # As in a list of headers.
            labelled = isinstance(label := value.get("name"), str) and self._hides(label)
            return {
                self.text(key): HIDDEN
                if self._hides(key) or (labelled and key == "value")
                else self.value(item)
                for key, item in islice(value.items(), self.room)
            }
        if isinstance(value, list | tuple):
            cut = [f"[{len(value) - MAX_ITEMS} earlier items cut]"] if len(value) > MAX_ITEMS else []
            return cut + list(map(self.value, value[-MAX_ITEMS:]))  # a history ends with what matters
        if isinstance(value, int):
            return HIDDEN if abs(value) >= _SMALLEST_CARD and is_card(str(value)) else value
        return value if value is None or math.isfinite(value) else str(value)

    def _hides(self, key: str) -> bool:
        return _is_sensitive(key) or key.lower() in self.fields

    def text(self, text: str) -> str:
        if len(text) < _SHORTEST_KEY and text.isalpha() and not self.patterns:
            return text  # most keys, and many values
        head = without_sensitive(text[: self.searched])
        for pattern in self.patterns:
            head = pattern.sub(HIDDEN, head)
        if "=" in head or ":" in head:
            for named in [match for match in _named_values(head) if self._hides(match[1])]:
                head = head[: named.start(2)] + HIDDEN + head[named.end(2) :]
        return head if len(text) <= self.searched else f"{head[:-_OVERLAP]}[cut]"


def _named_values(text: str) -> Iterator[re.Match[str]]:
    """The last one first. Trying every word is slow, so the search runs backwards from each sign."""
    for found in _NAME_BACKWARDS.finditer(text[::-1]):
        if match := _NAMED_VALUE.match(text, len(text) - found.end()):
            yield match


@remembered
def _is_sensitive(name: str) -> bool:
    name = name[:200]
    words = _WORD_BREAK.sub("_", name)
    return any(
        pattern.search(text) for pattern in (CREDENTIAL_NAME, _SENSITIVE_FIELD) for text in (name, words)
    )
