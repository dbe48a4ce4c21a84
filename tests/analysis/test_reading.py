"""Seeded properties of reading: neither the order of arrival nor odd data and plans may matter."""

import random

import polars as pl
import pytest
from pytest import approx

from shadowlane.analysis.experiments import reading, service
from shadowlane.analysis.experiments.columns import Columns
from shadowlane.analysis.experiments.finding import StillReading
from shadowlane.core.config.experiments import BUILT_IN_METRICS
from tests.analysis.world import ARMS, START

METRICS = {
    "resolved": {"type": "proportion", "per": "thread"},
    "spend": {"type": "mean", "per": "user", "missing": "ignore"},
    "refunds": {"type": "count", "per": "user", "missing": "zero", "better": "lower"},
    "judged": {"type": "mean", "per": "thread", "range": [1, 5], "scorer": "j1"},
    "helpful": {"type": "proportion", "per": "turn", "missing": "zero"},
    "per_resolved": {"type": "ratio", "numerator": "cost", "denominator": "resolved", "better": "lower"},
}


def shuffled_events(world, rng, users):
    """Calls that each add one row. Outcomes keep their order among themselves, since the latest wins."""
    rows, outcomes = [], []
    for index in range(users):
        user, arm, at = f"u{index}", rng.choice(ARMS), rng.uniform(0, 50)
        rows.append(lambda u=user, arm=arm, at=at: world.expose(u, arm, at, tier=len(u)))
        for number in range(rng.randrange(6)):
            offset = rng.choice([-30, 0, 5, 15])
            turn = {
                "id": f"{user}-{number}",
                "trace_id": f"{index:016x}{number:016x}",
                "thread": f"{user}@{offset}",
                "outside": offset < 0,
                "seconds": rng.random(),
                "cost": rng.choice([None, 0.0, rng.random(), rng.random()]),
                "failure": rng.choice([None] * 6 + ["broken", "abandoned"]),
            }
            rows.append(lambda u=user, at=at + offset, turn=turn: world.turn(u, at, **turn))
            names = {"turn": turn["id"], "trace": turn["trace_id"], "thread": turn["thread"], "user": user}
            for metric, kinds in {"helpful": 2, "resolved": 3, "judged": 3, "spend": 4, "refunds": 4}.items():
                kind = rng.choice(list(names)[:kinds])
                score = {"scorer": "j1", "probability": 0.5} if metric == "judged" else {}
                value = rng.randrange(2) + (metric == "judged")
                outcomes.append((10 * ((at + offset) // 10 + 1), metric, value, score | {kind: names[kind]}))
    rng.shuffle(rows)
    return rows, sorted(outcomes, key=lambda outcome: outcome[0])


def nearly(document):
    """Sums taken in another order differ in their last digits."""
    if isinstance(document, dict):
        return {key: nearly(value) for key, value in document.items()}
    if isinstance(document, list):
        return [nearly(value) for value in document]
    return approx(document, rel=1e-9, abs=1e-12) if isinstance(document, float) else document


@pytest.mark.parametrize("ends_at", [None, 40, 68], ids=["running", "end learnt late", "end learnt in time"])
def test_reading_piece_by_piece_in_any_order_equals_reading_all_at_once(new_world, monkeypatch, ends_at):
    world, rng = new_world(METRICS, secondary=list(METRICS), caps={"cost": 0.9}), random.Random(ends_at or 0)
    rows, outcomes = shuffled_events(world, rng, 200)
    for step in range(1, 6):
        for add in rows[(step - 1) * len(rows) // 5 : step * len(rows) // 5]:
            add()
        for at, metric, value, subject in outcomes[
            (step - 1) * len(outcomes) // 5 : step * len(outcomes) // 5
        ]:
            world.outcome(metric, value, at, **subject)
        if ends_at and step == 5:
            world.end("stopped", ends_at)
            world.turn("u0", 70, seconds=9)
        piecewise = world.readout(1000, through=10 * step)
    service._readers.clear()
    assert world.readout(1000, through=50) == nearly(piecewise)
    assert any(row["variance_reduction"] for row in piecewise["metrics"])

    service._readers.clear()
    monkeypatch.setattr("shadowlane.analysis.frames._FETCHED_ROWS", 5)
    monkeypatch.setattr("shadowlane.analysis.stats.counting._PIECE", 50)
    monkeypatch.setattr("shadowlane.analysis.experiments.tally._UNITS_FOR_A_THREAD", 0)
    monkeypatch.setattr(reading, "_STEP_ROWS", 400)
    with pytest.raises(StillReading):
        world.readout(1000, through=50)
    while not service.monitor(world.engine, "test", world.run, START):
        pass
    assert world.readout(1000, through=50) == nearly(piecewise)


def test_a_check_reads_on_however_long_ago_the_last_one_was_and_drops_idle_experiments(
    new_world, monkeypatch
):
    world = new_world()
    world.visit("control")
    world.monitor(10)
    assert service.monitor(world.engine, "other", world.run, START)
    readers = {key[1]: kept.reader for key, kept in service._readers.items()}
    monkeypatch.setattr(service, "_KEPT_SECONDS", 0)  # as with an `analysis.interval` that is longer
    world.monitor(20)
    assert [kept.reader for kept in service._readers.values()] == [readers["test"]]


def test_a_column_widens_to_hold_each_value_exactly():
    columns, values = Columns("n"), [1, -1, 300, 2**24 + 1, 0.5, 0.1, 1e15 + 1]
    for value in values:
        columns.append(pl.DataFrame({"n": [value]}))
    assert columns["n"].tolist() == values


@pytest.mark.parametrize("seed", range(15))
def test_any_valid_plan_on_any_data_gives_a_readout(new_world, seed):
    rng = random.Random(seed)
    primary, *guarded = rng.sample([*METRICS, *BUILT_IN_METRICS], 3)
    plan = {
        "method": rng.choice(["sequential", "fixed", "anytime"]),
        "goal": rng.choice(["superior", "non_inferior"]),
        "spending": rng.choice(["quadratic", "obrien-fleming", "pocock"]),
        "mde": rng.choice([1e-15, 0.05, 0.99]),
        "baseline": rng.choice([None, 0, 0.5, 1]),
        "looks": rng.choice([1, 5, 50]),
        "max_units": rng.choice([None, None, 4, 100]),
        "alpha": rng.choice([1e-6, 0.25]),
        "max_duration": "60s",
    }
    guardrails = [{"metric": name, "margin": rng.choice([1e-15, 0.1, 0.99])} for name in guarded]
    world = new_world(METRICS, plan, primary=primary, guardrails=guardrails)
    rows, outcomes = shuffled_events(world, rng, rng.choice([0, 3, 30, 250]))
    for add in rows:
        add()
    for at, metric, value, subject in outcomes:
        world.outcome(metric, value, at, **subject)
    assert service.forecast(world.engine, "test", world.run, START)["max_units"] >= 4
    assert world.monitor(30).verdict == world.readout(30)["verdict"]
    readout = world.decided()
    assert readout["verdict"] != "wait"
    assert all((row["ci"] is None) == (row["problem"] is not None) for row in readout["metrics"])
