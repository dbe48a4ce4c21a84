"""How far each serving process's records have been stored, and what became of those that died."""

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from sqlalchemy import Connection, Engine, bindparam, func, select

from shadowlane.core.records import Batch
from shadowlane.core.sql.database import upsert, writing
from shadowlane.core.sql.tables import progress


class Reached(NamedTuple):
    batch: int
    records: int
    stored_through: float
    open_turns: int
    gone: bool
    unaccounted: bool = False


NOTHING = Reached(0, 0, 0.0, 0, False)
# Built once, since that takes longer than running them, and live turns wait meanwhile.
_OF_SOURCES = select(progress.c.source, *progress.c[Reached._fields]).where(
    progress.c.source.in_(bindparam("sources", expanding=True))
)
_upsert = cache(upsert)


def after(batch: Batch) -> Reached:
    records = batch.records_before + len(batch.records)
    return Reached(batch.number, records, batch.through, batch.open_turns, batch.last)


def read(connection: Connection, sources: Collection[str]) -> dict[str, Reached]:
    rows = connection.execute(_OF_SOURCES, {"sources": list(sources)})
    return {source: Reached(*rest) for source, *rest in rows}


def reached_by(engine: Engine, source: str) -> Reached:
    with engine.connect() as connection:
        return read(connection, [source]).get(source, NOTHING)


def write(connection: Connection, reached: dict[str, Reached]) -> None:
    if reached:
        rows = [row._asdict() | {"source": source} for source, row in reached.items()]
        connection.execute(_upsert(connection.dialect, progress), rows)


def awaited(engine: Engine) -> dict[str, int]:
    """The latest batch of each source that may send more."""
    with engine.connect() as connection:
        return dict(connection.execute(select(*progress.c["source", "batch"]).where(~progress.c.gone)).all())


def give_up_on(engine: Engine, source: str, last_batch: int, unaccounted: bool = False) -> None:
    """Stop waiting for a source, unless it has sent more meanwhile. One that speaks again is taken back."""
    with writing(engine) as connection:
        silent = progress.c.source == source, progress.c.batch == last_batch, ~progress.c.gone
        connection.execute(progress.update().where(*silent).values(gone=True, unaccounted=unaccounted))


def stored_through(connection: Connection) -> float | None:
    """Every record made before this time is in the database, or counted as lost."""
    time = progress.c.stored_through
    through: float | None = connection.scalar(
        select(func.coalesce(func.min(time).filter(~progress.c.gone), func.max(time)))
    )
    return through


def interrupted_turns(connection: Connection, since: float, until: float) -> int:
    """Turns that were running when their process died, and so have no record."""
    died = progress.c.gone, progress.c.stored_through.between(since, until)
    return int(connection.scalar(select(func.sum(progress.c.open_turns)).where(*died)) or 0)


def unaccounted_workers(connection: Connection, since: float, until: float) -> int:
    """Those that died while no store could vouch for their last records, so that the loss can't be counted."""
    died = progress.c.unaccounted, progress.c.stored_through.between(since, until)
    return connection.scalar(select(func.count()).where(*died)) or 0
