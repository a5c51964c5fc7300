"""Times one case of a bench, and warns of what its times show."""

import functools
from dataclasses import replace
from statistics import median

from ako.common import stats
from ako.common.records.bench import Timing
from ako.common.records.cases import Case, label
from ako.common.records.ids import Check
from ako.worker.arguments import is_gradient
from ako.worker.devices import cuda
from ako.worker.devices.cuda_graphs import NotCapturable
from ako.worker.faults import Wrong
from ako.worker.loaded_task import LoadedTask
from ako.worker.loading.sides import Side
from ako.worker.timers import eager, sampling
from ako.worker.timers.graph import GraphTimer
from ako.worker.timers.timed_trial import TimedTrial

Timer = GraphTimer | eager.CuptiTimer | eager.WallTimer
BUDGET_SECONDS = {"quick": 1.5, "cases": 6.0, "full": 6.0}
_BRIEF_SECONDS = 0.5
_EAGER_CALLS = 16
_SURELY_CACHED = 1 / 4  # of the L2 cache's size


def timer_for(trial: TimedTrial, sides: list[Side]) -> Timer:
    if not trial.task.device.is_gpu or trial.task.job.wall_clock:
        return eager.WallTimer(trial, sides)
    try:
        return GraphTimer(trial, sides)
    except NotCapturable as reason:
        trial.task.channel.note(f"Both sides are timed by CUPTI's kernel records, because {reason}.")
        return eager.CuptiTimer(trial, sides)


def sample(timer: Timer, side: Side, isolated: bool = False) -> float:
    trial = timer.copies.trial
    trial.task.channel.running(side.name, f"timing {label(trial.spec.case)}", trial.spec)
    return timer.sample(side, isolated)


def may_be_cold(timer: Timer) -> bool:
    """Tell whether the activations are so large that it depends on the real neighbours how much of them is cached."""
    task = timer.copies.trial.task
    size = timer.copies.activations.shape[1]
    return task.job.in_context(task.device.name) and size > _SURELY_CACHED * cuda.cache_bytes()


def _launch_costs(timer: Timer, times: dict[str, float]) -> dict[str, float]:
    """Measure the CPU's time for an uncaptured call, which a graph hides."""
    trial = timer.copies.trial
    sides = trial.task.baseline, trial.task.solution
    pairs = [[eager.wall_us(timer.copies, side, _EAGER_CALLS)[:2] for side in sides] for _ in range(6)][1:]
    before, after = ([pair[index][1] for pair in pairs] for index in (0, 1))
    slower_kernels = max(times["solution"] - times["baseline"], 0.0)  # that much is not the wrapper's doing
    if stats.paired(before, after).high < 0.9 and median(after) - median(before) > 2 + 1.1 * slower_kernels:
        trial.task.channel.warn(
            f"Outside a CUDA graph, {label(trial.spec.case)} got slower: {median(before):.1f} to "
            f"{median(after):.1f} µs a call. If the host does not capture it, cut the wrapper's Python and launches."
        )
    return {side.name: median(pair[index][0] for pair in pairs) for index, side in enumerate(sides)}


def _require_possible(trial: TimedTrial, times: dict[str, float], copy_gbps: float) -> None:
    written = trial.traffic.written
    floor = written / (2 * copy_gbps) / 1e3  # the cache takes a third of the writes at most
    if times["solution"] < floor <= times["baseline"]:
        raise Wrong(
            Check.PHYSICAL_FLOOR,
            f"it took {times['solution']:.2f} µs, and writing its {written:,} bytes takes at least {floor:.2f} µs",
        )


def _paired(
    timer: Timer, sides: list[Side], cases: int, seconds: float
) -> tuple[sampling.Samples, dict[str, stats.Estimate]]:
    task = timer.copies.trial.task
    task.device.warm_up()
    contenders = {side.name: functools.partial(sample, timer, side) for side in sides}
    launches, seed = timer.pdl_launches, task.job.seed
    return sampling.paired(
        contenders, "solution", timer.method, launches, seed, cases, seconds, may_be_cold=may_be_cold(timer)
    )


def _explain_unclear(timer: Timer, estimate: stats.Estimate) -> None:
    trial, launches = timer.copies.trial, timer.pdl_launches
    differs_in_pdl = launches.get("baseline") != launches.get("solution")
    if stats.classify(estimate) == "unclear" and (differs_in_pdl or may_be_cold(timer)):
        cause = "what PDL costs beside a model's kernels" if differs_in_pdl else "activations that a model leaves cold"
        trial.task.channel.note(
            f"The interval of {label(trial.spec.case)} allows for {cause}. `ako bench --in-model` measures that."
        )


def measure(task: LoadedTask, case: Case, cases: int) -> Timing:
    trial, job, sides = TimedTrial(task, case), task.job, list(task.sides.values())
    with trial.blamed(), sampling.gc_disabled():
        timer, copy_gbps, launch_us = timer_for(trial, sides), None, {}
        samples, estimates = _paired(timer, sides, cases, BUDGET_SECONDS[job.depth])
        _explain_unclear(timer, estimates["baseline"])
        isolated = {side.name: median(samples[side.name]) for side in (task.baseline, task.solution)}
        if job.in_context(task.device.name):
            isolated = {side.name: sample(timer, side, isolated=True) for side in (task.baseline, task.solution)}
        if task.device.is_gpu:
            copy_gbps, launch_us = cuda.copy_gbps(), _launch_costs(timer, isolated)
            _require_possible(trial, isolated, copy_gbps)
    flops = task.harness.count(task.kernel.flops, case)
    largest = max(trial.arguments.tensors().values(), key=lambda tensor: tensor.numel(), default=None)
    roofed = flops and task.device.is_gpu and job.depth != "quick"  # for the report, which is not made in a hurry
    peak = cuda.matmul_tflops(largest.dtype) if roofed and largest is not None else None
    timing = Timing(
        case,
        timer.method,
        samples,
        estimates,
        trial.traffic,
        isolated,
        trial.roles,
        flops,
        copy_gbps,
        launch_us,
        timer.kernels,
        peak,
    )
    if not any(map(is_gradient, trial.arguments.values)):
        return timing
    del trial, timer  # and with them the copies of the input
    return replace(timing, forward=measure_briefly(task, case, cases, backward=False))


def measure_briefly(task: LoadedTask, case: Case, cases: int, backward: bool = True) -> Timing:
    """Compare the solution with the baseline, and measure nothing else."""
    trial, sides = TimedTrial(task, case, backward), [task.baseline, task.solution]
    with trial.blamed(), sampling.gc_disabled():
        timer = timer_for(trial, sides)
        return Timing(case, timer.method, *_paired(timer, sides, cases, _BRIEF_SECONDS), trial.traffic)


def measure_alone(task: LoadedTask, case: Case) -> Timing:
    """Time the solution, and compare it with nothing."""
    trial, sides = TimedTrial(task, case), [task.solution]
    with trial.blamed(), sampling.gc_disabled():
        timer = timer_for(trial, sides)
        return Timing(case, timer.method, *_paired(timer, sides, 1, _BRIEF_SECONDS), trial.traffic)
