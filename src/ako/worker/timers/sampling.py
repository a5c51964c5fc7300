"""Takes paired samples in random order, until the verdicts are clear or the budget ends."""

import functools
import gc
import math
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import median

from ako.common import stats

Samples = dict[str, list[float]]
LOOKS = (6, 12, 24, 48)
# The relative error that all samples of a run share, by method: where the code lies in memory, for one.
_RESOLUTION = {"graph": 0.002, "cupti": 0.005, "wall": 0.02}
_PDL_ERROR_US = 1.0  # by how much a launch with PDL can cost a model more than it costs between two elementwise kernels
_LONG_CALL_US = 2000.0  # filling the whole cache takes about 1% of this


@contextmanager
def gc_disabled() -> Iterator[None]:
    """Turn garbage collection off, since one in the middle of a capture or a sample would spoil it."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def paired(
    contenders: Mapping[str, Callable[..., float]],
    tested: str,
    method: str,
    pdl_launches: Mapping[str, float],
    seed: int,
    cases: int,
    seconds: float,
    looks: Sequence[int] = LOOKS,
    may_be_cold: bool = False,
) -> tuple[Samples, dict[str, stats.Estimate]]:
    """Return each contender's samples, and the speedup of the one called `tested` over each other.

    `pdl_launches` gives the launches with PDL in one call of each contender that has been sampled. If the
    activations `may_be_cold` in a model, the contenders are also called with `isolated=True`, and the intervals allow
    for that outcome.
    """

    def shared_error(name: str) -> float:
        more_pdl = abs(pdl_launches.get(name, 0) - pdl_launches.get(tested, 0))
        return math.hypot(
            _RESOLUTION[method], more_pdl * _PDL_ERROR_US / max(median(samples[name]), median(samples[tested]))
        )

    samples: Samples = {name: [] for name in contenders}
    shuffler, alpha, started = random.Random(seed), stats.corrected_alpha(len(looks), cases), time.perf_counter()
    for look in looks:
        while len(samples[tested]) < look:
            order = shuffler.sample(list(contenders), len(contenders))
            for name in [*order, *reversed(order)]:  # so that going first favours none
                samples[name].append(contenders[name]())
        estimates = {
            name: stats.paired(times, samples[tested], alpha, shared_error(name))
            for name, times in samples.items()
            if name != tested
        }
        decided = all(stats.classify(estimate) != "unclear" for estimate in estimates.values())
        if decided or 2 * (time.perf_counter() - started) > seconds:
            break
    if may_be_cold and estimates and median(samples[tested]) < _LONG_CALL_US:
        isolated = {name: functools.partial(sample, isolated=True) for name, sample in contenders.items()}
        _, cold = paired(isolated, tested, method, pdl_launches, seed, cases, seconds, looks[:1])
        estimates = {name: stats.reaching(estimate, cold[name]) for name, estimate in estimates.items()}
    return samples, estimates
