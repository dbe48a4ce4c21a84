"""`asyncio.timeout` for a wait that every turn has. Those of one length share a timer, which is most of its cost."""

import asyncio
from typing import Any

from msgspec import Struct


class Deadlines:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queues: dict[float, _Queue] = {}

    def after(self, seconds: float) -> "_Deadline":
        """Raises TimeoutError from its `with` block, once that has taken `seconds`."""
        queue = self._queues.get(seconds) or self._queues.setdefault(seconds, _Queue(self._loop, seconds))
        task = asyncio.current_task(self._loop)
        assert task
        return _Deadline(queue, task, task.cancelling())


class _Deadline(Struct, eq=False):
    queue: "_Queue"
    task: "asyncio.Task[Any]"
    cancelling: int

    def __enter__(self) -> None:
        self.queue.add(self)

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        has_passed = self.queue.due.pop(self, None) is None
        # A cancellation from elsewhere goes first.
        if has_passed and self.task.uncancel() <= self.cancelling and kind is asyncio.CancelledError:
            raise TimeoutError


class _Queue:
    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float) -> None:
        self.due: dict[_Deadline, float] = {}
        """Earliest first."""
        self._loop = loop
        self._seconds = seconds
        self._has_timer = False

    def add(self, deadline: _Deadline) -> None:
        self.due[deadline] = at = self._loop.time() + self._seconds
        if not self._has_timer:
            self._has_timer = True
            self._loop.call_at(at, self._cancel_through, at)

    def _cancel_through(self, moment: float) -> None:
        moment, passed = max(moment, self._loop.time()), []
        for deadline, at in self.due.items():
            if at > moment:
                self._loop.call_at(at, self._cancel_through, at)
                break
            passed.append(deadline)
        else:
            self._has_timer = False
        for deadline in passed:
            del self.due[deadline]
            deadline.task.cancel()
