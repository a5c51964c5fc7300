import pytest

from ako.common import stats
from ako.worker.timers import sampling


@pytest.mark.parametrize(
    ("baseline_us", "pdl_launches", "verdict"),
    [
        (2.3, {}, "faster"),
        (2.3, {"solution": 1}, "unclear"),
        (2.3, {"baseline": 1, "solution": 1}, "faster"),
        (4.0, {"solution": 1}, "faster"),
    ],
)
def test_a_gain_that_pdl_may_not_keep_in_a_model_is_unclear(baseline_us, pdl_launches, verdict):
    contenders = {"baseline": lambda: baseline_us, "solution": lambda: 2.0}
    _, estimates = sampling.paired(contenders, "solution", "graph", pdl_launches, seed=0, cases=1, seconds=1)
    assert stats.classify(estimates["baseline"]) == verdict


@pytest.mark.parametrize(
    ("warm_us", "cold_us", "verdict"),
    [
        (21.0, 19.8, "unclear"),
        (19.0, 20.2, "unclear"),
        (20.0, 19.0, "unclear"),
        (24.0, 21.0, "faster"),
        (19.0, 18.0, "slower"),
        (20.0, 20.0, "same"),
    ],
)
def test_with_large_activations_a_verdict_must_hold_on_cold_ones_too(warm_us, cold_us, verdict):
    contenders = {
        "baseline": lambda isolated=False: cold_us if isolated else warm_us,
        "solution": lambda isolated=False: 20.0,
    }
    samples, estimates = sampling.paired(contenders, "solution", "graph", {}, 0, 1, 1, may_be_cold=True)
    assert stats.classify(estimates["baseline"]) == verdict
    assert estimates["baseline"].speedup == pytest.approx(warm_us / 20) and set(samples["baseline"]) == {warm_us}
