"""Runs analysis in a child process, so that neither its imports nor its work can slow a live turn."""

import asyncio
import gc
import importlib
import inspect
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

from shadowlane.analysis.experiments.finding import StillReading
from shadowlane.core.errors import StoreUnavailable
from shadowlane.core.sql.database import Database

START_METHOD = "spawn"  # a fork would copy the serving loop and its sockets
_URGENT = "experiments.monitor"
# How long the child runs before it offers its core. The shorter, the less it gets of a core that is full.
_STRETCH_SECONDS, _URGENT_STRETCH_SECONDS = 0.00025, 0.0005
_database = cache(Database)
_runner = cache(asyncio.Runner)  # one loop for all calls, since connections belong to their loop


class Analyst:
    def __init__(self, database_url: str) -> None:
        self._url = database_url
        self._pool: ProcessPoolExecutor | None = None
        self._queue = asyncio.Lock()  # all else waits here, so that a harm check waits for one call at most

    async def call(self, function: str, *arguments: object) -> Any:
        """`function` is like "experiments.readout": a package of `analysis`, and a function in its service."""
        while True:
            with suppress(StillReading):
                async with nullcontext() if function == _URGENT else self._queue:
                    return await self._call_once(function, *arguments)

    async def _call_once(self, function: str, *arguments: object) -> Any:
        for _ in range(2):  # every analysis function is safe to repeat after a crash
            self._pool = pool = self._pool or ProcessPoolExecutor(
                1, multiprocessing.get_context(START_METHOD), _prepare
            )
            try:
                return await asyncio.wrap_future(pool.submit(_call, self._url, function, *arguments))
            except BrokenProcessPool:
                self._pool = None if self._pool is pool else self._pool
        raise StoreUnavailable("the analysis process keeps dying; see the server's log")

    def close(self) -> None:
        if self._pool:
            children = list((self._pool._processes or {}).values())
            self._pool.shutdown(wait=False, cancel_futures=True)
            for child in children:
                child.kill()


def _prepare() -> None:
    os.nice(10)  # behind live turns, while harm checks still get a tenth of a core that is full
    # Pools of threads would spin on the cores that serve, for work that comes in pieces too small to share.
    os.environ.update(POLARS_MAX_THREADS="1", OPENBLAS_NUM_THREADS="1")
    gc.set_threshold(20_000)  # above the rows of one fetch, which are freed by counting
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def _call(url: str, function: str, *arguments: object) -> Any:
    package, _, name = function.partition(".")
    service = importlib.import_module(f"shadowlane.analysis.{package}.service")
    work = getattr(service, name)
    if inspect.iscoroutinefunction(work):  # it needs more than queries, and so is given the whole database
        return _runner().run(work(_database(url), *arguments))
    with _giving_way(_URGENT_STRETCH_SECONDS if function == _URGENT else _STRETCH_SECONDS):
        return _runner().run(_database(url, may_block=True).run(work, *arguments))


@contextmanager
def _giving_way(after: float) -> Iterator[None]:
    """Has the main thread offer its core at short intervals.

    Linux lets a thread of any priority keep a core until the next tick, 4 ms away, while a turn waits for it.
    """

    def give_way(*_: object) -> None:
        os.sched_yield()
        signal.setitimer(signal.ITIMER_REAL, after)  # anew, or waiting would use up the next one

    signal.signal(signal.SIGALRM, give_way)
    give_way()
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, lambda *_: None)  # one more is on its way
