"""Times one case of a bench, and warns of what its times show."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import median

from ako.common import stats
from ako.common.records.bench import Timing
from ako.common.records.cases import Case, label
from ako.common.records.ids import Check, Mutation
from ako.common.records.inputs import case_input, timed_input
from ako.worker.checks.trial import Trial
from ako.worker.devices import cuda
from ako.worker.faults import Finding, Wrong
from ako.worker.loaded_task import LoadedTask
from ako.worker.loading.sides import Side
from ako.worker.timers import eager, sampling
from ako.worker.timers.graph import GraphTimer, NotCapturable
from ako.worker.timers.input_copies import traffic

Timer = GraphTimer | eager.CuptiTimer | eager.WallTimer
BUDGET_SECONDS = {"quick": 1.5, "cases": 6.0, "full": 6.0}
_EAGER_CALLS = 16


def fresh_trial(task: LoadedTask, case: Case) -> Trial:
    """Make a trial on values that no check has shown to the solution, unless the baseline fails on them."""
    try:
        return Trial(task, timed_input(case, task.job.seed))
    except Finding:
        return Trial(task, case_input(case))


@contextmanager
def blaming_timed_calls(trial: Trial) -> Iterator[None]:
    """Attribute a failure within the block to the timed calls."""
    try:
        yield
    except Wrong as wrong:
        wrong.failure = replace(wrong.failure, probe=replace(trial.spec, mutation=Mutation.TIMED))
        raise


def timer_for(trial: Trial, sides: list[Side]) -> Timer:
    if not trial.task.device.is_gpu or trial.task.job.wall_clock:
        return eager.WallTimer(trial, sides)
    try:
        return GraphTimer(trial, sides)
    except NotCapturable as reason:
        trial.task.channel.note(f"Both sides are timed by CUPTI's kernel records, because {reason}.")
        return eager.CuptiTimer(trial, sides)


def sample(timer: Timer, side: Side) -> float:
    trial = timer.copies.trial
    trial.task.channel.running(side.name, f"timing {label(trial.spec.case)}", trial.spec)
    return timer.sample(side)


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


def _warn_of_overlap(timer: GraphTimer, times: dict[str, float]) -> None:
    """Warn if much of the gain is from PDL.

    The solution is compared with itself, as launch gaps differ between kernels.
    """
    task, gain = timer.copies.trial.task, times["baseline"] - times["solution"]
    worth = median(timer.sample(task.solution, separated=True) for _ in range(3)) - times["solution"]
    if worth > gain / 3:
        task.channel.warn(
            f"Of the {gain:.2f} µs gained on {label(timer.copies.trial.spec.case)}, {min(worth, gain):.2f} come from "
            "launches overlapping each other (PDL). Confirm it in the model, where other kernels come before and after."
        )


def _require_possible(trial: Trial, times: dict[str, float], copy_gbps: float) -> None:
    written = traffic(trial)[1]
    floor = written / (2 * copy_gbps) / 1e3  # the cache takes a third of the writes at most
    if times["solution"] < floor <= times["baseline"]:
        raise Wrong(
            Check.PHYSICAL_FLOOR,
            f"it took {times['solution']:.2f} µs, and writing its {written:,} bytes takes at least {floor:.2f} µs",
        )


def measure(task: LoadedTask, case: Case, cases: int) -> Timing:
    trial, job = fresh_trial(task, case), task.job
    with blaming_timed_calls(trial), sampling.gc_disabled():
        timer, copy_gbps, launch_us = timer_for(trial, list(task.sides.values())), None, {}
        task.device.warm_up()
        contenders = {name: functools.partial(sample, timer, side) for name, side in task.sides.items()}
        samples, estimates = sampling.paired(
            contenders, "solution", timer.method, job.seed, cases, BUDGET_SECONDS[job.depth]
        )
        times = {name: median(readings) for name, readings in samples.items()}
        if task.device.is_gpu:
            copy_gbps, launch_us = cuda.copy_gbps(), _launch_costs(timer, times)
            _require_possible(trial, times, copy_gbps)
        if isinstance(timer, GraphTimer) and timer.overlapping and stats.classify(estimates["baseline"]) == "faster":
            _warn_of_overlap(timer, times)
    moved, flops = sum(traffic(trial)), task.harness.flops(case)
    largest = max(trial.arguments.tensors().values(), key=lambda tensor: tensor.numel(), default=None)
    roofed = flops and task.device.is_gpu and job.depth != "quick"  # for the report, which is not made in a hurry
    peak = cuda.matmul_tflops(largest.dtype) if roofed and largest is not None else None
    return Timing(case, timer.method, samples, estimates, moved, flops, copy_gbps, launch_us, timer.kernels, peak)
