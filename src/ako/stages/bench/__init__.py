"""Checks and times the solution, and stores the run."""

import functools
from contextlib import ExitStack
from dataclasses import replace

from ako import executors
from ako.common import files, secrets, stats
from ako.common.errors import SetupError
from ako.common.records.bench import Bench
from ako.common.records.common import Entry, Progress
from ako.common.records.kernel import TIMEOUT, Depth
from ako.common.records.loop import INSIDE
from ako.stages import sync, upstream
from ako.stages.bench import in_model, judge, logbook, peers
from ako.system import machine
from ako.task import Task, history
from ako.task.history import History


def run(
    task: Task,
    progress: Progress,
    full: bool = False,
    hypothesis: str | None = None,
    timeout: float = TIMEOUT,
    with_peers: bool = False,
    executor: executors.Executor = executors.HERE,
    isolated: bool = False,
    with_model: bool = False,
) -> Bench:
    if hypothesis is not None and not hypothesis.strip():
        raise SetupError("-m is empty.", 'Say what the edit tries, as in -m "two rows for each program".')
    if hypothesis and isolated:
        raise SetupError("Iterations are compared in context, so --isolated logs none.", "Leave out one of the two.")
    if with_peers and not task.peers:
        raise SetupError("ako.yaml names no peers.", "List them, as in: peers: {PyTorch: harness.py:reference}")
    if with_model:
        in_model.model_of(task)
    upstream.check(task, progress)
    if moved := sync.due(task):
        progress.warn(
            f"The host's {', '.join(moved)} has changed since the baseline. To follow: {task.command('sync')}"
        )
    if hypothesis and machine.flag(INSIDE):
        progress.say("The loop logs the iteration, so this run is not logged.")
        hypothesis = None
    work = functools.partial(
        judged,
        solution=task.solution(),
        depth="full" if full else "quick",
        hypothesis=hypothesis,
        timeout=timeout,
        with_peers=with_peers,
        isolated=isolated,
        with_model=with_model,
        provisional=True,
    )
    with ExitStack() as stack:
        if hypothesis:  # a gain is one over the best, which must not change meanwhile
            stack.enter_context(History(task.path).apart_from_loops())
            stack.enter_context(History(task.path).exclusive("iteration", progress.step))
        bench = keep(task, executor.run(work, task, progress), progress)
    return replace(bench, error=bench.error or peers.missing_in_ci(task, bench))


def judged(
    task: Task,
    solution: files.Tree,
    depth: Depth,
    hypothesis: str | None,
    progress: Progress,
    timeout: float,
    with_peers: bool = False,
    isolated: bool = False,
    with_model: bool = False,
    provisional: bool = False,
) -> Bench:
    """Bench a solution without storing the run. It is also timed against the best iteration, unless it is that."""
    store = History(task.path)
    best = history.best(store.entries())
    rival = store.tree(best.solution) if best and best.solution != files.tree_digest(solution) else None
    settings = {"isolated": isolated}
    bench = judge.judge(task, solution, depth, progress, timeout, rival, None, with_peers, settings, provisional)
    if with_model:
        bench = in_model.added(task, solution, bench, progress)
    if hypothesis:
        if best and best.solution != bench.evidence.solution and bench.mean_interval and not bench.against_best:
            cause = "cannot be run" if rival else "has a damaged snapshot"
            outcome = "its recorded speedup was the one to beat"
            if best.in_context != bench.in_context:
                outcome = "the baseline was the one to beat: its recorded speedup is from another timing method"
            bench.warnings.append(f"Iteration {best.iteration} {cause}, so {outcome}.")
        gain = _is_faster(bench) and (not best or _beats(bench, best))
        text = hypothesis.encode(errors="surrogateescape").decode(errors="replace")  # as an ASCII locale hands it over
        bench = replace(
            bench, hypothesis=secrets.redact(text.strip()), gain=None if bench.verdict == "untimed" else gain
        )
    return bench


def _is_faster(bench: Bench) -> bool:
    """Tell whether the verdict is `faster`, and the model, if it was run, does not say otherwise."""
    return bench.verdict == "faster" and not (bench.in_model and bench.in_model.verdict == "slower")


def _beats(bench: Bench, best: Entry) -> bool:
    if bench.evidence.solution == best.solution:
        return False
    if bench.against_best:
        return bench.against_best == "faster"
    if best.in_context != bench.in_context:
        return True
    return bool(bench.mean_interval and best.speedup and bench.mean_interval[0] > best.speedup * (1 + stats.BAND))


def kept(task: Task, solution: files.Tree, depth: Depth, progress: Progress, timeout: float) -> Bench:
    work = functools.partial(judge.judge, solution=solution, depth=depth, timeout=timeout)
    return keep(task, executors.HERE.run(work, task, progress), progress)


def replay(task: Task, run: int, progress: Progress, timeout: float = TIMEOUT) -> Bench:
    """Check the present solution on the input that an earlier run failed."""
    upstream.check(task, progress)
    earlier = History(task.path).record(run, Bench)
    if not earlier or not earlier.failure:
        raise SetupError(f"Run {run} is not a run that failed.", "Use the command that the failure printed.")
    depth = earlier.depth if earlier.failure.probe else "cases"
    work = functools.partial(
        judge.judge, solution=task.solution(), depth=depth, timeout=timeout, replay=earlier.failure
    )
    return keep(task, executors.HERE.run(work, task, progress), progress, "replay")


def keep(task: Task, bench: Bench, progress: Progress, kind: str = "bench") -> Bench:
    store = History(task.path)
    with store.locked():
        entries = store.entries()
        number = store.next_run()
        best, stalls = history.best(entries), history.stalls(entries)
        bench = replace(bench, run=number, best=best.iteration if best else None, stalls=stalls)
        if bench.hypothesis:
            iteration = logbook.next_iteration(task, entries)
            bench = replace(bench, iteration=iteration, stalls=stalls + 1 if history.is_stall(bench) else 0)
            if bench.gain:
                bench = replace(bench, best=iteration)
        if bench.failure and bench.error:
            command = task.command(f"bench --replay {number}")
            # A replay runs solution/, and port and validate judge the host's code.
            own = task.before is None or files.tree_digest(task.solution()) == bench.evidence.solution
            hint = f"Replay it: {command}" if own else f"Replay it: {task.command(f'restore r{number}')} && {command}"
            bench = replace(bench, replay=command, error=replace(bench.error, hint=hint))
        bench = replace(bench, next=_next(task, bench, kind))
        keys = ("verdict", "speedup", "iteration", "hypothesis", "gain", "conclusive", "in_context")
        summary = {key: getattr(bench, key) for key in keys}
        if not bench.iteration:
            store.keep(kind, bench.evidence.solution, bench, **summary)
        else:
            stored = store.additions(number, kind, bench.evidence.solution, bench, **summary)
            bench = replace(bench, commit=logbook.enter(task, bench, stored, progress))
    return bench


def _next(task: Task, bench: Bench, kind: str) -> str:
    edit = f"edit {files.shown(task.path / 'solution')}/, then " + task.command('bench -m "HYPOTHESIS"')
    if bench.iteration and bench.stalls >= history.STALLS_BEFORE_PROFILE:
        advice = "so profile again and change direction"
        return f"{bench.stalls} iterations without a gain, {advice}: {task.command('profile')}"
    if bench.error:
        return ""
    if kind == "replay":
        return task.command("bench")
    if bench.device == "cuda" and not bench.in_context:
        return task.command("bench")
    if not bench.edited:
        return f"{task.command('profile')}, {edit}"
    if bench.iteration and bench.gain is False and bench.best:
        return task.command("restore best")
    if _is_faster(bench) or bench.verdict == "untimed":
        if task.host and task.host.current() == task.solution():
            return task.command("validate")
        return task.command("port" if task.host else "report" if bench.depth == "full" else "bench --full")
    return f"{task.command('profile')}, or {edit}"
