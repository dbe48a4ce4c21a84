import itertools

import numpy as np
import pytest
from scipy import integrate, stats

from shadowlane.analysis.experiments.comparing import compare_any_time
from shadowlane.analysis.experiments.study import Measure
from shadowlane.analysis.experiments.tally import Summary
from shadowlane.analysis.stats.anytime import sequence_boundary
from shadowlane.analysis.stats.incidents import check_first_incidents
from shadowlane.analysis.stats.moments import Moments


def sequence(control, candidate, is_rate=False):
    measure = Measure("metric", "primary", 1, is_rate, None, 0, None)
    boundary = sequence_boundary(control.units + candidate.units, 0.025)
    return compare_any_time(measure, Summary(control), Summary(candidate), boundary)


def growthbook_boundary(units, alpha):
    r = (-2 * np.log(alpha) + np.log(1 - 2 * np.log(alpha))) / 5000
    return np.sqrt(2 * (units * r + 1) / (units * r) * np.log(np.sqrt(units * r + 1) / alpha))


def alarm_thresholds(most, **test):
    """For each count in the control, the least count in the candidate that alarms."""
    thresholds, candidate = [], 0
    for control in range(most + 1):
        while not check_first_incidents(control, candidate, **test).alarm:
            candidate += 1
        thresholds.append(candidate)
    return np.array(thresholds)


def alarms(control, candidate, **test):
    """Takes new incidents per run and look, and says at which looks the test alarms."""
    control, candidate = control.cumsum(axis=1), candidate.cumsum(axis=1)
    return candidate >= alarm_thresholds(control.max(), **test)[control]


@pytest.mark.parametrize("units", [200, 5000, 1e6])
def test_the_boundary_is_growthbooks_normal_mixture_taken_one_side_at_a_time(units):
    assert 1 < sequence_boundary(units, 0.025) / growthbook_boundary(units, 0.05) < 1.01


def test_a_sequence_read_a_thousand_times_keeps_its_error_rate(random):
    units = 100 * np.arange(1, 1001)
    z = random.normal(0, 10, (4000, 1000)).cumsum(axis=1) / np.sqrt(units)
    assert 0.01 < (z > [sequence_boundary(n, 0.025) for n in units]).any(axis=1).mean() <= 0.025


@pytest.mark.parametrize(
    "draw",
    [lambda random, n: random.lognormal(0, 2, n), lambda random, n: random.random(n) < 0.01],
    ids=["lognormal cost", "rare event"],
)
def test_the_burn_in_keeps_a_small_skewed_arm_from_looking_better(random, draw):
    fooled, fooled_without_burn_in = set(), set()
    for run in range(100):
        values = draw(random, (10, 1500))
        for each in (100, 150, 220, 330, 500, 750, 1100, 1500):
            control, candidate = Moments.of(values[1:, :each].ravel()), Moments.of(values[0, :each])
            interval = sequence(control, candidate, values.dtype == bool).interval
            if interval and not interval.low < 0 < interval.high:
                fooled.add(run)
            se = (control.variance_of_mean + candidate.variance_of_mean) ** 0.5
            if abs(candidate.mean - control.mean) > se * sequence_boundary(10 * each, 0.025):
                fooled_without_burn_in.add(run)
    assert len(fooled) <= 0.05 * 100 < len(fooled_without_burn_in)


def test_equal_arms_or_a_cap_let_a_heavy_tailed_harm_be_seen(random):
    cost = random.lognormal(0, 2, 20_000) * np.where(np.arange(20_000) < 2000, 4, 1)
    capped = np.minimum(cost, 100)
    assert "too skewed" in sequence(Moments.of(cost[2000:]), Moments.of(cost[:2000])).problem
    assert sequence(Moments.of(cost[2000:4000]), Moments.of(cost[:2000])).interval.low > 0
    assert sequence(Moments.of(capped[2000:]), Moments.of(capped[:2000])).interval.low > 0


def test_a_sequence_waits_for_a_hundred_units_an_arm(random):
    arm = Moments.of(random.normal(size=99))
    assert "100 units" in sequence(arm, arm).problem


def test_the_incident_e_value_is_the_mixture_integral():
    mixture, _ = integrate.quad(lambda share: 2 * (2 * share) ** 9 * (2 - 2 * share) ** 2, 0.5, 1)
    assert check_first_incidents(2, 9).e_value == pytest.approx(mixture)


@pytest.mark.parametrize("weight", [1, 9, 1 / 9])
def test_the_incident_e_value_has_mean_one_at_any_split(weight):
    mean = sum(
        stats.binom.pmf(k, 30, 1 / (1 + weight))
        * check_first_incidents(30 - k, k, control_weight=weight).e_value
        for k in range(31)
    )
    assert mean == pytest.approx(1)


def test_none_against_fifty_alarms_and_the_reverse_does_not():
    assert check_first_incidents(0, 50).alarm
    assert not check_first_incidents(50, 0).alarm
    for counts in itertools.permutations((0, 10**6)):
        assert np.isfinite(check_first_incidents(*counts).e_value)


def test_rare_incidents_in_a_small_arm_keep_the_error_rate(random):
    control, candidate = (random.binomial(units, 0.01, (3000, 500)) for units in (90, 10))
    assert 0.005 < alarms(control, candidate, control_weight=9, alpha=0.05).any(axis=1).mean() <= 0.05


def test_bursts_raise_false_alarms_unless_a_unit_counts_once(random):
    affected = random.random((2, 1000, 2000)) < 0.03
    errors = affected * random.geometric(0.2, affected.shape)
    assert alarms(*errors, alpha=0.05).any(axis=1).mean() > 0.5
    assert alarms(*affected, alpha=0.05).any(axis=1).mean() <= 0.05


def test_a_rise_from_1_to_5_percent_alarms_after_a_median_of_220_users(random):
    control, candidate = (random.random((2000, 1000)) < rate for rate in (0.01, 0.05))
    alarmed = alarms(control, candidate, alpha=0.05)
    assert np.median(np.where(alarmed.any(axis=1), alarmed.argmax(axis=1) + 1, 1001)) <= 220
