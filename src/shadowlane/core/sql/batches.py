"""Stores batches of records exactly once, however often they are delivered."""

import logging
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import chain, count
from operator import attrgetter

from msgspec.structs import astuple
from sqlalchemy import Column, Connection, Dialect, Engine, MetaData, Table, bindparam
from sqlalchemy.exc import DBAPIError

from shadowlane.core.courtesy import NO_COURTESY, Courtesy
from shadowlane.core.ids import new_id, session_key
from shadowlane.core.records import (
    Batch,
    Catalog,
    Count,
    Exposure,
    LiveCall,
    Pair,
    Pin,
    Record,
    Transcript,
    Turn,
)
from shadowlane.core.sql import progress, scoring_tables, tables
from shadowlane.core.sql.database import insert, upsert, writing

log = logging.getLogger(__name__)
TABLES: dict[type[Record], Table] = {
    Pin: tables.pins,
    Exposure: tables.exposures,
    Turn: tables.turns,
    LiveCall: tables.live_calls,
    Pair: tables.pairs,
    Transcript: scoring_tables.transcripts,
    Count: tables.counts,
    Catalog: tables.catalogs,
}
_LATEST_STANDS = (Pin, LiveCall, Catalog, Count)
# Many rows a statement, since SQLite's driver takes the GIL back for each one and would starve behind a busy loop.
_STATEMENT_ROWS = (256, 128, 64, 32, 16, 8, 4, 2, 1)
_ROW_SECONDS = 6e-6  # about what one takes to store
_ONE_ROW = re.compile(r"(.* VALUES )(.*?)( ON CONFLICT .*)", re.DOTALL)
_BAD_VALUE = ("22", "54")  # SQLSTATE classes
_SESSION = session_key("")
_IS_GUESS = f"({{0}}.routing = 'degraded' AND {{0}}.key NOT LIKE '{_SESSION}%')"


def is_session(key: str) -> bool:
    return key.startswith(_SESSION)


def is_guess(record: object) -> bool:
    """A pin made while the real one could not be read. It never replaces a real one, and gives way to one.

    Which thread a user began last is no guess, whatever that thread's routing.
    """
    return isinstance(record, Pin) and record.routing == "degraded" and not is_session(record.key)


def store_batches(engine: Engine, batches: Sequence[Batch], courtesy: Courtesy = NO_COURTESY) -> None:
    """Each source's batches must come in order. Those that are missing between two are counted as lost."""
    try:
        _store_new(engine, batches, partial(store_records, courtesy=courtesy), courtesy)
    except Exception as error:
        if not _is_bad_value(error):
            raise
        # Not at once, since a savepoint copies every page.
        _store_new(engine, batches, _store_what_fits, courtesy)


def _store_new(
    engine: Engine,
    batches: Sequence[Batch],
    store: Callable[[Connection, Sequence[Record]], None],
    courtesy: Courtesy,
) -> None:
    gaps = []
    with writing(engine, is_small=True) as connection:
        reached = progress.read(connection, {batch.source for batch in batches})
        marks = {source: (row.batch, row.records, row.stored_through) for source, row in reached.items()}
        records: list[Record] = []
        latest: dict[str, Batch] = {}
        for batch in courtesy.between(batches):
            number, made, through = marks.get(batch.source, (0, 0, 0.0))
            if batch.number > number:
                if missing := batch.records_before - made:
                    gaps.append(missing)
                    records.append(_lost(through or batch.through, missing))
                records += batch.records
                marks[batch.source] = batch.number, batch.records_before + len(batch.records), batch.through
                latest[batch.source] = batch
        store(connection, records)
        courtesy.give_way()
        progress.write(connection, {source: progress.after(batch) for source, batch in latest.items()})
    courtesy.give_way()
    for missing in gaps:  # only now, since the transaction may have had to be repeated
        _log_loss(missing)


def _log_loss(n: int) -> None:
    log.error("%d records were lost before they could be stored", n, extra={"event": "records_lost", "n": n})


def _lost(at: float, n: int) -> Count:
    return Count(new_id(), at, "*", "lost_records", n)


def _store_what_fits(connection: Connection, records: Sequence[Record]) -> None:
    """One record that no column can hold must not stop the queue behind it."""
    try:
        with connection.begin_nested():
            store_records(connection, records)
    except Exception as error:
        if not _is_bad_value(error):
            raise
        if len(records) == 1:
            store_records(connection, [_lost(time.time(), 1)])
            _log_loss(1)
        else:
            _store_what_fits(connection, records[: len(records) // 2])
            _store_what_fits(connection, records[len(records) // 2 :])


def _is_bad_value(error: Exception) -> bool:
    if isinstance(error, DBAPIError):
        return str(getattr(error.orig, "sqlstate", ""))[:2] in _BAD_VALUE
    return isinstance(error, OverflowError | UnicodeError)


def store_records(
    connection: Connection, records: Iterable[Record], courtesy: Courtesy = NO_COURTESY
) -> None:
    by_type: defaultdict[type[Record], list[Record]] = defaultdict(list)
    for record in records:
        by_type[type(record)].append(record)
    for kind, batch in by_type.items():
        if kind in _LATEST_STANDS:
            key = attrgetter(*TABLES[kind].primary_key.columns.keys())
            if kind is Pin:
                batch.sort(key=is_guess, reverse=True)
            batch = list({key(record): record for record in batch}.values())
        done = 0
        while done < len(batch):
            courtesy.give_way()
            most = min(len(batch) - done, courtesy.stretch / _ROW_SECONDS)
            rows = next(rows for rows in _STATEMENT_ROWS if rows <= most)
            values = tuple(chain.from_iterable(map(astuple, batch[done : done + rows])))
            connection.exec_driver_sql(_statement(kind, rows, connection.dialect), values)
            done += rows


@cache
def _statement(kind: type[Record], rows: int, dialect: Dialect) -> str:
    """The one row's text is repeated, since compiling hundreds would hold the GIL for a tenth of a second."""
    table, names = _in_order_of_fields(kind), kind.__struct_fields__
    allowed = f"NOT {_IS_GUESS.format('excluded')} OR {_IS_GUESS.format('pins')}" if kind is Pin else None
    statement = (
        upsert(dialect, table, allowed)
        if kind in _LATEST_STANDS
        else insert(dialect, table).on_conflict_do_nothing()
    ).values({name: bindparam(name) for name in names})
    parts = _ONE_ROW.fullmatch(str(statement.inline().compile(dialect=dialect)))
    assert parts
    start, row, end = parts.groups()
    numbers = count(1)
    values = re.sub(r"\$\d+", lambda _: f"${next(numbers)}", ", ".join([row] * rows))
    return start + values + end


def _in_order_of_fields(kind: type[Record]) -> Table:
    table = TABLES[kind]
    columns = [table.c[name] for name in kind.__struct_fields__]
    return Table(
        table.name, MetaData(), *(Column(c.name, c.type, primary_key=c.primary_key) for c in columns)
    )
