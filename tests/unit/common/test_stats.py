import random

import pytest

from ako.common import stats
from ako.common.stats import Estimate


@pytest.mark.parametrize(
    ("alpha", "freedom", "t"),
    [(0.05, 1, 12.706), (0.05, 2, 4.303), (0.05, 5, 2.571), (0.01, 10, 3.169), (0.001, 30, 3.646)],
)
def test_t_matches_the_tables(alpha, freedom, t):
    assert stats.t_critical(alpha, freedom) == pytest.approx(t, abs=1e-3)


def test_intervals_hold_the_truth_as_often_as_they_say():
    rng, held = random.Random(0), 0
    for _ in range(1000):
        drift = [rng.uniform(1, 2) for _ in range(6)]
        before, after = ([time * factor * rng.lognormvariate(0, 0.05) for time in drift] for factor in (1.3, 1))
        estimate = stats.paired(before, after)
        held += estimate.low < 1.3 < estimate.high
        assert stats.paired(after, before).high == pytest.approx(1 / estimate.low)
    assert 930 <= held <= 970


def test_several_looks_at_several_cases_keep_the_error_rate():
    rng, looks, missed = random.Random(1), [6, 12, 24], 0
    for _ in range(200):
        cases = [[rng.lognormvariate(0, 0.1) for _ in range(24)] for _ in range(3)]
        estimates = [stats.paired(c[:n], [1] * n, stats.corrected_alpha(3, 3)) for c in cases for n in looks]
        missed += any(not estimate.low < 1 < estimate.high for estimate in estimates)
    assert missed <= 15


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (1.011, 1.2, "faster"),
        (1.005, 1.2, "unclear"),
        (0.991, 1.009, "same"),
        (0.9, 0.995, "unclear"),
        (0.9, 0.989, "slower"),
    ],
)
def test_an_interval_must_clear_the_band(low, high, verdict):
    assert stats.classify(Estimate((low + high) / 2, low, high)) == verdict


def test_faster_never_leaves_a_loss_open():
    rng, verdicts = random.Random(0), set()
    for _ in range(2000):
        centres = [(rng.lognormvariate(0.03, 0.05), rng.choice([1.002, 1.02, 1.3])) for _ in range(rng.randint(1, 4))]
        estimates, weights = [Estimate(c, c / w, c * w) for c, w in centres], [rng.randrange(3) for _ in centres]
        verdicts.add(verdict := stats.combine(estimates, weights))
        truths = [rng.uniform(estimate.low, estimate.high) for estimate in estimates]
        assert verdict != "faster" or (stats.geometric_mean(truths, weights) > 1 and min(truths) > 1 / 1.03)
    assert verdicts == {"faster", "slower", "same", "unclear"}
