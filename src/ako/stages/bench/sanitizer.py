"""Runs compute-sanitizer's memcheck as part of a full check."""

import re
from dataclasses import replace

from ako.common.errors import SetupError
from ako.common.protocol.jobs import SanitizeJob, TaskJob
from ako.common.records.cases import is_size
from ako.common.records.common import Progress
from ako.common.records.ids import VIEWS, Check, Mutation, SkipReason
from ako.common.records.inputs import Failure, InputSpec, Outcome, Skip
from ako.runner import jobs
from ako.system import machine
from ako.task import Task

_MAX_INPUTS = 24
_OPTIONS = ("--tool", "memcheck", "--padding", "4096", "--report-api-errors", "no", "--print-limit", "1")
_FAULT = re.compile(r"Invalid |Misaligned |Out-of-range |Illegal |Warp |Stack overflow|Malloc/Free ")
_ITEM = InputSpec({}, 0, mutation=Mutation.SANITIZER)


def _raggedness(spec: InputSpec) -> tuple[bool, int, int]:
    sizes = [size for size in spec.case.values() if is_size(size)]
    return spec.origin != "case", -sum(size > 1 and size % 2 for size in sizes), sum(sizes)


def _incomplete(cause: str) -> Skip:
    return Skip(SkipReason.TOOL_FAILED, "environment", f"its run did not complete: {cause}")


def interpret(run: jobs.JobResult) -> Failure | Skip | None:
    """Return the fault that a sanitized run shows, or why it shows nothing. None means that it was clean."""
    report = [
        line.removeprefix("=========").strip() for line in run.output.splitlines() if line.startswith("=========")
    ]
    spec = run.failure.probe if run.failure else None
    for index, line in enumerate(report):
        if _FAULT.match(line):
            message = "compute-sanitizer found: " + ", ".join(report[index : index + 2])
            return Failure(Check.SANITIZER, message, spec, detail="\n".join(report[index + 2 : index + 5]))
    for line in report:
        if line.startswith("Error: Device not supported"):
            return Skip(SkipReason.TOOL_MISSING, "environment", line)
        if line.startswith("Error:") or "Internal Sanitizer Error" in line:
            return _incomplete(line)
    if run.failure and run.failure.check == Check.TIMEOUT:
        return _incomplete(run.failure.message)
    if run.failure:
        return replace(run.failure, check=Check.SANITIZER)
    if run.skip or not run.plan_complete or run.plan.keys() - run.outcomes.keys():
        return _incomplete(run.skip.message if run.skip else "some inputs were left out")
    skips = [outcome.skip for outcome in run.outcomes.values() if outcome.skip]
    if skips and len(skips) == len(run.outcomes):
        return _incomplete(skips[0].message)
    return None


def check(task: Task, job: TaskJob, result: jobs.JobResult, progress: Progress, timeout: float) -> None:
    """Run the inputs with the most ragged sizes again, and add the outcome to `result`."""
    if result.device != "cuda":
        result.add(Outcome(_ITEM, Skip(SkipReason.NEEDS_GPU, "environment", "it needs a GPU")))
        return
    if not (tool := machine.tool("compute-sanitizer")):
        result.add(Outcome(_ITEM, Skip(SkipReason.TOOL_MISSING, "environment", "it is not installed")))
        return
    plain = [o.spec for o in result.outcomes.values() if not o.skip and o.spec.mutation in (None, *VIEWS)]
    job = jobs.follow_up(SanitizeJob, job, inputs=sorted(plain, key=_raggedness)[:_MAX_INPUTS])
    try:
        run = jobs.run(
            task.python, job, progress, 5 * timeout, [tool, *_OPTIONS], {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        )
    except SetupError as error:  # the same task has just run without the sanitizer
        result.add(Outcome(_ITEM, _incomplete(error.message)))
        return
    found = interpret(run)
    if isinstance(found, Failure):
        result.failure = found
        return
    result.add(Outcome(_ITEM, found))
    if not found:
        for outcome in (outcome for outcome in run.outcomes.values() if outcome.skip):
            result.add(replace(outcome, spec=replace(outcome.spec, origin="generated", mutation=Mutation.SANITIZER)))
        clean = sum(not outcome.skip for outcome in run.outcomes.values())
        result.notes.append(f"compute-sanitizer found no fault on {clean} inputs.")
