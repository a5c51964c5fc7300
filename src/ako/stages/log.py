"""Lists the iterations."""

from ako.common.records.common import Progress
from ako.common.records.stages import Log
from ako.stages import upstream
from ako.task import Task, history
from ako.task.history import History


def run(task: Task, progress: Progress) -> Log:
    upstream.check(task, progress)
    entries = History(task.path).entries()
    best = history.best(entries)
    return Log(history.iterations(entries), best.iteration if best else None, history.stalls(entries))
