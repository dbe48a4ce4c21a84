"""Finds credentials and personal data in running text.

Each pattern takes Python about 20 ns a character, and nearly all of a text matches none. So a sieve, which takes
2 ns for all of them together, first finds the few words that are worth it.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from shadowlane.core.automata import automaton

HIDDEN = "[redacted]"
# It starts with a plain digit, so that the search can skip to one.
CARD_LIKE = re.compile(r"\d(?<!\d\d)(?:\d{12,18}|\d{3}(?:[ -]\d{4}){3}|\d{3}[ -]\d{6}[ -]\d{4,5})(?!\d)")
_EMAIL = r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+"
_LOGIN_IN_URL = r"(?<=://)[^\s/@:]*:[^\s/@]+(?=@)"
_TOOL_KEY = r"(?<=[\w.-]:)[\w-]{16,128}(?=/)"
_ENCODED_TOOL_KEY = r"(?<=%3[aA])[\w-]{16,128}(?=/|%2[fF])"
_PRIVATE_KEY = r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*"
_AUTHORIZATION = r"\b(?i:bearer|bas[i\u0130\u0131]c) [\w.~+/=-]{16,}"  # a sieve takes no Turkish i for an i
_JWT = r"\beyJ[\w-]{8,}\.[\w-]+\.[\w-]*"
_API_KEY = r"\b(?:sk|pk|rk|ghp|gho|xox[abp])[-_][\w-]{16,}"
_AWS_KEY = r"\bAKIA[A-Z0-9]{16}\b"
_SOCIAL_SECURITY = r"\b\d{3}-\d{2}-\d{4}\b"
_PHONE = r"(?<![\w+])\+\d(?:[ ().-]{0,2}\d){7,14}\b"
_US_PHONE = r"(?<![\w-])\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}\b"
_IBAN = r"\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?\b"
PATTERNS = (
    *(_EMAIL, _LOGIN_IN_URL, _PRIVATE_KEY, _TOOL_KEY, _ENCODED_TOOL_KEY, _AUTHORIZATION, _JWT, _API_KEY),
    *(_AWS_KEY, _SOCIAL_SECURITY, _PHONE, _US_PHONE, _IBAN),
)
# Only a private key goes across it. Other matches hold a space in a number, or after the r or c of "bearer" or "basic".
_GAP = re.compile(r"\n| (?<![\dA-Z ().rc-] )")
_WORTH_HALVING = 48
_VALUES = bytes.maketrans(b"0123456789", bytes(range(10)))
_DOUBLED = bytes.maketrans(bytes(range(10)), bytes(sum(divmod(2 * digit, 10)) for digit in range(10)))
_LOOSENINGS = (
    (r"\(\?<?![^)]*\)|\\b", ""),  # what must not be beside a match; no group may stand in it
    (r"\(\?<?=", "(?:"),  # what must be beside it becomes part of it
    (r",\d+}", ",}"),  # upper bounds and the letters of every script would make a huge automaton
    (r"\\w", "[[:word:][:^ascii:]]"),
)


def sieve(*patterns: str) -> Callable[[bytes], bool]:
    """True if one of them matches, and seldom otherwise. An automaton can't look around."""
    loose = "|".join(patterns)
    for piece, looser in _LOOSENINGS:
        loose = re.sub(piece, looser, loose)
    return automaton(loose)


# They are given bytes, since they would find nothing in a text with half an emoji.
_may_hold_any = sieve(*PATTERNS, CARD_LIKE.pattern)
_may_hold_card = sieve(CARD_LIKE.pattern)
_SIEVES = {pattern: sieve(pattern) for pattern in PATTERNS}


def without_sensitive(text: str) -> str:
    return _narrowed(text) if _may_hold_any(text.encode("utf-8", "replace")) else text


def _narrowed(text: str, forks: int = 3) -> str:
    """Halves the text, until both halves have been suspect `forks` times: then there is little left to spare."""
    can_halve = forks and len(text) > _WORTH_HALVING and "-----BEGIN" not in text
    if not (can_halve and (gap := _GAP.search(text, len(text) // 2))):
        return _replaced(text)
    first, second = text[: gap.start()], text[gap.start() :]
    if not _may_hold_any(first.encode("utf-8", "replace")):
        return first + _narrowed(second, forks)
    if not _may_hold_any(second.encode("utf-8", "replace")):
        return _narrowed(first, forks) + second
    return _narrowed(first, forks - 1) + _narrowed(second, forks - 1)


def _replaced(text: str) -> str:
    if _may_hold_card(data := text.encode("utf-8", "replace")):
        text = _without_cards(text)
        data = text.encode("utf-8", "replace")
    possible = tuple([pattern for pattern, may_hold in _SIEVES.items() if may_hold(data)])
    return _any_of(possible).sub(HIDDEN, text) if possible else text


def _without_cards(text: str) -> str:
    """Each group of digits may begin one, such as the one after a year."""
    kept, done, match = "", 0, CARD_LIKE.search(text)
    while match:
        if is_card(match[0]):
            kept += text[done : match.start()] + HIDDEN if match.start() >= done else ""
            done = max(done, match.end())
        match = CARD_LIKE.search(text, match.start() + 1)
    return kept + text[done:]


@lru_cache(maxsize=256)
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


def is_card(text: str) -> bool:
    """By length, the Luhn check digit and the first digit, which for a timestamp is 1."""
    text = text.replace(" ", "").replace("-", "")
    if not 13 <= len(text) <= 19:
        return False
    digits = (b"%0*d" % (len(text), int(text))).translate(_VALUES)  # `int` reads those of any script
    return digits[0] > 1 and (sum(digits[-1::-2]) + sum(digits[-2::-2].translate(_DOUBLED))) % 10 == 0
