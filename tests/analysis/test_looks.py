"""When looks are taken, what they see, and that each is taken once."""

import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from pytest import approx
from sqlalchemy import select

from shadowlane.analysis.experiments import service
from shadowlane.analysis.experiments.comparing import compare_at
from shadowlane.analysis.experiments.ledger_store import load_ledger
from shadowlane.analysis.experiments.study import Study
from shadowlane.core.sql.analysis_tables import decisions
from shadowlane.core.sql.database import connect
from tests.analysis.world import ARMS, START, World, means, row

SIZED = {"max_units": 500, "mde": 0.02}


def stored(engine):
    with engine.connect() as connection:
        return connection.execute(select(decisions).order_by(decisions.c.kind, decisions.c.key)).all()


def test_reading_a_readout_never_takes_a_look(new_world, engine):
    world = new_world()
    world.crowd(400, 0.4, 0.8)
    readout = world.readout()
    assert (readout["verdict"], readout["looks"], stored(engine)) == ("wait", [], [])
    assert "due now" in readout["sentence"]
    assert world.monitor(1000).verdict == "ship"


def test_looks_fall_at_equal_steps_with_the_published_boundaries(new_world):
    world = new_world(plan=SIZED)
    world.crowd(300, 0.5, 0.5)
    looks = world.decided()["looks"]
    assert [sum(look["units"].values()) for look in looks] == [100, 200, 300, 400, 500]
    assert [look["final"] for look in looks] == [False] * 4 + [True]
    boundaries = [look["tests"][0]["boundary"] for look in looks]
    assert boundaries == approx([3.0902, 2.7141, 2.4728, 2.2799, 2.1140], abs=3e-4)


def test_no_look_comes_before_its_time_and_then_it_uses_the_information_reached(new_world):
    world = new_world(plan=SIZED | {"first_look": "69.9s"})
    world.crowd(250, 0.5, 0.5)
    assert world.decided(69)["looks"] == []
    [look] = world.decided(70)["looks"]
    assert look["information"] == 0.5
    assert look["tests"][0]["boundary"] == approx(2.4977, abs=1e-4)  # of 0.025 x 0.5^2


def test_a_look_waits_for_the_record_queue(new_world):
    world = new_world(plan=SIZED)
    world.crowd(250, 0.5, 0.5)
    assert "waiting for its records" in world.monitor(1000, through=39).sentence
    assert world.readout(1000, through=39)["looks"] == []
    world.monitor(1000, through=40)
    assert len(world.readout()["looks"]) == 1


def test_a_late_monitor_takes_the_looks_that_a_punctual_one_took(new_world, engine):
    world = new_world(plan=SIZED)
    for start in range(0, 100, 10):
        world.crowd(25, 0.5, 0.55, since=start, seconds=10)
        world.monitor(start + 10)
    punctual = world.decided()
    with engine.begin() as connection:
        connection.execute(decisions.delete())
    service._readers.clear()
    assert len(punctual["looks"]) == 5
    assert world.decided() == punctual


def test_units_that_have_not_matured_cannot_change_a_look(new_world):
    world = new_world({"spent": {"type": "mean", "per": "thread"}}, plan={"max_units": 100, "looks": 1})
    for index in range(100):
        world.visit(ARMS[index % 2], spent=None if index < 2 else index % 5 + 3 * (index % 2))
    world.visit("control", 500, spent=1e6)  # it would widen the range of the two missing values
    assert world.decided()["verdict"] == "ship"


def test_later_data_is_shown_and_changes_no_look(new_world):
    world = new_world(plan={"max_units": 100, "looks": 1})
    for index in range(100):
        user = world.visit(ARMS[index % 2], resolved=index // 2 % 2)
        if index % 2:
            world.outcome("resolved", 1, 21, thread=f"{user}-thread")  # a correction after maturity
            world.turn(user, 11, thread=f"{user}-after-the-window")
            world.outcome("resolved", 1, 12, thread=f"{user}-after-the-window")
    readout = world.decided()
    test = row(readout, "resolved")["test"]
    assert (test["control_mean"], test["candidate_mean"]) == (0.5, 0.5)
    assert means(readout, "resolved") == (0.5, 1)
    assert (readout["quality"]["late_turns"], readout["quality"]["late_outcomes"]) == (50, 50)


def test_a_thread_that_starts_in_the_window_counts_until_its_unit_matures(new_world):
    world = new_world(plan={"max_units": 4, "looks": 1}, primary="error_rate")
    for arm in ARMS * 2:
        user = world.visit(arm)
        world.turn(user, 15, thread_at=0, failure="broken")
        world.turn(user, 25, thread_at=0, failure="broken")
    assert row(world.decided(), "error_rate")["test"]["candidate_mean"] == 0.5


def test_a_look_stores_its_plan_and_inputs_from_which_it_can_be_rebuilt(new_world, engine):
    world = new_world(plan=SIZED)
    world.crowd(250, 0.5, 0.6)
    world.monitor(1000)
    with engine.connect() as connection:
        look = load_ledger(connection, "test").looks[-1]
    [test] = look.tests
    assert compare_at(Study(world.run).primary, *look.inputs["resolved"], test.boundary) == test.comparison
    assert json.loads(stored(engine)[0].document)["plan"]["spec"]["plan"]["max_units"] == 500


def _monitor(url, run):
    return service.monitor(connect(url), "test", run, START + 1000)


@pytest.mark.stores("embedded")  # it shares the engine between threads
def test_two_processes_take_each_look_once(new_world, engine):
    world = new_world(plan=SIZED)
    world.crowd(250, 0.5, 0.5)
    world.store(1000)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        first, second = pool.map(_monitor, [str(engine.url)] * 2, [world.run] * 2)
    assert first == second
    assert [each.key for each in stored(engine) if each.kind == "look"] == list("12345")


def test_a_monitor_that_loses_the_race_adopts_the_stored_looks(new_world, engine, monkeypatch):
    world, store_ledger = new_world(plan=SIZED), service.store_ledger
    world.crowd(250, 0.5, 0.5)

    def after_a_rival(*arguments):
        monkeypatch.undo()
        service.monitor(engine, "test", world.run, START + 60)
        return store_ledger(*arguments)

    monkeypatch.setattr(service, "store_ledger", after_a_rival)
    world.monitor(1000)
    assert [each.at - START for each in stored(engine) if each.kind == "look"] == [60, 60, 1000, 1000, 1000]


def test_an_exposure_stored_behind_the_watermark_is_still_read(new_world):
    world = new_world()
    world.visit("control", 5)
    world.readout(100)
    world.visit("candidate", 1)
    world.visit("candidate", 101)
    assert [arm["units"] for arm in world.readout(102)["arms"].values()] == [1, 2]


def test_enrolment_closes_and_the_last_look_spends_what_is_left(new_world):
    world = new_world(plan={"max_duration": "100s", "mde": 0.01})
    world.crowd(100, 0.5, 0.5)
    assert not world.monitor(99).enrolment_closed
    assert world.monitor(100).enrolment_closed
    assert world.monitor(119).verdict == "wait"
    readout = world.decided(120)
    [look] = readout["looks"]
    assert (look["final"], look["tests"][0]["boundary"]) == (True, approx(1.96, abs=1e-3))
    assert readout["verdict"] == "underpowered"
    assert "can detect 19.8 points" in readout["sentence"]


def test_a_plan_that_nobody_entered_ends_underpowered(new_world):
    assert new_world(plan={"max_duration": "100s"}).decided()["verdict"] == "underpowered"


@pytest.mark.parametrize(("sd", "source"), [(0.25, "re-estimated"), (2, "planned")])
def test_the_size_is_re_estimated_once_and_only_upward(new_world, sd, source):
    world = new_world(plan={"sd": sd, "mde": 0.2})
    planned = world.readout(0)["progress"]["max_units"]
    world.crowd(400, 0.5, 0.5)
    progress = world.decided()["progress"]
    assert progress["size_source"] == source
    assert progress["max_units"] == (
        planned if sd == 2 else approx(4 * 0.25 * 2.802**2 / 0.2**2 * 1.07, rel=0.25)
    )
    world.crowd(400, 0.1, 0.1, since=1000)
    assert world.decided(2000)["progress"]["max_units"] == progress["max_units"]


def test_a_plan_with_no_baseline_takes_its_size_from_the_data(new_world):
    world = new_world(plan={"baseline": None})
    assert world.readout(0)["progress"]["size_source"] == "provisional"
    world.crowd(100, 0.5, 0.5)
    assert world.decided()["progress"]["max_units"] == approx(785 * 1.07, rel=0.02)


def test_sizing_names_the_guardrail_that_needs_most(engine):
    def progress(**spec):
        world = World(engine, **spec)
        return service.forecast(engine, "test", world.run, START)

    guarded = progress(guardrails=[{"metric": "error_rate", "baseline": 0.05, "margin": 0.01}])
    assert guarded["limiting_metric"] == "error_rate"
    assert guarded["max_units"] == approx(4 * 0.05 * 0.95 * 2.802**2 / 0.01**2 * 1.07, rel=0.05)
    assert progress(plan={"coverage": 0.1})["max_units"] == approx(10 * progress()["max_units"], rel=0.01)


def test_a_size_out_of_reach_gives_the_detectable_effect_and_the_exposure_needed(new_world):
    world = new_world(plan={"max_duration": "200s"}, exposure=0.1)
    world.crowd(50, 0.5, 0.5)
    progress = world.readout(100)["progress"]
    assert (progress["reachable"], progress["finish_at"]) == (False, START + 220)
    assert progress["detectable_effect"] == approx(0.1 * (progress["max_units"] / 200) ** 0.5)
    assert progress["exposure_needed"] == approx(0.1 * (progress["max_units"] - 100) / 100)
    assert "ramp the exposure" in progress["sentence"]


def test_a_start_projects_its_end_from_the_traffic_before_it(new_world, engine):
    world = new_world(plan=SIZED, exposure=0.5)
    for index in range(100):
        world.turn(f"u{index}", -100 + index, outside=True)
    world.store(0)
    forecast = service.forecast(engine, "test", world.run, START)
    assert (forecast["units_per_day"], forecast["finish_at"] - START) == approx((43200, 1000 + 20))
