"""The first page: every experiment and shadow, with what needs attention first."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from aiohttp import web

from shadowlane.console.admin.context import Admin, Answer
from shadowlane.console.commands import wording
from shadowlane.console.reports import labels, shadow
from shadowlane.console.reports.blocks import Mark
from shadowlane.console.reports.figures import capital, percent
from shadowlane.console.web.visit import Page, Visit
from shadowlane.core.errors import StoreUnavailable

GROUPS = ATTENTION, RUNNING, DRAFTS, ENDED = "Needs attention", "Running", "Not started", "Ended"
UNWATCHED = Mark("Nothing has checked it for harm lately. Is the analysis role running?", "bad")
_URGENCY = ("bad", "warn", "good", "plain", "wait")
_RECENT_SECONDS = 24 * 3600
_READOUT_SECONDS = 1


class Row(NamedTuple):
    group: str
    kind: str
    name: str
    about: str
    state: Mark
    verdict: Mark | None
    sentence: str
    health: Mark | None = None
    can_roll_back: bool = False

    @property
    def urgency(self) -> int:
        return min(_URGENCY.index(mark.tone) for mark in (self.state, self.verdict, self.health) if mark)


async def overview(visit: Visit) -> web.Response:
    status = await visit.get("status", hurried=True)
    rows = [_experiment(visit.admin, summary) for summary in status["experiments"].values()]
    rows += await asyncio.gather(*(_shadow(visit, summary) for summary in status["shadows"].values()))
    rows.sort(key=lambda row: row.urgency)
    return await visit.page(
        "overview.html",
        groups={group: [row for row in rows if row.group == group] for group in GROUPS},
        troubles=list(_troubles(status)),
        counts=list(wording.counts(status)),
        agents=status["agents"],
    )


def _troubles(status: Answer) -> Iterator[Mark]:
    yield from (Mark(trouble, "bad") for trouble in wording.troubles(status))
    if status["counts"] is None and not status["stores"].get("database"):
        yield Mark("The database does not answer. Rollbacks still take effect.", "bad")
    if behind := [replica["name"] for replica in status["replicas"] if not replica["up_to_date"]]:
        yield Mark(f"Not up to date: {', '.join(behind)}.", "warn")


def _experiment(admin: Admin, summary: Answer) -> Row:
    name, state, (control, *candidates) = summary["name"], summary["state"], summary["arms"].values()
    run, found = admin.snapshot.control.experiments.get(name), admin.monitor.findings.get(name)
    about = f"{', '.join(candidates)} against {control} on {summary['agent']}"
    row = Row(ENDED, "experiments", name, about, labels.state(state), None, "")
    if run is None:
        return row._replace(group=DRAFTS, sentence="Check its plan, and start it.")
    if found and (run.active or found.verdict != "wait"):
        row = row._replace(verdict=labels.verdict(found.verdict, state), sentence=found.sentence)
    if run.active:
        return row._replace(
            group=ATTENTION if summary["unwatched"] or (found and found.verdict != "wait") else RUNNING,
            about=f"{about}, {percent(run.exposure)} exposure",
            sentence=row.sentence or "Its first check is on the way.",
            health=UNWATCHED if summary["unwatched"] else None,
            can_roll_back=True,
        )
    if state == "rolled_back":
        is_recent = run.retirement and run.retirement.at > time.time() - _RECENT_SECONDS
        return row._replace(
            group=ATTENTION if is_recent else ENDED,
            verdict=row.verdict if found and found.verdict == "harm" else None,
            sentence=f"Reason: {summary['note']}" if summary["note"] else "No reason was given.",
        )
    if run.shipped_arm:
        version = run.spec.arms[run.shipped_arm].version
        serves = admin.snapshot.baselines[run.spec.agent] == version
        sentence = f"{version} is the baseline." if serves else f"{version} was the baseline for a time."
        return row._replace(sentence=sentence, can_roll_back=serves)
    return row._replace(group=ATTENTION if found and found.verdict == "ship" else ENDED)


async def _shadow(visit: Visit, summary: Answer) -> Row:
    state, about = summary["state"], f"{summary['version']} in shadow on {summary['agent']}"
    row = Row(
        DRAFTS,
        "shadows",
        summary["name"],
        about,
        labels.state(state),
        None,
        "Start it to mirror new threads.",
    )
    if state == "draft":
        return row
    verdict, sentence = None, "Its readout is not ready."
    with suppress(StoreUnavailable):
        readout = await visit.readouts.get("shadows", row.name, _READOUT_SECONDS)
        verdict, sentence = shadow.finding(readout)[0], readout["sentence"]
    group = ATTENTION if state == "disarmed" or (verdict and verdict.tone in ("bad", "warn")) else RUNNING
    health = Mark(f"{capital(summary['reason'])}.", "bad") if summary["reason"] else None
    return row._replace(
        group=ENDED if state == "stopped" else group, verdict=verdict, sentence=sentence, health=health
    )


PAGES = (Page("GET /", overview),)
