"""Has the turns of a busy process take each step together.

A whole turn is more code than a processor's caches hold. A short step, taken by many turns in a row, runs about a
third faster. On an idle loop each pass costs a few microseconds.
"""

import asyncio
import time
import types
from collections.abc import Callable, Generator
from itertools import zip_longest
from typing import TypeVar

T = TypeVar("T")
Steps = Generator[None, None, T]
"""Work that waits for nothing, with a `yield` between its steps."""
_ROUND_SECONDS = 0.008  # in which a few dozen turns that have fallen out of step can catch up
_QUIET_PASSES, _QUIET_SECONDS = 3, 30e-6  # a pass this short held one turn's step, or none


@types.coroutine
def next_pass() -> Generator[None, None, None]:
    """Lets all that is ready run first, as `asyncio.sleep(0)` does with one call more."""
    yield


@types.coroutine
def next_pass_regardless() -> Generator[None, None, None]:
    """Like `next_pass`, but a cancellation is put off until the task next waits."""
    try:
        yield
    except asyncio.CancelledError:
        task = asyncio.current_task()
        assert task
        task.uncancel()
        task.cancel()


class Rounds:
    """Runs callbacks together: once the event loop is quiet, or the first has waited for `seconds` and a pass."""

    def __init__(self, seconds: float = _ROUND_SECONDS) -> None:
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._waiting: list[Callable[[], None]] = []

    def join(self, callback: Callable[[], None]) -> None:
        """`callback` must not raise."""
        if not self._waiting:
            now = time.perf_counter()
            self._loop.call_soon(self._run_by, now + self._seconds, _QUIET_PASSES, now)
        self._waiting.append(callback)

    def _run_by(self, due: float, quiet_passes: int, last_pass_at: float) -> None:
        now = time.perf_counter()
        quiet_passes = quiet_passes - 1 if now - last_pass_at < _QUIET_SECONDS else _QUIET_PASSES
        if quiet_passes and now < due:
            self._loop.call_soon(self._run_by, due, quiet_passes, now)
            return
        waiting, self._waiting = self._waiting, []
        for callback in waiting:
            callback()


def at_once(steps: Steps[T]) -> T:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result


class Lockstep:
    """Takes the first step of all the work that came in one pass, then the second, and so on.

    A step costs a tenth of a pass, so steps can be much shorter.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: list[Steps[None]] = []

    def run(self, steps: Steps[T]) -> "asyncio.Future[T]":
        if not self._waiting:
            self._loop.call_soon(self._run_all)
        self._waiting.append(_settling(outcome := self._loop.create_future(), steps))
        return outcome

    def _run_all(self) -> None:
        running, self._waiting = self._waiting, []
        for _ in zip_longest(*running):  # advances each in turn, until all have ended
            pass


def _settling(outcome: "asyncio.Future[T]", steps: Steps[T]) -> Steps[None]:
    if not outcome.cancelled():
        try:
            outcome.set_result((yield from steps))
        except Exception as error:
            outcome.set_exception(error)
