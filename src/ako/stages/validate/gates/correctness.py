"""Whether the checks passed on every case."""

from ako.common import files
from ako.common.records.bench import Bench
from ako.common.records.model import Gate, Status
from ako.reporting import formatting
from ako.task import Task


def check(task: Task, ported: files.Tree, bench: Bench) -> Gate:
    if bench.error:
        status: Status = "failed" if bench.verdict == "wrong" else "skipped"
        hint = bench.error.hint
        if bench.replay and ported != task.solution():  # a replay runs solution/
            hint = f"Replay it: {task.command(f'restore r{bench.run}')} && {bench.replay}"
        return Gate("correctness", status, f"{bench.error.message} {hint}".strip())
    if skipped := [case.skipped for case in bench.cases if case.skipped]:
        return Gate("correctness", "skipped", f"{formatting.count(len(skipped), 'case')} not checked: {skipped[0]}")
    return Gate("correctness", "passed", formatting.checked(bench))
