"""Runs compute-sanitizer's memcheck as part of a full check, and racecheck and synccheck where they apply."""

import re
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

from ako.common.errors import SetupError
from ako.common.protocol.jobs import SanitizeJob, TaskJob
from ako.common.records.common import Progress, Silent
from ako.common.records.ids import Check, Mutation, SkipReason
from ako.common.records.inputs import ANY_KERNEL, Failure, InputSpec, Outcome, Skip
from ako.runner import jobs
from ako.stages.bench import sanitizer_inputs
from ako.system import machine
from ako.task import Task

_TIMEOUT_FACTOR = 5
_MAX_RACES = 100
_OPTIONS = ("--report-api-errors", "no")
_MEMCHECK = ("--tool", "memcheck", "--padding", "4096", "--print-limit", "1")
_SHARED_TOOLS = {
    "racecheck": ("--racecheck-detect-level", "error", "--print-limit", str(_MAX_RACES)),
    "synccheck": ("--print-limit", "1"),
}
# Triton's reductions have several lanes store one sum, each with its own rounding. Any of them will do.
_TRITONS_OWN_RACE = re.compile(
    r"^=+ Error: Race reported between Write access .*\.py:\d+.*\n(=+ +and Write access .*\n)+(?!=+ +and )", re.M
)
# racecheck reports races in cuBLAS's Hopper kernels even on a plain GEMM.
_RACE_IN_CUBLAS = re.compile(r"^=+ Error: Race reported between \w+ access at nvjet_.*\n", re.M)
_FAULT = re.compile(
    r"Invalid |Misaligned |Out-of-range |Illegal |Warp |Stack overflow|Malloc/Free "
    r"|Error: Race reported|Error: Potential \w+ hazard|Barrier error"
)
_MARK = re.compile(rf"\n{SanitizeJob.MARK}(\d+)\n")
_FOUND = "compute-sanitizer found: "
_ITEM = InputSpec({}, 0, mutation=Mutation.SANITIZER)


def _incomplete(cause: str) -> Skip:
    return Skip(SkipReason.TOOL_FAILED, "environment", f"its run did not complete: {cause}")


def interpret(run: jobs.JobResult) -> Failure | Skip | None:
    """Return the fault that a sanitized run shows, or why it shows nothing. None means that it was clean."""
    output = _RACE_IN_CUBLAS.sub("", _TRITONS_OWN_RACE.sub("", _MARK.sub("", run.output)))
    report = [line.removeprefix("=========").strip() for line in output.splitlines() if line.startswith("=========")]
    spec = run.failure.probe if run.failure else None
    for index, line in enumerate(report):
        if _FAULT.match(line):
            message = _FOUND + ", ".join(report[index : index + 2])
            if marks := _MARK.findall(run.output.partition(line)[0]):
                spec = dict(enumerate(run.plan.values())).get(int(marks[-1]), spec)
            return Failure(Check.SANITIZER, message, spec, detail="\n".join(report[index + 2 : index + 5]))
    for line in report:
        if line.startswith("Error: Device not supported"):
            return Skip(SkipReason.TOOL_MISSING, "environment", line)
        if line.startswith("Error:") or "Internal Sanitizer Error" in line:
            return _incomplete(line)
    if _RACE_IN_CUBLAS.search(run.output) and run.output.count("Race reported") >= _MAX_RACES:
        return _incomplete("races in cuBLAS filled its report, and may hide others")
    if run.failure and run.failure.check == Check.TIMEOUT:
        where = f" on {spec.name}" if spec else ""
        return _incomplete(f"it took over {_TIMEOUT_FACTOR} times --timeout{where}, so it is slow there or deadlocks")
    if run.failure:
        return replace(run.failure, check=Check.SANITIZER)
    if run.skip or not run.plan_complete or run.plan.keys() - run.outcomes.keys():
        return _incomplete(run.skip.message if run.skip else "some inputs were left out")
    skips = [outcome.skip for outcome in run.outcomes.values() if outcome.skip]
    if skips and len(skips) == len(run.outcomes):
        return _incomplete(skips[0].message)
    return None


def kernel_filter(result: jobs.JobResult, side: str) -> list[str]:
    """Return the options that limit a tool to a side's own kernels. It takes seconds on each large GEMM of cuBLAS."""
    names = {name for outcome in result.outcomes.values() for name in outcome.shared_memory.get(side, [])}
    return [] if ANY_KERNEL in names else [word for name in sorted(names) for word in ("--kernel-name", f"kns={name}")]


def _against_baseline(
    task: Task, job: SanitizeJob, command: list[str], filters: dict[str, list[str]], timeout: float
) -> Failure | Skip | None:
    """Give each side a run of its own, since these tools may go on after a fault."""

    def run(side: str, options: list[str]) -> Failure | Skip | None:
        own = replace(job, only=side, float32_gemms=bool(options))
        found: Failure | Skip | None
        try:
            result = jobs.run(task.python, own, Silent(), timeout, command + options)
        except SetupError as error:
            found = _incomplete(error.message)
        else:
            found = interpret(result)
            if result.failure and result.failure.check == Check.TIMEOUT:
                return found  # watching every kernel would only take longer
        if found and options and not found.message.startswith(_FOUND):
            return run(side, [])  # a kernel that the filter skips can crash the tool
        return found

    if not isinstance(ours := run("solution", filters["solution"]), Failure):
        return ours
    if isinstance(theirs := run("baseline", filters["baseline"]), Failure):
        return Skip(SkipReason.FAILS, "baseline", f"the baseline fails: {theirs.message}")
    return theirs or ours


def check(task: Task, job: TaskJob, result: jobs.JobResult, progress: Progress, timeout: float) -> None:
    """Run some inputs again under the tools, and add the outcome to `result`."""
    if result.device != "cuda":
        result.add(Outcome(_ITEM, Skip(SkipReason.NEEDS_GPU, "environment", "it needs a GPU")))
        return
    if not (tool := machine.tool("compute-sanitizer")):
        result.add(Outcome(_ITEM, Skip(SkipReason.TOOL_MISSING, "environment", "it is not installed")))
        return
    shared = jobs.follow_up(SanitizeJob, job, inputs=job.inputs or sanitizer_inputs.for_shared_memory(result))
    filters = {side: kernel_filter(result, side) for side in ("baseline", "solution")}
    limit = _TIMEOUT_FACTOR * timeout
    with ThreadPoolExecutor() as pool:
        running = {
            name: pool.submit(
                _against_baseline, task, shared, [tool, "--tool", name, *options, *_OPTIONS], filters, limit
            )
            for name, options in _SHARED_TOOLS.items()
            if shared.inputs
        }
        _memcheck(task, job, tool, result, progress, limit)
        for name, future in running.items():
            if not future.done():
                progress.step(f"Waiting for compute-sanitizer's {name}, which has {limit:g} s for each input")
                wait([future])
    for name, future in running.items():
        if isinstance(found := future.result(), Failure):
            result.failure = result.failure or replace(found, probe=found.probe or shared.inputs[0])
        else:
            result.add(Outcome(replace(_ITEM, argument=name), found))


def _memcheck(task: Task, job: TaskJob, tool: str, result: jobs.JobResult, progress: Progress, timeout: float) -> None:
    job = jobs.follow_up(SanitizeJob, job, inputs=sanitizer_inputs.for_memcheck(result))
    command = [tool, *_MEMCHECK, *_OPTIONS]
    try:
        run = jobs.run(task.python, job, progress, timeout, command, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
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
