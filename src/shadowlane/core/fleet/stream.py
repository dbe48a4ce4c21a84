"""The fleet's record queue: a capped Redis Stream that any worker moves into SQL.

A worker also keeps its own batches until SQL has them. So it can send them again if Redis loses them, and
store them itself while Redis is down.
"""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from itertools import islice

from shadowlane.core.errors import StoreUnavailable
from shadowlane.core.fleet.controller import FleetController
from shadowlane.core.fleet.silence import Silence, refused_key, tail_key
from shadowlane.core.spool import Spool, batches_in
from shadowlane.core.sql import progress
from shadowlane.core.sql.batches import store_batches
from shadowlane.core.tasks import Tasks

log = logging.getLogger(__name__)
MAX_HELD_BYTES = 64 * 2**20
_ENTRY_BYTES = 2**18
_DRAIN_BYTES = 2**19
_BEAT_SECONDS = 0.25
_STORE_SECONDS = 10

# Answers with the number of the worker's latest batch in the stream, or -1 if the stream is full.
_APPEND = """
local stream, size, tail, refused = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local batches, first, last = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local oldest_held, room = ARGV[4], tonumber(ARGV[5])
local reached = tonumber(redis.call('GET', tail) or 0)
if reached ~= first - 1 and oldest_held == '0' then return reached end
if tonumber(redis.call('GET', size) or 0) > room then
  redis.call('HSET', refused, ARGV[6], ARGV[7])
  return -1
end
redis.call('XADD', stream, '*', 'batches', batches)
redis.call('INCRBY', size, #batches)
redis.call('SET', tail, last, 'EX', 30 * 86400)
return tonumber(last)
"""
# The oldest entries up to an id, as many as one transaction should take: id, batches, id, batches...
_OLDEST = """
local found, room, from = {}, tonumber(ARGV[2]), '-'
while room > 0 and #found < 2000 do
  local entry = redis.call('XRANGE', KEYS[1], from, ARGV[1], 'COUNT', 1)[1]
  if not entry then break end
  table.insert(found, entry[1])
  table.insert(found, entry[2][2])
  room, from = room - #entry[2][2], '(' .. entry[1]
end
return found
"""
_REMOVE = """
for i = 1, #ARGV, 2 do
  if redis.call('XDEL', KEYS[1], ARGV[i]) == 1 then redis.call('DECRBY', KEYS[2], ARGV[i + 1]) end
end
"""


class StreamSpool(Spool):
    def __init__(self, controller: FleetController) -> None:
        super().__init__()
        self._controller = controller
        self._redis = redis = controller.redis
        self._database = controller.database
        self._stream, self._size, self._turn_to_drain = (
            redis.key("records", name) for name in ("stream", "bytes", "drainer")
        )
        self._keys = [self._stream, self._size, tail_key(redis, self.source), refused_key(redis)]
        self._held: deque[bytes] = deque()
        self._held_bytes = 0
        self._first_held = 1
        self._sent = self._stored = 0
        """With `_first_held`, batch numbers."""
        self._full = False
        self._sender: asyncio.Task[None] | None = None
        self._moved = asyncio.Event()
        self._silence = Silence(redis, controller.database)
        self._tasks = Tasks()

    async def open(self) -> None:
        # Apart from `tend`, which may be waiting for the database.
        self._tasks.every(lambda: _BEAT_SECONDS, "sending a sign of life", self._beat)

    async def secured(self) -> None:
        needed = self._batches + self._due
        while self._sent < needed and not (self._redis.problem or self._full):
            await self._moved.wait()

    async def tend(self) -> None:
        """Workers take turns to drain, since each would store the same batches."""
        try:
            async with self._lock:
                if not self._redis.problem:
                    await self._drain_in_turn()
                await self._settle()
        except StoreUnavailable:
            self._silence.begin_again()
            raise

    async def close(self) -> None:
        """Waits for the database only while it seems to be up. What the stream holds, other workers will store."""
        await self._tasks.close()
        self._closing = True
        await self._beat()
        await self.secured()
        storing = asyncio.create_task(self._flush(), name="store the last records")
        while not (storing.done() or (self._controller.database_problem and self._sent == self._batches)):
            await asyncio.wait([storing], timeout=0.05)
        storing.cancel()
        await asyncio.gather(storing, return_exceptions=True)
        if max(self._sent, self._stored) < self._batches:
            log.error("the last records are lost, since neither store would take them")

    async def _beat(self) -> None:
        self._full = False
        self._seal_counts()

    async def _drain_in_turn(self) -> None:
        try:
            if await self._redis.call("SET", self._turn_to_drain, self.source, "PX", 200, "NX"):
                await self._drain()
                await self._silence.check()
        except StoreUnavailable:
            self._silence.begin_again()

    def _hand_over(self, number: int, packed: bytes) -> None:
        self._held.append(packed)
        self._held_bytes += len(packed)
        while self._held_bytes > MAX_HELD_BYTES and len(self._held) > 1:
            self._let_go()
        self._send_soon()

    def _let_go(self) -> None:
        self._held_bytes -= len(self._held.popleft())
        self._first_held += 1

    def _send_soon(self) -> None:
        if self._redis.problem or self._full:
            self._announce()
        elif self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send(), name="send records")

    def _announce(self) -> None:
        self._moved.set()
        self._moved = asyncio.Event()

    async def _send(self) -> None:
        with suppress(StoreUnavailable):
            while (first := max(self._sent + 1, self._first_held)) <= self._batches and not self._full:
                batches = self._held_from(first)
                reached = await self._redis.run(
                    _APPEND,
                    self._keys,
                    b"".join(batches),
                    first,
                    first + len(batches) - 1,
                    int(first == self._first_held),
                    self._room(),
                    self.source,
                    self._tally(),
                )
                self._full = reached < 0
                self._sent = self._sent if self._full else reached
                self._announce()
        self._sent = self._sent if self._held else self._batches
        self._announce()

    def _room(self) -> int:
        """A Redis that the stream had filled would take no pins, and could not even be drained."""
        return int(min(self._controller.file.config.storage.queue, self._redis.memory_limit / 4))

    def _held_from(self, first: int) -> list[bytes]:
        wanted = self._batches - first + 1
        # Nearly always the newest few, and a deque is slow to walk to its far end.
        near_end = wanted < 1000
        unsent = (
            reversed([*islice(reversed(self._held), wanted)])
            if near_end
            else islice(self._held, first - self._first_held, None)
        )
        batches, size = [], 0
        for packed in unsent:
            batches.append(packed)
            if (size := size + len(packed)) > _ENTRY_BYTES:
                break
        return batches

    async def _flush(self) -> None:
        await self.secured()
        with suppress(StoreUnavailable):
            await self._drain()
        await self._settle()

    async def _drain(self) -> None:
        """Stores what the stream holds now. Raises StoreUnavailable if either store fails."""
        newest = await self._redis.call("XREVRANGE", self._stream, "+", "-", "COUNT", 1)
        while newest and (
            found := await self._redis.run(_OLDEST, [self._stream], newest[0][0], _DRAIN_BYTES)
        ):
            contents = dict(zip(found[::2], found[1::2], strict=True))
            await self._store([*contents.values()])
            sizes = [part for entry, batches in contents.items() for part in (entry, len(batches))]
            await self._redis.run(_REMOVE, [self._stream, self._size], *sizes)

    async def _store(self, contents: list[bytes]) -> None:
        await self._database.run(store_batches, batches_in(b"".join(contents)), within=_STORE_SECONDS)

    async def _settle(self) -> None:
        """Lets go of what SQL has. While Redis can't take the rest, stores it directly."""
        await self._note_stored()
        # Storing past batches that only the stream holds would count those as lost.
        skips_none = min(self._first_held - 1, self._sent) <= self._stored
        if (self._redis.problem or self._full) and skips_none:
            first, newest = self._first_held, self._batches
            while (first := max(first, self._first_held)) <= newest:
                await self._store(batches := self._held_from(first))
                await self._note_stored()
                first += len(batches)

    async def _note_stored(self) -> None:
        reached = await self._database.run(progress.reached_by, self.source, within=_STORE_SECONDS)
        self._stored, self.stored_through = reached.batch, reached.stored_through
        while self._held and self._first_held <= self._stored:
            self._let_go()
