"""The embedded queue of records, and what it shares with the fleet's."""

import asyncio
import signal
import sqlite3
import struct
from contextlib import closing

import pytest
from sqlalchemy import select

from shadowlane.core.errors import StoreUnavailable
from shadowlane.core.file_spool import FileSpool
from shadowlane.core.records import Batch, Count
from shadowlane.core.spool import BATCH_END
from shadowlane.core.sql.batches import store_batches
from shadowlane.core.sql.database import Database, database_url, migrate
from shadowlane.core.sql.tables import counts
from tests.support.lane import until
from tests.support.setups import split
from tests.support.users import USERS, versions


def record(id_, n=1):
    return Count(str(id_), 0, "support", "kept", n)


def stored(engine):
    """The ids of the records that were kept, and how many were counted as lost."""
    with engine.connect() as connection:
        rows = connection.execute(select(counts)).all()
    kept = sorted(row.id for row in rows if row.name == "kept")
    return kept, sum(row.n for row in rows if row.name == "lost_records")


@pytest.fixture
async def database(tmp_path):
    database = Database(database_url(tmp_path))
    await database.run(migrate)
    yield database
    await database.close()


async def put_each(spool, ids):
    for id_ in ids:
        spool.put(record(id_))
        await spool.secured()


async def test_each_loss_is_logged_once(database, caplog):
    await database.run(store_batches, [Batch("s", 2, 7, 1.0, 0, [record("a"), record("b", 2**70)])])
    assert stored(database.engine) == (["a"], 8)
    assert sorted(entry.n for entry in caplog.records if hasattr(entry, "n")) == [1, 7]


async def test_what_a_full_queue_refuses_is_counted_once(tmp_path, database, monkeypatch):
    monkeypatch.setattr("shadowlane.core.file_spool.MAX_WAITING_BYTES", 1000)
    spool = FileSpool(tmp_path / "spool", database)
    await put_each(spool, range(100))
    assert sum(path.stat().st_size for path in (tmp_path / "spool").iterdir()) < 1200
    await spool.flush()
    kept, lost = stored(database.engine)
    assert kept and lost and len(kept) + lost == 100
    await put_each(spool, ["later"])
    await spool.close()
    assert stored(database.engine) == ([*kept, "later"], lost)


async def test_records_wait_in_files_while_the_database_is_locked(tmp_path, monkeypatch):
    monkeypatch.setattr("shadowlane.core.sql.database._BUSY_SECONDS", 0.01)
    database = Database(database_url(tmp_path))
    await database.run(migrate)
    spool = FileSpool(tmp_path / "spool", database)
    with closing(sqlite3.connect(tmp_path / "shadowlane.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        await put_each(spool, "abc")
        with pytest.raises(StoreUnavailable, match="locked"):
            await spool.flush()
    await spool.close()
    assert stored(database.engine) == (["a", "b", "c"], 0)
    await database.close()


@pytest.mark.parametrize(("torn", "expected"), [(1, (["a", "c"], 1)), (2, (["a", "b"], 0))])
async def test_a_torn_batch_costs_no_other(tmp_path, database, torn, expected):
    """A crash tears the last batch, and nothing was sent on the strength of that one."""
    crashed = FileSpool(tmp_path / "spool", database)
    await put_each(crashed, "abc")
    crashed._close_segment()
    (path,) = (tmp_path / "spool").iterdir()
    batches = path.read_bytes().split(BATCH_END)
    batches[torn] = batches[torn][:-9]
    for _ in range(2):  # as after a crash between storing a file and deleting it
        path.write_bytes(BATCH_END.join(batches))
        await FileSpool(tmp_path / "spool", database).open()
        assert (stored(database.engine), list(path.parent.iterdir())) == (expected, [])


@pytest.mark.parametrize("bad", [record("\ud800"), record("huge", 2**70)], ids=["half an emoji", "huge"])
async def test_a_value_that_cannot_be_packed_costs_only_its_record(tmp_path, database, bad):
    spool = FileSpool(tmp_path / "spool", database)
    for each in record("a"), bad, record("b"):
        spool.put(each)
    await spool.close()
    assert stored(database.engine) == (["a", "b"], 1)


async def test_no_value_passes_for_the_end_of_a_batch(tmp_path, database):
    (lookalike,) = struct.unpack("d", BATCH_END[:8])
    spool = FileSpool(tmp_path / "spool", database)
    spool.put(Count(text := BATCH_END.decode("latin-1"), lookalike, "support", "kept", 1))
    await spool.close()
    assert stored(database.engine) == ([text], 0)


@pytest.mark.stores("embedded", "fleet")
def test_a_record_that_no_column_can_hold_costs_no_other(engine):
    ids = [f"{number:03}" for number in range(300)]
    records = [record(id_) for id_ in ids]
    records.insert(150, record("huge", 2**70))
    records.append(record("nul\0"))
    for _ in range(2):
        store_batches(engine, [Batch("source", 1, 0, 1.0, 0, records)])
    assert stored(engine) == ((ids, 2) if engine.name == "postgresql" else ([*ids, "nul\0"], 1))


@pytest.mark.stores("embedded")  # it locks SQLite's file
async def test_a_killed_server_loses_no_record_and_counts_its_open_turns(servers, shadowlane):
    lane = await split(servers, shadowlane)
    await lane.begin("ab")
    lane._own_process = True
    await lane.restart()
    with closing(sqlite3.connect(lane.data_dir / "shadowlane.db", timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")  # so that all of it is only in the queue
        await versions(lane, "done")
        for agent in lane.agents.values():
            agent.before_calls = lambda request: asyncio.Event().wait()
        cut = asyncio.gather(*(lane.turn(user, f"cut-{user}") for user in USERS[:7]), return_exceptions=True)
        await until(lambda: sum(len(agent.seen) for agent in lane.agents.values()) == 47)
        await lane.stop(signal.SIGKILL)
        await cut
    lane._own_process = False
    await lane.start()
    readout = await lane.get("experiments/ab/readout")
    assert (readout["quality"]["interrupted_turns"], readout["quality"]["lost_records"]) == (7, 0)
    assert sum(arm["turns"] for arm in readout["arms"].values()) == 40
    assert len(lane.select("SELECT * FROM pins")) == 47
