"""The pull request's text. It holds only evidence that is still fresh, and says what is missing."""

from statistics import median

from ako import bundle, evidence, files, history, words
from ako.errors import SetupError
from ako.history import History
from ako.records.cases import label
from ako.records.common import Evidence, Progress
from ako.records.profile import Profile
from ako.records.stages import Written
from ako.stages import port, upstream, validate
from ako.task import Task


def fresh_profile(task: Task, now: Evidence) -> Profile | None:
    profiles = History(task.path).latest("profile", Profile, now.solution)
    return next((p for p in profiles if p.evidence and not evidence.staleness(task, p.evidence, now)), None)


def run(task: Task, progress: Progress) -> Written:
    upstream.check(task, progress)
    entries, ported = History(task.path).entries(), port.standing(task) if task.host else None
    solution = task.solution()
    if ported and ported[1] != solution:
        progress.warn("solution/ has changed since the port. The report is about what the host holds.")
        solution = ported[1]
    now, validation = evidence.gather(task, solution), validate.fresh(task)
    bench = (
        (validation and validation.bench)
        or evidence.fresh_bench(task, now, True)
        or evidence.fresh_bench(task, now, False)
    )
    if not bench:
        ran = any(entry.kind == "bench" for entry in entries)
        raise SetupError(
            "The evidence is stale: the solution, the task, the host or the machine has changed since the last run."
            if ran
            else "There is nothing to report yet.",
            f"Check and time the solution: {task.command('bench --full')}",
        )
    profile = fresh_profile(task, now)
    for missing, stage in ((not profile, "profile"), (not validation, "validate")):
        if missing:
            progress.warn(f"The report lacks a fresh result of {stage}: {task.command(stage)}")
    mains = {side: words.main_launch(found) for side, found in profile.sides.items() if found} if profile else {}
    markdown = bundle.render(
        "report.md.j2",
        task=task,
        bench=bench,
        profile=profile,
        mains=mains,
        profile_rows=words.profile_rows(list(mains.values())),
        validation=validation,
        port=ported[0] if ported else None,
        iterations=history.iterations(entries),
        reported=now.solution,
        words=words,
        md=words.markdown,
        label=label,
        median=median,
    )
    files.write(task.path / "REPORT.md", markdown.encode())
    return Written(str(task.path / "REPORT.md"), markdown)
