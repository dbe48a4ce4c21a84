"""What every readout needs to bring rows out of SQL."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import polars as pl
from sqlalchemy import Connection, Select, func, select

from shadowlane.core.sql.tables import counts

# Few rows at a time as Python objects, which are large and slow to collect; many at a time as columns.
_FETCHED_ROWS, _FETCHES_IN_BATCH = 2_000, 50
_LOSS_REPORTED_WITHIN = 60  # seconds: a loss is dated when its count is stored
_DTYPES: dict[type, Any] = {str: pl.String, float: pl.Float64, int: pl.Int64, bool: pl.Boolean}


def lost_records(connection: Connection, started_at: float, ended_at: float | None) -> int:
    lost = select(func.sum(counts.c.n)).where(counts.c.name == "lost_records", counts.c.scope == "*")
    lost = lost.where(counts.c.at >= started_at)
    if ended_at is not None:
        lost = lost.where(counts.c.at <= ended_at + _LOSS_REPORTED_WITHIN)
    return int(connection.scalar(lost) or 0)


def no_rows(query: Select[*tuple[Any, ...]]) -> pl.DataFrame:
    columns = query.selected_columns.items()
    return pl.DataFrame(schema={name: _DTYPES[column.type.python_type] for name, column in columns})


def batches(connection: Connection, query: Select[*tuple[Any, ...]]) -> Iterator[pl.DataFrame]:
    """At least one frame, so that a result with no rows still has its columns."""
    frames = [no_rows(query)]
    columns = list(frames[0].schema.items())
    for rows in connection.execute(query.execution_options(yield_per=_FETCHED_ROWS)).partitions():
        cells = list(chain.from_iterable(rows))
        series = [
            pl.Series(name, cells[at :: len(columns)], dtype) for at, (name, dtype) in enumerate(columns)
        ]
        frames.append(pl.DataFrame(series))
        if len(frames) > _FETCHES_IN_BATCH:
            yield pl.concat(frames, rechunk=True)
            del frames[1:]
    yield pl.concat(frames, rechunk=True)


def hashed(*columns: str) -> pl.Expr:
    """Of the first column that is not null."""
    text = pl.coalesce(columns)
    return pl.when(text.is_not_null()).then(text.hash())
