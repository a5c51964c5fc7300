"""A user's shell commands, run in the host. Values reach them through the environment, never through their text."""

import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ako import files, machine, process, warm
from ako.history import History
from ako.task import Task


@dataclass(frozen=True)
class Ran:
    status: int | None
    output: str
    loaded: set[str]  # the task's files that it imported
    interpreted: bool  # whether a Triton kernel ran in the interpreter


def run(task: Task, command: str, timeout: float, side: files.Tree, values: Mapping[str, str]) -> Ran:
    """Run `command` as if the task's files in the host held `side`. The host's files are not touched."""
    history, host = History(task.path), task.host
    with history.locked():
        snapshot = history.snapshot(side)
    home = host.path if host else task.path
    places = {name: host.path / place for name, place in host.files.items()} if host else {}
    roots = host.roots if host else [snapshot]
    with tempfile.NamedTemporaryFile("r", errors="surrogateescape") as log:
        replaced = {
            str(place): str(snapshot / name) for name, place in (places or {n: snapshot / n for n in side}).items()
        }
        search = [warm.LAUNCHER.parent / "hook", *roots, *filter(None, [os.environ.get("PYTHONPATH")])]
        env = {
            **os.environ,
            "PATH": os.pathsep.join([str(Path(task.python).parent), os.environ.get("PATH", os.defpath)]),
            "PYTHONPATH": os.pathsep.join(map(str, search)),
            "PYTHONDONTWRITEBYTECODE": "1",
            "AKO_OVERLAY": json.dumps({"replaced": replaced, "log": log.name}),
            "AKO_TASK": str(task.path),
            **({} if machine.gpu() else {"TRITON_INTERPRET": "1"}),
            **values,
        }
        done = process.run(["/bin/sh", "-c", command], home, env, timeout)
        lines = set(log.read().splitlines())
    loaded = {name for name in side if str(snapshot / name) in lines}
    return Ran(done.status, done.output.replace(f"{snapshot}/", ""), loaded, "interpreted" in lines)
