"""What a version has done and still does: its open threads, its writes, and its bar."""

import asyncio
import csv
import io
import time
from typing import NamedTuple
from urllib.parse import quote

from aiohttp import web

from shadowlane.console.admin.context import Answer
from shadowlane.console.commands import wording
from shadowlane.console.commands.output import moment
from shadowlane.console.reports import labels
from shadowlane.console.reports.blocks import Code, Fact, Facts, Mark, Table
from shadowlane.console.reports.figures import UNKNOWN, as_json, minute
from shadowlane.console.web.rollback import open_threads
from shadowlane.console.web.visit import Page, Visit, download
from shadowlane.core import lifecycle
from shadowlane.core.errors import StoreUnavailable
from shadowlane.core.sql import inspection

_A_PAGE, _A_BATCH = 50, 200
_COLUMNS = ("version", "thread", "turn", "server", "tool", "decision", "rule", "status")


class Version(NamedTuple):
    agent: str
    name: str
    role: Mark
    bar_reason: str | None
    facts: Facts
    writes: Table | None
    """None while the database is down."""
    older: str | None


async def aftermath(visit: Visit) -> web.Response:
    snapshot = visit.admin.snapshot
    run = lifecycle.run_of(snapshot.config, snapshot.control, visit.name, time.time())
    agent = run.spec.agent
    left = [version for version in run.versions if snapshot.control.retirement(agent, version, visit.name)]
    versions = await asyncio.gather(
        *(_version(visit, agent, each, visit.name) for each in left or run.versions)
    )
    return await visit.page(
        "writes.html", experiment=visit.name, state=labels.state(run.state), versions=versions
    )


async def one_version(visit: Visit) -> web.Response:
    version = await _version(visit, visit.path["agent"], visit.path["version"], None)
    return await visit.page("writes.html", experiment=None, versions=[version])


async def _version(visit: Visit, agent: str, version: str, experiment: str | None) -> Version:
    path, writes = f"agents/{quote(agent, safe='')}/versions/{quote(version, safe='')}/writes", None
    counting = asyncio.ensure_future(open_threads(visit, agent, [version]))
    try:
        writes = await visit.get(path, hurried=True, limit=_A_PAGE + 1, before=visit.fields.get("before"))
    except StoreUnavailable:
        pass
    finally:
        threads = (await counting).get(version)
    control, calls = visit.admin.snapshot.control, writes["latest"] if writes else []
    bar, leaving = control.agents[agent].barred.get(version), control.retirement(agent, version, experiment)
    fate = "pinned to it, and recently in use"
    if leaving and (leaving.threads != "drain" or leaving.drains_at(time.time())):
        fate = wording.FATES[leaving.threads] + f" until {minute(leaving.drain_until)}" * (
            leaving.threads == "drain"
        )
    facts = [
        Fact("Open threads", _count(threads), fate),
        Fact("Writes made", _count(writes and writes["forwarded"]), "reached the real tools"),
        Fact("Calls stopped", _count(writes and wording.stopped(writes)), "by a rule, a freeze or a refusal"),
    ]
    heads = ("tool", "arguments", "result", "thread", "when")
    return Version(
        agent,
        version,
        Mark("Barred", "bad") if bar else _role(visit, agent, version),
        bar.reason if bar else None,
        Facts(facts),
        Table(heads, list(map(_cells, calls[:_A_PAGE]))) if writes else None,
        calls[_A_PAGE - 1]["id"] if calls[_A_PAGE:] else None,
    )


def _role(visit: Visit, agent: str, version: str) -> Mark:
    control = visit.admin.snapshot.control
    if control.agents[agent].baseline == version:
        return Mark("Baseline", "good")
    return (
        Mark("May get turns", "wait")
        if control.serves_live(agent, version, time.time())
        else Mark("Gets no turns")
    )


def _count(number: object) -> str:
    return UNKNOWN if number is None else f"{number:,}"


def _cells(call: Answer) -> list[str | Mark]:
    result = Mark(f"blocked by {call['rule']}" if call["decision"] == "blocked" else call["decision"])
    if call["decision"] == "forwarded":
        result = Mark(f"sent, got {call['status'] or 'no answer'}", "warn")
    arguments = "(not stored)" if call["arguments"] is None else Code(as_json(call["arguments"]))
    return [call["tool"], arguments, result, call["thread"] or UNKNOWN, moment(call["at"])]


def _api_path(visit: Visit) -> str:
    return f"agents/{visit.quoted('agent')}/versions/{visit.quoted('version')}"


async def as_csv(visit: Visit) -> web.Response:
    """All of them, in batches that are small enough not to hold up a turn."""
    text, whose = io.StringIO(), (visit.path["agent"], visit.path["version"])
    writer = csv.writer(text)
    writer.writerow(("at", *_COLUMNS, "arguments"))
    calls = (await visit.get(f"{_api_path(visit)}/writes", limit=_A_BATCH))["latest"]
    while calls:
        for call in calls:
            arguments = None if call["arguments"] is None else as_json(call["arguments"])
            writer.writerow(map(_inert, (moment(call["at"]), *(call[key] for key in _COLUMNS), arguments)))
        calls = await visit.admin.query(inspection.page_of_writes, *whose, _A_BATCH, calls[-1]["id"])
    # The byte order mark is how Excel learns that it is UTF-8.
    return download(
        f"{visit.path['agent']}-{visit.path['version']}-writes.csv", "text/csv", "\ufeff" + text.getvalue()
    )


def _inert(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


async def clear(visit: Visit) -> web.Response:
    await visit.post(f"{_api_path(visit)}/clear", reason=visit.fields.get("reason", ""))
    return visit.done(f"/{_api_path(visit)}", [Mark(wording.cleared(visit.path["version"]), "good")])


PAGES = (
    Page("GET /experiments/{name}/aftermath", aftermath),
    Page("GET /agents/{agent}/versions/{version}", one_version),
    Page("GET /agents/{agent}/versions/{version}/writes.csv", as_csv),
    Page("POST /agents/{agent}/versions/{version}/clear", clear, "operate"),
)
