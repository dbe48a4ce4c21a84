"""Pins, exposures and catalogs in Redis. When it can't say, they come from this worker's cache, then from SQL."""

import asyncio
import time
from contextlib import suppress
from itertools import islice
from operator import attrgetter
from typing import Generic

import msgspec

from shadowlane.core.errors import StoreUnavailable
from shadowlane.core.fleet.buckets import BUCKETS, RUN_ID, bucket_of, mark_key, record_key
from shadowlane.core.fleet.controller import FleetController
from shadowlane.core.fleet.redis import Value
from shadowlane.core.memory import Key, R, Recent
from shadowlane.core.patience import patience
from shadowlane.core.records import Exposure, Pin
from shadowlane.core.spool import Spool
from shadowlane.core.sql import lookups
from shadowlane.core.sql.batches import is_guess, is_session

_LOOKUP_SECONDS = 0.5
_LOOKUPS_AT_ONCE = 4  # fewer than the pool has connections, so that the lease can always be renewed
MAX_UNWRITTEN = 50_000
_LONG_SECONDS = 400 * 86400

# The record; 1 if there is none; 0 if there may be one that Redis has lost.
_GET = f"return redis.call('GET', KEYS[1]) or (redis.call('GET', KEYS[2]) == {RUN_ID} and 1 or 0)"
_GET_SESSION = f"return {{redis.call('GET', KEYS[1]), redis.call('GET', KEYS[2]) == {RUN_ID}}}"
_ADD = """
if redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2], 'NX') then return false end
return redis.call('GET', KEYS[1])
"""
# ARGV[4] is, for a session, when its thread began. In a stored pin that is the seventh item.
_SET = """
local old = redis.call('GET', KEYS[1])
local is_guess, was_guess = string.sub(ARGV[1], 1, 1) == ' ', old and string.sub(old, 1, 1) == ' '
if not old or (was_guess and not is_guess) or (was_guess == is_guess and ARGV[3] == '1')
  or (ARGV[4] and tonumber(ARGV[4]) > cjson.decode(old)[7]) then
  redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
end
"""


def _encoded(record: object) -> bytes:
    """A guess starts with a space, which leaves it JSON."""
    return b" " * is_guess(record) + msgspec.json.encode(record)


class Stores:
    """What the three kinds of record share."""

    def __init__(self, controller: FleetController, spool: Spool) -> None:
        self.controller = controller
        self.redis = controller.redis
        self.database = controller.database
        self.spool = spool
        self.found_incomplete = asyncio.Event()
        self._lookups = asyncio.Semaphore(_LOOKUPS_AT_ONCE)

    def lifetime(self, record: object) -> int:
        if isinstance(record, Pin):
            return max(int(record.seen_at + self.controller.file.config.retention.pins - time.time()), 1)
        return _LONG_SECONDS

    def setting(self, key: Key, record: R, overwrite: bool) -> list[Value]:
        name = record_key(self.redis, type(record), key)
        began: list[Value] = [record.created_at] if isinstance(record, Pin) and is_session(record.key) else []
        return ["EVAL", _SET, 1, name, _encoded(record), self.lifetime(record), int(overwrite), *began]

    async def from_sql(self, kind: type[R], key: Key) -> R | None:
        """None also if the database is down or slow."""
        if not self.controller.database_problem:
            with suppress(TimeoutError):
                async with patience(_LOOKUP_SECONDS), self._lookups:
                    return await self.database.run(lookups.find, kind, key)
        return None


class InRedis(Generic[R]):
    def __init__(self, kind: type[R], stores: Stores) -> None:
        self._kind: type[R] = kind
        self._stores = stores
        self._redis = stores.redis
        self._decoder: msgspec.json.Decoder[R] = msgspec.json.Decoder(kind)
        self._recent: Recent[R] = Recent()
        self._erasures = stores.controller.snapshot.control.erasures
        self._unwritten: dict[Key, tuple[R, bool]] = {}
        self._overflowed = False
        stores.redis.on_return.append(self._catch_up)

    def at_hand(self, key: Key) -> R | None:
        if (erasures := self._stores.controller.snapshot.control.erasures) != self._erasures:
            self._recent, self._erasures = Recent(), erasures
        return self._recent.get(key) if self._kind is Exposure else None  # the others can change

    async def get(self, key: Key) -> R | None:
        if record := self.at_hand(key):
            return record
        keys = record_key(self._redis, self._kind, key), mark_key(self._redis, bucket_of(key))
        if self._kind is Pin and is_session(key[1]):
            return await self._latest_session(key, keys)
        with suppress(StoreUnavailable):
            found = await self._redis.run(_GET, keys)
            if isinstance(found, bytes):
                self._recent.put(key, record := self._decoder.decode(found))
                return record
            if not found:
                self._stores.found_incomplete.set()
            elif not self._unwritten and self._redis.is_settled:
                return None
        return self._recalled(key, self._recent.get(key) or await self._stores.from_sql(self._kind, key))

    async def add(self, key: Key, record: R) -> R:
        # A client that leaves must not leave a record behind in one store only.
        return await asyncio.shield(self._add(key, record))

    async def put(self, key: Key, record: R) -> None:
        self._keep(key, record)
        self._unwritten.pop(key, None)
        try:
            await self._redis.call(*self._stores.setting(key, record, overwrite=True))
        except StoreUnavailable:
            self._write_later(key, record, overwrite=not is_session(key[1]))

    async def forget(self, keys: list[Key]) -> None:
        self._recent.forget(keys)
        await self._redis.call_all(("DEL", record_key(self._redis, self._kind, key)) for key in keys)

    def close(self) -> None:
        pass

    async def _latest_session(self, key: Key, names: tuple[str, str]) -> R | None:
        """It moves on with each conversation. So unless Redis is sure, any copy may be an earlier one's."""
        in_redis = None
        with suppress(StoreUnavailable):
            found, is_whole = await self._redis.run(_GET_SESSION, names)
            in_redis = self._decoder.decode(found) if found else None
            if not is_whole:
                self._stores.found_incomplete.set()
            elif not self._unwritten and self._redis.is_settled:
                return self._recalled(key, in_redis) if in_redis else None
        in_sql = await self._stores.from_sql(self._kind, key)
        copies = filter(None, (in_redis, self._recent.get(key), in_sql))
        return self._recalled(key, max(copies, key=attrgetter("created_at"), default=None))

    def _recalled(self, key: Key, record: R | None) -> R:
        if record is None:
            raise StoreUnavailable(self._redis.problem or "Redis is being filled again from the database")
        self._recent.put(key, record)
        return record

    async def _add(self, key: Key, record: R) -> R:
        if queued := self._kind is Exposure:
            # Queued first: once Redis has it, nobody would record it again. A second copy does no harm.
            self._keep(key, record)
            await self._stores.spool.secured()
        try:
            value, seconds = _encoded(record), self._stores.lifetime(record)
            if earlier := await self._redis.run(
                _ADD, [record_key(self._redis, self._kind, key)], value, seconds
            ):
                self._recent.put(key, standing := self._decoder.decode(earlier))
                return standing
        except StoreUnavailable:
            record = self._recent.get(key) or record
            self._write_later(key, record, overwrite=False)
        if not queued:
            self._keep(key, record)
        return record

    def _keep(self, key: Key, record: R) -> None:
        self._recent.put(key, record)
        self._stores.spool.put(record)

    def _write_later(self, key: Key, record: R, overwrite: bool) -> None:
        if len(self._unwritten) < MAX_UNWRITTEN:
            self._unwritten[key] = record, overwrite
        else:
            self._overflowed = True

    async def _catch_up(self) -> None:
        if self._overflowed:  # the rest is in SQL, from where a bucket without its mark is filled
            await self._redis.call_all(("DEL", mark_key(self._redis, bucket)) for bucket in BUCKETS)
            self._overflowed = False
        while some := list(islice(self._unwritten.items(), 500)):
            await self._redis.call_all(self._stores.setting(key, *rest) for key, rest in some)
            for key, written in some:
                if self._unwritten.get(key) is written:
                    del self._unwritten[key]
