"""Opens SQLite or PostgreSQL. Queries are plain functions of an engine, and `Database.run` calls them."""

import asyncio
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

from sqlalchemy import (
    URL,
    Connection,
    Dialect,
    Engine,
    Table,
    create_engine,
    event,
    func,
    make_url,
    select,
    text,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.util import greenlet_spawn

from shadowlane.core.errors import StoreUnavailable
from shadowlane.core.patience import patience

DATABASE_FILE = "shadowlane.db"
_BUSY_SECONDS = 5
Lock = Literal["control", "findings", "records", "schema"]
T = TypeVar("T")


def database_url(data_dir: Path) -> str:
    return URL.create("sqlite", database=str(data_dir / DATABASE_FILE)).render_as_string()


def connect(url: str) -> Engine:
    """`engine.connect()` reads one consistent snapshot; use `writing(engine)` to change anything."""
    return _sqlite(url) if url.startswith("sqlite") else _postgresql(url)


def _sqlite(url: str) -> Engine:
    # Changes nothing. Without an adapter, the driver takes a microsecond over each NULL to look for one.
    sqlite3.register_adapter(type(None), {None: None}.get)
    engine = create_engine(url, connect_args={"timeout": _BUSY_SECONDS}, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.isolation_level = None  # the driver's own guess at BEGIN leaves out reads and DDL
        connection.execute("PRAGMA page_size = 16384")  # for a new file; each page costs four system calls
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA secure_delete = ON")  # what is forgotten must leave the file too

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        options = connection.get_execution_options()
        in_memory = options.get("is_small")
        connection.exec_driver_sql(f"PRAGMA temp_store = {'MEMORY' if in_memory else 'DEFAULT'}")
        # A transaction that reads and then writes fails at once if another wrote in between.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if "lock" in options else "BEGIN")

    # A turn that waits for this core would otherwise wait until the whole round of storing is over.
    event.listen(engine, "after_cursor_execute", lambda *_: os.sched_yield())
    return engine


def _postgresql(url: str) -> Engine:
    import asyncpg
    from sqlalchemy.ext.asyncio import create_async_engine

    return create_async_engine(
        URL.create("postgresql+asyncpg", database=make_url(url).database),
        # asyncpg reads the URL itself, so libpq's options, such as sslmode, work as written.
        async_creator=lambda: asyncpg.connect(url, timeout=_BUSY_SECONDS),
        isolation_level="REPEATABLE READ",
        pool_size=6,
        max_overflow=4,
        pool_pre_ping=True,
        hide_parameters=True,
    ).sync_engine


@contextmanager
def writing(engine: Engine, lock: Lock | None = "records", *, is_small: bool = False) -> Iterator[Connection]:
    """A transaction that holds `lock` from its start, so rows are committed in the order of their numbers.

    If it `is_small`, SQLite keeps its statements' journals in memory.
    """
    with engine.connect() as connection:
        if engine.name == "sqlite":
            connection.execution_options(lock=lock, is_small=is_small)
        else:
            connection.execution_options(isolation_level="READ COMMITTED")
        with connection.begin():
            if lock and engine.name == "postgresql":
                # A replica that freezes with the lock is cut off, rather than holding up all the others.
                cut_off = func.set_config("idle_in_transaction_session_timeout", f"{_BUSY_SECONDS}s", True)
                connection.execute(
                    select(cut_off, func.pg_advisory_xact_lock(zlib.crc32(lock.encode()) >> 1))
                )
            yield connection


def insert(dialect: Dialect, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes ON CONFLICT."""
    return sqlite.insert(table) if dialect.name == "sqlite" else postgresql.insert(table)


def upsert(dialect: Dialect, table: Table, only_if: str | None = None) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that replaces the row with the same primary key."""
    statement = insert(dialect, table)
    changes = {column.name: statement.excluded[column.name] for column in table.c if not column.primary_key}
    return statement.on_conflict_do_update(
        index_elements=table.primary_key, set_=changes, where=text(only_if) if only_if else None
    )


def ping(engine: Engine) -> None:
    engine.connect().close()


class NewerSchema(StoreUnavailable):
    pass


def migrate(engine: Engine) -> None:
    from alembic import command, util
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", "shadowlane.core.sql:migrations")
    try:
        with writing(engine, "schema") as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except util.CommandError:
        raise NewerSchema("the database was written by a newer Shadowlane; upgrade to open it") from None


class Database:
    def __init__(self, url: str, *, may_block: bool = False) -> None:
        """`may_block` is for a loop that has nothing else to do: it then runs SQLite's queries itself."""
        self.url = url
        self.engine = connect(url)
        self.embedded = self.engine.name == "sqlite"
        self._needs_thread = self.embedded and not may_block
        self._name = (
            make_url(url).set(query={}).render_as_string(hide_password=True).removeprefix("sqlite:///")
        )
        self._faults: tuple[type[Exception], ...] = (SQLAlchemyError, OSError)
        if not self.embedded:
            import asyncpg

            self._faults += (asyncpg.PostgresError, asyncpg.InterfaceError)  # as raised while connecting

    async def run(self, query: Callable[..., T], *arguments: object, within: float | None = None) -> T:
        """Calls `query(engine, *arguments)` without blocking the loop. `within` limits the wait for a server."""
        try:
            if self._needs_thread:
                return await asyncio.to_thread(query, self.engine, *arguments)
            work = asyncio.ensure_future(greenlet_spawn(query, self.engine, *arguments))
            try:
                async with AsyncExitStack() as stack:
                    if within:
                        await stack.enter_async_context(patience(within))
                    return await asyncio.shield(work)
            finally:
                # Not waited for: the driver cancels by talking to the server, which may be what hangs.
                work.cancel()
                work.add_done_callback(lambda work: work.cancelled() or work.exception())
        except self._faults as error:
            cause = str(getattr(error, "orig", None) or error).partition("\n")[0] or "it does not answer"
            raise StoreUnavailable(f"the database {self._name} can't be used: {cause}") from None

    async def close(self) -> None:
        with suppress(StoreUnavailable):
            await self.run(Engine.dispose, within=1)
