"""Runs a user's shell commands in the host. Values reach them through the environment, never through their text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ako.common import files
from ako.common.source.edits import Trace
from ako.runner import instrumented
from ako.task import Task
from ako.task.history import History


@dataclass(frozen=True)
class CommandResult:
    status: int | None
    output: str
    seconds: float
    trace: Trace  # of the task's files; lines and kernels need the observer `coverage`
    interpreted: bool  # whether a Triton kernel ran in the interpreter
    peak_bytes: int | None  # needs the observer `memory`
    unsupported: list[str]


def run(
    task: Task,
    command: str,
    timeout: float,
    side: files.Tree,
    values: Mapping[str, str],
    observers: Sequence[str] = (),
    cwd: Path | None = None,
) -> CommandResult:
    """Run `command` as if the task's files in the host held `side`. The host's files are not touched."""
    history, host = History(task.path), task.host
    with history.locked():
        snapshot = history.snapshot(side)
    places = {name: host.path / place for name, place in host.files.items()} if host else {}
    replaced = {str(place): str(snapshot / name) for name, place in (places or {n: snapshot / n for n in side}).items()}
    done = instrumented.run(
        ["/bin/sh", "-c", command],
        cwd or (host.path if host else task.path),
        task.python,
        timeout,
        observers,
        replaced,
        host.roots if host else [snapshot],
        {"AKO_TASK": str(task.path), **values},
        [snapshot, host.path if host else task.path, task.path],
    )
    names = {str(snapshot / name): name for name in side}
    events = [(kind, names[file], what) for kind, file, what in done.events if file in names]
    trace = Trace(
        imported={name for kind, name, _ in events if kind == "import"},
        lines={(name, line) for kind, name, line in events if kind == "line"},
        kernels={(name, kernel) for kind, name, kernel in events if kind == "kernel"},
    )
    interpreted = any(event[0] == "interpreted" for event in done.events)
    output = done.output.replace(f"{snapshot}/", "")
    return CommandResult(
        done.status, output, done.seconds, trace, interpreted, sum(done.of("memory")) or None, done.unsupported
    )
