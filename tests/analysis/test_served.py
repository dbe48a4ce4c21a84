"""The analysis behind a real server: turns through the gateway, outcomes through the API."""

import asyncio
import json
import multiprocessing
import time
from collections import Counter
from contextlib import asynccontextmanager

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import stats

from tests.support.lane import COMMAND, until
from tests.support.setups import experiment, split

PLAN = {"window": "1s", "outcome_delay": "2s", "first_look": 0, "mde": 0.01, "looks": 3, "max_units": 360}
# The same rows as the product's, by the rules in docs/methods.md. NULL for a cut-off takes them all.
THREADS = """
SELECT e.arm, e.unit, (
    SELECT value FROM outcomes o WHERE o.subject = t.thread AND (?1 IS NULL OR o.at <= e.at + 3)
    ORDER BY seq DESC LIMIT 1
) AS value
FROM exposures e JOIN turns t USING (experiment, unit)
WHERE ?1 IS NULL OR (e.at + 3 <= ?1 AND t.thread_started_at <= e.at + 1 AND t.ended_at <= e.at + 3)
GROUP BY t.thread
"""


async def monitored(servers, shadowlane, interval, **plan):
    lane = await split(servers, shadowlane, {"ab": experiment(plan=PLAN | plan)})
    lane.config["analysis"] = {"interval": interval}
    lane.config["metrics"] = {"resolved": {"type": "proportion", "per": "thread", "missing": "ignore"}}
    await lane.restart()
    await lane.begin("ab")
    return lane


async def report(lane, thread, value, attempt="first"):
    outcome = {"id": f"{thread} {attempt}", "agent": "support", "metric": "resolved", "thread": thread}
    return await lane.post("outcomes", [outcome | {"value": value}])


async def customers(lane, numbers, resolves=lambda number, version: number % 2):
    for number in numbers:
        await report(lane, f"t{number}", resolves(number, await lane.version(f"u{number}", f"t{number}")))


def stored_looks(lane):
    return lane.select("SELECT * FROM decisions WHERE kind = 'look' ORDER BY key")


def clustered_difference(rows):
    """Each arm's mean, and the difference's standard error, by statsmodels."""
    fits = []
    for arm in ("control", "candidate"):
        own = [row for row in rows if row["arm"] == arm and row["value"] is not None]
        groups = np.unique([row["unit"] for row in own], return_inverse=True)[1]
        model = sm.OLS([float(row["value"]) for row in own], np.ones(len(own)))
        fits.append(model.fit(cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False}))
    return [fit.params[0] for fit in fits], [fit.bse[0] ** 2 for fit in fits]


def assert_rebuilt(shown, rows, units):
    means, variances = clustered_difference(rows)
    assert [shown["control_mean"], shown["candidate_mean"], shown["diff"]] == approx(
        [*means, means[1] - means[0]]
    )
    counts = np.array([units["control"], units["candidate"]])
    assert shown["se"] == approx(np.sqrt(variances @ (counts / (counts - 1))))


@pytest.mark.stores("embedded")  # its SQL is SQLite's
async def test_every_number_can_be_rebuilt_from_stored_evidence(servers, shadowlane):
    lane = await monitored(servers, shadowlane, "200ms", looks=2, max_units=600)
    random = np.random.default_rng(3)
    for number in range(600):
        chance = random.uniform(0.2, 0.8)
        for thread in (f"t{number}-{each}" for each in range(1 + (number % 4 == 0))):
            await lane.turn(f"u{number}", thread)
            if random.random() < 0.95:
                await report(lane, thread, int(random.random() < chance))
        if number % 20 == 0:
            await report(lane, thread, 1, "correction")
            assert await report(lane, thread, 1, "correction") == {"stored": 0, "duplicates": 1}
    await until(lambda: len(stored_looks(lane)) == 2)
    for number in range(30):  # too late for any look
        await lane.turn(f"u{number}", f"late-{number}")
        await report(lane, f"t{number}-0", 0, "late")
    await report(lane, "no such thread", 1)
    turns = await lane.rows("turns", 780)
    readout = await lane.get("experiments/ab/readout")

    units = Counter(row["arm"] for row in lane.select("SELECT arm FROM exposures"))
    assert {arm: row["units"] for arm, row in readout["arms"].items()} == units
    assert {arm: row["turns"] for arm, row in readout["arms"].items()} == Counter(row["arm"] for row in turns)
    assert readout["srm"]["p_value"] == approx(stats.chisquare(list(units.values())).pvalue)
    assert readout["quality"]["unmatched_outcomes"] == 1
    metrics, threads = {row["name"]: row for row in readout["metrics"]}, lane.select(THREADS, None)
    assert_rebuilt(metrics["resolved"], threads, units)
    known = [
        np.mean([row["value"] is not None for row in threads if row["arm"] == arm]) for arm in readout["arms"]
    ]
    assert metrics["resolved"]["coverage"] == approx(known)
    assert_rebuilt(metrics["latency"], [row | {"value": row["latency_ms"]} for row in turns], units)
    latencies = [row["latency_ms"] for row in turns if row["arm"] == "candidate"]
    assert metrics["latency_p95"]["candidate_mean"] == approx(np.quantile(latencies, 0.95))
    assert metrics["tokens"]["control_mean"] == 15

    for look, row in zip(readout["looks"], stored_looks(lane), strict=True):
        stored = json.loads(row["document"])
        assert stored["plan"]["spec"]["plan"] == readout["plan"]
        assert stored["plan"]["spec"]["arms"]["candidate"]["version"] == "v2"
        assert stored["plan"]["metrics"]["resolved"]["missing"] == "ignore"
        cutoff = stored["decision"]["cutoff"]
        matured = Counter(
            each["arm"] for each in lane.select("SELECT arm FROM exposures WHERE at + 3 <= ?", cutoff)
        )
        assert (look["cutoff"], look["units"], look["information"]) == (
            cutoff,
            matured,
            matured.total() / 600,
        )
        assert_rebuilt(look["tests"][0], lane.select(THREADS, cutoff), matured)
    first, second = (look["tests"][0]["boundary"] for look in readout["looks"])
    assert stats.norm.sf(first) == approx(0.025 * 0.5**2)
    never = stats.multivariate_normal(cov=[[1, 0.5**0.5], [0.5**0.5, 1]]).cdf([first, second])
    assert 1 - never == approx(0.025, abs=1e-4)


@asynccontextmanager
async def analysis_role(lane):
    """Leaving the block is a crash."""
    lane.config["analysis"] = {"interval": "200ms"}
    lane.write_config()
    process = await asyncio.create_subprocess_exec(*COMMAND, "serve", "-c", lane.path, "--role", "analysis")
    try:
        yield
    finally:
        process.kill()
        await process.wait()


@asynccontextmanager
async def embedded_child(lane):
    yield
    [child] = multiprocessing.active_children()
    child.kill()
    await until(lambda: not child.is_alive())


@pytest.mark.parametrize(("analysis", "interval"), [(analysis_role, "1d"), (embedded_child, "200ms")])
async def test_analysis_resumes_after_a_crash_and_takes_no_look_twice(
    servers, shadowlane, analysis, interval
):
    lane = await monitored(servers, shadowlane, interval, max_units=180)
    async with analysis(lane):
        await customers(lane, range(70))
        before = await until(lambda: stored_looks(lane))
    await customers(lane, range(70, 180))
    async with analysis(lane):
        await until(lambda: len(stored_looks(lane)) == 3)
    after = stored_looks(lane)
    assert (len(before), after[0]) == (1, before[0])
    assert [sum(json.loads(row["document"])["decision"]["units"]) for row in after] == [60, 120, 180]


async def test_a_look_that_fell_due_before_a_stop_still_allows_shipping(servers, shadowlane):
    lane = await monitored(servers, shadowlane, "1d", looks=1, max_units=80)
    await customers(lane, range(80), lambda number, version: int(number % 10 < (9 if version == "v2" else 2)))
    matured = time.time() + 3
    await until(lambda: time.time() > matured)
    await lane.post("experiments/ab/stop")
    assert stored_looks(lane) == []
    lane.config["analysis"] = {"interval": "200ms"}
    await lane.restart()
    await until(lambda: stored_looks(lane))
    assert (await lane.post("experiments/ab/ship"))["baseline"] == "v2"


async def test_a_candidate_whose_outcomes_are_worse_is_stopped_by_itself(servers, shadowlane):
    lane = await monitored(servers, shadowlane, "200ms", first_look="7d")
    await customers(
        lane, range(260), lambda number, version: int(number % 10 < (2 if version == "v2" else 8))
    )
    await until(lambda: lane.select("SELECT * FROM audit WHERE action = 'rollback'"))
    readout = await lane.get("experiments/ab/readout")
    assert (readout["state"], readout["verdict"], readout["looks"]) == ("rolled_back", "harm", [])
    assert readout["sentence"].startswith("Stop for harm: resolved is worse in candidate")
    assert "descriptive" in readout["notes"][0]
    assert {await lane.version(f"u{number}", f"new-{number}") for number in range(20)} == {"v1"}
