"""Background tasks that have an owner, a name, and somewhere for their errors to go."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from shadowlane.core.errors import StoreUnavailable

log = logging.getLogger(__name__)
_RETRY_SECONDS = 0.25


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._loop = asyncio.get_running_loop()

    def spawn(self, name: str, work: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.Task(work, loop=self._loop, name=name)
        self._running.add(task)
        task.add_done_callback(self._done)

    def every(self, seconds: Callable[[], float], name: str, work: Callable[[], Awaitable[object]]) -> None:
        """Repeat `work` whatever it raises. A fault is logged when it begins, not on each round."""

        async def repeat() -> None:
            failing = False
            while True:
                await asyncio.sleep(max(seconds(), _RETRY_SECONDS * failing))
                try:
                    await work()
                    failing = False
                except Exception as error:
                    if not failing:
                        expected = isinstance(error, StoreUnavailable)
                        log.error(
                            "%s failed, and will be tried again: %s", name, error, exc_info=not expected
                        )
                    failing = True

        self.spawn(name, repeat())

    async def close(self, grace: float = 0) -> None:
        if grace and self._running:
            await asyncio.wait(self._running, timeout=grace)
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _done(self, task: "asyncio.Task[Any]") -> None:
        self._running.discard(task)
        if not task.cancelled() and task.exception():
            log.error("%s failed", task.get_name(), exc_info=task.exception())
