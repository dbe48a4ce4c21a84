"""Ids: making new ones, and putting other people's into a form that every store can hold."""

import hashlib
import os
import time
from io import BytesIO

MAX_ID_LENGTH = 256
_drawn = BytesIO()
os.register_at_fork(after_in_child=lambda: _drawn.truncate(0))


def random_hex(digits: int) -> str:
    """Unguessable digits. They are drawn in bulk, since a system call for each id costs more than the rest."""
    global _drawn
    while len(found := _drawn.read(digits)) < digits:
        _drawn = BytesIO(os.urandom(4096).hex().encode())
    return found.decode()


def new_id() -> str:
    """Ordered by time, so that indexes on it grow at one end."""
    return int(time.time() * 1000).to_bytes(6).hex() + random_hex(20)


def session_key(user: str) -> str:
    """The alias of a user's latest thread without an id. No id holds a tab."""
    return f"\t{user}"


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def clean_id(value: object) -> str | None:
    """The id as text, or None if `value` can't be one. The number 7 and the text "7" are the same id."""
    if type(value) is int:
        value = str(value)
    if not isinstance(value, str) or not value:
        return None
    if not value.isprintable():
        value = printable(value)
    if len(value) > MAX_ID_LENGTH:
        return "sha256:" + hashlib.sha256(value.encode()).hexdigest()
    return value
