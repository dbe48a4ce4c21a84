"""Who is served by which version, seen from the agents' own answers."""

import signal
import sqlite3
import time

import pytest

from shadowlane.core import memory
from shadowlane.gateway import routing
from tests.support.setups import experiment, split
from tests.support.users import USERS, user_in, versions

pytestmark = pytest.mark.stores("embedded", "fleet")

ONGOING = {"messages": [{"role": "user"}, {"role": "assistant"}, {"role": "user"}]}


async def test_a_thread_keeps_its_version_to_its_end(servers, shadowlane):
    lane = await split(servers, shadowlane, {"ab": experiment(exposure=0.3)}, own_process=True)
    threads = {"before": await versions(lane, "before")}

    async def all_threads_stay_and_new_ones_begin(name):
        for prefix, pinned in threads.items():
            assert await versions(lane, prefix) == pinned, f"threads from {prefix!r} moved at {name!r}"
        threads[name] = await versions(lane, name)

    await lane.post("experiments/ab/start")
    await all_threads_stay_and_new_ones_begin("start")
    await lane.restart(signal.SIGKILL)
    await lane.post("experiments/ab/ramp", {"exposure": 1})
    await all_threads_stay_and_new_ones_begin("ramp")
    lane.config["agents"]["support"]["versions"]["v4"] = {"url": lane.agents["v3"].url}
    assert (await lane.reload())[0] == 200
    await lane.post("experiments/ab/pause")
    await all_threads_stay_and_new_ones_begin("pause")
    await lane.post("experiments/ab/ship", {"force": True})
    await lane.restart()
    await all_threads_stay_and_new_ones_begin("ship")

    on_candidate = {name: list(pinned.values()).count("v2") for name, pinned in threads.items()}
    assert (
        on_candidate["before"]
        == 0
        < on_candidate["start"]
        < on_candidate["ramp"]
        < on_candidate["ship"]
        == 40
    )
    assert threads["pause"] == threads["ramp"]


async def test_a_killed_gateway_loses_no_pin_exposure_or_finished_turn(servers, shadowlane):
    lane = await split(servers, shadowlane, own_process=True)
    await lane.post("experiments/ab/start")
    await versions(lane, "t")
    await lane.get("status")  # one more round of its event loop
    await lane.restart(signal.SIGKILL)
    assert [len(await lane.rows(table, 40, order="1")) for table in ("pins", "exposures", "turns")] == [
        40
    ] * 3


async def test_pins_that_have_left_memory_are_read_back(servers, shadowlane, monkeypatch):
    monkeypatch.setattr(memory, "GENERATION_SIZE", 3)
    lane = await split(servers, shadowlane)
    for user in USERS[:12]:
        await lane.turn(user, f"old-{user}")
        await lane.get("agents/support/versions/v1/writes")  # stores what is waiting
    await lane.begin("ab")
    assert set((await versions(lane, "old", USERS[:12])).values()) == {"v1"}
    assert set((await versions(lane, "new", USERS[:12])).values()) == {"v1", "v2"}


async def test_exposed_users_keep_their_arm_when_no_new_ones_enter(servers, shadowlane):
    lane = await split(servers, shadowlane)
    await lane.begin("ab")
    arms = await versions(lane, "first", USERS[:20])
    for action, body in (("ramp", {"exposure": 0}), ("pause", None)):
        await lane.post(f"experiments/ab/{action}", body)
        assert await versions(lane, action) == dict.fromkeys(USERS, "v1") | arms
        await lane.post("experiments/ab/ramp", {"exposure": 1})
    assert len(await lane.rows("exposures", 20, "unit")) == 20


async def test_splitting_by_thread_three_ways(servers, shadowlane):
    lane = await split(servers, shadowlane, {"ab": experiment("v1", "v2", "v3", unit="thread")})
    await lane.begin("ab")
    assert {await lane.version("one-user", f"t{number}") for number in range(30)} == {"v1", "v2", "v3"}
    assert await lane.version("one-user") == "v1"
    turns = await lane.rows("turns", 31)
    assert all(turn["unit"] == turn["thread"] for turn in turns[:30])
    assert (turns[30]["routing"], turns[30]["experiment"]) == ("no_id", None)


async def test_an_a_a_test_has_two_arms_on_one_version_and_bars_nothing(servers, shadowlane):
    lane = await split(servers, shadowlane, {"ab": experiment("v1", "v1")})
    await lane.begin("ab")
    assert set((await versions(lane, "t")).values()) == {"v1"}
    assert {turn["arm"] for turn in await lane.rows("turns", 40)} == {"control", "candidate"}
    assert (await lane.post("experiments/ab/rollback"))["barred"] == []
    assert set((await versions(lane, "t")).values()) == {"v1"}


async def test_experiments_on_one_agent_exclude_each_other(servers, shadowlane):
    experiments = {
        "a": experiment("v1", "v2", share=0.5),
        "b": experiment("v1", "v3", share=0.5),
        "too-many": experiment(share=0.1),
        "by-thread": experiment(share=0.1, unit="thread"),
    }
    lane = await split(servers, shadowlane, experiments)
    await lane.begin("a")
    assert "same unit" in (await lane.refused("experiments/by-thread/start"))[1]
    first = await versions(lane, "first")
    await lane.begin("b")
    assert "leave only 0 free" in (await lane.refused("experiments/too-many/start"))[1]
    second = await versions(lane, "second")
    assert all(second[user] == "v2" for user in USERS if first[user] == "v2")
    exposures = await lane.rows("exposures", 40, "unit")
    assert sorted(row["unit"] for row in exposures) == sorted(USERS)
    assert {row["experiment"] for row in exposures} == {"a", "b"}


async def test_targeting_admits_only_those_it_names_and_stores_their_attributes(servers, shadowlane):
    targeted = experiment("v2", "v2", targeting='attributes.plan == "pro" && !user.startsWith("staff")')
    lane = await split(servers, shadowlane, {"ab": targeted}, attributes={"plan": {"header": "x-plan"}})
    await lane.begin("ab")
    assert await lane.version("a", "1", headers={"x-plan": "pro"}) == "v2"
    assert await lane.version("a", "2", headers={"x-plan": "free"}) == "v2"
    assert await lane.version("b", "3", headers={"x-plan": "free"}) == "v1"
    assert await lane.version("staff-1", "4", headers={"x-plan": "pro"}) == "v1"
    assert await lane.version("c", "5") == "v1"
    assert [(row["unit"], row["attributes"]) for row in await lane.rows("exposures", 1, "unit")] == [
        ("a", '{"plan": "pro"}')
    ]
    assert [(row["name"], row["n"]) for row in await lane.rows("counts", 1)] == [("targeting_undecided", 1)]


async def test_a_version_can_be_overrides_on_a_shared_deployment(servers, shadowlane):
    lane = await split(servers, shadowlane)
    lane.config["agents"]["support"]["versions"]["v2"] = {
        "url": lane.agents["v1"].url,
        "headers": {"X-Prompt": "new"},
        "body": {"model": "large", "metadata": {"variant": 2}},
    }
    await lane.reload()
    await lane.begin("ab")
    body = {"model": "small", "metadata": {"keep": "é\ud83d"}, "seed": 10**25}
    for arm in ("control", "candidate"):
        await lane.turn(user_in(arm), arm, headers={"x-prompt": "mine"}, **body)
    control, candidate = lane.agents["v1"].seen
    assert (control.json, control.headers.getall("x-prompt")) == (body, ["mine"])
    assert candidate.json == body | {"model": "large", "metadata": {"keep": "é\ud83d", "variant": 2}}
    assert candidate.headers.getall("x-prompt") == ["new"]


@pytest.mark.parametrize(
    ("locator", "options"),
    [
        ({"header": "X-Who"}, {"headers": {"x-who": "a b/7"}}),
        ({"cookie": "who"}, {"headers": {"cookie": 'not_who=1; who="a b/7"; z=2'}}),
        ({"query": "who"}, {"path": "/v1/chat/completions?x=1&who=a+b%2F7"}),
        ({"path": "/users/{id}"}, {"path": "/users/a%20b%2F7/chat/completions"}),
        (
            {"json": "context.people.0.id"},
            {"context": {"people": [{"id": "a b/7"}]}, "text": "half an emoji \ud83d"},
        ),
        ([{"header": "x-absent"}, {"json": "who"}], {"who": "a b/7"}),
    ],
)
async def test_ids_come_from_wherever_the_config_says(servers, shadowlane, locator, options):
    lane = await split(servers, shadowlane, identity={"user": locator, "thread": locator})
    await lane.turn(**options)
    [turn] = await lane.rows("turns", 1)
    assert (turn["user"], turn["thread"]) == ("a b/7", "a b/7")


async def test_awkward_ids_are_stored_and_stay_distinct(servers, shadowlane):
    lane = await split(servers, shadowlane, identity={"thread": {"json": "id"}})
    ids = [
        "007",
        7,
        "nul\0",
        "\ud83d",
        "x" * 5000,
        "x" * 5001,
        "'; DROP TABLE pins; --",
        "7",
        {"a": 1},
        True,
        "",
    ]
    for thread in ids:
        assert (await lane.turn(id=thread))["status"] == 200
    threads = [turn["thread"] for turn in await lane.rows("turns", len(ids))]
    assert (len(set(threads[:7])), threads[7], threads[8:]) == (7, "7", [None] * 3)


async def test_a_turn_without_an_id_goes_to_the_baseline_and_is_counted(servers, shadowlane):
    lane = await split(servers, shadowlane, {"ab": experiment("v2", "v2")})
    await lane.begin("ab")
    assert [await lane.version(), await lane.version(thread="t"), await lane.version("late", "t")] == [
        "v1"
    ] * 3
    assert {(turn["routing"], turn["experiment"]) for turn in await lane.rows("turns", 3)} == {
        ("no_id", None)
    }


async def test_a_conversation_without_a_thread_id_stays_on_its_version_until_the_next_begins(
    servers, shadowlane
):
    lane, user = await split(servers, shadowlane), user_in("candidate")
    assert await lane.version(user) == "v1"
    await lane.begin("ab")
    assert await lane.version(user, **ONGOING) == "v1"
    assert await lane.version(user) == "v2"
    await lane.post("experiments/ab/stop")
    assert await lane.version(user, **ONGOING) == "v2"
    assert await lane.version(user) == "v1"


async def test_a_second_user_on_a_thread_does_not_move_it(servers, shadowlane):
    lane = await split(servers, shadowlane)
    await lane.begin("ab")
    assert [await lane.version(user_in(arm), "shared") for arm in ("candidate", "control")] == ["v2", "v2"]


async def test_a_pin_ends_after_thirty_idle_days_and_not_before(servers, shadowlane, monkeypatch):
    lane, user, now = await split(servers, shadowlane), user_in("candidate"), time.time()
    await lane.begin("ab")
    for days, expected in ((0, "v2"), (29, "v2"), (58, "v2"), (89, "v1")):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * routing.PIN_IDLE_SECONDS / 30)
        assert await lane.version(user, "t") == expected


async def test_a_failing_arm_returns_its_error_and_its_unit_is_still_exposed(servers, shadowlane):
    lane = await split(servers, shadowlane)
    await lane.begin("ab")
    await lane.agents["v2"].stop()
    assert (await lane.turn(user_in("candidate"), "t"))["status"] == 502
    assert (lane.agents["v1"].seen, (await lane.rows("exposures", 1, "unit"))[0]["arm"]) == ([], "candidate")


async def test_a_qa_override_needs_a_signed_token_and_stays_out_of_the_experiment(
    servers, shadowlane, monkeypatch
):
    lane = await split(servers, shadowlane)
    await lane.begin("ab")
    token = (await lane.post("agents/support/versions/v3/override", {"valid_for": "1m"}))["token"]
    for forged in ("v3", token.replace("v3", "v2"), token[:-1], "v3:²:x", ""):
        assert (await lane.turn("qa", "t0", headers={"x-shadowlane-override": forged}))["status"] == 403
    assert await lane.version("qa", "t1", headers={"x-shadowlane-override": token}) == "v3"
    assert await lane.version("qa", "t1") == "v3"
    assert "x-shadowlane-override" not in lane.agents["v3"].seen[0].headers
    assert {(turn["routing"], turn["experiment"]) for turn in await lane.rows("turns", 2)} == {("qa", None)}
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert (
        "expired"
        in (await lane.turn("qa", "t2", headers={"x-shadowlane-override": token}))["error"]["message"]
    )


async def test_several_agents_are_told_apart_by_host_and_path(servers, shadowlane):
    agents = {name: await servers.agent(name) for name in ("sales", "billing", "help")}
    matches = {
        "sales": {"host": "Sales.example"},
        "billing": {"path_prefix": "/billing/", "strip_prefix": True},
    }
    matches["help"] = {"path_prefix": "/billing/help"}
    config = {
        n: {"match": matches[n], "baseline": "v", "versions": {"v": {"url": a.url}}}
        for n, a in agents.items()
    }
    lane = await shadowlane({"agents": config})
    assert await lane.version(path="/billing/x", headers={"host": "sales.example:8080"}) == "sales"
    assert await lane.version(path="/billing/x?y") == "billing"
    assert await lane.version(path="/billing/help/x") == "help"
    assert (await lane.turn(path="/billingx"))["status"] == 404
    assert [agent.seen[0].target for agent in agents.values()] == ["/billing/x", "/x?y", "/billing/help/x"]


async def test_a_turns_record_holds_what_happened(servers, shadowlane):
    lane = await split(servers, shadowlane)
    lane.config["agents"]["support"]["versions"]["v2"] |= {
        "revision": "abc123",
        "price": {"input": 2, "output": 8},
    }
    await lane.reload()
    await lane.begin("ab")
    trace = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-00", "tracestate": "other=1,shadowlane=forged"}
    answer = await lane.turn(
        user := user_in("candidate"), "t", headers=trace | {"authorization": "Bearer hush-hush"}
    )
    record = await lane.get(f"turns/{answer['turn']}")
    expected = {"user": user, "thread": "t", "trace_id": "ab" * 16, "version": "v2", "revision": "abc123"}
    expected |= {"experiment": "ab", "arm": "candidate", "status": 200, "failure": None}
    assert record.items() >= (expected | {"input_tokens": 10, "output_tokens": 5, "cost": 60 / 1e6}).items()
    sent = lane.agents["v2"].seen[0].headers
    assert (sent["traceparent"], sent["tracestate"].split(",")[1:]) == (trace["traceparent"], ["other=1"])
    assert "forged" not in sent["tracestate"]
    await lane.stop()  # or a file of the queue could go while it is read
    assert not any(b"hush-hush" in file.read_bytes() for file in lane.data_dir.rglob("*") if file.is_file())


@pytest.mark.stores("embedded")
async def test_nothing_optional_can_fail_a_live_turn_a_locked_database(servers, shadowlane):
    lane = await split(servers, shadowlane, own_process=True)
    await lane.post("experiments/ab/start")
    database = sqlite3.connect(lane.data_dir / "shadowlane.db", timeout=30)
    database.execute("BEGIN IMMEDIATE")
    first = await versions(lane, "t")
    assert set(first.values()) == {"v1", "v2"}
    assert await versions(lane, "t") == first
    assert lane.select("SELECT * FROM turns") == []
    database.close()
    assert len(await lane.rows("turns", 80)) == 80
