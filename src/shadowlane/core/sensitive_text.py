"""Finds credentials and personal data in running text.

A pattern takes tens of nanoseconds a character, and most prose could match none. So the text is first reduced
to its shapes, in which a plain search tells which patterns are worth running.
"""

import re
from functools import lru_cache
from string import ascii_letters, ascii_uppercase, digits

HIDDEN = "[redacted]"
# It starts with a plain digit, so that the search can skip to one.
CARD_LIKE = re.compile(r"\d(?<!\d\d)(?:\d{12,18}|\d{3}(?:[ -]\d{4}){3}|\d{3}[ -]\d{6}[ -]\d{4,5})(?!\d)")
_EMAIL = r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+"
_LOGIN_IN_URL = r"(?<=://)[^\s/@:]*:[^\s/@]+(?=@)"
_TOOL_KEY = r"(?<=[\w.-]:)[\w-]{16,128}(?=/)"
_ENCODED_TOOL_KEY = r"(?<=%3[aA])[\w-]{16,128}(?=/|%2[fF])"
_PRIVATE_KEY = r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*"
_AUTHORIZATION = r"\b(?i:bearer|basic) [\w.~+/=-]{16,}"
_JWT = r"\beyJ[\w-]{8,}\.[\w-]+\.[\w-]*"
_API_KEY = r"\b(?:sk|pk|rk|ghp|gho|xox[abp])[-_][\w-]{16,}"
_AWS_KEY = r"\bAKIA[A-Z0-9]{16}\b"
_SOCIAL_SECURITY = r"\b\d{3}-\d{2}-\d{4}\b"
_PHONE = r"(?<![\w+])\+\d(?:[ ().-]{0,2}\d){7,14}\b"
_US_PHONE = r"(?<![\w-])\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}\b"
_IBAN = r"\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?\b"

# What every match holds: in the text itself, in its shape of runs, or in its shape of digits.
_WITH_AT = (_EMAIL, _LOGIN_IN_URL)
_BY_RUNS = (
    (_TOOL_KEY, ":" + "w" * 16, "/"),
    (_ENCODED_TOOL_KEY, "%" + "w" * 18, "%3"),
    (_AUTHORIZATION, " " + "w" * 16, ""),
    (_JWT, "", "eyJ"),
    (_API_KEY, "w" * 19, ""),
    (_AWS_KEY, "", "AKIA"),
)
_SHORTEST_RUN = "w" * 14
_BY_DIGITS = ((_SOCIAL_SECURITY, "0-00-0000"), (_PHONE, "+0"), (_US_PHONE, "000-0000"), (_IBAN, "AA00"))
PATTERNS = (*_WITH_AT, _PRIVATE_KEY, *(clued[0] for clued in (*_BY_RUNS, *_BY_DIGITS)))
_ASCII = bytes(range(128))
_DIGIT = re.compile(r"\d")


def _shape(*classes: tuple[bytes, bytes]) -> bytes:
    return bytes.maketrans(
        b"".join(members for members, _ in classes),
        b"".join(mark * len(members) for members, mark in classes),
    )


_RUNS = _shape(((ascii_letters + digits + "_.~+/=-").encode() + bytes(range(128, 256)), b"w"))
_DIGITS = _shape((digits.encode(), b"0"), (ascii_uppercase.encode(), b"A"), (b" .", b"-"))


def without_sensitive(text: str) -> str:
    possible, may_hold_card = _possible(text)
    if may_hold_card:
        text = CARD_LIKE.sub(lambda match: HIDDEN if is_card(match[0]) else match[0], text)
    return _any_of(possible).sub(HIDDEN, text) if possible else text


def _possible(text: str) -> tuple[tuple[str, ...], bool]:
    """The patterns that could match, and whether a card number could."""
    data = bytearray(text, "utf-8", "surrogatepass")  # which translates faster than bytes
    if not text.isascii() and _DIGIT.search(data.translate(None, _ASCII).decode("utf-8", "surrogatepass")):
        return PATTERNS, True  # the shapes don't know the digits of other scripts
    found: tuple[str, ...] = _WITH_AT if "@" in text else ()
    if "-" in text and "-----BEGIN" in text:
        found += (_PRIVATE_KEY,)
    if _SHORTEST_RUN in (runs := data.translate(_RUNS).decode("latin-1")):
        found += tuple([pattern for pattern, run, word in _BY_RUNS if run in runs and word in text])
    if "0" not in (numbers := data.translate(_DIGITS).decode("latin-1")):
        return found, False
    found += tuple([pattern for pattern, clue in _BY_DIGITS if clue in numbers])
    return found, _US_PHONE in found or "0" * 13 in numbers  # a card in groups has a phone's clue


@lru_cache(maxsize=256)
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


def is_card(text: str) -> bool:
    """By length, the Luhn check digit and the first digit, which for a timestamp is 1."""
    digits = [int(character) for character in reversed(text) if character.isdecimal()]
    return (
        13 <= len(digits) <= 19
        and digits[-1] > 1
        and sum(digits[::2] + [sum(divmod(2 * d, 10)) for d in digits[1::2]]) % 10 == 0
    )
