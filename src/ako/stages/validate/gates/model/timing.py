"""Times the model in pairs of runs, until the interval decides or the budget ends."""

import random
from dataclasses import replace

from ako.common import stats
from ako.common.records.model import Comparison, Gate, Model, ModelResult
from ako.reporting import formatting
from ako.stages.validate.gates.model.runs import ARMS, Broken, Run, Runner

_FIRST_LOOK = 3


def _compare(runs: dict[str, list[Run]], key: str, looks: int) -> Comparison | None:
    before, after = ([getattr(run.times, key) for run in runs[arm]] for arm in ARMS)
    if not all(before) or not all(after):
        return None
    return Comparison(before, after, stats.paired(before, after, stats.corrected_alpha(looks)))


def _figure(estimate: stats.Estimate) -> str:
    return formatting.gain(estimate.speedup, (estimate.low, estimate.high))


def _measure(runner: Runner, result: ModelResult) -> tuple[ModelResult, bool]:
    """Return the result, and whether the time budget ended it. That end takes the place of the next look."""
    model, runs = runner.model, {arm: list[Run]() for arm in ARMS}
    looks, seconds = stats.doubling_looks(_FIRST_LOOK, model.runs), 0.0
    for pairs in range(1, model.runs + 1):
        so_far = f"; so far {_figure(result.judged.estimate)}" if result.judged else ""
        for arm in random.sample(ARMS, 2):
            runs[arm].append(runner.once(arm, f"{pairs} of at most {model.runs}{so_far}"))
            seconds += runs[arm][-1].ran.seconds
        spent = looks[0] <= pairs < model.runs and seconds + seconds / pairs > model.budget
        if spent or pairs in looks:
            denoise, total = (_compare(runs, key, len(looks)) for key in ("denoise_ms", "total_ms"))
            result = replace(result, denoise=denoise, total=total)
            if not result.judged:
                raise Broken("the perf dumps do not all hold the same times")
            if spent or stats.model_decided(result.judged.estimate, model.max_regression, model.require_gain):
                break
    return result, spent


def _label(model: Model, estimate: stats.Estimate, total: Comparison | None, more: str) -> tuple[str, bool]:
    """Return the result's label, and whether it passes."""
    limit, gain = model.max_regression, model.require_gain
    if stats.model_verdict(estimate, limit) == "slower":
        return "slower in the model", False
    if not stats.rules_out_regression(estimate, limit):
        return f"a slowdown over {limit:.1%} is not ruled out; {more}", False
    if total and total.estimate.high < 1 / (1 + limit):
        return f"slower end to end, at {total.estimate.speedup:.3f}x", False
    if gain is not None and estimate.low <= 1 + gain:
        required = f"the required gain{f' of {gain:.1%}' if gain else ''}"
        return f"short of {required}" if estimate.high < 1 + gain else f"{required} is not shown; {more}", False
    return "faster in the model" if estimate.low > 1 else "microbenchmark only", True


def check(runner: Runner, result: ModelResult) -> tuple[Gate, ModelResult]:
    (result, spent), model = _measure(runner, result), runner.model
    assert result.judged
    estimate = result.judged.estimate
    label, passed = _label(model, estimate, result.total, f"raise validate.model.{'budget' if spent else 'runs'}")
    figure = _figure(estimate) + (f", predicted {result.predicted:.3f}x" if result.predicted else "")
    detail = (
        f"{label}: {'denoise' if result.denoise else 'end to end'} {figure}, {len(result.judged.after_ms)} runs each"
    )
    result = replace(result, label=label, verdict=stats.model_verdict(estimate, model.max_regression))
    return Gate("time", "passed" if passed else "failed", detail), result
