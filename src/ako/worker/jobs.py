"""Does the one job that a worker is given."""

import functools
import os
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import torch

from ako.common.errors import SetupError
from ako.common.protocol import events, jobs
from ako.common.records.ids import Check, SkipReason
from ako.common.records.inputs import Outcome, Skip
from ako.common.records.stages import ApiProblem
from ako.worker import bench, outputs, peers
from ako.worker.channel import Channel
from ako.worker.checks import compilation, gemms, inputs, mutations
from ako.worker.compat import PrivateApi
from ako.worker.compat import torch as torch_compat
from ako.worker.compat import triton as triton_compat
from ako.worker.devices import Device
from ako.worker.devices.cpu import CpuDevice
from ako.worker.devices.cuda import CudaDevice
from ako.worker.faults import ContextLost, Finding, Skipped, Wrong, lacks_memory
from ako.worker.languages.triton import compiler
from ako.worker.loaded_task import LoadedTask
from ako.worker.tuning.search import tune


def _import_all(task: LoadedTask, job: jobs.ImportJob) -> None:
    side = task.solution
    task.channel.running(side.name, "importing the task's files")
    for file in job.files:
        if file.endswith(".py") and os.path.isfile(os.path.join(side.folder, file)):
            with task.running(side, Check.IMPORT, f"{file} cannot be imported:"):
                side.module(file)


def _profile(task: LoadedTask, job: jobs.ProfileJob) -> None:
    """Make one call between the marks that a profiler waits for."""
    side, spec = task.solution, job.inputs[0]
    with task.lock.held(exclusive=True):
        arguments = inputs.make(task, spec)
        warm, marked = arguments.cloned(side), arguments.cloned(side)
        task.channel.running(side.name, f"profiling the {side.name}", spec)
        with task.running(side):
            task.invoke(side, warm)
            torch.cuda.synchronize()
            torch.cuda.profiler.start()
            task.invoke(side, marked)
            torch.cuda.synchronize()
            torch.cuda.profiler.stop()


def _compile(task: LoadedTask, job: jobs.CompileJob) -> None:
    arguments = mutations.apply(inputs.make(task, job.inputs[0]), job.inputs[0], task.kernel.unchanged)
    for side in task.sides.values():
        task.channel.running(side.name, f"compiling the {side.name}", job.inputs[0])
        with task.running(side):
            found = compiler.compiled_by(functools.partial(task.invoke, side, arguments.cloned(side)))
        task.channel.send(events.Compiled(side.name, found, compiler.architecture(task.device)))


def _sanitize(task: LoadedTask, job: jobs.SanitizeJob) -> None:
    """Make plain calls without guard bands, each tensor an allocation of its own."""
    task.channel.send(events.Planned(job.inputs, complete=True))
    for spec in (spec for spec in job.inputs if spec.key not in job.done):
        print(f"\n{job.MARK}{job.inputs.index(spec)}", flush=True)
        try:
            # The builds are cached by now, and the rest of a call can keep the GPU busy for many seconds.
            with task.lock.held(exclusive=False, keep=True):
                arguments = mutations.apply(inputs.make(task, spec), spec, task.kernel.unchanged)
                for side in [task.sides[job.only]] if job.only else task.sides.values():
                    given = arguments.cloned(side)
                    task.channel.running(side.name, f"compute-sanitizer on {spec.name}", spec)
                    with (
                        task.running(side, Check.SANITIZER),
                        gemms.in_float32() if job.float32_gemms else nullcontext(),
                    ):
                        task.invoke(side, given)
                        torch.cuda.synchronize()
            task.channel.send(Outcome(spec))
        except Skipped as skipped:
            task.channel.send(Outcome(spec, skipped.skip))


def _probe(channel: Channel, device: Device) -> None:
    apis = [api for module in (torch_compat, triton_compat) for api in vars(module).values()]
    used = [api for api in apis if isinstance(api, PrivateApi) and api.device in (None, device.name)]
    channel.send(events.Probed([ApiProblem(api.id, problem) for api in used if (problem := api.probe())]))


_TASK_JOBS: dict[type, Callable[[LoadedTask, Any], None]] = {
    jobs.BenchJob: bench.run,
    jobs.ImportJob: _import_all,
    jobs.ProfileJob: _profile,
    jobs.CompileJob: _compile,
    jobs.CompileCheckJob: compilation.check,
    jobs.SanitizeJob: _sanitize,
    jobs.PeersJob: peers.compare,
    jobs.TuneJob: tune,
}


def _work(job: jobs.Job, channel: Channel) -> None:
    on_gpu = not triton_compat.interpreting() and torch.cuda.is_available()
    device: Device = CudaDevice() if on_gpu else CpuDevice()
    channel.send(events.Ready(device.name))
    if not (job.interprets or on_gpu):
        triton_compat.OfflineDriver().activate()
    elif isinstance(job, jobs.CompileJob):
        triton_compat.skip_autotune_benchmarks()
    if isinstance(job, jobs.OutputsJob):
        outputs.compare(job, channel)
    elif isinstance(job, jobs.TaskJob):
        task = LoadedTask(job, channel, device)
        try:
            task.load()
            _TASK_JOBS[type(job)](task, job)
        finally:
            task.send_trace()
    else:
        _probe(channel, device)


def answer(connection: socket.socket) -> None:
    """Do the job that arrives on `connection`, and report there how it ended."""
    channel = Channel(connection)
    try:
        _work(channel.job, channel)
    except Wrong as wrong:
        channel.send(events.Failed(wrong.failure, wrong.side))
    except ContextLost:
        channel.send(events.Restart())
    except Finding as finding:
        channel.send(events.TaskBroken(f"The task is broken: {finding}", "Fix the harness."))
    except Skipped as skipped:
        channel.send(events.JobSkipped(skipped.skip))
    except SetupError as error:
        channel.send(events.TaskBroken(error.message, error.hint))
    except Exception as error:
        if lacks_memory(error):
            channel.send(events.JobSkipped(Skip(SkipReason.OUT_OF_MEMORY, "environment", "memory ran out")))
        else:
            channel.send(events.InternalError(f"{type(error).__name__}: {error}", traceback.format_exc()))
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    channel.send(events.Ended("done"))
