"""Each row of the table of store failures, with real servers that crash or freeze."""

import asyncio
import copy

import pytest

from shadowlane.core.fleet.stream import StreamSpool
from shadowlane.core.records import Catalog
from tests.support.lane import until
from tests.support.servers import refund
from tests.support.users import USERS, user_in, versions

CANDIDATE, CONTROL = user_in("candidate"), user_in("control")


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr("shadowlane.core.fleet.redis.RETURN_SECONDS", 1)


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr("shadowlane.core.fleet.controller.LEASE_SECONDS", 1)


async def sees_down(world, store, down=True):
    await until(
        lambda: all(bool(lane.controller.store_problems()[store]) == down for lane in (world.a, world.b))
    )


async def enrols_again(lane):
    threads = (f"probe-{id(lane)}-{number}" for number in range(10**6))

    async def enrolled():
        return await lane.version(CANDIDATE, next(threads)) == "v2"

    await until(enrolled)


async def stored_everything(world):
    """Checked against what the agents saw."""
    served = len(world.v1.seen) + len(world.v2.seen)
    await until(lambda: len(world.a.select("SELECT id FROM turns WHERE status = 200")) == served)
    assert world.a.select("SELECT * FROM counts WHERE name = 'lost_records'") == []


@pytest.mark.parametrize("fault", ["stop", "freeze"])
async def test_nothing_optional_can_fail_a_live_turn_without_the_database(fragile, shadowlane, fault):
    world = await fragile()
    before = await versions(world.a, "before")
    getattr(world.postgres, fault)()
    assert await versions(world.b, "before") == await versions(world.b, "during") == before
    await sees_down(world, "database")
    late = await shadowlane(copy.deepcopy(world.config))
    assert await versions(late, "during") == await versions(late, "late") == before
    outcome = {"id": "1", "agent": "support", "metric": "resolved", "thread": "t", "value": 1}
    assert (await world.a.refused("outcomes", [outcome]))[0] == 503
    assert (await world.a.refused("experiments/ab/ramp", {"exposure": 0.1}))[0] == 503

    answer = await world.a.post("experiments/ab/rollback", {"reason": "in the dark"})
    assert (answer["stores"], len(answer["replicas"]["applied"])) == (["redis"], 3)
    assert "Only Redis holds it" in answer["warning"]
    assert {await lane.version(CANDIDATE, f"before-{CANDIDATE}") for lane in (world.b, late)} == {"v1"}
    await world.a.stop()  # the others must store its rollback, and its records

    await asyncio.to_thread(world.postgres.start if fault == "stop" else world.postgres.thaw)
    await stored_everything(world)
    await until(lambda: world.b.select("SELECT * FROM audit WHERE action = 'rollback'"))
    assert [row["reason"] for row in world.b.select("SELECT * FROM audit WHERE action = 'rollback'")] == [
        "in the dark"
    ]


@pytest.mark.parametrize("fault", ["stop", "freeze"])
async def test_without_redis_threads_keep_their_version_and_nobody_enrols(fragile, fault):
    world = await fragile()
    before = await versions(world.a, "before")
    await world.a.rows("pins", 40)
    getattr(world.redis, fault)()
    assert await versions(world.a, "before") == await versions(world.b, "before") == before
    assert set((await versions(world.a, "during")).values()) == {"v1"}
    turn = await world.a.turn(CANDIDATE, f"before-{CANDIDATE}", calls={"*": [refund(5)]})
    assert turn["results"][0]["status"] == 200
    await stored_everything(world)
    assert len(world.a.select("SELECT * FROM turns WHERE routing = 'degraded'")) == 40

    await asyncio.to_thread(world.redis.start if fault == "stop" else world.redis.thaw)
    await enrols_again(world.b)
    assert await versions(world.b, "before") == before
    assert set((await versions(world.b, "during")).values()) == {"v1"}
    await stored_everything(world)


async def test_a_conversation_without_an_id_never_joins_the_one_before_it(fragile):
    world = await fragile()
    later = {"messages": [{"role": "user"}, {"role": "assistant"}, {"role": "user"}]}
    seen_by_b, unseen_by_b, before_outage = [user for user in USERS if await world.a.version(user) == "v2"][
        :3
    ]
    assert await world.b.version(seen_by_b, **later) == "v2"
    world.redis.client.save()
    await world.a.post("experiments/ab/stop")  # its threads drain, and new ones get the baseline
    assert await world.a.version(before_outage) == "v1"
    world.redis.stop()
    assert [await world.a.version(user) for user in (seen_by_b, unseen_by_b)] == ["v1", "v1"]
    await stored_everything(world)

    async def carried_on():
        return [await world.b.version(user, **later) for user in (seen_by_b, unseen_by_b, before_outage)]

    assert await carried_on() == ["v1"] * 3
    await asyncio.to_thread(world.redis.start)  # from the snapshot, which has the earlier conversations
    await sees_down(world, "redis", False)
    assert await carried_on() == ["v1"] * 3
    await until(lambda: world.b.controller.redis.is_settled)
    marks = f"{world.config['storage']['redis_prefix']}:*:whole"
    run_id, client = world.redis.client.info()["run_id"].encode(), world.redis.client
    await until(lambda: set(client.mget(client.keys(marks))) == {run_id})
    assert await carried_on() == ["v1"] * 3


async def test_a_rollback_works_without_redis_and_outlives_its_old_snapshot(fragile):
    world = await fragile()
    await versions(world.a, "t")
    world.redis.client.save()
    world.redis.stop()
    await sees_down(world, "redis")
    async with world.a.controller._lock, world.b.controller._lock:  # the news does not wait for the storing
        asking = asyncio.create_task(world.a.post("experiments/ab/rollback"))
        await until(lambda: world.b.controller.snapshot.control.state_of("ab") == "rolled_back")
    answer = await asking
    assert (answer["stores"], len(answer["replicas"]["applied"])) == (["database"], 2)
    assert await world.b.version(CANDIDATE, f"t-{CANDIDATE}") == "v1"
    await asyncio.to_thread(world.redis.start)
    await sees_down(world, "redis", False)
    state = f"{world.config['storage']['redis_prefix']}:{{control}}:state"
    await until(lambda: b"rolled_back" in world.redis.client.hget(state, "document"))
    world.postgres.stop()
    await world.b.restart()
    assert await world.b.version(CANDIDATE, f"t-{CANDIDATE}") == "v1"


@pytest.mark.parametrize("loss", ["emptied", "old snapshot"])
async def test_pins_and_records_that_redis_loses_come_back(fragile, loss):
    world = await fragile()
    world.redis.client.save()
    stored = await versions(world.a, "stored")
    await world.a.rows("pins", 40)
    world.postgres.freeze()
    queued = await versions(world.a, "queued")  # these have reached only Redis
    await world.a.turn(CONTROL, "last")
    if loss == "emptied":
        world.redis.client.flushall()
    else:
        world.redis.stop()
        world.redis.start()
    world.postgres.thaw()
    await sees_down(world, "database", False)
    await world.a.post("experiments/ab/ramp", {"exposure": 0})  # so a thread that looked new would show
    await enrols_again(world.b)
    other = {user: f"stranger-{user}" for user in USERS}
    for prefix, pinned in (("stored", stored), ("queued", queued)):
        assert {user: await world.b.version(other[user], f"{prefix}-{user}") for user in USERS} == pinned
    await stored_everything(world)


@pytest.mark.parametrize(("history", "expected"), [("client", (200, "v1")), ("version", (503, None))])
@pytest.mark.usefixtures("short_lease")
async def test_without_both_stores_candidates_get_no_turn_and_no_write(fragile, history, expected):
    world = await fragile(history=history)
    before = await versions(world.a, "t")
    world.redis.stop()
    world.postgres.stop()
    await until(lambda: not (world.a.controller.holds_lease or world.b.controller.holds_lease))
    turn = await world.a.turn(CANDIDATE, f"t-{CANDIDATE}")
    assert (turn["status"], turn.get("version")) == expected
    # The other replica has never seen these threads. Its guesses must not outlast the outage.
    assert set((await versions(world.b, "t")).values()) == {"v1"}
    assert (await world.v2.call(refund(5), {}))["body"]["error"]["code"] == "no_lease"
    turn = await world.a.turn(CONTROL, f"t-{CONTROL}", calls={"*": [refund(5)]})
    assert (turn["version"], turn["results"][0]["status"], len(world.billing.ledger)) == ("v1", 200, 1)

    await asyncio.to_thread(world.redis.start)
    await sees_down(world, "redis", False)
    assert not await world.a.controller.regain_lease(), (
        "an empty Redis can't vouch that nothing was rolled back"
    )
    await asyncio.to_thread(world.postgres.start)
    await until(lambda: world.a.controller.holds_lease)
    await enrols_again(world.b)
    assert await versions(world.b, "t") == await versions(world.a, "t") == before
    degraded = "SELECT * FROM turns WHERE routing = 'degraded' AND thread LIKE 't-%'"
    await until(lambda: len(world.a.select(degraded)) == 41)


@pytest.mark.parametrize("worker", ["stays", "stops"])
async def test_records_that_overflow_are_counted_and_withhold_the_verdict(fragile, monkeypatch, worker):
    monkeypatch.setattr("shadowlane.core.fleet.stream.MAX_HELD_BYTES", 5000)
    if worker == "stops":
        monkeypatch.setattr("shadowlane.core.fleet.silence.SILENT_SECONDS", 1)
    world = await fragile({"queue": "10KB"})
    world.postgres.stop()
    for user in USERS:
        assert (await world.a.turn(user, f"t-{user}"))["status"] == 200
    if worker == "stops":
        await world.a.stop()
    await asyncio.to_thread(world.postgres.start)

    def rows(table):
        return len(world.a.select(f"SELECT * FROM {table}"))

    def lost():
        return world.a.select("SELECT sum(n) AS n FROM counts WHERE name = 'lost_records'")[0]["n"] or 0

    await until(lambda: rows("turns") + rows("pins") + rows("exposures") + lost() == 120)
    await until(lambda: not world.b.controller.database_problem)
    readout = await world.b.get("experiments/ab/readout")
    assert (readout["verdict"], readout["quality"]["lost_records"]) == ("withheld", lost())


async def test_more_new_threads_than_a_worker_can_remember_keep_their_version(fragile, monkeypatch):
    monkeypatch.setattr("shadowlane.core.fleet.memory.MAX_UNWRITTEN", 5)
    world = await fragile()
    world.redis.client.config_set("min-replicas-to-write", 1)  # it keeps its data, and takes no more
    await sees_down(world, "redis")
    outages = world.a.controller.redis.outages
    assert set((await versions(world.a, "t")).values()) == {"v1"}
    await stored_everything(world)
    assert world.a.controller.redis.outages == outages, "a Redis that takes no writes is not back"
    world.redis.client.config_set("min-replicas-to-write", 0)
    await enrols_again(world.a)
    await enrols_again(world.b)
    assert set((await versions(world.b, "t")).values()) == {"v1"}


async def test_waiting_records_leave_room_for_pins_in_a_small_redis(fragile, breakable):
    limit = breakable.redis.client.info("memory")["used_memory"] + 4 * 2**20
    breakable.redis.client.config_set("maxmemory", limit)
    world = await fragile()
    world.postgres.stop()
    spool = StreamSpool(world.a.controller)
    for number in range(limit // 50_000):
        spool.put(Catalog("support", str(number), "x" * 50_000))
        await spool.secured()
    assert (await world.a.version(CANDIDATE, "t"), world.a.controller.redis.outages) == ("v2", 0)
    await asyncio.to_thread(world.postgres.start)
    await spool.close()
    await world.a.rows("catalogs", limit // 50_000, order="server")
    await stored_everything(world)


async def test_redis_restores_a_database_that_went_back_in_time(fragile):
    world = await fragile()
    (old,) = world.a.select("SELECT revision, document FROM control")
    await world.a.post("experiments/ab/rollback")
    await asyncio.gather(world.a.stop(), world.b.stop())
    world.a.select("UPDATE control SET revision = ?, document = ?", old["revision"], old["document"])
    await world.a.start()
    assert await world.a.version(CANDIDATE, "t") == "v1"
    assert "rolled_back" in world.a.select("SELECT document FROM control")[0]["document"]
