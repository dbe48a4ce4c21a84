"""Decides which finished live turns are mirrored, and runs them within each shadow's limits.

Every turn of a sampled thread leaves one record for each shadow: a pair, or the reason why there is none.
"""

import asyncio
import logging
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from shadowlane.core.config.agents import Shadow
from shadowlane.core.errors import StoreUnavailable
from shadowlane.core.ids import new_id
from shadowlane.core.pacing import Rounds
from shadowlane.core.records import UNFINISHED_SHADOW_TURNS
from shadowlane.core.runtime import Runtime
from shadowlane.core.tasks import Tasks
from shadowlane.gateway.arrivals import Arrival
from shadowlane.gateway.mirror import pairs
from shadowlane.gateway.mirror.pairs import LiveTwin
from shadowlane.gateway.mirror.requests import Unmirrorable
from shadowlane.gateway.mirror.threads import Place, Progress, ShadowThreads
from shadowlane.gateway.mirror.twins import Twins, running_spec
from shadowlane.gateway.routing import Route

log = logging.getLogger(__name__)
MAX_WAITING_BYTES = 128 * 2**20
MAX_WAIT_SECONDS = 10 * 60


@dataclass
class _Lane:
    """One shadow's requests that are queued or running in this process."""

    id: str = field(default_factory=new_id)
    turns: int = 0
    """Those that have left no record yet, even if they are not queued."""
    requests: int = 0
    size: int = 0
    concurrency: int = 0
    slots: asyncio.Semaphore = field(default_factory=asyncio.Semaphore)

    def has_room(self, spec: Shadow, size: int) -> bool:
        if self.concurrency != spec.concurrency:  # after a reload, those already here keep the old slots
            self.concurrency, self.slots = spec.concurrency, asyncio.Semaphore(spec.concurrency)
        return self.requests < spec.queue + spec.concurrency and self.size + size <= MAX_WAITING_BYTES


class Mirror:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._threads = ShadowThreads(runtime.shared)
        self._twins = Twins(runtime)
        self._lanes: defaultdict[str, _Lane] = defaultdict(_Lane)
        self._offered = 0
        """Requests in a lane, and those on their way in or out."""
        self._tasks = Tasks()
        self._starts = Rounds(seconds=0)
        """Begun one by one, the copies' steps would alternate with those of their live turns."""
        self._tasks.every(lambda: 0.25, "ending shadows that missed a turn", self._threads.end_missed)

    def waiting(self, shadow: str) -> int:
        """Requests that are queued or running."""
        return self._lanes[shadow].requests

    async def close(self) -> None:
        # A request that is cancelled while it takes or leaves its place would hold up its thread.
        while self._offered > sum(map(self.waiting, self._lanes)):
            await asyncio.sleep(0.01)
        await self._tasks.close()

    async def tickets_for(self, arrival: Arrival, route: Route) -> dict[str, int]:
        """By shadow, before the live agent gets the request. One that brings its own history needs none."""
        tickets = {}
        if arrival.agent.history_holder != "client" and route.named and arrival.kind != "follow_up":
            for name in route.pin.shadows.split():
                with suppress(StoreUnavailable):
                    tickets[name] = await self._threads.draw_ticket(_thread_key(name, route))
        return tickets

    def offer(self, live: LiveTwin) -> None:
        for name in live.route.pin.shadows.split():
            self._offered += 1
            self._count_unfinished(name, live, +1)
            self._starts.join(partial(self._tasks.spawn, f"mirror to {name}", self._mirror(name, live)))

    async def _mirror(self, name: str, live: LiveTwin) -> None:
        place = after = None
        try:
            place = await self._take_place(name, live)
            # A setup may get ahead: clients rename a thread while its turn runs.
            ticket = live.tickets.get(name) if live.tickets and live.arrival.kind == "turn" else None
            if place and ticket and await self._threads.has_overtaken(place, ticket):
                raise Unmirrorable("out_of_order")
            if live.arrival.kind != "follow_up":
                after = await self._run(name, place, live)
        except (Exception, asyncio.CancelledError) as error:
            self._skip(name, live, error)
        self._count_unfinished(name, live, -1)
        try:
            if place:
                await self._threads.leave(place, after)
        finally:
            self._offered -= 1

    async def _take_place(self, name: str, live: LiveTwin) -> Place | None:
        turn, key = live.turn, _thread_key(name, live.route)
        if live.route.fresh and turn.thread:
            await self._threads.begin(key)
        is_rejected = turn.failure in ("client_error", "unreachable", "refused") and not live.calls.entries
        if not is_rejected and live.arrival.kind != "follow_up":
            return await self._threads.take_place(key) if turn.thread else None
        if live.tickets and name in live.tickets:
            await self._threads.leave_out(key)
        if is_rejected:
            raise Unmirrorable("live_rejected")  # the agent never acted on it, so leaving it out is no gap
        return None

    async def _run(self, name: str, place: Place | None, live: LiveTwin) -> Progress | None:
        """A turn with no `place` belongs to no thread."""
        lane = self._lane_for(name, live, place, size := _size(live))
        before, slots = place.progress if place else Progress(), lane.slots
        lane.requests, lane.size = lane.requests + 1, lane.size + size
        try:
            ended = await live.ended() if live.ending else live
            if before is None or slots.locked():
                before = await self._wait(slots, place, before)
            else:
                await slots.acquire()
            try:
                return await self._twins.run(name, ended, before)
            finally:
                slots.release()
        finally:
            lane.requests, lane.size = lane.requests - 1, lane.size - size

    def _lane_for(self, name: str, live: LiveTwin, place: Place | None, size: int) -> _Lane:
        spec = running_spec(self._runtime.controller.snapshot, name)
        if not live.route.named and live.arrival.agent.history_holder != "client":
            # The agent finds its history by something that can't be replaced.
            raise Unmirrorable("no_thread_id")
        if live.turn.thread and not place:
            raise Unmirrorable("thread_gap")
        if live.turn.status == 101:
            raise Unmirrorable("websocket")
        if live.turn.failure == "abandoned":
            raise Unmirrorable("live_abandoned")
        lane = self._lanes[name]
        if not lane.has_room(spec, size):
            raise Unmirrorable("queue_full")
        return lane

    async def _wait(
        self, slots: asyncio.Semaphore, place: Place | None, progress: Progress | None
    ) -> Progress:
        """For the request before this one, unless its `progress` is known, and then for a slot."""
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                if place and progress is None:
                    progress = await self._threads.wait_for(place)
                if progress is None:
                    raise Unmirrorable("thread_gap")
                await slots.acquire()
        except TimeoutError:
            raise Unmirrorable("queue_timeout") from None
        return progress

    def _skip(self, name: str, live: LiveTwin, error: BaseException) -> None:
        """If the turn's pair was stored before `error`, the pair stands."""
        if isinstance(error, Unmirrorable):
            reason = str(error)
        elif isinstance(error, asyncio.CancelledError):
            reason = "shutdown"
        elif isinstance(error, StoreUnavailable):
            reason = "store_unavailable"
        else:
            log.error("mirroring to %s failed", name, exc_info=error)
            reason = "internal_error"
        if live.arrival.kind == "turn":
            self._runtime.spool.put(pairs.skipped(name, live, reason))

    def _count_unfinished(self, name: str, live: LiveTwin, change: int) -> None:
        """Stored with the live turn's own record, so that the turns that a killed process held are not forgotten."""
        if live.arrival.kind == "turn":
            lane = self._lanes[name]
            lane.turns += change
            self._runtime.spool.note_level(lane.id, name, UNFINISHED_SHADOW_TURNS, lane.turns)


def _thread_key(shadow: str, route: Route) -> str:
    return f"{shadow}:{route.pin.thread}"


def _size(live: LiveTwin) -> int:
    size = len(live.arrival.request.body) + (live.answer.size if live.answer else 0)
    for entry in live.calls.entries:
        size += len(entry.result.body) if entry.result else 0
    return size
