"""Adds up the tokens and text of an answer's messages, each once however often it is repeated."""

from msgspec import Struct

from shadowlane.core import documents
from shadowlane.core.config.answer_rules import AnswerRules, Earlier, Messages
from shadowlane.core.ids import clean_id
from shadowlane.core.paths import finder

_MAX_TOKENS = 2**40
_MAX_PIECES = 20_000
_Found = list[tuple[object, documents.Json]]


class Tally(Struct, gc=False):
    _rules: AnswerRules
    _has_new_message: bool
    _keep_text: bool
    _counts: dict[object, dict[int, int]] = {}
    """By message, then by the count's number in the usage's `parts`."""
    _texts: dict[object, list[str]] = {}
    _earlier: set[object] | None = None

    @property
    def text(self) -> str:
        text = ""
        for pieces in self._texts.values():
            text += "".join(pieces)
        return text

    def totals(self) -> tuple[int | None, int | None]:
        """Input and output tokens. Each is unknown unless every message that has usage reports it."""
        sums, sides = [0, 0], self._rules.usage.sides
        has_input = has_output = bool(self._counts)
        for counts in self._counts.values():
            has_input &= 0 in counts
            has_output &= 1 in counts
            for part, count in counts.items():
                sums[sides[part]] += count
        return sums[0] if has_input else None, sums[1] if has_output else None

    def say(self, text: str, key: object = None) -> None:
        if len(self._texts) < _MAX_PIECES and len(pieces := self._texts.setdefault(key, [])) < _MAX_PIECES:
            pieces.append(text)

    def read(self, document: documents.Json, may_count: bool) -> None:
        rules = self._rules.messages
        if rules is None:
            if may_count:
                self._count(None, document, adds=False)
            if self._keep_text:
                self._note_text(None, document, adds=True)
            return
        found = _messages(rules, document)
        if rules.earlier and self._earlier is None:
            self._earlier = self._earlier_keys(rules.earlier, found)
        for key, message in found:
            if not (self._earlier and key in self._earlier):
                adds = bool(rules.adds and rules.adds.holds(message))
                if may_count:
                    self._count(key, message, adds=adds)
                if self._keep_text:
                    self._note_text(key, message, adds=adds)

    def _earlier_keys(self, earlier: Earlier, found: _Found) -> set[object] | None:
        for end in range(len(found), 0, -1):
            if earlier.until.holds(found[end - 1][1]):
                return {key for key, _ in (found[:end] if self._has_new_message else found)}
        return None

    def _count(self, key: object, message: documents.Json, *, adds: bool) -> None:
        counts, last_found = self._counts.get(key) or {}, None
        for part, path in self._rules.usage.parts:
            if part != last_found and (found := finder(path)(message)):
                last_found = part
                if (count := _sum(found)) is not None:
                    counts[part] = count + counts.get(part, 0) if adds else count
        if counts:
            self._counts[key] = counts

    def _note_text(self, key: object, message: documents.Json, *, adds: bool) -> None:
        text = ""
        for found in finder(*self._rules.text)(message):
            if isinstance(found, str):
                text += found
        if text:
            if not adds:
                self._texts.get(key, []).clear()
            self.say(text, key)


def _messages(rules: Messages, document: documents.Json) -> _Found:
    """A message without a key is known by its place in its list. One that is in no list is always new."""
    found: _Found = []
    for path in rules.at:
        if not (messages := finder(path)(document)):
            continue
        for place, message in enumerate(messages):
            if isinstance(message, dict):
                key = clean_id(documents.first(message, *rules.key))
                found.append((key or ((path, place) if rules.key and "*" in path else object()), message))
    return found


def _sum(counts: list[documents.Json]) -> int | None:
    total = 0
    for count in counts:
        if type(count) is not int or not 0 <= count < _MAX_TOKENS:
            return None
        total += count
    return total
