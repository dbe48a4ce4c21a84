"""The pages as a browser without JavaScript gets them."""

import asyncio
import csv
import io
import json
import re

import pytest

from shadowlane.console.admin.context import Admin
from shadowlane.console.analyst import Analyst
from shadowlane.console.web import pages, visit, writes
from shadowlane.core.errors import StoreUnavailable
from shadowlane.core.sql.database import Database
from tests.support.servers import read_order, refund
from tests.support.setups import experiment, split, with_tools
from tests.support.users import user_in

ODD = '=1+1"><img src=x>\x1b\u202e'
SHOWN = r'=1+1"><img src=x>\x1b\u202e'


async def test_an_experiment_goes_from_draft_to_shipped_and_back(
    servers, shadowlane, visitor, inline_analysis
):
    lane = await split(servers, shadowlane, {"ab": experiment("v1", "v2", "v3")})
    ana = visitor(lane)
    assert "Not started 1 ab Draft" in (await ana.sign_in(person="ana")).words
    assert "ab is running, at 100% exposure" in (await ana.submit("/experiments/ab/start")).words
    for typed in ("150", "nan", "", "half"):
        refused = await ana.submit("/experiments/ab/ramp", exposure=typed, reason="kept")
        assert (refused.status, "from 0 to 100" in refused.words, 'value="kept"' in refused.html) == (
            400,
            True,
            True,
        )
    page = await ana.submit("/experiments/ab/ramp", exposure="7", reason=ODD)
    assert f"Ramped to 7% by ana (admin token) {SHOWN}" in page.words and "<img" not in page.html
    assert (await lane.get("status"))["experiments"]["ab"]["exposure"] == 0.07
    assert "at 7% exposure" in page.words and "at 7% exposure" not in (await ana.get("/experiments/ab")).words
    assert (await ana.get("/experiments/ab/start")).status == 409

    refused = await ana.submit("/experiments/ab/ship", arm="third")
    assert (refused.status, "has no ship verdict" in refused.words) == (409, True)
    page = await ana.submit("/experiments/ab/ship", arm="third", force="on")
    assert "v3 was shipped without a ship verdict" in page.words and await lane.version("u", "t") == "v3"

    form = await ana.get("/experiments/ab/rollback")
    assert "Only v3 is unsafe New threads go to v1, the baseline again." in form.words
    assert "Threads on v3 (1 recently in use) move to the baseline" in form.words
    page = await ana.submit("/experiments/ab/rollback", kind="safety:v3", reason=ODD)
    assert "v3 of support Barred" in page.words and "v2 of support Barred" not in page.words
    assert await lane.version("u", "t") == "v1"
    for path in ("/", "/audit", "/experiments/ab"):
        page = await ana.get(path)
        assert SHOWN in page.words and "<img" not in page.html
    assert "Needs attention 1 ab Rolled back" in (await ana.get("/")).words
    csrf = re.search(r'name="csrf" value="(.*?)"', page.html)[1]
    assert "no longer barred" in (await ana.post("/agents/support/versions/v3/clear", csrf=csrf)).words
    for path in (
        "/experiments/abb",
        "/experiments/ab/readout.pdf",
        "/agents/x/versions/v1",
        "/shadows/ab",
        "/x",
    ):
        assert (await ana.get(path)).status == 404


@pytest.mark.parametrize("hangs", [False, True])
@pytest.mark.stores("embedded")  # in a fleet, Redis would hold it
async def test_a_rollback_needs_neither_the_database_nor_the_analysis(
    servers, shadowlane, visitor, monkeypatch, hangs
):
    lane = await split(servers, shadowlane)
    await lane.begin("ab")
    assert await lane.version(user_in("candidate"), "t") == "v2"
    back = asyncio.Event()

    async def down(*arguments, **options):
        raise StoreUnavailable("it is down")

    async def hanging(*arguments):
        await back.wait()
        await down()

    with monkeypatch.context() as patch:
        patch.setattr(Database, "run", down)
        patch.setattr(Analyst, "call", hanging if hangs else down)
        if hangs:
            patch.setattr(Admin, "query", hanging)
            patch.setattr(Admin, "flush", hanging)
        patch.setattr(visit, "_BRIEF_SECONDS", 0.05)
        patch.setattr(pages, "_PAGE_SECONDS", 0.05)
        ana = visitor(lane)
        home, page = await ana.sign_in(), await ana.get("/experiments/ab")
        assert "The database does not answer" in home.words and "There is no readout now" in page.words
        assert all("/experiments/ab/rollback" in each.html for each in (home, page))
        done = await ana.submit("/experiments/ab/rollback")
        assert "ab is rolled back" in done.words and "a restart would undo it" in done.words
        assert "Writes made - " in done.words
        assert await lane.version(user_in("candidate"), "t") == "v1"
        back.set()


async def test_open_tabs_share_one_readout(servers, shadowlane, visitor, inline_analysis, monkeypatch):
    lane, calls, call = await split(servers, shadowlane), [], Analyst.call
    monkeypatch.setattr(Analyst, "call", lambda *arguments: calls.append(arguments[1]) or call(*arguments))
    monkeypatch.setattr("shadowlane.console.web.readouts._FRESH_SECONDS", 60)
    await (ana := visitor(lane)).sign_in()
    tabs = await asyncio.gather(*(ana.get("/experiments/ab") for _ in range(5)))
    assert all("it is a draft" in tab.words for tab in tabs) and calls == ["experiments.readout"]
    await lane.begin("ab")
    assert "Keep running" in (await ana.get("/experiments/ab")).words
    monkeypatch.setattr("shadowlane.console.admin.overview._CHECK_SLACK_SECONDS", -3600)
    for path in ("/", "/experiments/ab"):
        assert "Nothing has checked it for harm" in (await ana.get(path)).words


async def test_a_shadows_threads_and_writes_stay_text(
    servers, shadowlane, visitor, inline_analysis, monkeypatch
):
    world = await with_tools(servers, shadowlane, armed=False)
    lane, thread = world.lane, '=HYPERLINK("x")&<b>'
    lane.config["console"] = {"trace_url": "javascript:{trace_id}"}
    assert "http or https URL" in (await lane.reload())[1]["error"]["message"]
    lane.config["console"] = {"trace_url": "https://traces.example/t/{trace_id}"}
    await lane.reload()
    await (ana := visitor(lane)).sign_in()
    assert "No turns yet" in (await ana.submit("/shadows/try/start")).words
    odd_refund = {"path": "/orders/1/refund", "json": {"amount": 9, "note": "<img src=x>\ud83d"}}
    calls = {"v1": [read_order(), refund(5)], "s2": [read_order(), odd_refund]}
    for _ in range(3):
        await lane.turn("u", thread, calls=calls, messages=[{"role": "user", "content": ODD}])
    [pair, *_] = await lane.rows("pairs", 3, order="started_at")

    page = await ana.submit("/shadows/try/stop")
    assert "billing.refund different arguments" in page.words and "amount ≠ 5 9" in page.words
    monkeypatch.setattr(pages, "_TURNS_A_PAGE", 2)
    viewer = await ana.get(re.search(r'href="/console(/shadows/try/thread\?.*?)"', page.html)[1])
    assert all(part in viewer.words for part in (thread, SHOWN, "read replayed", "write simulated differs"))
    assert "<mark>amount: 9</mark>" in viewer.html and "<mark>order_id" not in viewer.html
    assert all(
        f'href="https://traces.example/t/{pair[key]}"' in viewer.html for key in ("trace_id", "live_trace_id")
    )
    later = await ana.get("/shadows/try/thread", thread=thread, offset=2)
    assert ("Later turns" in viewer.words, "Turn 3" in later.words, "Later" in later.words) == (
        True,
        True,
        False,
    )
    file = await ana.get("/shadows/try/readout.html")
    assert not any(re.search("<img|<b>", each.html) for each in (page, viewer, file))

    monkeypatch.setattr(writes, "_A_BATCH", 2)
    table = (await ana.get("/agents/support/versions/v1/writes.csv")).html.removeprefix("\ufeff")
    rows = [
        (row["thread"], json.loads(row["arguments"])["amount"]) for row in csv.DictReader(io.StringIO(table))
    ]
    assert rows == [(f"'{thread}", 5)] * 3
    lane.change("UPDATE live_calls SET at = 1")  # a page may end among calls of one moment
    assert (await ana.get("/agents/support/versions/v1/writes.csv")).html.count(",refund,") == 3
    assert (await lane.call("GET", "agents/support/versions/v1/writes?before=nothing"))[0] == 400

    saved, printed, refused = await asyncio.gather(
        lane.cli("readout", "try", "-o", "try.html"),
        lane.cli("readout", "try", "--format", "markdown"),
        lane.cli("readout", "try", "-o", "try.pdf"),
    )
    assert saved == (0, "", "") and "would have written differently" in (lane.folder / "try.html").read_text()
    assert printed[1].startswith("# try\n\n**v2 would have written differently")
    assert (refused[0], ".md, .json, .html" in refused[2]) == (2, True)
