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
from ako.worker.checks.checker import Judge, own_probe
from ako.worker.compat.triton import interpreter
from ako.worker.faults import ContextLost, Finding, Uncheckable, Wrong
from ako.worker.languages.triton import compiler, launches
from ako.worker.loaded_task import Subject
from ako.worker.timers.measure import measure
from ako.worker.tuning.search import tune


def _bench(subject: Subject) -> None:
    channel, job, judge = subject.channel, subject.job, Judge(subject)
    judge.run()
    cases = [probe.case for probe in job.probes if probe.twist == TIMED] if job.probes else judge.passed
    for case in cases:
        try:
            with subject.turn(alone=True):
                channel.send("timing starts")
                channel.send("timing", timing=measure(subject, case, len(cases)))
        except (Uncheckable, torch.OutOfMemoryError) as reason:
            cause = reason if isinstance(reason, Uncheckable) else "its copies do not fit the GPU's memory"
            channel.note(f"{own_probe(case).name} was not timed: {cause}.")
        subject.release()
    _send_trace(subject)
    if job.depth == "full" and judge.passed:
        dynamo.warn_of_break(subject, own_probe(judge.passed[0]))


def _imports(subject: Subject) -> None:
    side = subject.solution
    subject.channel.doing(side.name, "importing the task's files")
    for file in subject.job.files:
        if file.endswith(".py") and os.path.isfile(os.path.join(side.folder, file)):
            with subject.running(side, "import", f"{file} cannot be imported:"):
                side.module(file)


def _launch(subject: Subject) -> None:
    """One call between the marks that a profiler waits for."""
    side, probe = subject.solution, subject.job.probes[0]
    with subject.turn(alone=True):
        arguments = subject.inputs(probe)
        warm, marked = arguments.cloned(side), arguments.cloned(side)
        subject.channel.doing(side.name, f"profiling the {side.name}", probe)
        with subject.running(side):
            warm.give(side.entry)
            torch.cuda.synchronize()
            torch.cuda.profiler.start()
            marked.give(side.entry)
            torch.cuda.synchronize()
            torch.cuda.profiler.stop()


def _compile(subject: Subject) -> None:
    probe = subject.job.probes[0]
    arguments = subject.inputs(probe)
    for side in subject.sides.values():
        subject.channel.doing(side.name, f"compiling the {side.name}", probe)
        given = arguments.cloned(side)
        with subject.running(side):
            found = compiler.compiled_by(lambda: given.give(side.entry))  # noqa: B023
        subject.channel.send("launches", side=side.name, launches=found)


def _sanitize(subject: Subject) -> None:
    """Plain calls without guard bands, each tensor an allocation of its own, for compute-sanitizer to watch."""
    for probe in (probe for probe in subject.job.probes if probe.name not in subject.job.skip):
        with subject.turn(alone=False), suppress(Finding, Uncheckable):
            arguments = mutations.apply(subject.inputs(probe), probe, subject.kernel.fixed)
            for side in subject.sides.values():
                given = arguments.cloned(side)
                subject.channel.doing(side.name, f"compute-sanitizer on {probe.name}", probe)
                with subject.running(side, "sanitizer"):
                    given.give(side.entry)
                    torch.cuda.synchronize()
            subject.channel.send("outcome", outcome=Outcome(probe, "passed"))


_JOBS: dict[str, Callable[[Subject], None]] = {
    "bench": _bench,
    "imports": _imports,
    "launch": _launch,
    "compile": _compile,
    "sanitize": _sanitize,
    "peers": peers.compare,
    "tune": tune,
}


def _send_trace(subject: Subject) -> None:
    coverage, folders = subject.coverage, tuple(side.folder + os.sep for side in subject.sides.values())
    digests = {path: digest for side in subject.sides.values() for path, digest in side.overlay.digests.items()}
    subject.channel.send(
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
        interpreter.mend()
    device = "cpu" if launches.INTERPRETED or not torch.cuda.is_available() else "cuda"
    channel.send("ready", device=device)
    if channel.job.kind == "outputs":  # it needs neither side
        outputs.compare(channel)
        return
    subject = Subject(channel, device)
    try:
        subject.load()
        _JOBS[channel.job.kind](subject)
        _send_trace(subject)
    except Wrong as wrong:
        channel.send("failed", failure=wrong.failure, side=wrong.side)
        _send_trace(subject)
    except ContextLost:
        channel.send("again")
        _send_trace(subject)
    except Finding as finding:
        raise SetupError(f"The task is broken: {finding}", "Mend the harness.") from finding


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
