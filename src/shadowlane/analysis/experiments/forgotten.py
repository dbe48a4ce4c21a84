"""Follows `forget`, which replaces ids in rows that have been read already, without reading them all again.

Nothing records which rows an erasure changed, so all that were ever erased are searched for.
"""

import polars as pl
from sqlalchemy import Connection, Select, or_, select

from shadowlane.analysis.experiments.linking import Links
from shadowlane.analysis.frames import batches, hashed
from shadowlane.core.sql.analysis_tables import is_outcome_of, outcomes
from shadowlane.core.sql.erasing import is_nameless
from shadowlane.core.sql.tables import exposures, turns

TURN_IDS = {
    "turn": hashed("id"),
    "trace": hashed("trace_id"),
    "thread": hashed("thread", "id"),
    "user": hashed("user"),
    "unit": hashed("unit"),
}
_TIMES_AT_ONCE = 10_000


def follow_erasures(connection: Connection, name: str, links: Links, last_turn: int) -> bool:
    """Call it before reading anything newer. False if the experiment must be read again after all."""
    units = _renamed_units(connection, name, links)
    # Two that were exposed at the very same time can't be told apart.
    if units["exposed_at"].is_duplicated().any():
        return False
    agent = links.study.run.spec.agent
    query = select(*turns.c["id", "trace_id", "thread", "user", "unit"]).where(
        turns.c.seq <= last_turn,
        or_(is_nameless(turns.c.thread), is_nameless(turns.c.user)),
        turns.c.agent == agent,
    )
    links.rename(units, pl.concat(frame.select(**TURN_IDS) for frame in batches(connection, query)))
    if links.waiting_outcomes.height:
        named = select(*outcomes.c["seq", "subject"]).where(is_outcome_of(agent), is_nameless(outcomes.c.id))
        links.rename_subjects(
            pl.concat(frame.select("seq", subject=hashed("subject")) for frame in batches(connection, named))
        )
    return True


def _renamed_units(connection: Connection, name: str, links: Links) -> pl.DataFrame:
    """The `position` of each, and its new `id`. It is known by the time of its exposure, which stays."""
    query = select(*exposures.c["unit", "at"]).where(exposures.c.experiment == name)
    new = _units(connection, query.where(is_nameless(exposures.c.unit)))
    new = new.filter(links.units.find("id", new["id"]).is_null())
    known = pl.DataFrame({column: links.units[column] for column in new.columns}).with_row_index("position")
    gone = known.join(new, on="exposed_at", how="semi")
    times = gone["exposed_at"].unique()
    for start in range(0, len(times), _TIMES_AT_ONCE):
        standing = _units(connection, query.where(exposures.c.at.in_(times.slice(start, _TIMES_AT_ONCE))))
        gone = gone.join(standing, on=standing.columns, how="anti")
    return gone.drop("id").join(new, on="exposed_at")


def _units(connection: Connection, query: Select[str, float]) -> pl.DataFrame:
    return pl.concat(frame.select(id=hashed("unit"), exposed_at="at") for frame in batches(connection, query))
