"""Whether every file of the task imports."""

from ako.common import files
from ako.common.records.common import Progress
from ako.common.records.model import Gate
from ako.runner import jobs
from ako.task import Task


def check(task: Task, ported: files.Tree, progress: Progress, timeout: float) -> Gate:
    job = jobs.job(task, "imports", {"baseline": task.baseline(), "solution": ported})
    result = jobs.run(task, job, progress, timeout)
    if result.failure:
        return Gate("imports", "failed", result.failure.message, result.failure.detail)
    if result.unchecked:
        return Gate("imports", "skipped", result.unchecked)
    return Gate("imports", "passed", ", ".join(name for name in ported if name.endswith(".py")) or "the entry")
