"""compute-sanitizer's part in a full check."""

from dataclasses import replace

from ako.common.records.bench import Failure, Outcome
from ako.common.records.cases import is_size
from ako.common.records.common import Progress
from ako.common.records.job import InputSpec, Job
from ako.runner import jobs
from ako.system import machine
from ako.task import Task

_SANITIZED = 24
_SANITIZER_OPTIONS = ("--tool", "memcheck", "--padding", "4096", "--report-api-errors", "no", "--print-limit", "1")


def check(task: Task, job: Job, result: jobs.JobResult, progress: Progress, timeout: float) -> None:
    """Run the inputs with the most ragged sizes again, under compute-sanitizer."""
    name, tool = InputSpec({}, 0, twist="compute-sanitizer"), machine.tool("compute-sanitizer")
    if result.device != "cuda" or not tool:
        result.add(Outcome(name, "skipped", "it is not installed" if result.device == "cuda" else "it needs a GPU"))
        return

    def raggedness(probe: InputSpec) -> tuple[bool, int, int]:
        sizes = [size for size in probe.case.values() if is_size(size)]
        return probe.origin != "case", -sum(size > 1 and size % 2 for size in sizes), sum(sizes)

    plain = [
        o.probe
        for o in result.outcomes.values()
        if o.status == "passed" and (not o.probe.twist or "view" in o.probe.twist)
    ]
    sides = {side: folder for side, folder in job.sides.items() if side != "best"}
    job = replace(job, kind="sanitize", sides=sides, probes=sorted(plain, key=raggedness)[:_SANITIZED])
    found = jobs.run(
        task, job, progress, 5 * timeout, [tool, *_SANITIZER_OPTIONS], {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    )
    report = [
        line.removeprefix("=========").strip() for line in found.output.splitlines() if line.startswith("=========")
    ]
    if unsupported := [line for line in report if line.startswith("Error:")]:
        result.add(Outcome(name, "skipped", unsupported[0]))
    elif found.failure:
        fault = next((index for index, line in enumerate(report) if line.startswith(("Invalid", "Misaligned"))), None)
        said = (
            found.failure.message
            if fault is None
            else "compute-sanitizer found: " + ", ".join(report[fault : fault + 2])
        )
        detail = "\n".join(report[fault + 2 : fault + 5]) if fault is not None else found.failure.detail
        result.failure = Failure("sanitizer", said, found.failure.probe, detail=detail)
    else:
        for outcome in (outcome for outcome in found.outcomes.values() if outcome.status == "finding"):
            result.add(Outcome(replace(outcome.probe, origin="generated", twist=name.twist), "finding", outcome.reason))
        clean = sum(outcome.status == "passed" for outcome in found.outcomes.values())
        result.notes.append(f"compute-sanitizer found no fault on {clean} inputs.")
