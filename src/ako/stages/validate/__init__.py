"""Runs the gates on what is now in the host, and stores the result."""

import functools
from dataclasses import replace

from ako import executors
from ako.common import files, secrets
from ako.common.errors import SetupError
from ako.common.records.bench import Bench
from ako.common.records.codec import map_text
from ako.common.records.common import Problem, Progress
from ako.common.records.ids import SkipReason
from ako.common.records.kernel import TIMEOUT
from ako.common.records.model import Gate, ModelResult
from ako.common.records.stages import GATES, Port, Validation
from ako.git import patches
from ako.git.repo import Repo
from ako.stages import bench as bench_stage
from ako.stages import upstream
from ako.stages.port import ported
from ako.stages.validate.gates import run as run_gates
from ako.system import machine
from ako.task import Task, fingerprint
from ako.task.history import History


def wants_full(asked: bool) -> bool:
    """Tell whether to check everything. As in SGLang's get_ci_test_range, CI gets a subset unless it asks for more."""
    return asked or not machine.in_ci() or machine.flag(machine.FULL_TESTS_FLAG)


def host_state(task: Task) -> str:
    """Identify the state of the whole host, since tests and models may depend on any of its files."""
    if not task.host:
        return ""
    repo = Repo(task.host.path)
    dirty_paths = {path: files.read(repo.root / path) or b"" for path in repo.dirty_paths(ignoring=task.path)}
    return f"{repo.resolve()}+{files.tree_digest(dirty_paths)}" if dirty_paths else str(repo.resolve())


def last(task: Task, versions: ported.Versions) -> tuple[Validation | None, str | None]:
    """Return the last validation if it still holds, or else what has changed since."""
    found = next(History(task.path).latest("validate", Validation), None)
    if not found:
        return None, None
    now = fingerprint.gather(replace(task, before=versions.before), versions.after)
    changed = fingerprint.staleness(task, found.evidence, now)
    if not changed and found.host_state != host_state(task):
        changed = "the host changed"
    return None if changed else found, changed


def _skipped(task: Task, gates: list[Gate], bench: Bench | None, model: ModelResult | None) -> list[str]:
    """Name the gates that were skipped, and the checks that were skipped within a gate that passed."""
    allowed = set(task.validate.allow_skip)
    if task.validate.model and not task.validate.model.cold_start:
        allowed.add("cold start")
    passed = {gate.name for gate in gates if gate.status == "passed"} - allowed
    names = [gate.name for gate in gates if gate.status == "skipped"]
    on_gpu = bench.skipped if bench and bench.device == "cuda" else []
    if "correctness" in passed and any(remark.id == SkipReason.TOOL_MISSING for remark in on_gpu):
        names.append("sanitizer")
    if model and "model" in passed:
        names += [check.name for check in model.checks if check.status == "skipped"]
    return [name for name in names if name not in allowed]


def _problem(
    task: Task, gates: list[Gate], skipped: list[str], repo: Repo | None, record: Port | None
) -> Problem | None:
    if failed := [gate for gate in gates if gate.status == "failed"]:
        hint = "Fix the solution, and validate again."
        if repo and record and record.commit and repo.is_ancestor(record.commit):
            back = f"switch {'--detach ' if not repo.tip(str(record.came_from)) else ''}{record.came_from}"
            back = back if repo.branch() == record.branch != record.came_from else f"revert {record.commit[:10]}"
            hint = f"The commit is kept. Fix the solution and port again, or go back: {repo.command(back)}"
        if task.host and failed[0].name in GATES[:3] and task.host.current() != task.solution():
            hint = f"It is the host's code that failed, and solution/ differs from it. {hint}"
        if failed[0].name in GATES[3:]:
            hint = f"If its command or settings are at fault, correct ako.yaml. {hint}"
        return Problem(f"The {failed[0].name} gate failed: {failed[0].detail.removesuffix('.')}.", hint)
    if skipped and machine.in_ci():
        hint = "Give it what it needs, or name it under validate.allow_skip in ako.yaml."
        return Problem(f"In CI a skipped gate or check fails: {', '.join(skipped)}.", hint)
    return None


def _is_kept(task: Task, bench: Bench) -> bool:
    stored = History(task.path).record(bench.run, Bench)
    return stored is not None and stored.evidence == bench.evidence


def run(
    task: Task,
    progress: Progress,
    full: bool = False,
    timeout: float = TIMEOUT,
    executor: executors.Executor = executors.HERE,
) -> Validation:
    repositories, full = upstream.check(task, progress), wants_full(full)
    repo, versions = repositories.host[0] if repositories.host else None, ported.versions(task)
    record, solution = (ported.standing(task) if task.host else None) or (None, None)
    if task.host and versions.after in (task.baseline(), versions.before):
        hint, branch = f"Port first: {task.command('port')}", f"ako/{task.name}"
        if repo and repo.tip(branch) and repo.branch() != branch and any(History(task.path).latest("port", Port)):
            hint = f"The port is on another branch: {repo.command(f'switch {branch}')}"
        raise SetupError("The host holds the baseline, so there is nothing to validate.", hint)
    if (
        task.host
        and solution != task.solution()
        and patches.apply(versions.after, task.baseline(), task.solution()) != ({}, [])
    ):
        progress.warn(
            f"The host does not hold solution/, and it is the host that is gated. Port it: {task.command('port')}"
        )
    if repo:
        ported.require_all_files(task, repo)
    state, accepted = host_state(task), record.accepted if record else []
    if record and not ported.base_of(task):  # the port has answered for its own changes, so any others are foreign
        accepted = [*accepted, "unchecked"]
    measured = replace(task, before=versions.before)
    work = functools.partial(
        run_gates,
        ported=versions.after,
        without=ported.reverted(task, versions),
        accepted=accepted,
        full=full,
        timeout=timeout,
    )
    gates, known, bench, result = executor.run(work, measured, progress)
    if bench and not _is_kept(task, bench):  # it was kept in a copy of the task
        bench = bench_stage.keep(measured, bench, progress)
    gates += [Gate(name, "skipped", "an earlier gate failed") for name in GATES[len(gates) :]]
    gates, result = map_text((gates, result), secrets.redact)
    error = _problem(task, gates, _skipped(task, gates, bench, result), repo, record)
    validation = Validation(gates, full, known, state, bench, result, "" if error else task.command("report"), error)
    History(task.path).keep("validate", known.solution, validation)
    return validation
