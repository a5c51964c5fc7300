"""Runs every stage in order, up to the first refusal. A fresh bench or profile is reused."""

from collections.abc import Sequence

from ako.common import files
from ako.common.errors import SetupError
from ako.common.records.common import Progress
from ako.common.records.kernel import TIMEOUT
from ako.common.records.stages import Chain
from ako.stages import bench, port, preflight, profile, report, validate
from ako.task import Task, fingerprint


def run(task: Task, progress: Progress, accept: Sequence[str] = (), timeout: float = TIMEOUT) -> Chain:
    progress.show(preflight.of_task(task, progress))
    now, done = fingerprint.gather(task, task.solution()), ["preflight", "bench"]
    if judged := fingerprint.reusable_bench(task, task.solution(), full=True):
        progress.say(f"Run {judged.run} is still fresh.")
    progress.show(judged := judged or bench.run(task, progress, full=True, timeout=timeout))
    if judged.error and (judged.verdict == "wrong" or judged.verdict not in accept):
        return Chain(str(task.path), done, judged.verdict, error=judged.error)
    try:
        if profiled := profile.fresh(task, now):
            progress.say("The last profile is still fresh.")
        progress.show(profiled or profile.run(task, progress, timeout=timeout))
        done.append("profile")
    except SetupError as error:  # a profile explains a result, and decides nothing
        progress.warn(f"{error.message} {error.hint}")
    if task.host:
        progress.show(port.run(task, progress, accept=accept, timeout=timeout))
        done.append("port")
    progress.show(gated := validate.run(task, progress, timeout=timeout))
    done.append("validate")
    verdict = (gated.bench or judged).verdict  # of the host's code, which may hold its own changes too
    if gated.error:
        return Chain(str(task.path), done, verdict, gated.gates, error=gated.error)
    path = report.run(task, progress, html=True).path
    following = f"read {files.shown(task.path / 'REPORT.md')}, or open REPORT.html beside it"
    return Chain(str(task.path), [*done, "report"], verdict, gated.gates, path, following)
