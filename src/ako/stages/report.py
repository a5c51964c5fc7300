"""The pull request's text, and the same as a page. Both hold only fresh evidence, and say what is missing."""

import base64
from typing import Any

from ako.common import files
from ako.common.errors import SetupError
from ako.common.records.bench import Bench
from ako.common.records.cases import label
from ako.common.records.common import Evidence, Progress
from ako.common.records.stages import Validation, Written
from ako.git import patches
from ako.reporting import charts, formatting
from ako.stages import port, profile, upstream, validate
from ako.system import resources
from ako.task import Task, fingerprint, history, transaction
from ako.task.history import History

_IMAGES = "REPORT-images"


def _bench(task: Task, now: Evidence, validation: Validation | None) -> Bench:
    if found := validation and validation.bench:
        return found
    if found := fingerprint.fresh_bench(task, now, True) or fingerprint.fresh_bench(task, now, False):
        return found
    raise SetupError(
        "The evidence is stale: the solution, the task, the host or the machine has changed since the last run."
        if any(entry.kind == "bench" for entry in History(task.path).entries())
        else "There is nothing to report yet.",
        f"Check and time the solution: {task.command('bench --full')}",
    )


def _pictures(task: Task, validation: Validation | None) -> dict[str, bytes]:
    """The model's images that are still there, by their path in its result."""
    outputs = validation.model.outputs if validation and validation.model else []
    found = {path: files.read(task.path / path) for output in outputs for path in output.images}
    return {path: data for path, data in found.items() if data}


def _page(task: Task, values: dict[str, Any], solution: files.Tree, pictures: dict[str, bytes]) -> str:
    baseline, places = task.baseline(), task.host.files if task.host else {}
    changes = {places.get(n, n): (baseline.get(n), data) for n, data in solution.items() if baseline.get(n) != data}
    sources = {path: f"data:image/png;base64,{base64.b64encode(data).decode()}" for path, data in pictures.items()}
    return resources.render(
        "report/page.html.j2", charts=charts, diff=patches.diff(changes), pictures=sources, **values
    )


def run(task: Task, progress: Progress, html: bool = False) -> Written:
    upstream.check(task, progress)
    ported, solution = port.standing(task) if task.host else None, task.solution()
    if ported and ported[1] != solution:
        progress.warn("solution/ has changed since the port. The report is about what the host holds.")
        solution = ported[1]
    now, validation = fingerprint.gather(task, solution), validate.fresh(task)
    bench, profiled = _bench(task, now, validation), profile.fresh(task, now)
    for missing, stage in ((not profiled, "profile"), (not validation, "validate")):
        if missing:
            progress.warn(f"The report lacks a fresh result of {stage}: {task.command(stage)}")
    mains = {side: formatting.main_launch(found) for side, found in profiled.sides.items() if found} if profiled else {}
    values = {
        "task": task,
        "bench": bench,
        "profile": profiled,
        "mains": mains,
        "profile_rows": formatting.profile_rows(list(mains.values())),
        "validation": validation,
        "model": validation.model if validation else None,
        "port": ported[0] if ported else None,
        "iterations": history.iterations(History(task.path).entries()),
        "reported": now.solution,
        "words": formatting,
        "label": label,
    }
    pictures = _pictures(task, validation)
    copies = {path: f"{_IMAGES}/{path.rpartition('/')[2]}" for path in pictures}
    markdown = resources.render("report/report.md.j2", md=formatting.markdown, pictures=copies, **values)
    tree = {"REPORT.md": markdown.encode(errors="replace")} | {copies[path]: data for path, data in pictures.items()}
    if html:
        tree["REPORT.html"] = _page(task, values, solution, pictures).encode(errors="replace")
    transaction.write(task.path, files.under(task.path, tree))
    return Written(str(task.path / "REPORT.md"), markdown, str(task.path / "REPORT.html") if html else None)
