import asyncio
import os
import re
import signal
from pathlib import Path

import pytest
from aiohttp import web
from pytest import approx

from shadowlane.console import findings
from shadowlane.console.metrics.catalog import FAMILIES
from shadowlane.core.config.load import parse_yaml
from shadowlane.core.records import Batch
from shadowlane.core.sql.batches import store_batches
from tests.support import stores
from tests.support.lane import until
from tests.support.servers import read_order, refund
from tests.support.setups import BIG_REFUND, one_version, split, with_tools
from tests.support.users import USERS, user_in, versions
from tests.telemetry.scraping import is_ready, scrape, scrape_when

ROOT = Path(__file__).parents[2]
CANDIDATE, CONTROL = user_in("candidate"), user_in("control")


def unwatched(shadowlane, **sections):
    """Without the analysis process, which costs seconds."""
    return lambda config, **options: shadowlane(
        config | {"analysis": {"interval": "1d"}} | sections, **options
    )


async def test_turns_are_counted_as_their_records_have_them(servers, shadowlane):
    lane = await split(servers, unwatched(shadowlane))
    await lane.begin("ab")
    await versions(lane, "t")
    await lane.turn()
    await lane.agents["v2"].stop()
    assert (await lane.turn(CANDIDATE, "late"))["status"] == 502
    assert await is_ready(lane)

    turns, found = await lane.rows("turns", len(USERS) + 2), await scrape(lane)
    columns = ("version", "experiment", "arm", "routing", "failure")
    groups = [{name: turn[name] or "" for name in columns} for turn in turns]
    assert [found("turns_total", **group) for group in groups] == [groups.count(group) for group in groups]
    assert (found("turns_total"), found("turns_total", failure="unreachable")) == (42, 1)
    assert (found("tokens_total", kind="input"), found("tokens_total", kind="output")) == (410, 205)
    assert (found("turns_without_usage_total"), found("cost_total")) == (1, None)
    assert found("turn_duration_seconds_sum") == approx(sum(turn["latency_ms"] for turn in turns) / 1000)
    for bound in ("0.005", "0.025", "0.1", "+Inf"):
        within = [turn for turn in turns if turn["latency_ms"] / 1000 <= float(bound)]
        assert found("turn_duration_seconds_bucket", le=bound) == len(within)
    assert (found("turn_first_byte_seconds_count"), found("open_turns")) == (41, 0)


async def test_a_shadows_effects_are_counted_from_zero(servers, shadowlane):
    lane = (await with_tools(servers, unwatched(shadowlane))).lane
    await lane.turn("u", "t")
    found = await scrape_when(lane, lambda found: found("shadow_turns_total", status="compared"))
    assert found("shadow_effects_total", shadow="try", kind="extra") == 0


async def test_calls_pairs_and_bars_are_counted_without_a_word_of_the_users(servers, shadowlane):
    price = {"price": {"input": 3, "output": 15}}
    world = await with_tools(servers, unwatched(shadowlane), v1=price, safety_rules=[BIG_REFUND])
    lane = world.lane
    live = [read_order("private"), refund(5, "private"), refund(900), {"path": "/private/x?private=1"}]
    await lane.turn("private", "private", calls={"v1": live, "s2": [refund(5, "private"), refund(7, "2")]})
    await lane.turn("private", "hosted", web_search_options={}, tools=[{"type": "mcp"}])
    await lane.rows("pairs", 2)
    await lane.post("shadows/try/stop")
    await lane.begin("ab")
    await lane.turn(CANDIDATE, "t", calls={"*": [refund(900), refund(5)]})
    await world.billing.stop()
    await lane.turn(CONTROL, "u", calls={"*": [refund(5)]})

    await lane.rows("turns", 4)
    found = await scrape_when(lane, lambda found: found("events_total", event="critical_hits"))
    calls = {
        tuple(sample.labels[name] for name in ("version", "tool", "effect", "decision")): sample.value
        for sample in found.samples
        if sample.name == "shadowlane_live_calls_total"
    }
    assert calls == {
        ("v1", "get_order", "read", "forwarded"): 1,
        ("v1", "refund", "write", "forwarded"): 1,
        ("v1", "(undeclared)", "write", "forwarded"): 1,
        ("v1", "refund", "write", "blocked"): 1,
        ("v1", "refund", "write", "unsent"): 1,
        ("v2", "refund", "write", "blocked"): 1,
        ("v2", "refund", "write", "frozen"): 1,
    }
    assert found("live_calls_total", effect="write", decision="forwarded") == len(world.billing.ledger)
    assert found("shadow_turns_total", status="skipped", reason="not_isolated") == 1
    pair = lane.select("SELECT * FROM pairs WHERE status = 'compared'")[0]
    for kind in ("same", "extra", "missing", "different"):
        assert found("shadow_effects_total", shadow="try", kind=kind) == pair[kind]
    assert [found("version_barred", version=name) for name in ("v1", "v2")] == [0, 1]
    assert found("experiment_state", state="rolled_back") == found("shadow_state", state="stopped") == 1
    assert found("cost_total") == approx(3 * (10 * 3 + 5 * 15) / 1e6)
    assert "private" not in found.text


@pytest.fixture
def own_stores(real_stores):
    servers = stores.Postgres().start(), stores.Redis().start()
    yield servers
    for server in servers:
        server.remove()


async def test_the_alerts_have_their_metrics_and_an_outage_shows_without_costing_readiness(
    servers, shadowlane, own_stores
):
    postgres, redis = own_stores
    storage = {"database": postgres.new_database()} | redis.new_storage()
    lane = (await with_tools(servers, unwatched(shadowlane, storage=storage), armed=False)).lane
    await lane.begin("ab")
    await lane.turn(CONTROL, "t")
    database = lane.controller.database
    began = lane.controller.snapshot.control.experiments["ab"].started_at
    await database.run(findings.note, "ab", ["withheld", findings.SPLIT_ALARM], "", began)
    await database.run(store_batches, [Batch("elsewhere", 2, 5, began, 3, [], last=True)])

    found = await scrape_when(lane, lambda found: found("experiment_srm_alarm"))
    assert found("experiment_verdict", experiment="ab", verdict="withheld") == 1
    assert (found("lost_records"), found("interrupted_turns")) == (5, 3)
    assert (found("store_up"), found("lease_held"), found("degraded_turns_total")) == (2, 1, 0)
    path = ROOT / "config/alerts.yaml"
    rules = parse_yaml(path, path.read_bytes())["groups"][0]["rules"]
    for expression in [rule["expr"] for rule in rules if rule["alert"] != "ShadowlaneDown"]:
        names = set(re.findall(r"\bshadowlane_(\w+)", expression))
        assert names and None not in map(found, names), expression
        labels = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", expression))))
        labels |= set(re.findall(r"\{(\w+)[=!]", expression))
        assert all(labels <= {"instance", *FAMILIES[name].labels.split()} for name in names), expression

    await database.run(findings.note, "ab", ["wait"], "", began + 0.001)
    await scrape_when(lane, lambda found: found("experiment_srm_alarm") == 0)
    postgres.stop()
    redis.stop()
    found = await scrape_when(lane, lambda found: found("lease_held") == 0)
    assert (found("store_up"), found("lost_records")) == (0, None)
    assert min(found("record_lag_seconds"), found("experiment_check_age_seconds")) > 1
    assert await is_ready(lane)
    assert await lane.version(CANDIDATE, "new") == "v1"
    await scrape_when(lane, lambda found: found("degraded_turns_total") == 1)


@pytest.mark.stores("fleet")
async def test_one_scrape_covers_all_workers_and_no_total_falls_when_one_is_replaced(servers, shadowlane):
    async def answer(request):
        return web.json_response({})

    config = one_version((await servers.http(answer)).url) | {"telemetry": {"logs": "json"}}
    lane = await shadowlane(config, True, ("--workers", "2", "--role", "gateway"))

    async def serve_without(other, turns):
        os.kill(other, signal.SIGSTOP)
        try:
            await asyncio.gather(*(lane.turn(headers={"connection": "close"}) for _ in range(turns)))
        finally:
            os.kill(other, signal.SIGCONT)

    def started():
        return [int(pid) for pid in re.findall(r'"pid": (\d+), "event": "listening"', lane.log)]

    await until(lambda: len(started()) == 2)
    first = lane.urls["pid"]
    (second,) = set(started()) - {first}
    await serve_without(second, 3)
    await serve_without(first, 4)
    await scrape_when(lane, lambda found: (found("turns_total"), found("worker_up")) == (7, 2))

    await serve_without(second, 1)
    assert (await scrape(lane))("turns_total") == 8
    os.kill(first, signal.SIGKILL)
    await until(lambda: len(started()) == 3)
    assert (await scrape(lane))("turns_total") == 8
    await lane.turn(headers={"connection": "close"})
    await scrape_when(lane, lambda found: found("turn_duration_seconds_count") == 9)
    assert lane.log.count('"event": "worker_died"') == 1
    await lane.stop()
    assert not list(lane.data_dir.glob("metrics-*"))


async def test_metrics_can_be_turned_off_but_not_by_a_reload(shadowlane, http):
    lane = await shadowlane(one_version("http://127.0.0.1:9") | {"telemetry": {"metrics": False}})
    lane.config["telemetry"] = {}
    status, answer = await lane.reload()
    assert (status, "telemetry: can't change while serving" in answer["error"]["message"]) == (422, True)
    async with http.get(lane.urls["admin"] + "/metrics") as answer:
        assert answer.status == 404


def test_the_manual_lists_the_metrics_that_exist():
    table = (ROOT / "docs/telemetry.md").read_text().partition("## Metrics")[2].partition("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)`", table, re.M)) == set(FAMILIES)
