"""Which turns are mirrored, in what order, and why the others are not."""

import asyncio
import random
import signal
from collections import Counter, defaultdict

import pytest
from aiohttp import web

from shadowlane.core.http.message import origin
from shadowlane.core.http.upstream import Upstreams
from shadowlane.core.runs import Runs
from shadowlane.gateway import assignment
from shadowlane.gateway.answers import AnswerReader
from shadowlane.gateway.mirror import queue
from tests.shadow.helpers import hold, outcomes, readout_of, waiting
from tests.support import wire
from tests.support.lane import until
from tests.support.servers import SEEN, read_order, refund
from tests.support.setups import one_version, with_tools
from tests.support.users import user_in


async def test_threads_are_mirrored_whole_and_in_order(servers, shadowlane):
    world = await with_tools(servers, shadowlane, shadow={"concurrency": 4})
    chance, running, overlaps, most = random.Random(1), set(), [], 0

    async def dawdle(request):
        nonlocal most
        thread = request.headers["x-thread-id"]
        overlaps.append(thread in running)
        running.add(thread)
        most = max(most, len(running))
        await asyncio.sleep(chance.random() / 100)
        running.discard(thread)

    async def talk(thread):
        for number in range(6):
            await world.lane.turn("u", thread, number=number)

    world.s2.before_calls = dawdle
    await asyncio.gather(*(talk(f"t{n}") for n in range(12)))
    assert await outcomes(world.lane, 72) == ["compared"] * 72
    by_thread = defaultdict(list)
    for seen in world.s2.seen:
        by_thread[seen.headers["x-thread-id"]].append(seen.json["number"])
    assert list(by_thread.values()) == [list(range(6))] * 12
    assert not any(overlaps)
    assert 1 < most <= 4


async def test_a_thread_that_began_before_the_shadow_is_never_joined(servers, shadowlane):
    world = await with_tools(servers, shadowlane, armed=False)
    await world.lane.turn("u", "old")
    await world.lane.post("shadows/try/start")
    await world.lane.turn("u", "old")
    await world.lane.turn("u", "new")
    await world.lane.rows("turns", 3)
    assert [row["thread"] for row in await world.lane.rows("pairs", 1)] == ["new"]


async def test_sampling_takes_whole_threads(servers, shadowlane):
    world = await with_tools(servers, shadowlane, shadow={"sample": 0.3})
    threads = [f"t{n}" for n in range(100)]
    for _ in range(2):
        await asyncio.gather(*(world.lane.turn("u", thread) for thread in threads))
    sampled = [thread for thread in threads if assignment.is_sampled("support", "try", 0.3, thread)]
    assert 18 < len(sampled) < 42
    await world.lane.rows("turns", 200)
    rows = await world.lane.rows("pairs", 2 * len(sampled))
    assert Counter(row["thread"] for row in rows) == dict.fromkeys(sampled, 2)


async def test_only_threads_on_the_baseline_are_mirrored(servers, shadowlane):
    world = await with_tools(servers, shadowlane, v2={"tool_key": "k" * 16})
    await world.lane.begin("ab")
    assert await world.lane.version(user_in("candidate"), "a") == "v2"
    assert await world.lane.version(user_in("control"), "b") == "v1"
    await world.lane.rows("turns", 2)
    assert [row["thread"] for row in await world.lane.rows("pairs", 1)] == ["b"]


async def test_a_slow_candidate_holds_up_no_other(servers, shadowlane):
    world = await with_tools(servers, shadowlane)
    lane, s3 = world.lane, await servers.agent("s3")
    lane.config["agents"]["support"]["versions"]["v3"] = {"url": world.v2.url + "/3", "shadow_url": s3.url}
    lane.config["shadows"]["other"] = lane.config["shadows"]["try"] | {"version": "v3"}
    assert (await lane.reload())[0] == 200
    s3.tools = lane.simulator_url("v3")
    await lane.post("shadows/other/start")
    gate = hold(world.s2)
    for _ in range(2):
        await lane.turn("u", "t", calls={"v1": [refund(5)], "s2": [refund(5)], "s3": [refund(6)]})
    assert await outcomes(lane, 2, "other") == ["compared"] * 2
    gate.set()
    rows = await lane.rows("pairs", 4)
    assert [(row["shadow"], row["same"], row["different"]) for row in rows] == [
        *[("other", 0, 1)] * 2,
        *[("try", 1, 0)] * 2,
    ]
    assert len({agent.seen[-1].headers["x-thread-id"] for agent in (world.v1, world.s2, s3)}) == 3


async def test_a_full_queue_ends_a_thread_but_its_earlier_turns_still_run(servers, shadowlane):
    world = await with_tools(servers, shadowlane, shadow={"concurrency": 1, "queue": 1})
    lane, gate = world.lane, hold(world.s2)
    for thread in "aaaab":
        await lane.turn("u", thread)
    await lane.rows("pairs", 3)
    gate.set()
    await waiting(lane, 0)
    for thread in "abc":
        await lane.turn("u", thread)
    assert await outcomes(lane, 8) == [
        *("compared", "compared", "queue_full", "thread_gap", "queue_full"),
        *("thread_gap", "thread_gap", "compared"),
    ]
    assert len(world.s2.seen) == 3


async def test_the_queue_is_bounded_in_bytes_and_in_time(servers, shadowlane, monkeypatch):
    monkeypatch.setattr(queue, "MAX_WAITING_BYTES", 10_000)
    monkeypatch.setattr(queue, "MAX_WAIT_SECONDS", 0.1)
    world = await with_tools(servers, shadowlane, shadow={"concurrency": 1})
    lane, gate = world.lane, hold(world.s2)
    await lane.turn("u", "a", padding="x" * 6000)
    await lane.turn("u", "b", padding="x" * 6000)
    await lane.turn("u", "c")
    await lane.turn("u", "a")
    await lane.rows("pairs", 3)
    gate.set()
    await waiting(lane, 0)
    await lane.turn("u", "a")
    assert await outcomes(lane, 5) == [
        "compared",
        "queue_full",
        "queue_timeout",
        "queue_timeout",
        "thread_gap",
    ]


async def test_a_thread_whose_second_turn_ends_first_is_not_mirrored(servers, shadowlane):
    world = await with_tools(servers, shadowlane)
    lane, gate = world.lane, hold(world.v1)
    first = asyncio.create_task(lane.turn("u", "t"))
    await until(lambda: world.v1.seen)
    world.v1.before_calls = None
    await lane.turn("u", "t")
    await outcomes(lane, 1)  # in a fleet, the mirror hears of a turn some round trips after its client
    gate.set()
    await first
    await lane.turn("u", "t")
    assert await outcomes(lane, 3) == ["thread_gap"] * 3
    assert not world.s2.seen


async def test_a_turn_that_overtakes_a_stalled_one_is_not_run_without_it(servers, shadowlane, monkeypatch):
    world = await with_tools(servers, shadowlane, history="version")
    lane, answered, close = world.lane, asyncio.Event(), Runs.close

    async def stalled(runs, opened):
        monkeypatch.setattr(Runs, "close", close)
        await answered.wait()  # as when Redis is slow to answer one replica
        return await close(runs, opened)

    await lane.turn("u", "t", number=1)
    await outcomes(lane, 1)
    monkeypatch.setattr(Runs, "close", stalled)
    await lane.turn("u", "t", number=2)
    await lane.turn("u", "t", number=3)
    await outcomes(lane, 2)
    answered.set()
    found = await outcomes(lane, 3)
    assert [seen.json["number"] for seen in world.s2.seen] == [1]
    assert found == ["compared", "thread_gap", "out_of_order"]


async def test_renaming_a_thread_while_its_turn_runs_does_not_end_its_shadow(servers, shadowlane):
    may_end = asyncio.Event()

    async def answer(request):
        if request.method == "POST":
            await may_end.wait()
        return web.json_response({})

    live, shadow = await servers.http(answer), await servers.http(answer)
    config = one_version(live.url, "langgraph") | {"shadows": {"try": {"agent": "support", "version": "v2"}}}
    config["agents"]["support"]["versions"]["v2"] = {"url": live.url + "/v2", "shadow_url": shadow.url}
    lane, path = await shadowlane(config), "/threads/t/runs/wait"
    await lane.post("shadows/try/start")
    may_end.set()
    await lane.turn(path=path)
    await outcomes(lane, 1)
    may_end.clear()
    running = asyncio.create_task(lane.turn(path=path))
    await until(lambda: len(live.seen) == 2)
    async with lane.http.patch(lane.url + "/threads/t", json={"metadata": {"title": "Refund"}}) as renamed:
        assert renamed.status == 200
    may_end.set()
    await running
    await lane.turn(path=path)
    assert await outcomes(lane, 3) == ["compared"] * 3


async def test_a_turn_that_is_routed_again_has_overtaken_nothing(servers, shadowlane, monkeypatch):
    world = await with_tools(servers, shadowlane, history="version")
    await world.lane.turn("u", "t")
    verdicts = [False]
    monkeypatch.setattr(world.lane.controller, "may_serve", lambda *_: verdicts.pop() if verdicts else True)
    await world.lane.turn("u", "t")
    assert await outcomes(world.lane, 2) == ["compared"] * 2
    assert not verdicts


@pytest.mark.parametrize(("history", "then"), [("version", "thread_gap"), ("client", "compared")])
async def test_a_run_past_its_deadline_is_a_run_error(servers, shadowlane, history, then):
    world = await with_tools(servers, shadowlane, history=history)
    lane = world.lane
    lane.config["shadows"]["try"]["deadline"] = "50ms"
    await lane.reload()
    hold(world.s2)
    await lane.turn("u", "t")
    [row] = await lane.rows("pairs", 1)
    assert (row["status"], row["failure"], row["tokens"]) == ("run_error", "timeout", None)
    del lane.config["shadows"]["try"]["deadline"]
    await lane.reload()
    world.s2.before_calls = None
    await lane.turn("u", "t")
    assert await outcomes(lane, 2) == ["timeout", then]


@pytest.mark.parametrize("budget", [{"turns": 2}, {"tokens": 30}, {"cost": 0.00004}])
async def test_the_spend_cap_holds_across_a_restart(servers, shadowlane, budget):
    world = await with_tools(
        servers,
        shadowlane,
        shadow={"budget": budget, "concurrency": 1},
        v2={"price": {"input": 1, "output": 2}},
    )
    lane = world.lane
    await lane.turn("u", "a")
    await lane.rows("pairs", 1)
    await lane.restart()
    for thread in "bcd":
        await lane.turn("u", thread)
    assert await outcomes(lane, 4) == ["compared", "compared", "budget", "budget"]
    assert len(world.s2.seen) == 2


async def test_unreported_usage_is_still_charged(servers, shadowlane):
    world = await with_tools(servers, shadowlane, shadow={"budget": {"tokens": 100}, "concurrency": 1})

    async def silent(request):
        return web.json_response({})

    world.s2.handler = silent
    for thread in "ab":
        await world.lane.turn("u", thread, padding="x" * 500)
    assert await outcomes(world.lane, 2) == ["compared", "budget"]


@pytest.mark.parametrize("history", ["client", "version"])
async def test_a_turn_that_the_agent_rejected_is_no_gap_unless_it_acted(servers, shadowlane, history):
    world = await with_tools(servers, shadowlane, history=history)
    usual = world.v1.handler

    async def reject(request):
        answer = await usual(request)
        return web.json_response({}, status=429) if request[SEEN].json.get("reject") else answer

    world.v1.handler = reject
    await world.lane.turn("u", "t", reject=True)
    await world.lane.turn("u", "t")
    await world.lane.turn("u", "t", reject=True, calls={"*": [refund(1)]})
    assert await outcomes(world.lane, 3) == ["live_rejected", "compared", "live_failed"]


async def test_a_turn_that_the_client_left_ends_the_thread(servers, shadowlane):
    world = await with_tools(servers, shadowlane)
    hold(world.v1)
    async with wire.connection(world.lane.url) as (_, writer):
        writer.write(wire.post(b"/v1/chat/completions", headers=b"x-thread-id: t\r\n"))
        await until(lambda: world.v1.seen)
    await world.lane.rows("pairs", 1)
    world.v1.before_calls = None
    await world.lane.turn("u", "t")
    assert await outcomes(world.lane, 2) == ["live_abandoned", "thread_gap"]


@pytest.mark.parametrize(("history", "outcome"), [("version", "no_thread_id"), ("client", "compared")])
async def test_turns_without_ids_are_mirrored_only_if_they_bring_their_history(
    servers, shadowlane, history, outcome
):
    world = await with_tools(servers, shadowlane, history=history)
    await world.lane.turn()
    await world.lane.turn("u")
    assert await outcomes(world.lane, 2) == [outcome] * 2


async def test_a_request_with_hosted_tools_is_not_mirrored(servers, shadowlane):
    world = await with_tools(servers, shadowlane)
    await world.lane.turn("u", "t", tools=[{"type": "mcp"}])
    await world.lane.turn("u", "t")
    assert await outcomes(world.lane, 2) == ["not_isolated", "thread_gap"]
    assert not world.s2.seen


async def test_a_fault_of_ours_is_counted_and_leaves_no_silent_hole(servers, shadowlane, monkeypatch):
    world = await with_tools(servers, shadowlane)
    with monkeypatch.context() as patch:
        patch.setattr("shadowlane.gateway.mirror.budget._stored_today", lambda *_: 1 / 0)
        await world.lane.turn("u", "t")
        await world.lane.rows("pairs", 1)
    await world.lane.turn("u", "t")
    assert await outcomes(world.lane, 2) == ["internal_error", "thread_gap"]


async def test_a_fault_in_reading_its_answer_is_not_held_against_the_candidate(
    servers, shadowlane, monkeypatch
):
    world = await with_tools(servers, shadowlane)
    gate = hold(world.s2)
    await world.lane.turn("u", "t")
    await until(lambda: world.s2.seen)
    monkeypatch.setattr(AnswerReader, "feed", lambda *_: 1 / 0)
    gate.set()
    assert await outcomes(world.lane, 1) == ["internal_error"]


async def test_a_turn_whose_shadow_is_stopped_while_it_connects_is_never_sent(
    servers, shadowlane, monkeypatch
):
    world = await with_tools(servers, shadowlane)
    usual = Upstreams.connect

    async def connect(pool, place):
        if place == origin(world.s2.url):
            await world.lane.post("shadows/try/stop")
        return await usual(pool, place)

    monkeypatch.setattr(Upstreams, "connect", connect)
    await world.lane.turn("u", "t")
    assert await outcomes(world.lane, 1) == ["stopped"]
    assert not world.s2.seen


async def test_turns_that_wait_at_a_stop_are_counted_and_never_sent(servers, shadowlane):
    world = await with_tools(servers, shadowlane, shadow={"concurrency": 1})
    lane, gate = world.lane, hold(world.s2)
    for thread in "abc":
        await lane.turn("u", thread)
    await until(lambda: world.s2.seen)
    await lane.post("shadows/try/stop")
    for thread in ("a", "unsampled"):
        await lane.turn("u", thread)
    gate.set()
    assert await outcomes(lane, 4) == ["compared", "stopped", "stopped", "stopped"]
    assert len(world.s2.seen) == 1
    await lane.post("shadows/try/start")
    await lane.turn("u", "a")
    assert (await outcomes(lane, 5))[-1] == "thread_gap"


@pytest.mark.stores("embedded")  # in a fleet, a thread's shadow outlives the restart
async def test_pairs_and_skips_add_up_to_the_sampled_turns_across_a_shutdown(servers, shadowlane):
    world = await with_tools(servers, shadowlane, shadow={"concurrency": 3, "queue": 10})
    lane, sent = world.lane, []

    async def talk(thread):
        for _ in range(3):
            sent.append((await lane.turn("u", thread, calls={"*": [read_order()]}))["turn"])

    await talk("first")
    await waiting(lane, 0)
    hold(world.s2)
    await asyncio.gather(*(talk(f"t{n}") for n in range(10)))
    await lane.restart()
    world.wire()
    await talk("first")
    assert sorted(row["turn"] for row in await lane.rows("pairs", 36)) == sorted(sent)
    found = readout_of(lane)
    assert found["pairs"] == 3 and found["sampled"] == 36 and found["unfinished"] == 0
    assert sum(found["skipped"].values()) == 33 and found["skipped"]["shutdown"] == 13


async def _without_tools(servers, shadowlane, shadow_url, **options):
    live = await servers.agent("v1")
    config = one_version(live.url)
    config["agents"]["support"]["versions"]["v2"] = {"url": live.url + "/2", "shadow_url": shadow_url}
    lane = await shadowlane(config | {"shadows": {"try": {"agent": "support", "version": "v2"}}}, **options)
    await lane.post("shadows/try/start")
    return lane


async def test_turns_that_a_killed_process_held_are_counted(servers, shadowlane):
    hung = await servers.raw(lambda reader, writer: reader.read())
    lane = await _without_tools(servers, shadowlane, hung, own_process=True)
    for thread in "aab":
        await lane.turn("u", thread)
    await waiting(lane, 3)
    await lane.stop(signal.SIGKILL)
    await lane.start()
    found = await lane.get("shadows/try/readout")
    assert (found["unfinished"], found["waiting"], found["sampled"]) == (3, 0, 0)


@pytest.mark.parametrize("fault", ["hung", "dead", "garbled"])
async def test_a_broken_mirror_never_delays_the_next_request_on_a_connection(servers, shadowlane, fault):
    stopped = await servers.agent("gone")
    url = {
        "hung": await servers.raw(lambda reader, writer: reader.read()),
        "dead": stopped.url,
        "garbled": await servers.raw(wire.answering(b"no HTTP at all\r\n\r\n")),
    }[fault]
    lane = await _without_tools(servers, shadowlane, url)
    await stopped.stop()
    async with wire.connection(lane.url) as (reader, writer):
        for number in range(20):
            writer.write(wire.post(headers=b"x-thread-id: t%d\r\n" % number))
            assert (await wire.read_message(reader))[0] == b"HTTP/1.1 200 OK"
    if fault == "hung":
        await waiting(lane, 20)  # every live answer came while its twin had not ended
    else:
        assert await outcomes(lane, 20) == [{"dead": "unreachable", "garbled": "broken"}[fault]] * 20
