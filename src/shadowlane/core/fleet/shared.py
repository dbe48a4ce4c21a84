"""The shared state, in Redis. Every method raises StoreUnavailable while Redis is down.

Each of a shadow's tool calls reads its run's whole world, and all its calls so far. So a worker keeps what it has
unpacked, and asks Redis only whether that still stands. A list's first item is a stamp, which changes when an
item is replaced.
"""

from typing import Any

from shadowlane.core.fleet.packing import STAMP_BYTES, Copies, Copy, new_stamp, pack, stamp_of, unpack
from shadowlane.core.fleet.redis import Redis
from shadowlane.core.shared import SharedState, Space, T

_INCREASE = """
local total = redis.call('INCRBYFLOAT', KEYS[1], ARGV[1])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return total
"""
_APPEND = """
local index = math.max(redis.call('LLEN', KEYS[1]) - 1, 0)
if ARGV[4] ~= '' and index ~= tonumber(ARGV[4]) then return false end
if index == 0 then redis.call('RPUSH', KEYS[1], ARGV[1]) end
redis.call('RPUSH', KEYS[1], ARGV[2])
redis.call('PEXPIRE', KEYS[1], ARGV[3])
return index
"""
_REPLACE = """
if ARGV[3] + 1 < redis.call('LLEN', KEYS[1]) then
  redis.call('LSET', KEYS[1], 0, ARGV[1])
  redis.call('LSET', KEYS[1], ARGV[3] + 1, ARGV[2])
end
"""
# How many of the asker's items still stand, the stamp, and the items after those.
_ITEMS = """
local stamp, known = redis.call('LINDEX', KEYS[1], 0), tonumber(ARGV[2])
if stamp ~= ARGV[1] or known >= redis.call('LLEN', KEYS[1]) then known = 0 end
return {known, stamp, redis.call('LRANGE', KEYS[1], known + 1, -1)}
"""
_NO_ITEMS = Copy(b"", (), 0)


class RedisState(SharedState):
    def __init__(self, redis: Redis) -> None:
        super().__init__()
        self._redis = redis
        self._copies = Copies()
        redis.on_return.append(self._drop_copies)

    @property
    def outages(self) -> int:
        return self._redis.outages

    @property
    def is_settled(self) -> bool:
        return self._redis.is_settled

    async def get(self, space: Space[T], key: str) -> T | None:
        name = self._key(space, key)
        copy = self._copies.get(name)
        if copy and await self._redis.call("GETRANGE", name, 0, STAMP_BYTES - 1) == copy.stamp:
            kept: T = copy.value
            return kept
        if (found := await self._redis.call("GET", name)) is None:
            return None
        value = unpack(space, found)
        if stamp := stamp_of(found):
            self._copies.put(name, Copy(stamp, value, len(found)))
        return value

    async def put(self, space: Space[T], key: str, value: T) -> None:
        await self._redis.call("SET", self._key(space, key), pack(space, value), "PX", _lifetime(space))

    async def add(self, space: Space[T], key: str, value: T) -> bool:
        name = self._key(space, key)
        return bool(await self._redis.call("SET", name, pack(space, value), "PX", _lifetime(space), "NX"))

    async def delete(self, space: Space[T], key: str) -> bool:
        self._copies.drop(name := self._key(space, key))
        return bool(await self._redis.call("DEL", name))

    async def increase(self, space: Space[float], key: str, by: float = 1) -> float:
        return float(await self._redis.run(_INCREASE, [self._key(space, key)], by, _lifetime(space)))

    async def items(self, space: Space[T], key: str) -> list[T]:
        name = self._key(space, key)
        copy = self._copies.get(name) or _NO_ITEMS
        known, stamp, rest = await self._redis.run(_ITEMS, [name], copy.stamp, len(copy.value))
        copy = copy if known else _NO_ITEMS
        items = (*copy.value, *(unpack(space, item) for item in rest))
        if rest:
            self._copies.put(name, Copy(stamp, items, copy.size + sum(map(len, rest))))
        return list(items)

    async def append(self, space: Space[T], key: str, value: T, at: int | None = None) -> int | None:
        place = "" if at is None else at
        index: int | None = await self._redis.run(
            _APPEND, [self._key(space, key)], new_stamp(), pack(space, value), _lifetime(space), place
        )
        return index

    async def replace(self, space: Space[T], key: str, index: int, value: T) -> None:
        await self._redis.run(_REPLACE, [self._key(space, key)], new_stamp(), pack(space, value), index)

    async def drop_expired(self) -> None:
        self._copies.age()

    async def _drop_copies(self) -> None:
        """A list from an old snapshot has its stamp, and may go on with other items."""
        self._copies = Copies()

    def _key(self, space: Space[Any], key: str) -> str:
        return self._redis.key(key, space.name)


def _lifetime(space: Space[Any]) -> int:
    return int(space.seconds * 1000)
