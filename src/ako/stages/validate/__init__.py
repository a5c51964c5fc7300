"""Putting what is now in the host through the gates, and keeping the result."""

import functools
from dataclasses import replace

from ako import executors
from ako.common import files
from ako.common.errors import SetupError
from ako.common.records.bench import Bench
from ako.common.records.common import Problem, Progress
from ako.common.records.job import TIMEOUT
from ako.common.records.model import Gate
from ako.common.records.stages import GATES, Port, Validation
from ako.git import patches
from ako.git.repo import Repo
from ako.stages import bench as bench_stage
from ako.stages import port, upstream
from ako.stages.validate.gates import run as run_gates
from ako.system import machine
from ako.task import Task, fingerprint
from ako.task.history import History


def wants_full(asked: bool) -> bool:
    """SGLang's get_ci_test_range: a subset in CI, unless the full tests are asked for."""
    return asked or not machine.in_ci() or machine.flag(machine.FULL_TESTS_FLAG)


def subject(task: Task) -> files.Tree:
    return task.host.current() if task.host else task.solution()


def host_state(task: Task) -> str:
    """Tests and models may depend on any file of the host."""
    if not task.host:
        return ""
    repo = Repo(task.host.path)
    dirty_paths = {path: files.read(repo.root / path) or b"" for path in repo.dirty_paths(ignoring=task.path)}
    return f"{repo.resolve()}+{files.tree_digest(dirty_paths)}" if dirty_paths else str(repo.resolve())


def fresh(task: Task) -> Validation | None:
    """The last validation, if nothing that it rests on has changed."""
    last = next(History(task.path).latest("validate", Validation), None)
    if not last or fingerprint.staleness(task, last.evidence, fingerprint.gather(task, subject(task))):
        return None
    return last if last.host_state == host_state(task) else None


def _without(task: Task, ported: files.Tree, solution: files.Tree | None) -> files.Tree:
    """The host's files with the port taken out, and with every other change to them left in."""
    changes, conflicts = patches.apply(ported, solution, task.baseline()) if solution else ({}, [""])
    return (
        task.baseline() if conflicts else {name: data for name, data in (ported | changes).items() if data is not None}
    )


def _problem(task: Task, gates: list[Gate], repo: Repo | None, record: Port | None) -> Problem | None:
    if failed := [gate for gate in gates if gate.status == "failed"]:
        hint = "Fix the solution, and validate again."
        if repo and record and record.commit:
            back = f"switch {'--detach ' if not repo.tip(str(record.came_from)) else ''}{record.came_from}"
            back = back if repo.branch() == record.branch != record.came_from else f"revert {record.commit[:10]}"
            hint = f"The commit is kept. Fix the solution and port again, or go back: {repo.command(back)}"
        if task.host and failed[0].name in GATES[:3] and subject(task) != task.solution():
            hint = f"It is the host's code that failed, and solution/ differs from it. {hint}"
        hint = "If its command or settings are at fault, correct ako.yaml. " * (failed[0].name in GATES[3:]) + hint
        return Problem(f"The {failed[0].name} gate failed: {failed[0].detail.removesuffix('.')}.", hint)
    skipped = [gate.name for gate in gates if gate.status == "skipped" and gate.name not in task.validate.allow_skip]
    if skipped and machine.in_ci():
        hint = "Give it what it needs, or name it under validate.allow_skip in ako.yaml."
        return Problem(f"In CI a skipped gate fails: {', '.join(skipped)}.", hint)
    return None


def _is_kept(task: Task, bench: Bench) -> bool:
    stored = History(task.path).record(bench.run, Bench)
    return stored is not None and stored.evidence == bench.evidence


def run(
    task: Task,
    progress: Progress,
    full: bool = False,
    timeout: float = TIMEOUT,
    reuse: bool = False,
    executor: executors.Executor = executors.HERE,
) -> Validation:
    repositories, ported, full = upstream.check(task, progress), subject(task), wants_full(full)
    repo = repositories.host[0] if repositories.host else None
    record, solution = (port.standing(task) if task.host else None) or (None, None)
    if task.host and ported == task.baseline():
        raise SetupError(
            "The host holds the baseline, so there is nothing to validate.", f"Port first: {task.command('port')}"
        )
    if (
        task.host
        and solution != task.solution()
        and patches.apply(ported, task.baseline(), task.solution()) != ({}, [])
    ):
        progress.warn(
            f"The host does not hold solution/, and it is the host that is gated. Port it: {task.command('port')}"
        )
    last = fresh(task) if reuse else None
    if last and last.full >= full and not any(gate.status == "failed" for gate in last.gates):
        progress.say("Nothing has changed since the last validation.")
        return replace(last, error=_problem(task, last.gates, repo, record))
    state, accepted, without = host_state(task), record.accepted if record else [], _without(task, ported, solution)
    work = functools.partial(run_gates, ported=ported, without=without, accepted=accepted, full=full, timeout=timeout)
    gates, known, bench, result = executor.run(work, task, progress)
    if bench and not _is_kept(task, bench):  # it was kept in a copy of the task
        bench = bench_stage.keep(task, bench, progress)
    gates += [Gate(name, "skipped", "an earlier gate failed") for name in GATES[len(gates) :]]
    error = _problem(task, gates, repo, record)
    validation = Validation(gates, full, known, state, bench, result, "" if error else task.command("report"), error)
    History(task.path).keep("validate", known.solution, validation)
    return validation
