"""What is stored of a pair, and how the API and the command show it."""

import gzip
import json
import random

import pytest
from aiohttp import web

from shadowlane.core import redaction
from shadowlane.core.config.agents import Redaction
from shadowlane.core.http.message import json_request
from shadowlane.core.tools.calls import UNDECLARED, tool_call
from shadowlane.gateway.mirror.bodies import bodies
from shadowlane.gateway.mirror.effects import compare
from tests.shadow.helpers import outcomes, readout_of
from tests.support.servers import read_order, refund
from tests.support.setups import with_tools

EMAIL, CARD = "ann@example.com", "4242 4242 4242 4242"


def write(tool="refund", key=None, **arguments):
    return tool_call("billing", tool, UNDECLARED, arguments, idempotency_key=key)


def answering(body, **options):
    async def answer(request):
        return web.Response(body=body, **options)

    return answer


def test_the_most_alike_writes_pair_up_in_any_order():
    live = [
        write(order=1, amount=5),
        write(order=2, amount=6),
        write("mail", to="a"),
        write(order=3, amount=1),
    ]
    shadow = [
        write(order=7, amount=9),
        write(order=8, amount=8),
        write(order=1, amount=4),
        write(order=3, amount=1.0),
    ]
    chance, seen = random.Random(0), set()
    for _ in range(30):
        found = compare(chance.sample(live, 4), chance.sample(shadow, 4))
        assert found.same == 1
        assert sorted((one.kind, one.tool, one.fields) for one in found.differences) == [
            ("different", "refund", ("amount",)),
            ("different", "refund", ("amount", "order")),
            ("extra", "refund", ()),
            ("missing", "mail", ()),
        ]
        seen.add(tuple(sorted(map(repr, found.differences))))
    assert len(seen) == 1


def test_a_repeat_is_an_effect_unless_its_idempotency_key_says_otherwise():
    assert compare([write(a=1)], [write(a=1)] * 2).number_of("extra") == 1
    assert compare([write(a=1)], [write(a=1, key="k")] * 2) == (1, [])
    assert compare([write(a=1)], [write(a=1, key="k"), write(a=1, key="l")]).number_of("extra") == 1
    assert compare([write(a=1)], [write(a=True)]).differences[0].fields == ("a",)
    many = compare([write(a=n) for n in range(1000)], [write(a=-n) for n in range(900)])
    assert (many.same, many.number_of("different"), many.number_of("missing")) == (1, 899, 100)


@pytest.mark.parametrize(("history", "later"), [("version", "diverged"), ("client", "compared")])
async def test_turns_after_a_divergence_are_scored_only_if_the_client_holds_the_history(
    servers, shadowlane, history, later
):
    world = await with_tools(servers, shadowlane, history=history)
    for amount in (5, 6, 5, 7):
        await world.lane.turn("u", "t", calls={"v1": [refund(5)], "s2": [refund(amount)]})
    assert await outcomes(world.lane, 4) == ["compared", "compared", later, later]
    found = readout_of(world.lane)
    scored = (found["effects"]["different"], found["unscored_effects"]["different"], found["diverged"])
    assert scored == ((1, 1, 2) if history == "version" else (2, 0, 0))


async def test_unknown_is_never_zero(servers, shadowlane):
    world = await with_tools(servers, shadowlane)
    lane, usual = world.lane, world.s2.handler
    await lane.turn("a", "miss", calls={"v1": [refund(5)], "s2": [read_order("9")]})
    await lane.turn("b", "hosted", tools=[{"type": "mcp"}], calls={"v1": [refund(5)]})
    await lane.rows("pairs", 2)
    await lane.turn("c", "stray", calls={"v1": [refund(5)], "s2": [refund(5, context="none")]})
    await lane.rows("pairs", 3)
    world.s2.handler = answering(b"", status=500)
    await lane.turn("d", "crash", calls={"v1": [refund(5)]})
    await lane.rows("pairs", 4)
    world.s2.handler = answering(b"?", headers={"content-encoding": "unheard-of"})
    await lane.turn("e", "unreadable")
    await lane.rows("pairs", 5)

    found = readout_of(lane)
    assert (found["sampled"], found["pairs"], found["compared"]) == (5, 4, 0)
    assert found["skipped"] == {"not_isolated": 1} and found["run_errors"] == {"server_error": 1}
    assert found["inconclusive"] == {"tape_miss": 1, "unattributed_shadow_call": 1, "unreadable_answer": 1}
    assert found["effects"]["missing"] == 0, "a run that could not be judged has not missed a refund"
    assert found["rates"]["any"] == {"turns": 0, "share": None, "ci": None} and found["bounds"] == (0, 1)
    assert found["sentence"].startswith("Nothing is known yet")

    world.s2.handler = answering(b"{}")
    await lane.turn("f", "no usage")
    await lane.rows("pairs", 6)
    world.s2.handler = usual
    await lane.turn("g", "usage")
    await lane.rows("pairs", 7)
    found = readout_of(lane)
    metrics = {row["name"]: (row["pairs"], row["unknown"], row["shadow_mean"]) for row in found["metrics"]}
    assert metrics["tokens"] == (1, 1, 15) and metrics["cost"] == (0, 2, None)
    assert metrics["errors"] == (3, 3, pytest.approx(1 / 3))
    assert found["rates"]["any"]["ci"][1] > 0.5 and found["noise_floor"] is None


async def test_stored_bodies_are_redacted(servers, shadowlane):
    redact = {"fields": ["address", "text", "kind"], "patterns": [r"ZX-\d+"]}
    world = await with_tools(servers, shadowlane, redact=redact, profile="generic")
    lane, private = world.lane, {"to": EMAIL, "address": "Elm Street", "note": f"{CARD} ZX-77"}
    calls = {
        "v1": [refund(5)],
        "s2": [{"path": "/orders/1/refund", "json": {"amount": 5} | private}, {"path": f"/mail/{EMAIL}"}],
    }
    await lane.turn("u", "json", calls=calls, **private)
    await lane.rows("pairs", 1)
    events = f"data: {json.dumps(private)}\n\n" * 2
    world.s2.handler = answering(events.encode(), content_type="text/event-stream")
    for thread, (body, headers) in {
        "gzip": (gzip.compress(json.dumps(private).encode(), 0), {"content-encoding": "gzip"}),
        "form": (
            b"address=Elm+Street&to=ann%40example.com",
            {"content-type": "application/x-www-form-urlencoded"},
        ),
        "xml": (b"<address>Elm Street</address>", {"content-type": "text/xml"}),
    }.items():
        async with lane.http.post(lane.url, data=body, headers=headers | {"x-thread-id": thread}) as answer:
            assert answer.status == 200
    rows = await lane.rows("pairs", 4)
    assert all(row["bodies"] for row in rows) and "[redacted]" in rows[0]["differences"]
    assert not [word for word in ("example.com", "4242 ", "Elm", "ZX-77") if word in json.dumps(rows)]
    assert {group["kind"] for group in readout_of(lane)["differences"]} == {"different", "extra"}


async def test_a_failed_redaction_stores_nothing_but_the_counts(servers, shadowlane, monkeypatch):
    world = await with_tools(servers, shadowlane)
    usual = redaction.Redactor.text
    monkeypatch.setattr(
        redaction.Redactor,
        "text",
        lambda self, text, *rest: 1 / 0 if EMAIL in text else usual(self, text, *rest),
    )
    await world.lane.turn("u", "t", calls={"s2": [{"path": "/orders/1/refund", "json": {"to": EMAIL}}]})
    [row] = await world.lane.rows("pairs", 1)
    assert (row["extra"], row["bodies"], row["differences"], row["kinds"]) == (1, None, None, None)
    found = readout_of(world.lane)
    assert (found["effects"]["extra"], found["differences"], found["unlisted_effects"]) == (1, [], 1)
    [pair] = (await world.lane.get("shadows/try/pairs?thread=t"))["pairs"]
    assert (pair["request"], pair["shadow"]["calls"]) == (None, None)


async def test_bodies_are_not_stored_when_turned_off(servers, shadowlane):
    world = await with_tools(servers, shadowlane, shadow={"store_bodies": False})
    await world.lane.turn("u", "t", calls={"s2": [refund(5)]})
    [row] = await world.lane.rows("pairs", 1)
    assert row["bodies"] is None and json.loads(row["differences"])[0]["shadow"]["amount"] == 5


async def test_a_threads_pairs_come_side_by_side(servers, shadowlane):
    world = await with_tools(servers, shadowlane)
    lane, history = world.lane, [{"role": "user", "content": list(range(50))}] * 200
    turns = [
        await lane.turn("u", "a/b c", calls={"*": [read_order()]}, messages=history),
        await lane.turn("u", "a/b c", calls={"v1": [refund(5)], "s2": [refund(6)]}),
        await lane.turn("u", "a/b c", tools=[{"type": "mcp"}]),
    ]
    await lane.rows("pairs", 3)
    answer = await lane.get("shadows/try/pairs?thread=a%2Fb+c")
    assert answer == await lane.get(f"shadows/try/pairs?turn={turns[1]['turn']}")
    assert [pair["turn"] for pair in answer["pairs"]] == [turn["turn"] for turn in turns]
    read, written, skipped = answer["pairs"]
    assert (read["live"]["text"], read["shadow"]["text"]) == ("from v1", "from s2")
    assert [written[side]["calls"][0]["source"] for side in ("live", "shadow")] == ["real", "simulated"]
    assert written["differences"][0]["fields"] == ["amount"] and written["effects"]["different"] == 1
    assert (skipped["reason"], skipped["shadow"], skipped["effects"]) == ("not_isolated", None, None)
    page = await lane.get("shadows/try/pairs?thread=a%2Fb+c&limit=1&offset=1")
    assert (page["pairs"], page["more"]) == ([written], True)
    for path, status in (
        ("try/pairs?thread=x", 404),
        ("no/pairs?thread=x", 404),
        ("try/pairs", 400),
        ("try/pairs?turn=", 400),
    ):
        assert (await lane.call("GET", f"shadows/{path}"))[0] == status


async def test_the_command_shows_the_readout_and_users_text_stays_text(servers, shadowlane):
    world = await with_tools(servers, shadowlane, armed=False)
    lane, odd = world.lane, "[bold]\x1b[2J\ud83d"
    assert (await lane.get("shadows/try/readout"))["sentence"] == "`try` has not been started."
    await lane.post("shadows/try/start")
    await lane.turn(
        "u", "[red]t", calls={"v1": [refund(5)], "s2": [{"path": "/orders/1/refund", "json": {odd: odd}}]}
    )
    await lane.rows("pairs", 1)
    status, out, err = await lane.cli("readout", "try")
    assert (status, err) == (0, "")
    assert out.startswith("v2 would have written differently from v1 in 1 of 1 compared turn")
    assert "Threads: [red]t" in out and r"[bold]\x1b[2J" in out and "\x1b" not in out
    status, out, _ = await lane.cli("readout", "try", "--thread", "[red]t")
    assert status == 0 and "Turn 1: compared, 1 different" in out and "\x1b" not in out
    assert 'refund(order_id="1", amount=5) [real, differs]' in out and "[simulated, differs]" in out
    assert (await lane.get("shadows/try/readout?against=v9"))["other_baselines"] == {"v1": 1}


def test_a_long_request_is_stored_by_its_end_and_never_cut_inside_a_secret():
    messages = [{"role": "user", "content": f"{'x' * (n * 37 % 900)} {EMAIL} {n}"} for n in range(500)]
    document = {
        "tools": [{"about": "y" * 3000}] * 30,
        "result": json.dumps(messages),
        "messages": messages,
        "model": "m",
    }
    stored = bodies(json_request("/", document, {}), {}, Redaction())["request"]
    assert stored["model"] == "m" and stored["messages"][-1]["content"].endswith("[redacted] 499")
    assert stored["messages"][0] == f"[{501 - len(stored['messages'])} earlier items cut]"
    assert len(json.dumps(stored)) < 15_000 and "ann" not in json.dumps(stored)
