"""Keeps a mirrored thread's turns in order, and what its shadow carries from one to the next."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct

from shadowlane.core.errors import StoreUnavailable
from shadowlane.core.shared import SharedState, Space
from shadowlane.core.tools.calls import Entry
from shadowlane.gateway.mirror.requests import Ids

IDLE_SECONDS = 24 * 3600
_POLL_SECONDS = (0.02, 5.0)  # at first, and at most


class Progress(Struct, frozen=True):
    next: int = 1
    ids: Ids = {}
    writes: tuple[Entry, ...] = ()
    diverged: bool = False


class Place(Struct, frozen=True):
    """A request's position in its thread's shadow."""

    key: str
    number: int


_PROGRESS = Space("shadow-thread", Progress, IDLE_SECONDS)
_NUMBERS = Space("shadow-number", float, IDLE_SECONDS + 3600)
_GAPS = Space("shadow-gap", float, IDLE_SECONDS + 3600)


class ShadowThreads:
    """A request runs only once the one numbered before it has, so a number that is never run ends the shadow.

    A thread that has no progress has no shadow: it was never begun here, or a gap has ended it.
    """

    def __init__(self, shared: SharedState) -> None:
        self._shared = shared
        self._waiting: dict[Place, asyncio.Event] = {}
        self._missed: set[str] = set()

    async def begin(self, key: str) -> None:
        """Does nothing if a later request of the thread ended before its first."""
        if await self._shared.add(_NUMBERS, key, 0):
            await self._shared.put(_PROGRESS, key, Progress())

    async def take_place(self, key: str) -> Place | None:
        with self._ending_if_missed(key):
            if not self._shared.is_settled:
                raise StoreUnavailable("other workers may not yet have said which turns they missed")
            place = Place(key, int(await self._shared.increase(_NUMBERS, key)))
            return place if await self._ahead_of(place) else None

    async def forget(self, key: str) -> None:
        await self._shared.delete(_PROGRESS, key)
        await self._shared.delete(_NUMBERS, key)
        await self._shared.delete(_GAPS, key)

    async def end_missed(self) -> None:
        """Ends the shadows of threads that had a turn while the store was away."""
        for key in list(self._missed):
            await self._shared.put(_GAPS, key, 0)
            self._missed.discard(key)

    @contextmanager
    def _ending_if_missed(self, key: str) -> Iterator[None]:
        try:
            yield
        except StoreUnavailable:
            self._missed.add(key)
            raise

    async def wait_for(self, place: Place) -> Progress | None:
        """The thread as the request before this one left it; None after a gap."""
        woken = self._waiting[place] = asyncio.Event()
        pause, longest = _POLL_SECONDS
        try:
            while (progress := await self._ahead_of(place)) and progress.next < place.number:
                with suppress(TimeoutError):  # the request before may be running in another process
                    await asyncio.wait_for(woken.wait(), pause := min(2 * pause, longest))
                woken.clear()
        finally:
            del self._waiting[place]
        return progress

    async def advance(self, place: Place, progress: Progress) -> None:
        with self._ending_if_missed(place.key):
            await self._shared.put(_PROGRESS, place.key, progress)
            await self._settle(place)

    async def end_at(self, place: Place) -> None:
        """Requests before `place` still run; none from it on does."""
        with self._ending_if_missed(place.key):
            if await self._ahead_of(place):
                await self._shared.put(_GAPS, place.key, place.number)
            await self._settle(place)

    async def _ahead_of(self, place: Place) -> Progress | None:
        """The thread's progress, if it can still reach `place`."""
        gap, progress = await self._shared.get(_GAPS, place.key), await self._shared.get(_PROGRESS, place.key)
        is_open = gap is None or place.number < gap
        return progress if is_open and progress and progress.next <= place.number else None

    async def _settle(self, place: Place) -> None:
        gap, progress = await self._shared.get(_GAPS, place.key), await self._shared.get(_PROGRESS, place.key)
        if progress and progress.next == gap:
            await self._shared.delete(_PROGRESS, place.key)
            await self._shared.delete(_GAPS, place.key)
        if woken := self._waiting.get(Place(place.key, place.number + 1)):
            woken.set()
