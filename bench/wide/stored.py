"""Pages, list routes, commands and chores, on a database that is then grown to ten times its size."""

import asyncio
import itertools
import time
from functools import partial

import aiohttp
from sqlalchemy import func, select

from bench.relay.peers import TOKEN
from bench.wide import records, wire
from bench.wide.stage import SCALES, milliseconds
from shadowlane.core.config.root import Retention
from shadowlane.core.sql import retention
from shadowlane.core.sql.database import Database, database_url
from shadowlane.core.sql.scoring_tables import scores
from tests.support.setups import METRICS, experiment

TURNS = 20_000
_VERSION = "agents/support/versions/v2"
_PATHS = {
    "page: overview": "console/",
    "page: an experiment": "console/experiments/ab",
    "page: a shadow": "console/shadows/try",
    "page: a mirrored thread": "console/shadows/try/thread?thread=thread-7",
    "page: the rollback form": "console/experiments/ab/rollback",
    "page: a version's writes": f"console/{_VERSION}",
    "page: all its writes as CSV": f"console/{_VERSION}/writes.csv",
    "API: status": "api/status",
    "API: a version's writes": f"api/{_VERSION}/writes",
    "API: one turn": f"api/turns/{7:032x}",
    "API: an experiment's readout, again": "api/experiments/ab/readout",
    "API: a shadow's readout, again": "api/shadows/try/readout",
    "API: a scorer's readout": "api/scorers/late/readout",
    "API: 50 threads that went wrong": "api/exports/threads?failed=true&flagged=true&differing=true",
}
_COMMANDS = ("status", "explain --user user-7", "readout ab", "export turns turns.parquet")
_forgotten = itertools.count(100)


def _config(url):
    versions = {name: {"url": f"{url}/{name}"} for name in ("v1", "v2")}
    versions["v3"] = {"url": f"{url}/v3", "shadow_url": f"{url}/shadow"}
    return {
        "agents": {"support": {"profile": "openai-chat", "baseline": "v1", "versions": versions}},
        "analysis": {"interval": "1d"},
        "metrics": METRICS,
        "experiments": {"ab": experiment()},
        "shadows": {"try": {"agent": "support", "version": "v3"}},
        "scorers": {"late": {"agent": "support", "sample": 1e-6, "rule": "output.contains('late')"}},
    }


def _scored(engine):
    with engine.connect() as connection:
        return connection.scalar(select(func.count(scores.c.value)))


async def _times(lane, http, database, turns):
    async def get(path):
        async with http.get(f"{lane.urls['admin']}/{path}", allow_redirects=False) as answer:
            assert answer.status == 200, await answer.text()
            await answer.read()

    async def score():
        await post("scorers/late/rescore", unsampled=True)
        while await database.run(_scored) < turns // 10:
            await asyncio.sleep(0.05)

    async def post(path, **body):
        async with http.post(f"{lane.urls['admin']}/api/{path}", json=body) as answer:
            assert answer.status == 200, await answer.text()
            return await answer.json()

    async def forget():
        assert (await post("forget", users=[f"user-{next(_forgotten)}"]))["turns"] == 5

    yield "scoring the new transcripts by a rule", await milliseconds(score, 1)
    for path in ("api/experiments/ab/readout", "api/shadows/try/readout"):
        await get(path)
    for work, path in _PATHS.items():
        yield work, await milliseconds(partial(get, path), 1 if path.endswith(".csv") else 3)
    for command in _COMMANDS:
        repeats = 1 if command.startswith("export") else 3
        yield f"`shadowlane {command}`", await milliseconds(partial(lane.command, command), repeats)
    yield "API: forgetting a user", await milliseconds(forget)
    expire = partial(database.run, retention.expire, Retention())
    yield "retention, with nothing due", await milliseconds(partial(expire, time.time()), 1)
    yield "retention, with all bodies due", await milliseconds(partial(expire, time.time() + 15 * 86400), 1)


async def rows(stage):
    jar, headers = aiohttp.CookieJar(unsafe=True), {"authorization": f"Bearer {TOKEN}"}
    async with (
        wire.serving(None) as url,
        stage.lane(_config(url)) as lane,
        aiohttp.ClientSession(cookie_jar=jar, headers=headers) as http,
    ):
        for path in ("experiments/ab/start", "shadows/try/start"):
            await lane.api(path, "POST")
        (await http.post(f"{lane.urls['admin']}/console/login", data={"token": TOKEN})).release()
        database = Database(lane.storage.get("database") or database_url(lane.folder / ".shadowlane"))
        found, stored = [], 0
        for scale in SCALES:
            await database.run(records.add, range(stored, stored := TURNS * scale), time.time())
            found.append([(work, "ms", ms) async for work, ms in _times(lane, http, database, stored)])
            analysis = sum(child.memory_info().rss for child in lane.process.children()) / 2**20
            found[-1] += [("after all that: the serving process", "MB", lane.megabytes())]
            found[-1] += [("after all that: the analysis", "MB", analysis)]
        await database.close()
    for (work, unit, small), (*_, large) in zip(*found, strict=True):
        yield work, unit, small, large
