"""Times the readout of a large experiment: `python -m bench.readout --turns 10000000 --store postgresql`.

A user has about ten turns in three threads, hours and days apart. Ten metrics have outcomes of their own, which
name users, threads, turns and traces. The readout shows those, a ratio and the 15 built-in metrics, sliced by one
attribute. It is asked of a real analysis process, whose memory is the one reported.
"""

import argparse
import asyncio
import multiprocessing
import re
import shutil
import signal
import statistics
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

from sqlalchemy import func, select, text

from shadowlane.console.analyst import Analyst
from shadowlane.core.config.experiments import Experiment, Metric
from shadowlane.core.control import ExperimentRun
from shadowlane.core.sql import progress
from shadowlane.core.sql.analysis_tables import decisions
from shadowlane.core.sql.database import Database, database_url, migrate, writing
from shadowlane.core.sql.tables import exposures
from tests.support import stores

START = 1_800_000_000
_YES = "CASE WHEN {random} < 0.7 THEN 1 ELSE 0 END"
_ZERO, _IGNORE = {"missing": "zero", "better": "lower"}, {"missing": "ignore"}
# For each metric: what its outcomes name, the share of those that get one, and its value.
OUTCOMES = {
    "resolved": (Metric(type="proportion", per="thread"), "thread", 1, _YES),
    "rating": (Metric(type="mean", per="thread", range=(1, 5), **_IGNORE), "thread", 0.15, "1 + i % 7 % 5"),
    "escalated": (Metric(type="proportion", per="thread", **_ZERO), "thread", 0.1, "1"),
    "reopened": (Metric(type="proportion", per="thread", **_ZERO), "thread", 0.05, "1"),
    "judged": (Metric(type="proportion", per="turn", scorer="judge-1"), "turn", 0.1, _YES),
    "thumbs_up": (Metric(type="proportion", per="turn", **_IGNORE), "turn", 0.03, _YES),
    "grounding": (Metric(type="mean", per="turn", **_IGNORE), "trace", 0.02, "{random}"),
    "refunds": (Metric(type="count", per="user", **_ZERO), "thread", 0.05, "1 + i % 3"),
    "spend": (Metric(type="mean", per="user", missing="zero"), "user", 0.3, "100 * {random}"),
    "retained": (Metric(type="proportion", per="user"), "user", 1, _YES),
}
METRICS = {name: metric for name, (metric, *_) in OUTCOMES.items()} | {
    "cost_per_resolved": Metric(type="ratio", numerator="cost", denominator="resolved", better="lower")
}
SPEC = Experiment(
    agent="support",
    arms={"control": {"version": "v1"}, "candidate": {"version": "v2"}},
    primary="resolved",
    guardrails=[{"metric": "error_rate", "margin": 0.01}, {"metric": "latency", "margin": 50}],
    secondary=list(METRICS)[1:],
    plan={"baseline": 0.7, "mde": 0.002},
)
RUN = ExperimentRun(spec=SPEC, metrics=METRICS, state="running", exposure=1, layer=(), started_at=START)

_RANDOM = {"sqlite": "(random() / 1.8446744073709552e19 + 0.5)", "postgresql": "random()"}
# Each second brings a new user's thread, and those of two users from anywhere in the last hours and days.
_NEW_TURNS = """
CREATE TEMPORARY TABLE t AS
WITH RECURSIVE n(i) AS (SELECT CAST({first} AS BIGINT) UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {end}),
s AS (SELECT i, i / 10 AS s, CASE i % 10 / 4 WHEN 0 THEN 1 << 30 WHEN 1 THEN 1 << 14 ELSE 1 << 17 END AS lag FROM n),
u AS (SELECT i, s, CASE WHEN s < lag THEN s ELSE s - s % lag - lag + s * 40503 % lag END AS u FROM s)
SELECT i, u, {start} + CAST(i AS FLOAT) / 10 AS at,
    CAST(1000000000000000 + i AS TEXT) || '0123456789abcdef' AS of_turn,
    CAST(1000000000000000 + i * 61803398875 % 1000000000039 AS TEXT) || 'fedcba9876543210' AS of_trace,
    'thread-' || (1000000000000000 + (3 * s + i % 10 / 4) * 61803398875 % 1000000000039) AS of_thread,
    'user-' || (1000000000000 + u * 61803398875 % 1000000000039) AS of_user,
    CASE u * 2654435761 % 1000003 % 2 WHEN 0 THEN 'control' ELSE 'candidate' END AS arm
FROM u
"""
_FIRST_OF = {"user": "i % 10 = 0", "thread": "i % 10 % 4 = 0", "turn": "i >= 0", "trace": "i >= 0"}
_INSERTS = [
    """INSERT INTO turns (id, agent, thread, "user", trace_id, version, revision, routing, experiment, arm, unit,
        failure, started_at, ended_at, thread_started_at, latency_ms, first_byte_ms, cost, status, tool_calls,
        tool_errors, incidents, input_tokens, output_tokens)
    SELECT of_turn, 'support', of_thread, of_user, of_trace, 'v', 'r', 'experiment', 'bench', arm, of_user,
        CASE WHEN {random} < 0.01 THEN 'timeout' END, at, at + 1, at, 3000 * {random}, 500 * {random},
        {random} / 100, 200, i % 3, CASE WHEN i % 3 > 0 AND {random} < 0.02 THEN 1 ELSE 0 END, 0,
        CAST(2000 * {random} AS INTEGER), CAST(300 * {random} AS INTEGER) FROM t""",
    """INSERT INTO exposures (experiment, unit, arm, attributes, at)
    SELECT 'bench', of_user, arm, '{{"tier": "t' || (u % 5) || '"}}', at FROM t WHERE i % 10 = 0""",
    """INSERT INTO pins (agent, key, thread, version, routing, shadows, created_at, seen_at)
    SELECT 'support', of_thread, of_thread, 'v', 'experiment', '', at, at FROM t WHERE i % 10 % 4 = 0""",
    *(
        f"""INSERT INTO outcomes (agent, id, metric, subject_kind, subject, value, at, probability, scorer)
        SELECT 'support', '{name}' || i, '{name}', '{kind}', of_{kind}, {value}, at + 9,
            {f"{share}, '{metric.scorer}'" if metric.scorer else "NULL, NULL"}
        FROM t WHERE {_FIRST_OF[kind]} AND {{random}} <= {share}"""
        for name, (metric, kind, share, value) in OUTCOMES.items()
    ),
    """INSERT INTO outcomes (agent, id, metric, subject_kind, subject, value, at)
    SELECT 'support', 'corrected' || i, 'resolved', 'thread', of_thread, 0, at + 9 FROM t WHERE i % 100 = 0""",
]


def add_turns(engine, count):
    """Returns how many there are then."""
    with writing(engine) as connection:
        first = 10 * connection.scalar(select(func.count()).select_from(exposures))
        blanks = {"first": first, "end": first + count, "start": START, "random": _RANDOM[engine.name]}
        if engine.name == "sqlite":
            connection.execute(text("PRAGMA cache_size = -1000000"))
        for statement in (_NEW_TURNS, *_INSERTS, "DROP TABLE t") if count else ():
            connection.execute(text(statement.format(**blanks)))
        through = START + (first + count) / 10
        progress.write(connection, {"bench": progress.NOTHING._replace(stored_through=through)})
    return first + count


def forget_looks(engine):
    with writing(engine) as connection:
        connection.execute(decisions.delete())


@contextmanager
def postgresql(folder):
    server = stores.Postgres()
    if is_new := not (folder / "data").exists():
        shutil.move(server.folder, folder)
    else:
        server.remove()
    server.folder, server.CRASH = folder, signal.SIGINT  # a clean stop, so that it can start again at once
    try:
        server.start()
        if is_new:
            stores.select(server.url("postgres"), "CREATE DATABASE bench")
        yield server.url("bench")
    finally:
        server.stop()


async def fill(database, turns):
    await database.run(migrate)
    stored = before = await database.run(add_turns, 0)
    while stored < turns:
        stored = await database.run(add_turns, min(turns - stored, 500_000))
    if stored > before and not database.embedded:  # as autovacuum would have, over the days
        stores.select(database.url, "VACUUM ANALYZE")


async def measure(database, analyst):
    async def timed(function, new_turns):
        stored = await database.run(add_turns, new_turns)
        began = time.perf_counter()
        answer = None
        while answer is None:
            answer = await analyst.call(f"experiments.{function}", "bench", RUN, START + stored / 10)
        seconds = time.perf_counter() - began
        if function == "readout":
            assert sum(arm["turns"] for arm in answer["arms"].values()) == stored
            assert all(row["ci"] for row in answer["metrics"] if row["name"] in METRICS)
            assert not answer["quality"]["unmatched_outcomes"]
        return seconds

    await database.run(forget_looks)
    print(f"first check, with every look that is due: {await timed('monitor', 0):.1f} s", flush=True)
    for function, new_turns in (("readout", 1000), ("readout", 30_000), ("monitor", 1000)):
        seconds = [await timed(function, new_turns) for _ in range(5 if new_turns == 1000 else 1)]
        median, most = statistics.median(seconds), max(seconds)
        print(f"{function} after {new_turns:,} new turns: {median:.2f} s (at most {most:.2f})", flush=True)
    (child,) = multiprocessing.active_children()
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())[1])
    print(f"peak memory: {peak * 1024 / 1e6:,.0f} MB")


async def run(url, turns):
    database, analyst = Database(url), Analyst(url)
    try:
        await fill(database, turns)
        await measure(database, analyst)
    finally:
        analyst.close()
        await database.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=1_000_000)
    parser.add_argument("--store", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--folder", type=Path, help="keeps the database, to fill it only once")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)  # PostgreSQL may run as another user
        sqlite = nullcontext(database_url(folder))
        with sqlite if options.store == "sqlite" else postgresql(folder / "postgresql") as url:
            asyncio.run(run(url, options.turns))


if __name__ == "__main__":
    main()
