import random

import pytest

from ako.worker.timers.eager import added_us


def test_a_kernel_that_starts_early_is_not_charged_for_its_wait():
    assert added_us([(0, 230_000), (120_000, 233_000)]) == [230, 3]


def test_a_kernel_in_the_shadow_of_another_adds_nothing_and_neither_does_a_gap():
    assert added_us([(0, 9000), (1000, 2000), (3000, 10_000), (20_000, 25_000)]) == [9, 0, 1, 5]


@pytest.mark.parametrize("seed", range(10))
def test_added_times_sum_to_the_time_in_which_any_kernel_runs(seed):
    rng = random.Random(seed)
    spans = [(start, start + rng.randrange(60)) for start in sorted(rng.choices(range(500), k=20))]
    busy = {instant for span in spans for instant in range(*span)}
    assert sum(added_us(spans)) == pytest.approx(len(busy) / 1e3)
