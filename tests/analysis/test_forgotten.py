"""What has been read follows `forget` exactly, and is not read again for it."""

import random
from types import SimpleNamespace

import pytest

from shadowlane.analysis.experiments import reading, service
from shadowlane.core.sql import erasing
from tests.analysis.test_reading import METRICS, nearly, shuffled_events
from tests.analysis.world import ARMS, START


def forget(world, users=(), threads=()):
    control = SimpleNamespace(experiments={"test": world.run}, shadows={})
    erasing.erase(world.engine, erasing.find(world.engine, control, "support", list(users), list(threads)))


def reader():
    return [*service._readers.values()][-1].reader


def assert_as_if_read_afresh(world):
    kept = world.readout()
    service._readers.clear()
    assert world.readout() == nearly(kept)
    return kept


def test_an_erasure_before_every_step_neither_stops_the_reading_nor_changes_its_result(
    new_world, monkeypatch
):
    world, rng = new_world(METRICS, secondary=list(METRICS)), random.Random(1)
    rows, outcomes = shuffled_events(world, rng, 60)
    for add in rows:
        add()
    for at, metric, value, subject in outcomes:
        world.outcome(metric, value, at, **subject)
    for user in range(60):  # these may yet be exposed
        world.turn(f"later-{user}", -5, outside=True, seconds=user / 100)
        world.outcome("spend", user, -4, user=f"later-{user}")
    world.store(1000)
    monkeypatch.setattr(reading, "_STEP_ROWS", 130)
    readers, finding = set(), None
    for step in range(20):
        forget(world, [f"u{step}", f"u{step + 30}", f"later-{step}"], [f"u{59 - step}@0"])
        finding = service.monitor(world.engine, "test", world.run, START)
        readers.add(reader())
        if finding:
            break
    assert finding
    assert step > 3
    monkeypatch.undo()
    for number in range(40):  # some come back, and some are new
        for user in (f"later-{number}", *["u0"] * (number == 0)):
            world.expose(user, ARMS[number % 2], 60 + number / 7)
            world.turn(user, 61 + number / 7)
        world.outcome("spend", 5, 62, user=f"u{number}")
        world.outcome("resolved", 1, 62, thread=f"u{number}@0")
        world.outcome("helpful", 1, 62, trace=f"{number:016x}{0:016x}")
    world.readout()
    assert readers == {reader()}
    assert assert_as_if_read_afresh(world)["quality"]["turns_without_exposure"] == 0


def test_a_forgotten_user_leaves_the_slices_and_is_another_on_coming_back(new_world):
    world = new_world(unit="thread")

    def visit(user, thread, arm, at, **attributes):
        world.expose(thread, arm, at, **attributes)
        world.turn(thread, at, thread=thread, user=user)

    visit("ann", "a1", "control", 1, plan="rare", mail="ann@example.com")
    visit("bob", "b1", "control", 2, plan="common")
    visit("bob", "b2", "candidate", 3, plan="common")
    visit("cy", "c1", "candidate", 1, plan="common")
    assert "ann@" in str(world.readout())
    first = reader()
    forget(world, ["ann", "bob"])
    visit("ann", "a1", "candidate", 5, plan="new")
    world.readout()
    assert reader() is first
    readout = assert_as_if_read_afresh(world)
    assert {row["value"] for row in readout["slices"]} == {"(none)", "common", "new"}
    assert "mail" not in str(readout["slices"])
    assert readout["quality"]["users_in_two_arms"] == 1


def test_a_unit_keeps_a_thread_that_has_no_pin_and_only_turns_of_another_user(new_world):
    world = new_world()
    world.turn(world.visit("control"), thread="handed over", user="guest")
    world.readout()
    forget(world, ["user-0"])
    assert assert_as_if_read_afresh(world)["arms"]["control"]["turns"] == 2


def test_units_that_cannot_be_told_apart_are_read_again(new_world):
    world = new_world()
    users = [world.visit(arm, at=1) for arm in ARMS]
    world.readout()
    forget(world, users)
    world.visit("control", at=2)
    assert [arm["units"] for arm in assert_as_if_read_afresh(world)["arms"].values()] == [2, 1]


@pytest.mark.parametrize(
    ("metrics", "history", "kept"),
    [({}, 0, (0, 0)), ({}, 99, (0, 1)), (METRICS, 0, (3, 0)), (METRICS, 99, (2, 1))],
)
def test_outside_turns_are_kept_only_as_far_as_they_can_be_needed(new_world, metrics, history, kept):
    world = new_world(metrics, {"history": f"{history}s"}, primary=next(iter(metrics), "error_rate"))
    user = world.visit("control", at=5)
    world.turn(user, 1, outside=True, routing="degraded")
    world.turn("not yet exposed", 1, outside=True)
    world.turn(None, 1, outside=True, routing="no_id")
    quality = world.readout()["quality"]
    assert (quality["no_id_turns"], quality["degraded_turns"]) == (1, 1)
    outside = reader().links.outside
    assert (outside._named.size, outside._held.size) == kept
