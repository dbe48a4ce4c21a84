"""Notices workers that have died, and settles what became of their records."""

import time

from shadowlane.core.fleet.redis import Redis
from shadowlane.core.spool import decoder
from shadowlane.core.sql import progress
from shadowlane.core.sql.batches import store_batches
from shadowlane.core.sql.database import Database

SILENT_SECONDS = 10
"""After this long without a batch, a worker is taken for dead."""
_LONGEST_STEP_SECONDS = (
    3  # a longer pause between two checks says more about this worker than about the others
)
_QUERY_SECONDS = 10


def tail_key(redis: Redis, source: str) -> str:
    """Holds the number of a worker's latest batch in the stream."""
    return redis.key("records", f"tail:{source}")


def refused_key(redis: Redis) -> str:
    """For each worker that found the stream full, an empty batch whose numbers say how far it had got."""
    return redis.key("records", "refused")


class Silence:
    """Goes by batch numbers, not by their times: a worker that is storing its backlog sends old ones."""

    def __init__(self, redis: Redis, database: Database) -> None:
        self._redis = redis
        self._database = database
        self._silent_for: dict[tuple[str, int, bytes | None, int], float] = {}
        self._checked_at = time.monotonic()

    def begin_again(self) -> None:
        """After a failure, during which the living may not have been heard."""
        self._silent_for = {}

    async def check(self) -> None:
        """Call it when the stream has just been drained."""
        found = await self._redis.call("HGETALL", refused_key(self._redis))
        refused = {source.decode(): tally for source, tally in found.items()}
        awaited = await self._database.run(progress.awaited, within=_QUERY_SECONDS)
        now = time.monotonic()
        step, self._checked_at = min(now - self._checked_at, _LONGEST_STEP_SECONDS), now
        signs = [
            (source, awaited.get(source, 0), refused.get(source), self._redis.outages)
            for source in awaited.keys() | refused.keys()
        ]
        self._silent_for = {sign: self._silent_for.get(sign, -step) + step for sign in signs}
        for (source, batch, tally, _), seconds in self._silent_for.items():
            if seconds > SILENT_SECONDS:
                await self._give_up_on(source, batch, tally)

    async def _give_up_on(self, source: str, stored: int, refused: bytes | None) -> None:
        known = int(await self._redis.call("GET", tail_key(self._redis, source)) or 0)
        if refused:
            last = decoder.decode(refused)
            await self._database.run(store_batches, [last], within=_QUERY_SECONDS)  # counts the gap as lost
            stored, known = max(stored, last.number), max(known, last.number)
        # If Redis can't confirm its last batch, there may have been more.
        await self._database.run(progress.give_up_on, source, stored, known != stored, within=_QUERY_SECONDS)
        await self._redis.call("HDEL", refused_key(self._redis), source)
