import asyncio
import sqlite3
import time

import pytest

from shadowlane.console.admin import experiments
from shadowlane.console.admin.context import Admin
from shadowlane.core.http.upstream import Upstreams
from shadowlane.core.sql import inspection
from tests.support.lane import until
from tests.support.servers import read_order, refund
from tests.support.setups import BIG_REFUND, experiment, split, with_tools
from tests.support.users import USERS, user_in, versions

pytestmark = pytest.mark.stores("embedded", "fleet")

CANDIDATE, CONTROL = user_in("candidate"), user_in("control")


async def test_once_a_rollback_is_acknowledged_the_version_gets_no_turn(servers, shadowlane):
    lane = await split(servers, shadowlane)
    await lane.begin("ab")
    acknowledged, late, answers = False, [], []

    async def customer(user):
        for number in range(30):
            after = acknowledged
            answers.append(answer := await lane.turn(user, f"{user}-{number // 3}"))
            if after:
                late.append(answer["version"])

    customers = asyncio.gather(*map(customer, USERS[:20]))
    await until(lambda: len(lane.agents["v2"].seen) > 20)
    await lane.post("experiments/ab/rollback", {"reason": "bad refunds"})
    acknowledged = True
    await customers
    assert ({answer["status"] for answer in answers}, set(late)) == ({200}, {"v1"})


async def test_a_turn_that_was_connecting_during_a_rollback_goes_to_the_baseline(
    servers, shadowlane, monkeypatch
):
    lane = await split(servers, shadowlane, match={"path_prefix": "/shop", "strip_prefix": True})
    connect = Upstreams.connect
    await lane.begin("ab")

    async def slow_connect(pool, origin):
        if origin.port == lane.agents["v2"].port:
            await lane.post("experiments/ab/rollback")
        return await connect(pool, origin)

    monkeypatch.setattr(Upstreams, "connect", slow_connect)
    version = await lane.version(CANDIDATE, "t", path="/shop/v1/chat/completions")
    assert (version, lane.agents["v2"].seen) == ("v1", [])
    assert len(await lane.rows("turns", 1)) == 1


@pytest.mark.parametrize(
    ("history", "body", "expected"),
    [
        ("client", {}, "v1"),
        ("shared", {}, "v1"),
        ("version", {}, 410),
        ("version", {"threads": "move"}, "v1"),
        ("client", {"threads": "end"}, 410),
        ("client", {"safety": False}, "v2"),
        ("client", {"safety": False, "threads": "move"}, "v1"),
    ],
)
async def test_open_threads_follow_the_policy(servers, shadowlane, history, body, expected):
    lane = await split(servers, shadowlane, history=history)
    await lane.begin("ab")
    await asyncio.gather(lane.turn(CANDIDATE, "open"), lane.turn(CONTROL, "control"))
    assert (await lane.post("experiments/ab/rollback", body))["open_threads"] == {"v2": 1}
    await lane.restart()
    answer = await lane.turn(CANDIDATE, "open")
    assert answer.get("version", answer["status"]) == expected
    assert [await lane.version(CONTROL, "control"), await lane.version(CANDIDATE, "new")] == ["v1", "v1"]
    assert (await lane.get(f"turns/{answer['turn']}"))["arm"] == "candidate"


async def test_a_slow_count_of_open_threads_holds_up_neither_the_answer_nor_its_writes(
    servers, shadowlane, monkeypatch
):
    async def query(admin, function, *arguments):
        if function is inspection.open_threads:
            await asyncio.Event().wait()
        return await admin.runtime.database.run(function, *arguments)

    lane = await split(servers, shadowlane)
    await lane.begin("ab")
    monkeypatch.setattr(Admin, "query", query)
    monkeypatch.setattr(experiments, "_COUNTING_SECONDS", 0.01)
    monkeypatch.setattr(experiments, "_LISTING_SECONDS", 3600)
    answer = await asyncio.wait_for(lane.post("experiments/ab/rollback"), 30)
    assert answer["writes"]["forwarded"] == 0
    assert "open_threads" not in answer


@pytest.mark.parametrize(("history", "expected"), [("client", "v1"), ("version", 410)])
async def test_a_drain_ends_after_24_hours(servers, shadowlane, monkeypatch, history, expected):
    lane, now = await split(servers, shadowlane, history=history), time.time()
    await lane.begin("ab")
    await lane.turn(CANDIDATE, "open")
    await lane.post("experiments/ab/stop")
    for hours, outcome in ((23, "v2"), (25, expected)):
        monkeypatch.setattr(time, "time", lambda hours=hours: now + hours * 3600)
        answer = await lane.turn(CANDIDATE, "open")
        assert answer.get("version", answer["status"]) == outcome


async def test_a_user_without_thread_ids_can_begin_again_after_a_410(servers, shadowlane):
    lane = await split(servers, shadowlane, profile="generic")
    await lane.begin("ab")
    assert await lane.version(CANDIDATE) == "v2"
    await lane.post("experiments/ab/rollback")
    assert [(await lane.turn(CANDIDATE))["status"], await lane.version(CANDIDATE)] == [410, "v1"]


async def test_a_shipped_version_can_be_rolled_back_and_no_reload_undoes_either(servers, shadowlane):
    lane = await split(servers, shadowlane)
    await lane.begin("ab")
    await lane.post("experiments/ab/ship", {"force": True})
    await lane.reload()
    assert set((await versions(lane, "shipped")).values()) == {"v2"}
    assert (await lane.post("experiments/ab/rollback"))["baseline"] == "v1"
    lane.config["agents"]["support"]["baseline"] = "v2"
    await lane.restart()
    assert {*(await versions(lane, "shipped")).values(), *(await versions(lane, "new")).values()} == {"v1"}


async def test_rolling_back_an_older_ship_keeps_the_newer_baseline_and_never_returns_to_the_bad_one(
    servers, shadowlane
):
    lane = await split(servers, shadowlane, {"ab": experiment(), "bc": experiment("v2", "v3")})
    for name in ("ab", "bc"):
        await lane.begin(name)
        await lane.post(f"experiments/{name}/ship", {"force": True})
    assert (await lane.post("experiments/ab/rollback"))["baseline"] == "v3"
    assert (await lane.post("experiments/bc/rollback"))["baseline"] == "v1"


async def test_a_bar_holds_in_every_experiment_until_it_is_cleared(servers, shadowlane):
    experiments = {
        "ab": experiment(share=0.5),
        "abc": experiment("v1", "v2", "v3", share=0.5),
        "later": experiment(),
    }
    lane = await split(servers, shadowlane, experiments)
    await asyncio.gather(lane.begin("ab"), lane.begin("abc"))
    before = await versions(lane, "t")
    await lane.post("experiments/ab/rollback", {"reason": "too generous"})
    moved = {user: version.replace("v2", "v1") for user, version in before.items()}
    assert (set(before.values()), await versions(lane, "t")) == ({"v1", "v2", "v3"}, moved)
    assert (await lane.get("status"))["experiments"]["abc"]["state"] == "rolled_back"
    assert "barred (too generous)" in (await lane.refused("experiments/later/start"))[1]
    await lane.post("agents/support/versions/v2/clear", {"reason": "false alarm"})
    await lane.begin("later")
    assert await versions(lane, "t") == moved
    assert (await lane.refused("experiments/ab/start"))[0] == 409


async def test_a_rollback_can_name_one_of_several_candidates(servers, shadowlane):
    lane = await split(servers, shadowlane, {"ab": experiment("v1", "v2", "v3")})
    await lane.begin("ab")
    assert (await lane.refused("experiments/ab/rollback", {"version": "v1"}))[0] == 400
    answer = await lane.post("experiments/ab/rollback", {"version": "v3"})
    assert (answer["barred"], answer["threads"]) == (["v3"], {"v2": "drain", "v3": "move"})


async def test_a_second_rollback_can_only_be_stricter(servers, shadowlane):
    lane = await split(servers, shadowlane)
    await lane.begin("ab")
    mild, safety = {"safety": False}, {"reason": "worse than we thought"}
    steps = [await lane.post("experiments/ab/rollback", body) for body in (mild, mild, safety, mild, safety)]
    assert [step["threads"]["v2"] for step in steps] == ["drain", "drain", "move", "move", "move"]
    assert [entry["action"] for entry in (await lane.get("audit"))["entries"]] == ["rollback"] * 5 + ["start"]


@pytest.mark.parametrize("seed", range(4))
async def test_a_rollback_wins_over_whatever_races_it(servers, shadowlane, seed):
    lane = await split(servers, shadowlane)
    await lane.begin("ab")
    racing = [("ramp", {"exposure": 0.9}), ("ship", {"force": True}), ("pause", None)]
    racing.insert(seed, ("rollback", None))
    await asyncio.gather(*(lane.call("POST", f"experiments/ab/{action}", body) for action, body in racing))
    for _ in ("as it is", "as it was stored"):
        status = await lane.get("status")
        assert (status["experiments"]["ab"]["state"], status["agents"]["support"]["baseline"]) == (
            "rolled_back",
            "v1",
        )
        await lane.restart()


@pytest.mark.stores("embedded")
async def test_a_rollback_is_in_force_while_the_database_is_locked_and_stored_later(
    servers, shadowlane, monkeypatch
):
    monkeypatch.setattr("shadowlane.core.sql.database._BUSY_SECONDS", 0.05)
    lane = await split(servers, shadowlane)
    await lane.begin("ab")
    database = sqlite3.connect(lane.data_dir / "shadowlane.db", timeout=30)
    database.execute("BEGIN IMMEDIATE")
    assert (await lane.post("experiments/ab/rollback"))["stored"] is False
    assert await lane.version(CANDIDATE, "t") == "v1"
    database.close()
    await until(lambda: lane.select("SELECT * FROM audit WHERE action = 'rollback'"))
    await lane.restart()
    assert await lane.version(CANDIDATE, "t2") == "v1"


async def test_only_a_critical_safety_signal_rolls_back(servers, shadowlane):
    lane = await split(servers, shadowlane)
    await lane.begin("ab")
    signal = {"experiment": "ab", "reason": "fraud desk"}
    assert (await lane.post("safety-signals", signal | {"severity": "warning"}))["state"] == "running"
    assert (await lane.post("safety-signals", signal | {"severity": "critical"}))["barred"] == ["v2"]


async def test_after_a_safety_rollback_a_running_turn_makes_no_write(servers, shadowlane):
    world = await with_tools(servers, shadowlane, armed=False)
    lane = world.lane
    await lane.begin("ab")
    await lane.turn(CANDIDATE, "t", calls={"*": [refund(10)]})
    rollbacks = []

    async def roll_back_mid_turn(request):
        rollbacks.append(await lane.post("experiments/ab/rollback"))

    world.v2.before_calls = roll_back_mid_turn
    answer = await lane.turn(
        CANDIDATE, "t", calls={"*": [read_order(), refund(20), refund(30, context="none")]}
    )
    assert [result["status"] for result in answer["results"]] == [200, 403, 403]
    assert world.billing.refunded == {"1": 10}
    [write] = rollbacks[0]["writes"]["latest"]
    assert (write["thread"], write["arguments"], write["status"]) == (
        "t",
        {"order_id": "1", "amount": 10},
        200,
    )
    assert (await lane.turn(CANDIDATE, "t", calls={"*": [refund(5, context="none")]}))["results"][0][
        "status"
    ] == 200


async def test_versions_that_share_a_deployment_are_frozen_by_context(servers, shadowlane):
    world = await with_tools(servers, shadowlane, armed=False)
    lane = world.lane
    lane.config["agents"]["support"]["versions"]["v2"] = {"url": world.v1.url, "body": {"model": "new"}}
    lane.config["shadows"] = {}
    await lane.reload()
    await lane.begin("ab")
    calls = {"*": [refund(1), refund(2, context="none")]}

    async def statuses(user, thread):
        return [result["status"] for result in (await lane.turn(user, thread, calls=calls))["results"]]

    async def write_status_with_only_traceparent():
        headers = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
        turn = await lane.turn(
            CANDIDATE, "long", headers=headers, calls={"*": [refund(3, context="traceparent")]}
        )
        return turn["results"][0]["status"]

    assert await statuses(CANDIDATE, "t") == [200, 200]
    assert await write_status_with_only_traceparent() == 200
    world.v1.before_calls = lambda request: lane.post("experiments/ab/rollback")
    assert await statuses(CANDIDATE, "t") == [403, 403]
    assert await statuses(CONTROL, "c") == [200, 403]
    # In a trace that the barred version has run in, the trace id alone can't say who is writing.
    assert await write_status_with_only_traceparent() == 403
    del lane.config["agents"]["support"]["versions"]["v2"], lane.config["experiments"]["ab"]
    assert (await lane.reload())[0] == 200
    assert await statuses(CONTROL, "c") == [200, 200]


async def test_a_critical_rule_rolls_a_candidate_back_but_only_blocks_the_baseline(servers, shadowlane):
    world = await with_tools(servers, shadowlane, armed=False, safety_rules=[BIG_REFUND])
    lane = world.lane
    await lane.begin("ab")
    await lane.turn(CONTROL, "c", calls={"*": [refund(900)]})
    await lane.turn(CANDIDATE, "t", calls={"*": [refund("lots")]})
    assert (await lane.get("status"))["experiments"]["ab"]["state"] == "running"
    answer = await lane.turn(CANDIDATE, "t", calls={"*": [refund(900), refund(1)]})
    assert [result["body"]["error"]["code"] for result in answer["results"]] == ["blocked", "frozen"]
    assert (world.billing.ledger, await lane.version(CANDIDATE, "t")) == ([], "v1")
    assert [turn["incidents"] for turn in await lane.rows("turns", 4)] == [1, 1, 1, 0]
    entry = (await lane.rows("audit", 2))[-1]
    assert (entry["actor"], entry["action"], "big-refund" in entry["reason"]) == (
        "shadowlane",
        "rollback",
        True,
    )


async def test_the_tools_listener_needs_the_key_and_reaches_only_its_servers(servers, shadowlane, http):
    world = await with_tools(servers, shadowlane, armed=False, v1={"tool_key": "k" * 16})
    lane, keyed = world.lane, world.lane.tools_url("v1:" + "k" * 16)

    async def status(base, path="/orders/1/refund"):
        return (await world.v1.call({"base": base, "path": path, "json": {"amount": 1}}, {}))["status"]

    assert await status(lane.tools_url("v1")) == await status(lane.tools_url("v1:" + "x" * 16)) == 403
    assert await status(lane.tools_url("v2")) == 403  # serves no live traffic
    assert await status(lane.tools_url("v1", server="other")) == await status(lane.urls["tools"]) == 404
    assert await status(keyed, "/../admin") == await status(keyed, "/%2e%2e/admin") == 400
    assert world.billing.seen == []
    assert await status(keyed) == 200
    assert "k" * 16 not in repr(world.billing.seen) + repr(await lane.rows("live_calls", 4))
