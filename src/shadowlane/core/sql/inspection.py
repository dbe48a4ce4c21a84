"""Questions that operators ask of the stored records."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Column, Connection, Engine, func, select

from shadowlane.core import documents
from shadowlane.core.errors import UserError
from shadowlane.core.records import UNFINISHED_SHADOW_TURNS
from shadowlane.core.sql import erasing
from shadowlane.core.sql.tables import counts, live_calls, pins, turns


def open_threads(engine: Engine, agent: str, versions: list[str], seen_since: float) -> dict[str, int]:
    """How many threads that were recently in use are pinned to each version."""
    query = (
        select(pins.c.version, func.count())
        .where(pins.c.agent == agent, pins.c.version.in_(versions))
        .where(pins.c.key == pins.c.thread, pins.c.seen_at >= seen_since)
        .group_by(pins.c.version)
    )
    with engine.connect() as connection:
        return dict.fromkeys(versions, 0) | dict(connection.execute(query).all())


def writes_of(
    engine: Engine, agent: str, versions: list[str], limit: int, before: str | None = None
) -> dict[str, Any]:
    """Totals by decision, and the latest calls."""
    theirs = (live_calls.c.agent == agent, live_calls.c.version.in_(versions))
    by_decision = select(live_calls.c.decision, func.count()).where(*theirs).group_by(live_calls.c.decision)
    with engine.connect() as connection:
        totals = dict(connection.execute(by_decision).all())
        calls = _latest_writes(connection, agent, versions, limit, before)
    return {"forwarded": 0, "blocked": 0, "frozen": 0, "refused": 0} | totals | {"latest": calls}


def page_of_writes(engine: Engine, agent: str, version: str, limit: int, before: str) -> list[dict[str, Any]]:
    """Without the totals, which take as long as there are calls."""
    with engine.connect() as connection:
        return _latest_writes(connection, agent, [version], limit, before)


def _latest_writes(
    connection: Connection, agent: str, versions: list[str], limit: int, before: str | None
) -> list[dict[str, Any]]:
    """`before` is a call's id, for the next page. They are ordered by time first, as their index is."""
    call = live_calls.c
    query = select(live_calls).where(call.agent == agent, call.version.in_(versions))
    if before:
        at = connection.scalar(select(call.at).where(call.id == before))
        if at is None:
            raise UserError("before: no call has this id; give the id of a page's last call")
        query = query.where(call.at <= at, (call.at < at) | (call.id < before))
    rows = connection.execute(query.order_by(call.at.desc(), call.id.desc()).limit(limit))
    return [row._asdict() | {"arguments": documents.parse(row.arguments or "null")} for row in rows]


def find_turn(engine: Engine, turn_id: str) -> dict[str, Any] | None:
    with engine.connect() as connection:
        row = connection.execute(select(turns).where(turns.c.id == turn_id)).first()
    return {name: value for name, value in row._asdict().items() if name != "seq"} if row else None


def counts_since(engine: Engine, since: float) -> dict[str, dict[str, int]]:
    """By scope, then by name."""
    query = select(counts.c.scope, counts.c.name, func.sum(counts.c.n)).where(counts.c.at >= since)
    totals: dict[str, dict[str, int]] = {}
    with engine.connect() as connection:
        # One is a level, which the readout shows; the audit log has the other.
        names = set(distinct(connection, counts.c.name)) - {UNFINISHED_SHADOW_TURNS, erasing.COUNTED_AS}
        query = query.where(counts.c.name.in_(names))  # so that the index skips all that is older
        for scope, name, total in connection.execute(query.group_by(counts.c.scope, counts.c.name)):
            totals.setdefault(scope, {})[name] = int(total)
    return totals


def distinct(connection: Connection, column: Column[str]) -> Iterator[str]:
    """For a column that leads an index and has few values. DISTINCT would read the whole index."""
    least = select(func.min(column))
    value = connection.scalar(least)
    while value is not None:
        yield value
        value = connection.scalar(least.where(column > value))
