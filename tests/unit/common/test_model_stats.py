import random

from ako.common import stats


def test_the_stopping_rule_keeps_its_error_rate_and_finds_two_percent():
    rng, looks = random.Random(0), stats.doubling_looks(3, 12)

    def verdict(slowdown):
        before, after = ([rng.gauss(100 * factor, 0.5) for _ in range(12)] for factor in (1, slowdown))
        estimates = [stats.paired(before[:n], after[:n], stats.corrected_alpha(len(looks))) for n in looks]
        return stats.model_verdict(next((e for e in estimates if stats.model_decided(e, 0.01)), estimates[-1]), 0.01)

    assert sum(verdict(1) in ("faster", "slower") for _ in range(400)) <= 20
    assert sum(verdict(1.02) == "slower" for _ in range(100)) >= 95
