"""Whether every file of the task imports."""

from ako.common import files
from ako.common.records.common import Progress
from ako.common.records.model import Gate
from ako.runner import jobs
from ako.task import Task


def check(task: Task, ported: files.Tree, progress: Progress, timeout: float) -> Gate:
    job = jobs.job(task, "imports", {"baseline": task.baseline(), "solution": ported})
    answer = jobs.run(task, job, progress, timeout)
    if answer.failure:
        return Gate("imports", "failed", answer.failure.message, answer.failure.detail)
    if answer.unchecked:
        return Gate("imports", "skipped", answer.unchecked)
    return Gate("imports", "passed", ", ".join(name for name in ported if name.endswith(".py")) or "the entry")
