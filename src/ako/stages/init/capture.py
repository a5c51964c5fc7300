"""Runs a model or tests once, and makes a harness from their calls of each kernel."""

import functools
import math
import os
import re
import shlex
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ako import executors
from ako.capture import harness, marking, selection
from ako.common import files, secrets
from ako.common.errors import SetupError
from ako.common.records.capture import Call, Usage
from ako.common.records.codec import from_data
from ako.common.records.common import Problem, Progress, replay_messages
from ako.profiling import modeltime
from ako.reporting import formatting
from ako.runner import instrumented
from ako.system import machine, process
from ako.task import Task

_PYTEST = re.compile(r"(^|[\s/])(pytest|py\.test|-m ?unittest)(\s|$)")


@dataclass(frozen=True)
class Captured:
    harness: harness.Harness
    usage: Usage
    written: list[str]
    activations: list[str]  # empty if the run did not tell
    grad: bool
    python: str | None  # the model's interpreter, if it is not ako's
    model: dict[str, str]  # the keys of validate.model; empty for tests
    timed: bool  # whether they are enough to read the model's time
    tests: list[str]
    summary: str
    arguments: set[str]  # that any case passes
    compiled: bool  # whether the model puts most calls through torch.compile


@dataclass(frozen=True)
class Target:
    place: str  # in the host
    function: str


@dataclass(frozen=True)
class Recording:
    """What one run of a command gave. The lists have an item for each target."""

    results: list[Captured | Problem]
    within: list[list[list[int]]]  # for each of its calls, the other targets that were running; none if it had none
    failure: Problem | None = None


def _working_folder(command: str, host: Path) -> Path:
    """Return the folder to run in: the current one, unless only the host's root has the command's files."""
    words = [word.strip("'\"").partition("::")[0] for word in command.split()]
    scripts = words if _PYTEST.search(command) else [word for word in words if word.endswith((".py", ".sh"))]
    return host if any(not os.path.exists(s) and os.path.exists(host / s) for s in scripts) else Path.cwd()


def _pytest_cache(folder: str) -> dict[str, str]:
    """Return the variables that keep pytest's cache out of the host."""
    return {"PYTEST_ADDOPTS": f"{os.environ.get('PYTEST_ADDOPTS', '')} -o cache_dir={shlex.quote(folder)}/pytest"}


def _problem(reports: list[dict[str, Any]], imported: bool, target: Target) -> Problem | None:
    if problem := next((report["problem"] for report in reports if report["problem"]), None):
        return Problem(
            f"A call of `{target.function}` could not be recorded: {problem}.",
            "Capture a function that calls it, or leave out --capture and write the harness by hand.",
        )
    if not any(call["values"] is not None for report in reports for call in report["calls"]):
        return Problem(
            f"The command never called `{target.function}`."
            if imported
            else f"The command never imported {target.place}.",
            "The host may fall back to other code. To see what runs: ako scan -- COMMAND",
        )
    return None


def _gates(
    command: str, cwd: Path, host: Path, task: Path, output: str, dump: Path
) -> tuple[dict[str, str], bool, list[str]]:
    """Return the keys of validate.model, whether they are enough to time it, and validate.tests."""
    command = secrets.from_environment(command)
    if _PYTEST.search(command):
        return {}, False, [command if cwd == host else f"cd {shlex.quote(os.path.relpath(cwd, host))} && {command}"]
    keys = {"command": command} | ({"cwd": os.path.relpath(cwd, task)} if cwd != host else {})
    found = modeltime.guess(output, dump)
    return keys | (found if found is not None else {"regex": r"took ([\d.]+) ms"}), found is not None, []


def _activations(freed: dict[str, bool], cases: list[Call]) -> list[str]:
    """Return the arguments whose memory was short-lived. If all were, the command may be a test and no model."""
    used = {leaf.argument for call in cases for leaf in call.leaves if leaf.dtype}
    names = [name for name, short_lived in freed.items() if short_lived and name in used]
    return names if len(names) < len(used) else []


def _captured(
    function: str, reports: list[dict[str, Any]], folder: Path, model: dict[str, str], timed: bool, tests: list[str]
) -> Captured:
    calls = selection.pooled([from_data(Call, call) for report in reports for call in report["calls"]])
    cases, left_out = selection.chosen(calls)
    written = list(dict.fromkeys(name for call in calls for name in call.form if name in call.written))
    made = harness.write(function, cases, written, folder, selection.with_other_indices(cases))
    if left_out:
        made.warnings.append(f"No case stands for {left_out:,} rare calls. Add them by hand.")
    total, folded = sum(call.count for call in calls), f" of {len(calls):,} kinds" if len(calls) > len(cases) else ""
    summary = f"Recorded {formatting.count(total, 'call')}{folded} as {formatting.count(len(cases), 'case')}."
    gpu, times = machine.gpu(), [report["model_us"] for report in reports]
    device = gpu.name if gpu and all(report["on_gpu"] for report in reports) else "cpu"
    if compiled := any(report["compiled"] for report in reports):
        summary += " They run under torch.compile, so both sides will be timed under it too."
    model_ms = sum(times) / 1e3 if all(times) and not (tests or compiled) else None  # this run was not compiled
    usage = Usage([call.count for call in cases], model_ms, device)
    theirs, activations = reports[0]["python"], [] if tests else _activations(reports[0]["freed"], cases)
    other = theirs if Path(theirs).parent != Path(sys.executable).parent else None
    grad = any(call.grad for call in cases)
    return Captured(
        made,
        usage,
        written,
        activations,
        grad,
        other,
        model,
        timed,
        tests,
        summary,
        {n for call in cases for n in call.form},
        compiled,
    )


def record(task: Task, progress: Progress, targets: list[Target], command: str) -> Recording:
    """Run a command once, and record its calls of the targets.

    Of `task`, only the folder and the host's path and roots are used, so it need not exist yet.
    """
    assert task.host
    host, python = task.host.path, instrumented.users_python()
    cwd, marked = _working_folder(command, host), dict[str, bytes]()
    for number, target in enumerate(targets):
        source = marked.get(target.place) or (host / target.place).read_bytes()
        marked[target.place] = marking.marked(source, target.place, target.function, target=number)
    with tempfile.TemporaryDirectory() as name, machine.gpu_lock(progress.step):
        files.write_tree((folder := Path(name)) / "source", marked)
        values = {"AKO_CAPTURE": name, "AKO_CAPTURE_TARGETS": str(len(targets)), "TORCHDYNAMO_DISABLE": "1"}
        values |= modeltime.places(folder) | _pytest_cache(name)
        progress.step(f"Running {command}")
        replaced = {str(host / place): str(folder / "source" / place) for place in marked}
        done = instrumented.run(
            ["/bin/sh", "-c", command], cwd, python, math.inf, ["calls"], replaced, task.host.roots, values
        )
        gates = _gates(command, cwd, host, task.path, done.output, Path(values["AKO_PERF_DUMP"]))
        imported, found = {file for kind, file, _ in done.events if kind == "import"}, Recording([], [])
        for number, target in enumerate(targets):
            reports = [each[number] for each in done.of("calls") if each[number]]
            problem = _problem(reports, replaced[str(host / target.place)] in imported, target)
            found.results.append(problem or _captured(target.function, reports, folder, *gates))
            found.within.append([others for report in reports for others in report["within"]])
    if not done.status:
        return found
    said = secrets.redact(process.output_tail(done.output), [command])
    message = f"The command {process.describe_exit(done.status)}.\n{said}".strip()
    return replace(found, failure=Problem(message, "Fix it, and capture again."))


def fails_with(task: Task, progress: Progress, command: str, tree: files.Tree) -> bool:
    """Tell whether a command fails with these files in the place of the host's."""
    assert task.host
    host, python = task.host.path, instrumented.users_python()
    with tempfile.TemporaryDirectory() as folder, machine.gpu_lock(progress.step):
        files.write_tree(Path(folder), tree)
        replaced, cwd = {str(host / place): f"{folder}/{place}" for place in tree}, _working_folder(command, host)
        progress.step(f"Running {command}")
        shell = ["/bin/sh", "-c", command]
        done = instrumented.run(shell, cwd, python, math.inf, [], replaced, task.host.roots, _pytest_cache(folder))
    return bool(done.status)


def each(task: Task, targets: list[Target], command: str, progress: Progress) -> Recording:
    """Like `record`, on the machine that measures."""
    if not command.strip():
        raise SetupError("--capture is empty.", 'Give the command that runs the model: --capture "python model.py"')
    found = executors.HERE.run(functools.partial(record, targets=targets, command=command), task, progress)
    if task.ssh:  # its interpreter is not on this machine
        results = [replace(one, python=None) if isinstance(one, Captured) else one for one in found.results]
        return replace(found, results=results)
    return found


def one(task: Task, target: Target, command: str, progress: Progress) -> Captured:
    recording = each(task, [target], command, progress)
    if isinstance(found := recording.failure or recording.results[0], Problem):
        raise SetupError(found.message, found.hint)
    progress.say(found.summary)
    replay_messages(progress, [], found.harness.warnings)
    if secrets.given_in(command):
        progress.warn("The command's secrets are left out of ako.yaml. Set them in the environment.")
    if found.tests:
        progress.say("The command is the tests gate.")
    elif found.timed:
        progress.say(f"The model gate will read {modeltime.source(found.model)}.")
    else:
        progress.say("To gate on the model, say under validate.model in ako.yaml how its time is read.")
    return found
