"""The calibration at a small size, which catches gross faults. `python -m bench.calibration` is the full one."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from bench.calibration import bars, scenarios
from bench.calibration.traffic import DAY, HOUR, Traffic, as_of, simulate
from bench.calibration.trials import Scenario, run
from shadowlane.analysis.experiments.comparing import describe
from shadowlane.analysis.experiments.ledger import Ledger
from shadowlane.analysis.experiments.sizing import planned_size
from shadowlane.analysis.experiments.verdict import advance


def test_a_verdict_keeps_its_error_rate_however_often_people_look():
    plan = {"mde": 0.2, "max_units": 400, "first_look": 0, "window": "1h", "outcome_delay": "1h"}
    scenario = Scenario("", Traffic(400, days=1), "score", plan)
    study, random, wins = scenario.study, np.random.default_rng(1), Counter()
    planned = planned_size(study)
    for _ in range(200):
        evidence, ledger, seen = simulate(scenario.traffic, study, random), Ledger(), set()
        for now in HOUR * np.arange(1, 28):
            decision = advance(study, planned, as_of(evidence, now), ledger, now)
            ledger = decision.ledger
            plain = describe(study.primary, *decision.so_far.by_arm(study.primary)).interval
            seen |= {decision.verdict, plain and plain.low > 0 and "plain test"}
        wins.update(seen)
        assert (
            advance(study, planned, as_of(evidence, 2 * DAY), Ledger(), 2 * DAY).ledger.looks == ledger.looks
        )
    assert bars.false_alarm_misses(wins, 200) == []
    assert bars.false_alarm_misses(Counter(ship=wins["plain test"]), 200) != []


def test_false_verdicts_keep_their_budgets_in_every_scenario():
    results = {scenario.name: run(scenario, 10, heed_futility=False) for scenario in scenarios.SAME_ARMS}
    assert [name for name, totals in results.items() if bars.false_alarm_misses(totals, 10)] == []
    assert bars.false_alarm_misses(sum(results.values(), Counter()), 10 * len(results)) == []


def test_errors_that_strike_whole_users_do_not_pass_for_scattered_ones():
    scenario = replace(scenarios.AT_THE_MARGIN[2], weights=(9, 1), checks_a_day=1 / 15.5)
    assert bars.false_alarm_misses(run(scenario, 150, heed_futility=False), 150, ["ship"]) == []


@pytest.mark.parametrize(
    ("scenario", "bar"), scenarios.TRUE_GAINS, ids=lambda each: getattr(each, "name", "")
)
def test_true_gains_ship_as_often_as_planned(scenario, bar):
    assert bars.power_misses(run(scenario, 20, heed_futility=True), 20, bar, slack=True) == []


def test_intervals_cover_the_truth_early_stops_included():
    totals = sum((run(scenario, 40, heed_futility=True) for scenario in scenarios.INTERVALS), Counter())
    assert totals["intervals"] == 40 * len(scenarios.INTERVALS)
    assert bars.coverage_misses(totals, slack=True) == []


@pytest.mark.parametrize(("effect", "peer"), [(0.2, 1540), (0.1, 5520), (0.02, 166_117)])
def test_a_plan_needs_far_fewer_units_than_growthbook(effect, peer):
    assert scenarios.growthbook_units(effect) == approx(peer, rel=0.002)
    assert bars.peer_misses(scenarios.own_units(effect), scenarios.own_units(effect / 0.75**0.5), peer) == []
