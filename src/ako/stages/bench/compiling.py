"""Puts to Triton's compiler what only its interpreter has run. Each takes kernels that the other refuses."""

from contextlib import suppress
from dataclasses import replace

from ako.common.errors import SetupError
from ako.common.protocol.jobs import BenchJob, CompileCheckJob, CompileJob
from ako.common.records.common import Progress
from ako.common.records.ids import Check, Mutation, SkipReason
from ako.common.records.inputs import Failure, InputSpec, Skip
from ako.runner import jobs
from ako.task import Task

_MOST_INPUTS = 4


def _failure(task: Task, job: BenchJob, specs: list[InputSpec], progress: Progress, timeout: float) -> Failure | None:
    compiling = jobs.follow_up(CompileCheckJob, job, inputs=specs, interprets=False)
    with suppress(SetupError):
        failure = jobs.run(task.python, compiling, progress, timeout).failure
        if failure and failure.check == Check.COMPILE:
            return failure
    return None


def excuse_interpreter(task: Task, job: BenchJob, result: jobs.JobResult, progress: Progress, timeout: float) -> None:
    """A kernel that the interpreter cannot run, and that compiles, is unchecked and not wrong."""
    assert result.failure
    if not (spec := result.failure.probe) or _failure(task, job, [spec], progress, timeout):
        return
    compiling = jobs.follow_up(CompileJob, job, inputs=[spec], interprets=False)
    with suppress(SetupError):
        compiled = jobs.run(task.python, compiling, progress, timeout)
        if not compiled.failure and compiled.launches.get("solution"):
            message = f"it compiles, but Triton's interpreter cannot run it: {result.failure.message}"
            result.failure, result.skip = None, Skip(SkipReason.NEEDS_GPU, "solution", message)


def require_compiles(task: Task, job: BenchJob, result: jobs.JobResult, progress: Progress, timeout: float) -> None:
    """Compile the solution for an input of each path that it took. If that fails, it is wrong."""
    by_path: dict[str, InputSpec] = {}
    for outcome in result.outcomes.values():
        if outcome.kernels.get("solution") and outcome.spec.mutation in (None, Mutation.OTHER_DEFAULT):
            by_path.setdefault(outcome.path, replace(outcome.spec, case=outcome.shrunk or outcome.spec.case))
    if by_path:
        result.failure = _failure(task, job, list(by_path.values())[:_MOST_INPUTS], progress, timeout)
