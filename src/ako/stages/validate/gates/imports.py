"""The imports gate: every file of the task imports."""

from ako.common import files
from ako.common.protocol.jobs import ImportJob
from ako.common.records.common import Progress
from ako.common.records.model import Gate
from ako.runner import jobs
from ako.task import Task


def check(task: Task, ported: files.Tree, progress: Progress, timeout: float) -> Gate:
    job = jobs.for_task(ImportJob, task, {"baseline": task.baseline(), "solution": ported})
    result = jobs.run(task.python, job, progress, timeout)
    if result.failure:
        return Gate("imports", "failed", result.failure.message, result.failure.detail)
    if result.skip:
        return Gate("imports", "skipped", result.skip.message)
    return Gate("imports", "passed", ", ".join(name for name in ported if name.endswith(".py")) or "the entry")
