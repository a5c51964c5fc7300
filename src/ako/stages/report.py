"""Writes the pull request's text, and the same as a page. Both hold only fresh evidence, and say what is missing."""

import base64
from dataclasses import replace
from typing import Any

from ako.common import files
from ako.common.errors import SetupError
from ako.common.records.bench import Bench
from ako.common.records.cases import label
from ako.common.records.common import Evidence, Progress
from ako.common.records.stages import Port, Validation, Written
from ako.git import patches
from ako.git.repo import Repo
from ako.reporting import charts, formatting
from ako.stages import profile, upstream, validate
from ako.stages.port import ported
from ako.stages.port.ported import Versions
from ako.system import resources
from ako.task import Task, fingerprint, history, lineage, transaction
from ako.task.history import History

_IMAGES = "REPORT-images"


def _bench(task: Task, now: Evidence, validation: Validation | None, remedy: str) -> Bench:
    if found := validation and validation.bench:
        return found
    if found := fingerprint.fresh_bench(task, now, True) or fingerprint.fresh_bench(task, now, False):
        return found
    raise SetupError(
        "The evidence is stale: the solution, the task, the host, the machine or ako has changed since the last run."
        if any(entry.kind == "bench" for entry in History(task.path).entries())
        else "There is nothing to report yet.",
        f"Check and time it: {task.command(remedy)}",
    )


def _subject(task: Task, versions: Versions, port: Port | None) -> str | None:
    """Say which code of the host was measured, and against which."""
    if not task.host:
        return None
    repo = Repo(task.host.path)
    head = str(repo.resolve())[:10]
    if not versions.parent or not versions.commits:
        against = f"those at {versions.parent[:10]}" if versions.parent else "the task's baseline"
        names = ", ".join(task.host.files.values())
        return f"Measured on {names} at {head}, against {against}. Every change to them between the two counts."
    first, last, parent = (commit[:10] for commit in (versions.commits[0], versions.commits[-1], versions.parent))
    paths = ", ".join(str(path.relative_to(repo.root)) for path in repo.changed_since(parent, last))
    branch = f" on {port.branch}" if port else ""
    text = f"Commit {last}{branch} changes {paths}, and is compared with its parent {parent}."
    if first != last:
        text = f"Commits {first} to {last}{branch} change {paths}, and are compared with their parent {parent}."
    return text if head == last else f"{text} The host's other files were those of {head}."


def _pictures(task: Task, validation: Validation | None) -> dict[str, bytes]:
    """Return the model's images that are still there, by their path in its result."""
    outputs = validation.model.outputs if validation and validation.model else []
    found = {path: files.read(task.path / path) for output in outputs for path in output.images}
    return {path: data for path, data in found.items() if data}


def _page(task: Task, values: dict[str, Any], versions: Versions, pictures: dict[str, bytes]) -> str:
    baseline, solution = versions.before, versions.after
    places = task.host.files if task.host else {}
    changes = {places.get(n, n): (baseline.get(n), data) for n, data in solution.items() if baseline.get(n) != data}
    sources = {path: f"data:image/png;base64,{base64.b64encode(data).decode()}" for path, data in pictures.items()}
    return resources.render(
        "report/page.html.j2", charts=charts, diff=patches.diff(changes), pictures=sources, **values
    )


def run(task: Task, progress: Progress, html: bool = False) -> Written:
    upstream.check(task, progress)
    own, versions = Versions(task.baseline(), task.solution()), ported.versions(task)
    port, port_solution = (ported.standing(task) if task.host else None) or (None, None)
    validation, changed = validate.last(task, versions)
    if not (port or validation or versions.commits):
        versions = own
    elif port and port_solution != own.after:
        progress.warn("solution/ has changed since the port. The report is about what the host holds.")
    is_own = (versions.before, versions.after) == (own.before, own.after)
    now = fingerprint.gather(replace(task, before=versions.before), versions.after)
    bench, profiled = _bench(task, now, validation, "bench --full" if is_own else "validate"), profile.fresh(task, now)
    if not profiled and is_own:
        progress.warn(f"The report lacks a fresh profile: {task.command('profile')}")
    if not validation:
        cause = f", since {changed}" if changed else ""
        progress.warn(f"The report lacks a fresh validation{cause}: {task.command('validate')}")
    mains = {side: formatting.main_launch(found) for side, found in profiled.sides.items() if found} if profiled else {}
    iterations = history.iterations(History(task.path).entries())
    values = {
        "task": task,
        "bench": bench,
        "profile": profiled,
        "mains": mains,
        "profile_rows": formatting.profile_rows(list(mains.values())),
        "validation": validation,
        "model": validation.model if validation else None,
        "port": port,
        "subject": None if versions is own else _subject(task, versions, port),
        "iterations": iterations,
        "speedups": formatting.recorded_speedups(iterations),
        "outcomes": lineage.outcomes(iterations, History(task.path).tree, own.before, port_solution or versions.after),
        "words": formatting,
        "label": label,
    }
    pictures = _pictures(task, validation)
    copies = {path: f"{_IMAGES}/{path.rpartition('/')[2]}" for path in pictures}
    markdown = resources.render("report/report.md.j2", md=formatting.markdown, pictures=copies, **values)
    tree = {"REPORT.md": markdown.encode(errors="replace")} | {copies[path]: data for path, data in pictures.items()}
    if html:
        tree["REPORT.html"] = _page(task, values, versions, pictures).encode(errors="replace")
    transaction.write(task.path, files.under(task.path, tree))
    return Written(str(task.path / "REPORT.md"), markdown, str(task.path / "REPORT.html") if html else None)
