"""Intervals over paired timings, and the rules that turn them into a verdict."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from statistics import fmean, stdev

BAND = 0.01
ALPHA = 0.05
MAX_OPEN_SLOWDOWN = 0.03  # `faster` must rule out a larger one in every case


@dataclass(frozen=True)
class Estimate:
    """A speedup and its confidence interval."""

    speedup: float
    low: float
    high: float


def geometric_mean(values: Iterable[float], weights: Sequence[float] | None = None) -> float:
    return math.exp(fmean([math.log(value) for value in values], weights if weights and any(weights) else None))


def t_central(t: float, freedom: int) -> float:
    """Return P(|T| < t) for Student's distribution, by the finite series for whole degrees of freedom."""
    angle = math.atan(t / math.sqrt(freedom))
    odd = freedom % 2
    term, total = math.cos(angle) if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if odd else math.sin(angle) * total


def t_critical(alpha: float, freedom: int) -> float:
    """Return the t with P(|T| > t) = alpha."""
    low, high = 1e-3, 1e9
    for _ in range(50):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if t_central(middle, freedom) < 1 - alpha else (low, middle)
    return high


def paired(before: Sequence[float], after: Sequence[float], alpha: float = ALPHA, resolution: float = 0.0) -> Estimate:
    """Return the speedup before/after over two or more independent pairs.

    `resolution` is the relative size of errors that every pair shares, so that more pairs cannot reveal them.
    """
    logs = [math.log(b / a) for b, a in zip(before, after, strict=True)]
    centre = fmean(logs)
    spread = t_critical(alpha, len(logs) - 1) * stdev(logs) / math.sqrt(len(logs))
    half = min(math.hypot(spread, resolution), 100.0)
    return Estimate(math.exp(centre), math.exp(centre - half), math.exp(centre + half))


def reaching(estimate: Estimate, other: Estimate) -> Estimate:
    """Return an estimate with its interval widened just enough to meet that of another."""
    return Estimate(estimate.speedup, min(estimate.low, other.high), max(estimate.high, other.low))


def trimmed_mean(values: Sequence[float]) -> tuple[float, float, int]:
    """Return the mean without the lowest and the highest fifth, its standard error, and its degrees of freedom."""
    ordered, cut = sorted(values), len(values) // 5
    kept = ordered[cut : len(values) - cut]
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    return fmean(kept), stdev(winsorized) * math.sqrt(len(values)) / len(kept), len(kept) - 1


def corrected_alpha(looks: int, cases: int = 1) -> float:
    """Return the level for one look at one case, so that all intervals of a run hold together at 95%."""
    return ALPHA / (looks * cases)


def classify(estimate: Estimate) -> str:
    if estimate.low > 1 + BAND:
        return "faster"
    if estimate.high < 1 - BAND:
        return "slower"
    if estimate.low >= 1 - BAND and estimate.high <= 1 + BAND:
        return "same"
    return "unclear"


def mean(estimates: Sequence[Estimate], weights: Sequence[float] | None = None) -> Estimate:
    """Return the geometric mean. The intervals hold together, so the mean of their ends bounds it."""
    return Estimate(*(geometric_mean(column, weights) for column in zip(*map(astuple, estimates), strict=True)))


def combine(estimates: Sequence[Estimate], weights: Sequence[float] | None = None) -> str:
    """Return one verdict for several cases. A single slower case outweighs every gain."""
    found = set(map(classify, estimates))
    if "slower" in found:
        return "slower"
    safe = all(rules_out_regression(estimate, MAX_OPEN_SLOWDOWN) for estimate in estimates)
    if "faster" in found and safe and mean(estimates, weights).low > 1:
        return "faster"
    return "same" if found == {"same"} else "unclear"


def rules_out_regression(estimate: Estimate, max_regression: float) -> bool:
    return estimate.low > 1 / (1 + max_regression)


def model_verdict(estimate: Estimate, max_regression: float) -> str:
    """Classify a model's speedup. A slowdown that is within `max_regression` for certain counts as none."""
    if estimate.low > 1:
        return "faster"
    if rules_out_regression(estimate, max_regression):
        return "same" if estimate.high < 1 + max_regression else "unclear"
    return "slower" if estimate.high < 1 else "unclear"


def model_decided(estimate: Estimate, max_regression: float, gain: float | None = None) -> bool:
    """Tell whether more runs of a model are pointless. `gain` is the least that is required."""
    if gain is not None:
        return not estimate.low <= 1 + gain <= estimate.high
    return model_verdict(estimate, max_regression) in ("faster", "same") or estimate.high < 1 / (1 + max_regression)


def model_speedup(whole: float, parts: Iterable[tuple[float, float]]) -> float:
    """Apply Amdahl's law. Each part of `whole` is given as its time and its speedup."""
    parts = list(parts)
    rest = max(whole - sum(time for time, _ in parts), 0.0)
    return (rest + sum(time for time, _ in parts)) / (rest + sum(time / speedup for time, speedup in parts))


def doubling_looks(first: int, last: int) -> list[int]:
    """Return the sample sizes at which to look at the data: first, twice that, and so on up to last."""
    looks = [min(first, last)]
    while looks[-1] < last:
        looks.append(min(2 * looks[-1], last))
    return looks
