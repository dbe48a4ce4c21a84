"""Keeps a worker's control state fresh from Redis and SQL, and holds the lease that lets it serve candidates.

A lease runs from the moment a worker asked a store for news. So `LEASE_SECONDS` after a change is stored,
every worker has either seen it or stopped serving candidates.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from shadowlane.core import adoption
from shadowlane.core.config.load import ConfigFile
from shadowlane.core.config.problems import key_text
from shadowlane.core.control import Control
from shadowlane.core.controller import Controller, Move, Reach, Snapshot, Worker
from shadowlane.core.errors import Conflict, StoreUnavailable
from shadowlane.core.fleet.copies import News, RedisCopy, listen_to_sql, visit_sql
from shadowlane.core.fleet.redis import Redis
from shadowlane.core.ids import new_id
from shadowlane.core.orders import Order
from shadowlane.core.sql.control import AuditEntry
from shadowlane.core.sql.database import Database, NewerSchema, migrate, ping
from shadowlane.core.tasks import Tasks

log = logging.getLogger(__name__)
LEASE_SECONDS = 3.0
_LISTED_SECONDS = 10  # a lease, and room for clocks that differ
_REDIS_SECONDS, _SQL_SECONDS, _SQL_ALONE_SECONDS = 0.25, 1.0, 0.1
_VISIT_SECONDS, _CONNECT_SECONDS = 1.0, 5.0
_NEEDS_ONE_CONFIG = ("start", "ship")


class FleetController(Controller):
    def __init__(self, database: Database, redis: Redis, role: str) -> None:
        super().__init__(database, role)
        self.database_problem: str | None = None
        self._id = new_id()
        self.redis = redis
        self._copy = RedisCopy(redis, self._id)
        self._redis_revision: int | None = None
        self._peers: dict[str, Worker] = {}
        self._lease_ends = -math.inf
        self._told: dict[str, Worker] = {}
        self._visited, self._sql_changed = asyncio.Event(), asyncio.Event()
        self._adopted = self._migrated = self._leaving = False
        self._reloads = 0
        self._tasks = Tasks()

    async def open(self, file: ConfigFile) -> None:
        """Either store will do."""
        with suppress(StoreUnavailable):
            await self.redis.check()
            self._take((await self._copy.visit(None, self._stored, False, [], False))[0].control)
        try:
            await self._migrate(2 * _VISIT_SECONDS if self._stored.revision else _CONNECT_SECONDS)
            await super().open(file)
            self._adopted = True
        except NewerSchema:
            raise
        except StoreUnavailable as error:
            if not self._stored.revision:
                raise StoreUnavailable(
                    f"{error}; and {self.redis.problem or 'Redis holds no state'}"
                ) from None
            file.refuse(adoption.problems(file.config, self._stored, time.time()))
            self.file = file
            self._publish()
            self._note_problem(error)
        self._reloads = self._stored.reloads
        await self._visit_both()
        self._tasks.every(lambda: 0, "following Redis", self._follow_redis)
        self._tasks.every(lambda: 0, "following the database", self._follow_sql)
        self._tasks.every(
            lambda: 0.25, "listening", partial(listen_to_sql, self.database.url, self._sql_changed)
        )
        self._tasks.every(lambda: 0.25, "storing control changes", self._catch_up)

    async def close(self) -> None:
        await self._tasks.close()
        with suppress(StoreUnavailable):
            if self.redis.problem or not self.database_problem:  # otherwise Redis keeps the pending orders
                await super().close()
        self._leaving = True
        await self._visit_both()

    @property
    def holds_lease(self) -> bool:
        return time.monotonic() < self._lease_ends and not self.misfit

    async def regain_lease(self) -> bool:
        while self._awaits_lease():
            await self._visited.wait()
        return self.holds_lease

    def may_serve(self, agent: str, version: str) -> bool:
        """A baseline can be rolled back too, so even it waits for news if any can be had."""
        return super().may_serve(agent, version) and not self._awaits_lease()

    def _awaits_lease(self) -> bool:
        """It has none though a store seems to be up, as after this process has stood still."""
        if self.holds_lease or self.misfit:
            return False
        return not (self.database_problem and (self.redis.problem or self._redis_revision == 0))

    def workers(self) -> list[Worker]:
        listed = (self._peers | {self._id: self._report()}).values()
        return [worker for worker in listed if not worker.left and worker.at > time.time() - _LISTED_SECONDS]

    def store_problems(self) -> dict[str, str | None]:
        return {"database": self.database_problem, "redis": self.redis.problem}

    async def change(self, move: Move, entry: AuditEntry) -> None:
        await self._visit_both()
        if entry.action in _NEEDS_ONE_CONFIG:
            self._require_one_config()
            await self.adopt(self.file)  # a worker with an older file may have adopted last
        await super().change(move, entry)
        revision = self._stored.revision
        await self._visit_redis()
        await self._confirmed(lambda worker: worker.revision >= revision)

    async def spread(self, order: Order) -> Reach:
        if self.redis.problem and not self.database_problem:
            await self._visit_sql()  # tells the others, before the slower work of storing it
        if self.database_problem and await self._visit_redis():
            in_redis, problems = True, [self.database_problem or "the database was down"]
        else:
            in_redis, in_sql = await asyncio.gather(self._visit_redis(), super().spread(order))
            problems = in_sql.problems + [self.redis.problem or "Redis did not take it"] * (not in_redis)
        stores = ["redis"] * in_redis + ["database"] * (order.id in self._stored.orders)
        if not stores:
            return Reach([], problems, [self.name], [])
        stored_at = math.inf

        def has_it(worker: Worker) -> bool:
            nonlocal stored_at
            if order.id in self._stored.orders:
                stored_at = min(stored_at, self._stored.revision)
            return order.id in worker.orders or worker.revision >= stored_at

        lapsed = await self._confirmed(has_it)
        confirmed = [worker.name for worker in self.workers() if worker.name not in lapsed]
        return Reach(stores, problems, sorted(confirmed), lapsed)

    async def ask_all_to_reload(self) -> None:
        self._reloads = self._stored.reloads + 1
        await self._change(
            lambda control: (control.model_copy(update={"reloads": control.reloads + 1}), None)
        )
        await self._visit_redis()
        await self._confirmed(lambda worker: worker.config == self.file.digest)

    def _require_one_config(self) -> None:
        if others := sorted(worker.name for worker in self.workers() if worker.config != self.file.digest):
            raise Conflict(
                f"{', '.join(others)} run another config than {self.name}. "
                "Finish the deployment, or run `shadowlane reload`, and try again"
            )

    async def _confirmed(self, has_it: Callable[[Worker], bool]) -> list[str]:
        """Waits until each worker has it or can hold no older lease. Returns the names of the second kind."""
        deadline = time.monotonic() + LEASE_SECONDS
        await self._visit_both()
        while (behind := [w.name for w in self.workers() if not has_it(w)]) and time.monotonic() < deadline:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._visited.wait(), deadline - time.monotonic())
        return sorted(behind)

    async def _follow_redis(self) -> None:
        try:
            if self.redis.problem:
                await asyncio.sleep(_REDIS_SECONDS)
                await self.redis.check()
            rung = await self._redis_round()
            if not self._has_news_for("redis") and (self._redis_revision or 0) >= self._stored.revision:
                await self._copy.wait(rung, _REDIS_SECONDS)
            elif not self._has_news_for("redis"):
                await asyncio.sleep(0.02)  # Redis is behind, and the next round may fill it
        except StoreUnavailable:
            self._announce()

    async def _follow_sql(self) -> None:
        rested_until = time.monotonic() + _SQL_SECONDS
        while time.monotonic() < rested_until and not self._sql_changed.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(_SQL_ALONE_SECONDS):
                    await self._sql_changed.wait()
            if not self.database_problem and (self.redis.problem or time.monotonic() > self._lease_ends):
                break
        self._sql_changed.clear()
        await self._visit_sql()

    async def _catch_up(self) -> None:
        """What had to wait for the database."""
        if self.database_problem:
            return
        with suppress(StoreUnavailable):
            if not (self._adopted or self.misfit or self.role == "analysis"):
                await self.adopt(self.file)
                self._adopted = True
            await self._store_pending_alone()

    async def _visit_both(self) -> None:
        """A store that is known to be down is left to the regular rounds."""
        visits: list[Awaitable[object]] = [self._visit_redis()]
        await asyncio.gather(*visits, *([] if self.database_problem else [self._visit_sql()]))

    async def _visit_redis(self) -> bool:
        try:
            await self._redis_round()
        except StoreUnavailable:
            return False
        return True

    async def _redis_round(self) -> bytes:
        if time.monotonic() > self._lease_ends and not self.database_problem:
            await self._visit_sql()  # Redis may have come back with an old state
        asked_at, leased = time.monotonic(), time.monotonic() < self._lease_ends
        # Without a lease, what this worker remembers may lack a rollback, so it must not fill an empty Redis.
        share = leased and (self._redis_revision or 0) < self._stored.revision
        ring, report = self._has_news_for("redis"), self._report()
        news, rung = await self._copy.visit(report, self._stored, share, [*self._pending.values()], ring)
        self._told["redis"], self._redis_revision = report, news.revision
        self._note(news, asked_at if news.revision else -math.inf)
        return rung

    async def _visit_sql(self) -> None:
        asked_at, report, orders = time.monotonic(), self._report(), [*self._pending.values()]
        due = self._has_news_for("database") or report.at > self._told["database"].at + _SQL_SECONDS
        # A database that is slow to connect to must be able to come back.
        seconds = _CONNECT_SECONDS if self.database_problem else _VISIT_SECONDS
        try:
            await self._migrate(seconds)
            news = await self.database.run(
                visit_sql,
                self._id,
                report if due else None,
                orders,
                self._stored.revision,
                report.at - _LISTED_SECONDS,
                within=seconds,
            )
            if news.revision < report.revision:
                await self._store(lambda control: (control, None))
        except StoreUnavailable as error:
            return self._note_problem(error)
        if self.database_problem:
            log.info("the database is back", extra={"event": "store_up", "store": "database"})
        self.database_problem = None
        if due:
            self._told["database"] = report
        return self._note(news, asked_at)

    def _note_problem(self, error: StoreUnavailable) -> None:
        if not self.database_problem:
            log.error("%s", error, extra={"event": "store_down", "store": "database"})
        self.database_problem = str(error)
        self._announce()

    async def _migrate(self, seconds_to_answer: float) -> None:
        """A migration itself may take as long as it needs."""
        if not self._migrated:
            await self.database.run(ping, within=seconds_to_answer)
            await self.database.run(migrate)
            self._migrated = True

    def _has_news_for(self, store: str) -> bool:
        told, report = self._told.get(store), self._report()
        return told is None or replace(told, at=0, gauges={}) != replace(report, at=0, gauges={})

    def _note(self, news: News, asked_at: float) -> None:
        self._take(news.control, news.orders)
        for id_, worker in news.workers.items():
            if id_ not in self._peers or worker.at > self._peers[id_].at:
                self._peers[id_] = worker
        self._peers = {id_: w for id_, w in self._peers.items() if w.at > time.time() - _LISTED_SECONDS}
        self._lease_ends = max(self._lease_ends, asked_at + LEASE_SECONDS)
        self._announce()

    def _announce(self) -> None:
        self._visited.set()
        self._visited = asyncio.Event()

    def _report(self) -> Worker:
        return replace(super()._report(), left=self._leaving)

    def _snapshot_of(self, control: Control) -> Snapshot:
        config, now = self.file.config, time.time()
        problem = next(adoption.problems(config, control, now), None)
        was, self.misfit = self.misfit, problem and f"{key_text(problem[0])}: {problem[1]}"
        if (self.misfit and not was) or control.reloads > self._reloads:
            self._reloads = control.reloads
            self.wants_reload.set()
        return Snapshot(config, adoption.with_new_agents(config, control))
