import json

import pytest

from shadowlane.core.sampling import thread_point
from tests.support.servers import read_order, refund
from tests.support.setups import BIG_REFUND, with_tools


@pytest.mark.stores("embedded", "fleet")
async def test_a_kept_turn_holds_its_redacted_request_answer_and_calls(servers, shadowlane):
    world = await with_tools(servers, shadowlane, armed=False, transcripts={"sample": 1})
    messages = [{"role": "user", "content": "I am ann@example.com. " + "So sad. " * 1000}]
    answer = await world.lane.turn("u", "t", messages=messages, calls={"*": [read_order(), refund(20)]})
    (row,) = await world.lane.rows("transcripts", 1)
    assert (row["turn"], row["thread"], row["user"], row["version"]) == (answer["turn"], "t", "u", "v1")
    assert row["whole_thread"] and row["whole_tape"]
    body = json.loads(row["bodies"])
    assert body["request"]["messages"][0]["content"] == "I am [redacted]. " + "So sad. " * 1000
    assert body["live"]["text"] == "from v1"
    assert body["envelope"]["path"] == "/v1/chat/completions"
    read, write = body["live"]["calls"]
    assert (read["tool"], read["status"], read["result"]["total"]) == ("get_order", 200, 100)
    assert (write["write"], write["arguments"]) == (True, {"order_id": "1", "amount": 20})


async def test_only_the_turns_that_the_config_asks_for_are_kept(servers, shadowlane):
    world = await with_tools(servers, shadowlane, armed=False, safety_rules=[BIG_REFUND])
    lane = world.lane
    await lane.turn("u", "by-default", calls={"*": [refund(900)]})
    wanted = {"sample": 0.2, "failed": True, "flagged": True, "when": "effects.exists(e, e.args.amount > 50)"}
    lane.config["agents"]["support"]["transcripts"] = wanted
    assert (await lane.reload())[0] == 200
    threads = [f"t{number}" for number in range(20)]
    sampled = {thread for thread in threads if thread_point("support", thread) < 0.2}
    small, large, blocked, failed, *rest = sorted(set(threads) - sampled)
    for thread, amount in ((small, 5), (large, 60), (blocked, 900)):
        await lane.turn("u", thread, calls={"*": [refund(amount)]})
    for thread in (*rest, *sampled):
        await lane.turn("u", thread)
    await world.v1.stop()
    assert (await lane.turn("u", failed))["status"] == 502
    rows = await lane.rows("transcripts", len(sampled) + 3)
    assert sampled and {row["thread"] for row in rows if row["whole_thread"]} == sampled
    assert [row["thread"] for row in rows if not row["whole_thread"]] == [large, blocked, failed]


@pytest.mark.parametrize(
    ("target", "value"),
    [("core.redaction._Walk.value", lambda *_: 1 / 0), ("gateway.transcripts.BURST_SECONDS", 0)],
)
async def test_a_redaction_that_fails_or_has_no_time_stores_no_content(
    servers, shadowlane, monkeypatch, target, value
):
    world = await with_tools(servers, shadowlane, armed=False, transcripts={"sample": 1})
    monkeypatch.setattr(f"shadowlane.{target}", value)
    assert (await world.lane.turn("u", "t", messages=["secret"]))["status"] == 200
    (row,) = await world.lane.rows("transcripts", 1)
    assert row["bodies"] is None
    assert [(count["name"], count["n"]) for count in await world.lane.rows("counts", 1)] == [
        ("empty_transcripts", 1)
    ]
