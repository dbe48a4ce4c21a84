import math

import numpy as np
import pytest
from scipy import stats

from shadowlane.analysis.stats.crossing import crossing_chance_above
from shadowlane.analysis.stats.results import Estimate
from shadowlane.analysis.stats.sequential import (
    Look,
    adjusted_estimate,
    drift_for_power,
    expected_information,
    looks_at,
    next_look,
    planned_looks,
    power_at,
)

KNOWN_BOUNDARIES = {
    "obrien-fleming": [4.8769, 3.3569, 2.6803, 2.2898, 2.0310],
    "pocock": [2.4380, 2.4268, 2.4101, 2.3966, 2.3859],
    "quadratic": [3.0902, 2.7141, 2.4728, 2.2799, 2.1140],
}


def boundaries(looks):
    return np.array([look.boundary for look in looks])


def z_paths(random, looks, drift, runs):
    t = np.array([look.information for look in looks])
    steps = np.diff(t, prepend=0)
    return random.normal(drift * steps, np.sqrt(steps), (runs, t.size)).cumsum(axis=1) / np.sqrt(t)


def last_look_taken(z, looks):
    crossed = z >= boundaries(looks)
    return np.where(crossed.any(axis=1), crossed.argmax(axis=1), len(looks) - 1)


@pytest.mark.parametrize("spending", KNOWN_BOUNDARIES)
def test_five_equal_looks_have_the_known_boundaries(spending):
    assert boundaries(planned_looks(5, spending=spending)) == pytest.approx(
        KNOWN_BOUNDARIES[spending], abs=3e-4
    )


def test_one_look_is_the_fixed_test():
    assert planned_looks(1)[0].boundary == pytest.approx(1.959964)
    assert drift_for_power(planned_looks(1)) == pytest.approx(stats.norm.ppf([0.975, 0.8]).sum())


def test_uneven_looks_spend_what_scipys_multivariate_normal_says():
    t = np.array([0.13, 0.55, 0.6, 1.2])
    correlation = np.sqrt(np.minimum.outer(t, t) / np.maximum.outer(t, t))
    staying = stats.multivariate_normal(cov=correlation, seed=1).cdf(boundaries(looks_at(list(t))))
    assert 1 - staying == pytest.approx(0.025, abs=5e-5)


def test_fourteen_plain_tests_are_wrong_22_percent_of_the_time_and_the_plan_5(random):
    looks = planned_looks(14)
    z = np.abs(z_paths(random, looks, 0, 100_000))
    assert (z > 1.96).any(axis=1).mean() == pytest.approx(0.22, abs=0.01)
    assert (z > boundaries(looks)).any(axis=1).mean() == pytest.approx(0.05, abs=0.002)


@pytest.mark.parametrize("spending", KNOWN_BOUNDARIES)
def test_any_schedule_whose_last_look_is_final_spends_exactly_alpha(random, spending):
    for _ in range(15):
        times = np.sort(random.uniform(0, 1, random.integers(1, 15))) ** random.choice([1, 4])
        alpha = random.choice([0.001, 0.025, 0.2])
        looks = looks_at(list(times), alpha=alpha, spending=spending, final=True)
        assert power_at(looks, 0) == pytest.approx(alpha, rel=1e-4)


@pytest.mark.parametrize("spending", KNOWN_BOUNDARIES)
def test_looks_a_hair_apart_overspend_nothing(random, spending):
    looks = looks_at([0.5, 0.5 + 1e-15, 0.5 + 1e-9, 0.999999, 1.0], spending=spending)
    assert np.isfinite(boundaries(looks)).all()
    assert (z_paths(random, looks, 0, 200_000) > boundaries(looks)).any(axis=1).mean() < 0.026


def test_a_final_look_with_no_new_units_spends_the_rest():
    first = next_look([], 0.6)
    assert next_look([first], 0.6, final=True).boundary == pytest.approx(1.96, abs=1e-3)


def test_a_very_early_look_has_a_finite_boundary_and_costs_nothing():
    looks = looks_at([1e-4, 1e-3, 0.01, 1.0], spending="obrien-fleming")
    assert boundaries(looks) == pytest.approx([224.14, 70.87, 22.38, 1.96], abs=0.01)
    assert math.isfinite(Estimate(0, 1, dof=3).interval_at(looks[0].boundary).high)


@pytest.mark.parametrize(
    ("earlier", "information", "message"),
    [
        (looks_at([0.5]), 0.4, "more information"),
        (looks_at([0.5]), 0.5, "more information"),
        ((), 0.0, "more information"),
        (looks_at([1.1]), 1.2, "last look"),
        (looks_at([0.5], final=True), 0.9, "last look"),
    ],
)
def test_a_look_that_would_spend_alpha_twice_is_refused(earlier, information, message):
    with pytest.raises(ValueError, match=message):
        next_look(earlier, information)


def test_the_drift_for_a_power_gives_that_power_and_the_expected_length(random):
    looks = planned_looks(5)
    drift = drift_for_power(looks, 0.8)
    z = z_paths(random, looks, drift, 100_000)
    assert (z >= boundaries(looks)).any(axis=1).mean() == pytest.approx(0.8, abs=0.004)
    assert (last_look_taken(z, looks) + 1).mean() / 5 == pytest.approx(
        expected_information(looks, drift), abs=0.003
    )


def test_fourteen_looks_at_500_units_an_arm_have_power_over_90_percent():
    assert power_at(planned_looks(14, alpha=0.05), 0.2 / math.sqrt(2 / 500)) >= 0.9


def test_repeated_intervals_hold_at_all_looks_together(random):
    looks = planned_looks(5)
    errors = np.array([look.information**-0.5 for look in looks])
    intervals = np.array(
        [
            [
                Estimate(value, se).interval_at(look.boundary)
                for value, se, look in zip(run, errors, looks, strict=True)
            ]
            for run in z_paths(random, looks, 2, 4000) * errors
        ]
    )
    assert ((intervals[..., 0] < 2) & (intervals[..., 1] > 2)).all(axis=1).mean() == pytest.approx(
        0.95, abs=0.01
    )


def test_the_stagewise_interval_is_that_of_the_groupseq_vignette():
    # R package GroupSeq, "Compute Confidence Interval": three Pocock looks, z = 2.5 at the second.
    se = (2 / 3) ** -0.5
    result = adjusted_estimate(Estimate(2.5 * se, se), [Look(1 / 3, 2.2894), Look(2 / 3, 2.2894)])
    assert result.interval == pytest.approx((0.30, 5.38), abs=0.005)


@pytest.mark.parametrize(("z", "taken"), [(3.5, 1), (60.0, 1), (-12.0, 5)])
def test_a_first_look_or_a_hopeless_end_needs_no_adjustment(z, taken):
    estimate = Estimate(z * 0.1, 0.1)
    result = adjusted_estimate(estimate, planned_looks(5)[:taken], null=-0.05)
    assert (result.value, *result.interval) == pytest.approx((estimate.value, *estimate.interval()))


def test_early_wins_exaggerate_and_the_adjusted_estimate_is_median_unbiased(random):
    looks = planned_looks(5)
    drift = drift_for_power(looks)
    z = z_paths(random, looks, drift, 2500)
    ends = last_look_taken(z, looks)
    errors = np.array([look.information**-0.5 for look in looks])[ends]
    raw = z[np.arange(len(z)), ends] * errors
    adjusted = [
        adjusted_estimate(Estimate(value, se), looks[: end + 1])
        for value, se, end in zip(raw, errors, ends, strict=True)
    ]
    assert raw[ends < 4].mean() > 1.25 * drift
    assert np.mean([result.value > drift for result in adjusted]) == pytest.approx(0.5, abs=0.025)
    assert 0.94 < np.mean([result.interval.low < drift < result.interval.high for result in adjusted]) < 0.965
    won = (z >= boundaries(looks)).any(axis=1)
    assert [result.interval.low > 0 for result in adjusted] == list(won)


@pytest.mark.parametrize("drift", [0.0, 2.0, 4.0])
def test_the_chance_of_a_win_with_futility_stops_agrees_with_simulation(drift):
    looks, floors = planned_looks(4), [0.0, 1.0, -math.inf]
    times = np.array([look.information for look in looks])
    z = np.random.default_rng(5).normal(drift / 4, 0.5, (200_000, 4)).cumsum(axis=1) / np.sqrt(times)
    wins = z >= [look.boundary for look in looks]
    first_stop = (wins | (z < [*floors, math.inf])).argmax(axis=1)
    simulated = wins[np.arange(len(z)), first_stop].mean()
    assert crossing_chance_above(looks, floors)(drift) == pytest.approx(simulated, abs=0.003)
    assert crossing_chance_above(looks, [-math.inf] * 3)(drift) == pytest.approx(
        power_at(looks, drift), abs=1e-6
    )
