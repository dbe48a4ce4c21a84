"""Brings the turns of a busy process into step."""

import asyncio
from collections.abc import Callable

# As many as a turn needs from its request to its upstream. On an idle loop they take microseconds.
_PASSES = 5


class Rounds:
    """Runs callbacks together, a few passes of the event loop after the first of them came.

    Turns that take a step together take the next ones together too, with that code in the processor's caches.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: list[Callable[[], None]] = []

    def join(self, callback: Callable[[], None]) -> None:
        """It must not raise."""
        if not self._waiting:
            self._loop.call_soon(self._run_after, _PASSES)
        self._waiting.append(callback)

    def _run_after(self, passes: int) -> None:
        if passes:
            self._loop.call_soon(self._run_after, passes - 1)
            return
        waiting, self._waiting = self._waiting, []
        for callback in waiting:
            callback()
