"""Remembers what a slow test said of a name, since the same few names come with every request."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_LONGEST, _MOST = 100, 4096


class _Verdicts(dict[str, T]):
    def __init__(self, test: Callable[[str], T]) -> None:
        self._test = test

    def __missing__(self, name: str) -> T:
        verdict = self._test(name)
        if len(name) < _LONGEST:
            if len(self) >= _MOST:
                self.clear()
            self[name] = verdict
        return verdict


def remembered(test: Callable[[str], T]) -> Callable[[str], T]:
    """Unlike `lru_cache`, it keeps no long name, with which a client could fill the memory."""
    return _Verdicts(test).__getitem__
