"""Takes paired samples in random order, until the verdicts are clear or the budget ends."""

import gc
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ako.common import stats

Samples = dict[str, list[float]]
LOOKS = (6, 12, 24, 48)
# The relative error that all samples of a run share, by method: where the code lies in memory, for one.
_RESOLUTION = {"graph": 0.002, "cupti": 0.005, "wall": 0.02}


@contextmanager
def gc_disabled() -> Iterator[None]:
    """Turn garbage collection off, since one in the middle of a capture or a sample would spoil it."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def paired(
    contenders: Mapping[str, Callable[[], float]],
    tested: str,
    method: str,
    seed: int,
    cases: int,
    seconds: float,
    looks: Sequence[int] = LOOKS,
) -> tuple[Samples, dict[str, stats.Estimate]]:
    """Return each contender's samples, and the speedup of the one called `tested` over each other."""
    samples: Samples = {name: [] for name in contenders}
    shuffler, alpha, started = random.Random(seed), stats.corrected_alpha(len(looks), cases), time.perf_counter()
    for look in looks:
        while len(samples[tested]) < look:
            order = shuffler.sample(list(contenders), len(contenders))
            for name in [*order, *reversed(order)]:  # so that going first favours none
                samples[name].append(contenders[name]())
        estimates = {
            name: stats.paired(times, samples[tested], alpha, _RESOLUTION[method])
            for name, times in samples.items()
            if name != tested
        }
        decided = all(stats.classify(estimate) != "unclear" for estimate in estimates.values())
        if decided or 2 * (time.perf_counter() - started) > seconds:
            break
    return samples, estimates
