import numpy as np
import pytest
from scipy import stats

from shadowlane.analysis.stats.quantiles import clustered_quantiles, quantile_effect, quantile_interval


def clustered_quantile(index, values, quantile):
    return clustered_quantiles(index, values, np.bincount(np.asarray(index, int)), [quantile])[0]


def test_independent_values_give_scipys_order_statistic_interval(random):
    values = random.lognormal(size=20_000)
    exact = stats.quantile_test(values, p=0.9).confidence_interval()
    assert clustered_quantile(np.arange(20_000), values, 0.9).interval == pytest.approx(
        tuple(exact), rel=2e-3
    )


def test_clustered_latencies_are_covered_where_independent_ones_would_not_be(clustered_turns):
    truth = np.exp(2**0.5 * stats.norm.ppf(0.9))
    clustered, naive = [], []
    for _ in range(800):
        index, values = clustered_turns(400)
        clustered.append(clustered_quantile(index, np.exp(values), 0.9))
        naive.append(clustered_quantile(np.arange(index.size), np.exp(values), 0.9))

    def coverage(results):
        return np.mean([result.interval.low <= truth <= result.interval.high for result in results])

    assert 0.925 < coverage(clustered) < 0.975
    assert coverage(naive) < 0.85
    p_values = [quantile_effect(a, b).p_value for a, b in zip(clustered, np.roll(clustered, 1), strict=True)]
    assert np.mean(np.array(p_values) < 0.05) < 0.065


@pytest.mark.parametrize(
    ("index", "values", "reason"),
    [
        ([], [], "no observations"),
        ([0] * 500, range(500), "only one unit"),
        (range(20), range(20), "too few units lie beyond p95"),
        (range(500), [3.0] * 500, "tied"),
        ([0, 1], [1, np.inf], "not finite"),
    ],
)
def test_a_percentile_that_the_data_cannot_bound_gives_a_reason(index, values, reason):
    arm = clustered_quantile(index, values, 0.95)
    assert reason in quantile_effect(arm, arm).reason


def test_a_small_arm_that_has_not_met_its_tail_does_not_look_quicker(random):
    control = clustered_quantile(np.arange(100_000), random.lognormal(size=100_000), 0.95)
    arms = [clustered_quantile(np.arange(300), values, 0.95) for values in random.lognormal(size=(1500, 300))]
    assert np.mean([quantile_effect(control, arm).interval_at(2.5).high < 0 for arm in arms]) > 0.012
    assert (
        np.mean([quantile_interval(control, arm, 2.5).high < 0 for arm in arms]) < 0.008
    )  # 0.0062 is allowed
    assert "too few units" in quantile_interval(control, arms[0], 5).reason
