"""Timing one case: paired blocks in random order, until the verdict is clear or the budget ends."""

import gc
import random
import time
from dataclasses import replace
from statistics import median

from ako import stats
from ako.errors import SetupError
from ako.records.bench import Timing
from ako.records.cases import Case, label
from ako.records.job import TIMED, Probe
from ako.worker import faults
from ako.worker.checks.judge import own_probe
from ako.worker.checks.trial import Trial
from ako.worker.faults import Finding, Wrong
from ako.worker.subject import Subject, parameters
from ako.worker.timers import card, eager
from ako.worker.timers.graph import GraphTimer, NotCapturable
from ako.worker.timers.sets import traffic

Timer = GraphTimer | eager.CuptiTimer | eager.WallTimer
_LOOKS = [6, 12, 24, 48]
_BUDGET_SECONDS = {"quick": 1.5, "cases": 6.0, "full": 6.0}
# The relative error that all blocks of a run share, by method: where the code lies in memory, for one.
_RESOLUTION = {"graph": 0.002, "cupti": 0.005, "wall": 0.02}
_EAGER_CALLS = 16


def _trial(subject: Subject, case: Case) -> Trial:
    """Values that no check has shown to the solution, unless the baseline fails on them."""
    try:
        return Trial(subject, Probe(case, subject.job.seed, "generated", TIMED))
    except Finding:
        return Trial(subject, own_probe(case))


def _timer(trial: Trial) -> Timer:
    if not trial.subject.on_gpu:
        return eager.WallTimer(trial)
    try:
        return GraphTimer(trial)
    except NotCapturable as reason:
        trial.subject.channel.note(f"Both sides are timed by CUPTI's kernel records, because {reason}.")
        return eager.CuptiTimer(trial)


def _blocks(timer: Timer, cases: int) -> tuple[dict[str, list[float]], dict[str, stats.Estimate]]:
    trial = timer.sets.trial
    subject, shuffler = trial.subject, random.Random(trial.subject.job.seed)
    blocks: dict[str, list[float]] = {name: [] for name in subject.sides}
    alpha, started = stats.corrected_alpha(len(_LOOKS), cases), time.perf_counter()
    for look in _LOOKS:
        while len(blocks["solution"]) < look:
            order = shuffler.sample(list(subject.sides.values()), len(subject.sides))
            for side in [*order, *reversed(order)]:  # so that going first favours neither
                subject.channel.doing(side.name, f"timing {label(trial.probe.case)}", trial.probe)
                blocks[side.name].append(timer.block(side))
        estimates = {
            name: stats.paired(times, blocks["solution"], alpha, _RESOLUTION[timer.method])
            for name, times in blocks.items()
            if name != "solution"
        }
        decided = all(stats.classify(estimate) != "unclear" for estimate in estimates.values())
        if decided or 2 * (time.perf_counter() - started) > _BUDGET_SECONDS[subject.job.depth]:
            break
    return blocks, estimates


def _launch_costs(timer: Timer) -> dict[str, float]:
    """The CPU's time for an uncaptured call, which a graph hides."""
    trial = timer.sets.trial
    sides = trial.subject.baseline, trial.subject.solution
    rounds = [[eager.wall_us(timer.sets, side, _EAGER_CALLS)[:2] for side in sides] for _ in range(6)][1:]
    before, after = ([pair[index][1] for pair in rounds] for index in (0, 1))
    if stats.paired(before, after).high < 0.9 and median(after) - median(before) > 2:
        trial.subject.channel.warn(
            f"Outside a CUDA graph, {label(trial.probe.case)} got slower: {median(before):.1f} to "
            f"{median(after):.1f} µs a call. If the host does not capture it, cut the wrapper's Python and launches."
        )
    return {side.name: median(pair[index][0] for pair in rounds) for index, side in enumerate(sides)}


def _warn_of_overlap(timer: GraphTimer, gain_us: float) -> None:
    subject = timer.sets.trial.subject
    apart = [timer.block(subject.baseline, True) - timer.block(subject.solution, True) for _ in range(2)]
    if max(apart) < gain_us / 4:
        subject.channel.warn(
            f"The gain on {label(timer.sets.trial.probe.case)} comes from launches overlapping each other (PDL), and "
            "is gone when they are kept apart. Confirm it in the model, where other kernels come before and after."
        )


def _require_possible(trial: Trial, times: dict[str, float], copy_gbps: float) -> None:
    written = traffic(trial)[1]
    floor = written / (2 * copy_gbps) / 1e3  # the cache takes a third of the writes at most
    if times["solution"] < floor <= times["baseline"]:
        raise Wrong(
            "physical floor",
            f"it took {times['solution']:.2f} µs, and writing its {written:,} bytes takes at least {floor:.2f} µs",
        )


def _flops(subject: Subject, case: Case) -> float | None:
    try:
        return float(subject.flops(**parameters(case))) if subject.flops else None
    except Exception as error:
        hint = "It takes a case's parameters and returns a number."
        raise SetupError(f"{subject.kernel.flops} raised {faults.summary(error)}", hint) from error


def measure(subject: Subject, case: Case, cases: int) -> Timing:
    trial = _trial(subject, case)
    gc.disable()  # a collection in the middle of a capture or a block would spoil it
    try:
        timer, copy_gbps, launch_us = _timer(trial), None, {}
        if subject.on_gpu:
            card.warm_up()
        blocks, estimates = _blocks(timer, cases)
        times = {name: median(readings) for name, readings in blocks.items()}
        if subject.on_gpu:
            copy_gbps, launch_us = card.copy_gbps(), _launch_costs(timer)
            _require_possible(trial, times, copy_gbps)
        if isinstance(timer, GraphTimer) and timer.overlapping and stats.classify(estimates["baseline"]) == "faster":
            _warn_of_overlap(timer, times["baseline"] - times["solution"])
    except Wrong as wrong:
        wrong.failure = replace(wrong.failure, probe=replace(trial.probe, twist=TIMED))
        raise
    finally:
        gc.enable()
    index = subject.kernel.cases.index(case) if case in subject.kernel.cases else -1
    moved = sum(traffic(trial))
    return Timing(
        index, timer.method, blocks, estimates, moved, _flops(subject, case), copy_gbps, launch_us, timer.kernels
    )
