"""The stores and pools that one process shares among its listeners, embedded or as part of a fleet."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from shadowlane.core.config.load import ConfigFile
from shadowlane.core.control import Control
from shadowlane.core.controller import Controller
from shadowlane.core.errors import StoreUnavailable
from shadowlane.core.file_spool import FileSpool
from shadowlane.core.http.upstream import Upstreams
from shadowlane.core.memory import InProcess, Memory
from shadowlane.core.notices import Notices
from shadowlane.core.runs import Runs
from shadowlane.core.shared import SharedState
from shadowlane.core.spool import Spool
from shadowlane.core.sql.control import AuditEntry
from shadowlane.core.sql.database import Database, database_url, migrate
from shadowlane.core.tasks import Tasks
from shadowlane.core.telemetry.counters import Counters
from shadowlane.core.telemetry.spans import Spans
from shadowlane.core.tools.catalogs import Catalogs

_FLEET_STORE_SECONDS, EMBEDDED_STORE_SECONDS = 0.25, 2.0
_SYNC_SECONDS = 0.5
_FIRST_FILL_SECONDS = 3


class Runtime:
    def __init__(
        self, controller: Controller, spool: Spool, memory: Memory, shared: SharedState, notices: Notices
    ) -> None:
        self.database = controller.database
        self.controller = controller
        self.spool = spool
        self.memory = memory
        self.shared = shared
        self.notices = notices
        self.runs = Runs(shared)
        self.live_upstreams = Upstreams()
        self.shadow_upstreams = Upstreams()
        self.catalogs = Catalogs(memory.catalogs, self.shadow_upstreams)
        self.counters = Counters()
        traces = controller.file.config.telemetry.traces
        self.spans = Spans(traces) if traces else None
        self.tasks = Tasks()
        """Short work that follows a request. Shutdown waits for it."""

    def intervene(self, move: "partial[Control]", action: str, subject: str, reason: str) -> None:
        """A safety action that Shadowlane takes by itself. It is in force here when this returns."""
        order = self.controller.order(move, AuditEntry(time.time(), "shadowlane", action, subject, reason))
        self.tasks.spawn(f"spread {action}", self.controller.spread(order))

    async def close(self) -> None:
        await self.tasks.close(grace=5)
        self.live_upstreams.close()
        self.shadow_upstreams.close()
        try:
            await self.spool.close()
        finally:
            self.memory.close()
            if self.spans:
                await self.spans.close()


def open_database(file: ConfigFile) -> Database:
    return Database(file.config.storage.database or database_url(file.data_dir))


@asynccontextmanager
async def open_controller(file: ConfigFile, role: str) -> AsyncIterator[Controller]:
    async with AsyncExitStack() as stack:
        database = open_database(file)
        stack.push_async_callback(database.close)
        if database.embedded:
            await database.run(migrate)
            controller = Controller(database, role)
        else:
            from shadowlane.core.fleet.controller import FleetController
            from shadowlane.core.fleet.redis import Redis

            redis = Redis(file.config.storage)
            stack.push_async_callback(redis.close)
            controller = FleetController(database, redis, role)
        await controller.open(file)
        stack.push_async_callback(controller.close)
        chores = Tasks()
        stack.push_async_callback(chores.close)
        if database.embedded:
            chores.every(lambda: _SYNC_SECONDS, "storing control changes", controller.sync)
        yield controller


@asynccontextmanager
async def open_runtime(controller: Controller, notices: Notices) -> AsyncIterator[Runtime]:
    async with AsyncExitStack() as stack:
        chores = Tasks()
        stores = _embedded(controller) if controller.database.embedded else _in_fleet(controller, chores)
        runtime = Runtime(controller, *stores, notices)
        stack.push_async_callback(runtime.close)
        stack.push_async_callback(chores.close)
        await runtime.spool.open()
        chores.every(lambda: _store_seconds(controller), "storing records", runtime.spool.tend)
        chores.every(lambda: 10, "dropping expired state", runtime.shared.drop_expired)
        with suppress(TimeoutError, StoreUnavailable):  # it can serve without, counting threads as degraded
            if not any(controller.store_problems().values()):
                await asyncio.wait_for(runtime.memory.complete.wait(), _FIRST_FILL_SECONDS)
        yield runtime


def _store_seconds(controller: Controller) -> float:
    """Each round holds up turns for a few milliseconds. Embedded they can be rare, since readouts flush first."""
    if not controller.database.embedded:
        return _FLEET_STORE_SECONDS
    return min(
        EMBEDDED_STORE_SECONDS, max(controller.file.config.analysis.interval / 5, _FLEET_STORE_SECONDS)
    )


def _embedded(controller: Controller) -> tuple[Spool, Memory, SharedState]:
    database = controller.database
    spool = FileSpool(controller.file.data_dir / "spool", database)
    memory = Memory(lambda kind: InProcess(kind, database, spool))
    memory.complete.set()
    return spool, memory, SharedState()


def _in_fleet(controller: Controller, chores: Tasks) -> tuple[Spool, Memory, SharedState]:
    from shadowlane.core.fleet.controller import FleetController
    from shadowlane.core.fleet.memory import InRedis, Stores
    from shadowlane.core.fleet.restoring import Restorer
    from shadowlane.core.fleet.shared import RedisState
    from shadowlane.core.fleet.stream import StreamSpool

    assert isinstance(controller, FleetController)
    spool = StreamSpool(controller)
    stores = Stores(controller, spool)
    memory = Memory(lambda kind: InRedis(kind, stores))
    chores.every(lambda: 0.05, "filling Redis from the database", Restorer(stores, memory.complete).restore)
    return spool, memory, RedisState(controller.redis)
