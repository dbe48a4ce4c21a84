"""Keeps a thread's work from holding up the serving loop.

Once a thread has the interpreter's lock it can keep it for 5 ms, and Linux can leave it on a shared core for 4.
"""

import math
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
_STRETCH_SECONDS, _PAUSE_SECONDS = 0.0002, 0.00005
_LONG_PAUSE_SECONDS, _MOST_LONG_PAUSES = 0.002, 8


class Courtesy:
    """Pauses after each short stretch, until long pauses show the loop so busy that the work would fall behind."""

    def __init__(self, stretch: float = _STRETCH_SECONDS) -> None:
        self.stretch = stretch
        self._long_pauses = 0
        self._due = time.perf_counter() + stretch

    def give_way(self) -> None:
        if (began := time.perf_counter()) > self._due:
            time.sleep(_PAUSE_SECONDS)  # on Python 3.11, `sched_yield` keeps the lock
            now = time.perf_counter()
            self._long_pauses += now - began > _LONG_PAUSE_SECONDS
            if self._long_pauses == _MOST_LONG_PAUSES:
                self.stretch = math.inf
            self._due = now + self.stretch

    def between(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            self.give_way()
            yield item


NO_COURTESY = Courtesy(math.inf)
