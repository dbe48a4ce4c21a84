"""Keeps a mirrored thread's turns in order, and what its shadow carries from one to the next."""

import asyncio
from contextlib import suppress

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
    progress: Progress | None
    """The thread as the request before this one left it, if that had run when the place was taken."""


_PROGRESS = Space("shadow-thread", Progress, IDLE_SECONDS)
_NUMBERS, _GAPS, _TICKETS, _LEFT_OUT = (
    Space(f"shadow-{name}", float, IDLE_SECONDS + 3600) for name in ("number", "gap", "ticket", "left-out")
)


class ShadowThreads:
    """A request runs only once the one numbered before it has, so a number that is never run ends the shadow.

    A thread that has no progress has no shadow: it was never begun here, or a gap has ended it.

    A request is numbered after its client is answered, so a stall can let the next one get ahead of it, and a
    crash can leave it out. A ticket, drawn before the request is sent, shows that.
    """

    def __init__(self, shared: SharedState) -> None:
        self._shared = shared
        self._waiting: dict[tuple[str, int], asyncio.Event] = {}
        self._missed: set[str] = set()

    async def draw_ticket(self, key: str) -> int:
        try:
            return int(await self._shared.increase(_TICKETS, key))
        except StoreUnavailable:
            self._missed.add(key)
            raise

    async def leave_out(self, key: str) -> None:
        """For a request with a ticket, which the shadow can do without."""
        await self._shared.increase(_LEFT_OUT, key)

    async def has_overtaken(self, place: Place, ticket: int) -> bool:
        """Whether a request with an earlier ticket has neither taken a place nor been left out."""
        unplaced = ticket - place.number
        return unplaced > 0 and unplaced > await self._shared.increase(_LEFT_OUT, place.key, 0)  # renews it

    async def begin(self, key: str) -> None:
        """Does nothing if a later request of the thread ended before its first."""
        if await self._shared.add(_NUMBERS, key, 0):
            await self._shared.put(_PROGRESS, key, Progress())

    async def take_place(self, key: str) -> Place | None:
        try:
            if not self._shared.is_settled:
                raise StoreUnavailable("other workers may not yet have said which turns they missed")
            number = int(await self._shared.increase(_NUMBERS, key))
            progress = await self._ahead_of(key, number)
        except StoreUnavailable:
            self._missed.add(key)
            raise
        return Place(key, number, progress if progress.next == number else None) if progress else None

    async def wait_for(self, place: Place) -> Progress | None:
        """The thread as the request before this one left it; None after a gap."""
        key, number = place.key, place.number
        woken = self._waiting[key, number] = asyncio.Event()
        pause, longest = _POLL_SECONDS
        try:
            while (progress := await self._ahead_of(key, number)) and progress.next < number:
                with suppress(TimeoutError):  # the request before may be running in another process
                    await asyncio.wait_for(woken.wait(), pause := min(2 * pause, longest))
                woken.clear()
        finally:
            del self._waiting[key, number]
        return progress

    async def leave(self, place: Place, progress: Progress | None) -> None:
        """Without `progress`, requests before `place` still run, and none from it on does."""
        key, shared = place.key, self._shared
        try:
            if progress:
                await shared.put(_PROGRESS, key, progress)
            elif await self._ahead_of(key, place.number):
                await shared.put(_GAPS, key, place.number)
            gap = await shared.get(_GAPS, key)
            if gap and (reached := await shared.get(_PROGRESS, key)) and reached.next == gap:
                await shared.delete(_PROGRESS, key)
                await shared.delete(_GAPS, key)
        except StoreUnavailable:
            self._missed.add(key)
        if woken := self._waiting.get((key, place.number + 1)):
            woken.set()

    async def forget(self, key: str) -> None:
        await self._shared.delete(_PROGRESS, key)
        for space in _NUMBERS, _GAPS, _TICKETS, _LEFT_OUT:
            await self._shared.delete(space, key)

    async def end_missed(self) -> None:
        """Ends the shadows of threads that had a turn while the store was away."""
        for key in list(self._missed):
            await self._shared.put(_GAPS, key, 0)
            self._missed.discard(key)

    async def _ahead_of(self, key: str, number: int) -> Progress | None:
        """The thread's progress, if it can still reach `number`."""
        gap, progress = await self._shared.get(_GAPS, key), await self._shared.get(_PROGRESS, key)
        is_open = gap is None or number < gap
        return progress if is_open and progress and progress.next <= number else None
