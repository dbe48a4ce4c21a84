"""Records that requests read back: pins, exposures and MCP catalogs."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from shadowlane.core.records import Catalog, Exposure, Pin
from shadowlane.core.spool import Spool
from shadowlane.core.sql.database import Database
from shadowlane.core.sql.lookups import Lookup

GENERATION_SIZE = 25_000
R = TypeVar("R", Pin, Exposure, Catalog)
Key = tuple[str, str]


class Remembered(Protocol[R]):
    def at_hand(self, key: Key, /) -> R | None:
        """What `get` would give, if that is a record and takes no asking."""

    async def get(self, key: Key) -> R | None:
        """Raises StoreUnavailable when it can't tell."""

    async def add(self, key: Key, record: R) -> R:
        """Insert if absent, after a `get` that found nothing. Returns the record that stands."""

    async def put(self, key: Key, record: R) -> None: ...

    async def forget(self, keys: list[Key]) -> None:
        """After they have been deleted from SQL."""

    def close(self) -> None: ...


class Recent(Generic[R]):
    """The latest records, in two generations. The older is dropped only if `may_drop(when it was closed)`."""

    def __init__(self, may_drop: Callable[[float], bool] = bool) -> None:
        self._may_drop = may_drop
        self._young: dict[Key, R] = {}
        self._old: dict[Key, R] = {}
        self._aged_at = time.time()

    def get(self, key: Key) -> R | None:
        record = self._young.get(key)
        if record is None and (record := self._old.get(key)):
            self.put(key, record)
        return record

    def put(self, key: Key, record: R) -> None:
        if len(self._young) >= GENERATION_SIZE and self._may_drop(self._aged_at):
            self._old, self._young, self._aged_at = self._young, {}, time.time()
        self._young[key] = record

    def forget(self, keys: list[Key]) -> None:
        for key in keys:
            self._young.pop(key, None)
            self._old.pop(key, None)


class InProcess(Generic[R]):
    """Recent records from memory, the rest from SQLite. A record stays in memory until SQLite has it."""

    def __init__(self, kind: type[R], database: Database, spool: Spool) -> None:
        self._lookup: Lookup[R] = Lookup(database.engine, kind)
        self._spool = spool
        self._recent: Recent[R] = Recent(lambda closed_at: spool.stored_through > closed_at)
        self.at_hand: Callable[[Key], R | None] = self._recent.get

    async def get(self, key: Key) -> R | None:
        record = self._recent.get(key)
        if record is None and (record := self._lookup.get(key)):
            self._recent.put(key, record)
        return record

    async def add(self, key: Key, record: R) -> R:
        if earlier := self._recent.get(key):
            return earlier
        await self.put(key, record)
        return record

    async def put(self, key: Key, record: R) -> None:
        self._recent.put(key, record)
        self._spool.put(record)

    async def forget(self, keys: list[Key]) -> None:
        self._recent.forget(keys)

    def close(self) -> None:
        self._lookup.close()


class Memory:
    def __init__(self, keeper: Callable[[Any], Remembered[Any]]) -> None:
        self.pins: Remembered[Pin] = keeper(Pin)
        """By (agent, key)."""
        self.exposures: Remembered[Exposure] = keeper(Exposure)
        """By (experiment, unit)."""
        self.catalogs: Remembered[Catalog] = keeper(Catalog)
        """By (agent, tool server)."""
        self.complete = asyncio.Event()
        """Set while a pin that is not found is known not to exist."""

    def close(self) -> None:
        for records in (self.pins, self.exposures, self.catalogs):
            records.close()
