"""Tying a result to what it was measured on, and telling when it has gone stale."""

import os
from dataclasses import replace

from ako.common import files
from ako.common.records.bench import Bench
from ako.common.records.common import Evidence
from ako.system import machine
from ako.task import TASK_FILE, Task
from ako.task.history import History


def gather(task: Task, solution: files.Tree) -> Evidence:
    """The evidence that is known before a run. The worker adds the files that were imported."""
    kernel = task.kernel
    functions = (kernel.entry, kernel.inputs, kernel.reference, kernel.flops)
    names = sorted({TASK_FILE, *(function.rpartition(":")[0] for function in functions if function)})
    return Evidence(
        baseline=files.tree_digest(task.baseline()),
        solution=files.tree_digest(solution),
        task={name: files.file_digest(task.path / name) for name in names if (task.path / name).is_file()},
        machine=machine.identity(task.python),
    )


def with_imports(task: Task, known: Evidence, digests: dict[str, str]) -> Evidence:
    return replace(known, imported={os.path.relpath(path, task.path): digest for path, digest in digests.items()})


def staleness(task: Task, then: Evidence, now: Evidence) -> str | None:
    """What has changed since `then` was gathered, or None if it still holds."""
    if then.solution != now.solution:
        return "the solution changed"
    if then.baseline != now.baseline:
        return "the baseline changed"
    for name in {*then.task, *now.task}:
        if then.task.get(name) != now.task.get(name):
            return f"{name} changed"
    if then.machine != now.machine:
        return "the GPU or a library changed"
    for name, digest in then.imported.items():
        if files.file_digest(task.path / name) != digest:
            return f"{name} changed"
    return None


def fresh_bench(task: Task, now: Evidence, full: bool) -> Bench | None:
    """The newest run of bench that still holds. A failure is never passed over for an older success."""
    for bench in History(task.path).latest("bench", Bench, now.solution):
        if (bench.depth == "full" or not full or bench.verdict == "wrong") and not staleness(task, bench.evidence, now):
            return bench
    return None
