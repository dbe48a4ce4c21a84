"""Remembers what a slow test said of a name, since the same few names come with every request."""

from collections.abc import Callable

_LONGEST, _MOST = 100, 4096


class _Verdicts(dict[str, bool]):
    def __init__(self, test: Callable[[str], object]) -> None:
        self._test = test

    def __missing__(self, name: str) -> bool:
        verdict = bool(self._test(name))
        if len(name) < _LONGEST:
            if len(self) >= _MOST:
                self.clear()
            self[name] = verdict
        return verdict


def remembered(test: Callable[[str], object]) -> Callable[[str], bool]:
    """Unlike `lru_cache`, it keeps no long name, with which a client could fill the memory."""
    return _Verdicts(test).__getitem__
