"""The jobs that a worker does. It does one, and ends."""

import os
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress

import torch

from ako.common.errors import SetupError
from ako.common.records.bench import Outcome
from ako.common.records.job import TIMED
from ako.worker import outputs, peers
from ako.worker.channel import Channel
from ako.worker.checks import dynamo, mutations
from ako.worker.checks.checker import Checker, case_input
from ako.worker.compat.triton import interpreter
from ako.worker.faults import ContextLost, Finding, Uncheckable, Wrong
from ako.worker.languages.triton import compiler, launches
from ako.worker.loaded_task import LoadedTask
from ako.worker.timers.measure import measure
from ako.worker.tuning.search import tune


def _bench(task: LoadedTask) -> None:
    channel, job, checker = task.channel, task.job, Checker(task)
    checker.run()
    cases = [spec.case for spec in job.probes if spec.twist == TIMED] if job.probes else checker.passed
    for case in cases:
        try:
            with task.turn(alone=True):
                channel.send("timing starts")
                channel.send("timing", timing=measure(task, case, len(cases)))
        except (Uncheckable, torch.OutOfMemoryError) as reason:
            cause = reason if isinstance(reason, Uncheckable) else "its copies do not fit the GPU's memory"
            channel.note(f"{case_input(case).name} was not timed: {cause}.")
        task.release()
    _send_trace(task)
    if job.depth == "full" and checker.passed:
        dynamo.warn_of_break(task, case_input(checker.passed[0]))


def _imports(task: LoadedTask) -> None:
    side = task.solution
    task.channel.doing(side.name, "importing the task's files")
    for file in task.job.files:
        if file.endswith(".py") and os.path.isfile(os.path.join(side.folder, file)):
            with task.running(side, "import", f"{file} cannot be imported:"):
                side.module(file)


def _launch(task: LoadedTask) -> None:
    """One call between the marks that a profiler waits for."""
    side, spec = task.solution, task.job.probes[0]
    with task.turn(alone=True):
        arguments = task.inputs(spec)
        warm, marked = arguments.cloned(side), arguments.cloned(side)
        task.channel.doing(side.name, f"profiling the {side.name}", spec)
        with task.running(side):
            warm.give(side.entry)
            torch.cuda.synchronize()
            torch.cuda.profiler.start()
            marked.give(side.entry)
            torch.cuda.synchronize()
            torch.cuda.profiler.stop()


def _compile(task: LoadedTask) -> None:
    spec = task.job.probes[0]
    arguments = task.inputs(spec)
    for side in task.sides.values():
        task.channel.doing(side.name, f"compiling the {side.name}", spec)
        given = arguments.cloned(side)
        with task.running(side):
            found = compiler.compiled_by(lambda: given.give(side.entry))  # noqa: B023
        task.channel.send("launches", side=side.name, launches=found)


def _sanitize(task: LoadedTask) -> None:
    """Plain calls without guard bands, each tensor an allocation of its own, for compute-sanitizer to watch."""
    for spec in (spec for spec in task.job.probes if spec.name not in task.job.skip):
        with task.turn(alone=False), suppress(Finding, Uncheckable):
            arguments = mutations.apply(task.inputs(spec), spec, task.kernel.fixed)
            for side in task.sides.values():
                given = arguments.cloned(side)
                task.channel.doing(side.name, f"compute-sanitizer on {spec.name}", spec)
                with task.running(side, "sanitizer"):
                    given.give(side.entry)
                    torch.cuda.synchronize()
            task.channel.send("outcome", outcome=Outcome(spec, "passed"))


_JOBS: dict[str, Callable[[LoadedTask], None]] = {
    "bench": _bench,
    "imports": _imports,
    "launch": _launch,
    "compile": _compile,
    "sanitize": _sanitize,
    "peers": peers.compare,
    "tune": tune,
}


def _send_trace(task: LoadedTask) -> None:
    coverage, folders = task.coverage, tuple(side.folder + os.sep for side in task.sides.values())
    digests = {path: digest for side in task.sides.values() for path, digest in side.overlay.digests.items()}
    task.channel.send(
        "trace",
        imported=coverage.imported,
        lines=sorted(coverage.lines),
        kernels=sorted(coverage.kernels),
        digests={path: digest for path, digest in digests.items() if not path.startswith(folders)},
    )


def _work(channel: Channel) -> None:
    if channel.job.kind == "compile" or not (channel.job.interprets or torch.cuda.is_available()):
        compiler.pretend()
    elif launches.INTERPRETED:
        interpreter.patch()
    device = "cpu" if launches.INTERPRETED or not torch.cuda.is_available() else "cuda"
    channel.send("ready", device=device)
    if channel.job.kind == "outputs":  # it needs neither side
        outputs.compare(channel)
        return
    task = LoadedTask(channel, device)
    try:
        task.load()
        _JOBS[channel.job.kind](task)
        _send_trace(task)
    except Wrong as wrong:
        channel.send("failed", failure=wrong.failure, side=wrong.side)
        _send_trace(task)
    except ContextLost:
        channel.send("again")
        _send_trace(task)
    except Finding as finding:
        raise SetupError(f"The task is broken: {finding}", "Fix the harness.") from finding


def answer(connection: socket.socket) -> None:
    """Do the job that arrives on `connection`. Every way for it to end is told there, except the process's death."""
    channel = Channel(connection)
    try:
        _work(channel)
    except Uncheckable as reason:
        channel.send("unchecked", reason=str(reason))
    except SetupError as error:
        channel.send("broken", message=error.message, hint=error.hint)
    except Exception as error:
        channel.send("error", summary=f"{type(error).__name__}: {error}", traceback=traceback.format_exc())
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    channel.send("done")
