import numpy as np
import pytest

from shadowlane.analysis.stats.effects import mean_estimate
from shadowlane.analysis.stats.missing import (
    check_coverage,
    effect_bounds,
    mean_bounds,
)
from shadowlane.analysis.stats.moments import Moments
from shadowlane.analysis.stats.results import Interval


@pytest.mark.parametrize("answering", [0.15, 0.995])
def test_equal_coverage_in_clusters_stays_quiet_however_often_it_is_read(random, answering):
    alarms = 0
    for _ in range(200):
        due = random.geometric(0.3, (10, 600))
        reported = due * (random.random(due.shape) < answering)
        alarms += any(
            check_coverage(
                Moments.of(reported[1:, :n].ravel(), due[1:, :n].ravel()),
                Moments.of(reported[0, :n], due[0, :n]),
            ).alarm
            for n in (5, 15, 40, 100, 250, 600)
        )
    assert alarms <= 1


def test_an_arm_that_reports_less_often_alarms(random):
    control, candidate = (Moments.of(random.random(3000) < share) for share in (0.9, 0.8))
    assert check_coverage(control, candidate).alarm
    assert check_coverage(candidate, control).alarm


def test_all_against_nothing_alarms_and_all_against_all_does_not():
    full = Moments.of(np.ones(450))
    assert check_coverage(full, Moments.of(np.zeros(50))).alarm
    assert not check_coverage(full, full).alarm


def test_bounds_fill_the_missing_values_with_the_ends_of_the_scale():
    control = mean_bounds(63, 90, 100, Interval(0, 1))
    candidate = mean_bounds(72, 90, 100, Interval(0, 1))
    assert control == pytest.approx((0.63, 0.73))
    assert effect_bounds(control, candidate) == pytest.approx((-0.01, 0.19))


def test_an_unbounded_metric_is_bounded_only_when_nothing_is_missing():
    assert mean_bounds(10, 5, 5, Interval(0, np.inf)) == (2, 2)
    assert mean_bounds(10, 4, 5, Interval(0, np.inf)) == (2, np.inf)


def test_weights_undo_a_sample_that_favours_bad_turns(random, clustered_turns):
    covered, unweighted = [], []
    for _ in range(800):
        index, scores = clustered_turns(500)
        chances = np.where(scores < -1, 0.5, 0.1)
        scored = random.random(index.size) < chances
        low, high = mean_estimate(
            Moments.of_rows(index[scored], scores[scored], 1 / chances[scored])
        ).interval()
        covered.append(low < 0 < high)
        unweighted.append(scores[scored].mean())
    assert 0.93 < np.mean(covered) < 0.97
    assert np.mean(unweighted) < -0.5
