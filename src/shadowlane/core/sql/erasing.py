"""Erases people. Their content goes, and their ids give way to random ones, so that every total still adds up."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Engine, Table, bindparam, func, or_, select

from shadowlane.core import documents
from shadowlane.core.control import Control
from shadowlane.core.ids import new_id, session_key
from shadowlane.core.sql.analysis_tables import is_outcome_of, outcomes
from shadowlane.core.sql.database import writing
from shadowlane.core.sql.scoring_tables import labels, scores, transcripts
from shadowlane.core.sql.tables import counts, exposures, live_calls, pairs, pins, turns

ACTION = "forget"
COUNTED_AS = "erasures"
_NAMELESS = "forgotten-"
PATH_SIGN, NO_PATH = " /", "(undeclared path)"
"""An undeclared HTTP call is named by its method and path, and a path may hold anything."""
_IDS_AT_ONCE = 7000  # for each of up to four columns; a statement takes 32,766 values
Row = dict[str, Any]


class Holding(NamedTuple):
    """What a table holds, where its rows belong to a turn, and so to its thread and user."""

    ids: dict[str, str]
    """For each column that holds an id, its kind. Turn ids are random, and stay."""
    content: tuple[str, ...]


_OWNERS = {"turn": "turn", "thread": "thread", "user": "user"}
HOLDERS = {
    pairs: Holding(_OWNERS | {"live_trace_id": "trace"}, ("differences", "bodies", "trace_id")),
    live_calls: Holding({"turn": "turn", "thread": "thread"}, ("arguments",)),
    transcripts: Holding(_OWNERS | {"trace_id": "trace"}, ("bodies",)),
    # Without its claim, a score that is under way can't bring a reason back.
    scores: Holding(_OWNERS | {"subject": "thread"}, ("reason", "digest", "claim")),
    labels: Holding({"subject": "thread", "thread": "thread", "user": "user"}, ("turns",)),
}


def find(engine: Engine, control: Control, agent: str, users: list[str], threads: list[str]) -> "Erasure":
    with engine.connect() as connection:
        return Erasure(connection, control, agent, users, threads)


def erase(engine: Engine, erasure: "Erasure") -> None:
    with writing(engine) as connection:
        erasure.catch_up(connection)
        for table, changes in erasure.changes.items():
            if changes:
                columns = table.primary_key.columns
                names = [f"old_{column.name}" for column in columns]
                update = table.update().where(*(c == bindparam(f"old_{c.name}") for c in columns))
                connection.execute(
                    update, [dict(zip(names, key, strict=True)) | new for key, new in changes.items()]
                )
        if any(erasure.changes.values()):  # in this transaction, so that no reader sees one without the other
            count = {"id": new_id(), "scope": erasure.agent, "name": COUNTED_AS, "at": time.time(), "n": 1}
            connection.execute(counts.insert(), count)
        if erasure.pins:
            delete = pins.delete().where(pins.c.agent == erasure.agent, pins.c.key == bindparam("old"))
            connection.execute(delete, [{"old": key} for _, key in erasure.pins])
    if engine.name == "sqlite":  # its log would keep the old pages
        raw = engine.raw_connection()
        try:
            raw.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            raw.close()


def erasures(connection: Connection) -> int:
    """A running count. When it changes, rows that are kept in memory may hold ids that have been replaced."""
    return connection.scalar(select(func.count()).where(counts.c.name == COUNTED_AS)) or 0


def is_nameless(column: ColumnElement[str]) -> ColumnElement[bool]:
    return column.like(f"{_NAMELESS}%")


class Erasure:
    """What is to be done for one agent. Found without the write lock, since finding scans the turns."""

    def __init__(
        self, connection: Connection, control: Control, agent: str, users: list[str], threads: list[str]
    ) -> None:
        self.agent = agent
        self.threads: set[str] = set()
        self.pins: list[tuple[str, str]] = []
        self.exposures: list[tuple[str, str]] = []
        self.changes: defaultdict[Table, dict[tuple[Any, ...], Row]] = defaultdict(dict)
        """New values, by primary key."""
        self._connection = connection
        self._units = {n: run.spec.unit for n, run in control.experiments.items() if run.spec.agent == agent}
        self._shadows = [name for name, run in control.shadows.items() if run.agent == agent]
        self._new: dict[str, dict[str, str]] = {"user": {user: _nameless() for user in users}}
        self._later = {
            table: table.c.seq > (connection.scalar(select(func.max(table.c.seq))) or 0)
            for table in (outcomes, scores)
        }
        self._find_threads(users, threads)
        self._find_turns()
        self._find_exposures()
        self._find_outcomes()
        for table in HOLDERS:
            self._find_held(table)

    @property
    def totals(self) -> dict[str, int]:
        return {
            "threads": len(self.threads),
            "turns": len(self.changes[turns]),
            "outcomes": len(self.changes[outcomes]),
        }

    def catch_up(self, connection: Connection) -> None:
        """Under the write lock. Scorers copy ids out of stored rows, and may have done so since the search."""
        self._connection = connection
        self._find_outcomes(self._later[outcomes])
        self._find_held(scores, self._later[scores])
        self._find_held(labels)

    def _find_threads(self, users: list[str], named: list[str]) -> None:
        by_user = [name for name, unit in self._units.items() if unit == "user"]
        # A thread may be in their unit with none of their own turns, and its pin may have expired.
        threads = set(named) | {
            row["thread"]
            for row in self._rows(turns, {"user": users, "unit": users})
            if row["user"] in self._new["user"] or row["experiment"] in by_user
        }
        threads |= {row["thread"] for row in self._rows(pins, {"key": [*named, *map(session_key, users)]})}
        threads |= {
            row["thread"] for row in self._rows(pins, {"unit": users}, pins.c.experiment.in_(by_user))
        }
        threads -= {None, ""}
        self._new["thread"] = {thread: _nameless() for thread in threads}
        theirs = list(self._rows(pins, {"thread": threads, "key": list(map(session_key, users))}))
        self.pins = [(self.agent, pin["key"]) for pin in theirs]
        self.threads = {pin["thread"] for pin in theirs if pin["thread"]}
        self._aliases = {pin["key"]: self._new["thread"][pin["thread"]] for pin in theirs if pin["thread"]}

    def _find_turns(self) -> None:
        theirs = list(self._rows(turns, {"user": self._new["user"], "thread": self._new["thread"]}))
        self._new["turn"] = {turn["id"]: turn["id"] for turn in theirs}
        self._new["trace"] = {turn["trace_id"]: new_id() for turn in theirs}
        self.threads |= {turn["thread"] for turn in theirs if turn["thread"]}
        for turn in theirs:
            unit = self._units.get(turn["experiment"], "user")
            self._change(
                turns, turn, {"user": "user", "thread": "thread", "trace_id": "trace", "unit": unit}, {}
            )

    def _find_exposures(self) -> None:
        for name, unit in self._units.items():
            self.exposures += [(name, known) for known in self._new[unit]]
            for row in self._rows(exposures, {"unit": self._new[unit]}, exposures.c.experiment == name):
                self._change(exposures, row, {"unit": unit}, {"attributes": "{}"})

    def _find_outcomes(self, *also: ColumnElement[bool]) -> None:
        """Their own ids go too, since senders often make those from the user's."""
        by_kind = self._new | {"thread": self._new["thread"] | self._aliases}
        for row in self._rows(outcomes, {"subject": set().union(*by_kind.values())}, *also):
            if subject := by_kind[row["subject_kind"]].get(row["subject"]):
                self._change(outcomes, row, {}, {"subject": subject, "id": _nameless()})

    def _find_held(self, table: Table, *also: ColumnElement[bool]) -> None:
        ids, content = HOLDERS[table]
        for row in self._rows(table, {c: self._new[k] for c, k in ids.items() if k != "trace"}, *also):
            self._change(table, row, ids, dict.fromkeys(content) | _without_paths(table, row))

    def _change(self, table: Table, row: Row, ids: dict[str, str], others: Row) -> None:
        renamed = {column: self._new[kind].get(row[column], row[column]) for column, kind in ids.items()}
        self.changes[table][_key(table, row)] = renamed | others

    def _rows(
        self, table: Table, wanted: dict[str, Collection[str]], *also: ColumnElement[bool]
    ) -> Iterator[Row]:
        """The agent's rows in which any of the columns holds one of its ids. Each comes once."""
        ours = [table.c.agent == self.agent] if "agent" in table.c else []
        ours = [is_outcome_of(self.agent)] if table is outcomes else ours
        ours += [pairs.c.shadow.in_(self._shadows)] if table is pairs else []
        seen = set()
        listed = {table.c[column]: list(ids) for column, ids in wanted.items()}
        for start in range(0, max(map(len, listed.values())), _IDS_AT_ONCE):
            # All columns in one query, since most have no index and each query reads the whole table.
            some = {column: ids[start : start + _IDS_AT_ONCE] for column, ids in listed.items()}
            named = or_(*(column.in_(ids) for column, ids in some.items() if ids))
            for row in self._connection.execute(select(table).where(named, *ours, *also)).mappings():
                if (key := _key(table, row)) not in seen:
                    seen.add(key)
                    yield dict(row)


def _without_paths(table: Table, row: Row) -> Row:
    if table is live_calls:
        return {"tool": NO_PATH if PATH_SIGN in row["tool"] else row["tool"]}
    if table is pairs:
        kinds = [
            [kind, server, *((NO_PATH, []) if PATH_SIGN in tool else (tool, fields))]
            for kind, server, tool, fields in documents.parse(row["kinds"] or "[]")
        ]
        return {"kinds": documents.dump(kinds).decode() if kinds else None}
    return {}


def _key(table: Table, row: Mapping[Any, Any]) -> tuple[Any, ...]:
    return tuple(row[part.name] for part in table.primary_key)


def _nameless() -> str:
    return _NAMELESS + new_id()[12:]
