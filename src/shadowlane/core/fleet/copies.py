"""The two copies of the control state. A visit to either leaves a worker's report and brings back the news."""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

import asyncpg
import msgspec
from sqlalchemy import Engine, func, select

from shadowlane.core.control import Control
from shadowlane.core.controller import Worker
from shadowlane.core.fleet.redis import Redis, Value
from shadowlane.core.orders import Order
from shadowlane.core.sql import control, tables
from shadowlane.core.sql.database import upsert, writing

_FORGOTTEN_SECONDS = 3600
_LISTEN_SECONDS = 5
_decode_row = msgspec.json.Decoder(tuple[Worker, list[Order]]).decode


class News(NamedTuple):
    revision: int
    """Of this copy; 0 if it is empty."""
    control: Control | None
    """Only if it is newer than the visitor's."""
    orders: tuple[Order, ...]
    workers: dict[str, Worker]


_VISIT = """
local state, orders, workers, bell = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local id, report, known, document, ring = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4], ARGV[5] == '1'
local revision = tonumber(redis.call('HGET', state, 'revision') or 0)
if document ~= '' and known > revision then
  redis.call('HSET', state, 'revision', known, 'document', document)
  revision, ring = known, true
end
for i = 6, #ARGV, 2 do
  if redis.call('HSETNX', orders, ARGV[i], ARGV[i + 1]) == 1 then ring = true end
end
if report ~= '' then redis.call('HSET', workers, id, report) end
if ring then redis.call('XADD', bell, 'MAXLEN', 1, '*', 'by', id) end
local rung = redis.call('XREVRANGE', bell, '+', '-', 'COUNT', 1)[1]
local newer = revision > known and redis.call('HGET', state, 'document') or ''
return {revision, newer, redis.call('HVALS', orders), redis.call('HGETALL', workers), rung and rung[1] or '0'}
"""


class RedisCopy:
    def __init__(self, redis: Redis, worker_id: str) -> None:
        self._redis = redis
        self._id = worker_id
        self._keys = [redis.key("control", name) for name in ("state", "orders", "workers", "bell")]

    async def visit(
        self, report: Worker | None, known: Control, share: bool, orders: list[Order], ring: bool
    ) -> tuple[News, bytes]:
        """`share` offers `known` to the copy. The bytes are for `wait`."""
        offered: list[Value] = [part for order in orders for part in (order.id, msgspec.json.encode(order))]
        revision, document, pending, reports, rung = await self._redis.run(
            _VISIT,
            self._keys,
            self._id,
            msgspec.json.encode(report) if report else "",
            known.revision,
            known.model_dump_json(by_alias=True) if share else "",
            int(ring),
            *offered,
        )
        workers = {
            id_.decode(): msgspec.json.decode(text, type=Worker)
            for id_, text in zip(reports[::2], reports[1::2], strict=True)
        }
        news = News(
            revision,
            Control.model_validate_json(document) if document else None,
            tuple(msgspec.json.decode(order, type=Order) for order in pending),
            workers,
        )
        if old := [id_ for id_, worker in workers.items() if worker.at < time.time() - 60]:
            await self._redis.call("HDEL", self._keys[2], *old)
        if done := [
            order.id for order in news.orders if order.id in known.orders and revision >= known.revision
        ]:
            await self._redis.call("HDEL", self._keys[1], *done)
        return news, rung

    async def wait(self, rung: bytes, seconds: float) -> None:
        """Until somebody has changed something."""
        await self._redis.wait_for_entry(self._keys[3], rung, seconds)


async def listen_to_sql(url: str, changed: asyncio.Event) -> None:
    """Until the connection fails. It only brings the next visit forward, so nothing depends on it."""
    with suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
        connection = await asyncpg.connect(url, timeout=_LISTEN_SECONDS, command_timeout=_LISTEN_SECONDS)
        try:
            await connection.add_listener(control.CHANNEL, lambda *_: changed.set())
            while True:
                await asyncio.sleep(1)
                await connection.execute("SELECT 1")
        finally:
            connection.terminate()


def visit_sql(
    engine: Engine, worker_id: str, report: Worker | None, orders: list[Order], known: int, since: float
) -> News:
    """Orders go with the report, which is far quicker to store and to read than the whole control state."""
    workers = tables.workers
    if report:  # committed before the read, so whoever stores a rollback after that read will see this worker
        row = {"report": msgspec.json.encode((report, orders)).decode(), "at": report.at}
        with writing(engine, None) as connection:
            connection.execute(upsert(engine.dialect, workers).values(id=worker_id, **row))
            if orders:
                connection.execute(select(func.pg_notify(control.CHANNEL, "")))
            if report.left:
                connection.execute(workers.delete().where(workers.c.at < report.at - _FORGOTTEN_SECONDS))
    with engine.connect() as connection:
        revision = connection.scalar(select(tables.control.c.revision)) or 0
        rows = connection.execute(select(workers.c.id, workers.c.report).where(workers.c.at > since))
        told = {id_: _decode_row(text) for id_, text in rows}
        newer = control.read(connection, known) if revision > known else None
    pending = tuple(order for _, offered in told.values() for order in offered)
    return News(revision, newer, pending, {id_: worker for id_, (worker, _) in told.items()})
