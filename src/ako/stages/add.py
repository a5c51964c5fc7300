"""Takes one more file of the host into a task."""

from dataclasses import replace
from pathlib import Path

from ako.common import files
from ako.common.errors import SetupError
from ako.common.records.common import Progress, Silent
from ako.common.records.stages import Added
from ako.git.repo import Repo
from ako.stages import upstream
from ako.stages.init.hosted import followed, name_in_task
from ako.stages.port import ported
from ako.task import TASK_FILE, Host, Task, edit, load
from ako.task.history import History
from ako.task.transaction import Change, changing


def _locate(host: Host, given: Path) -> Path:
    """Resolve a path from the current folder, or else from the host's root."""
    given = files.typed(given)
    inside = [path for path in (given.resolve(), (host.path / given).resolve()) if path.is_relative_to(host.path)]
    if not inside or ".git" in inside[0].relative_to(host.path).parts:
        raise SetupError(f"{given} is not a file of the host {files.shown(host.path)}.", "Name a file inside it.")
    return next((path for path in inside if path.exists()), inside[-1] if not inside[0].parent.is_dir() else inside[0])


def run(task: Task, given: Path, progress: Progress) -> Added:
    upstream.check(task, progress)
    with History(task.path).apart_from_loops(), changing(task.path) as change:
        return _add(load(task.path), given, change)  # another command may have added a file meanwhile


def taking(task: Task, places: list[str]) -> tuple[list[str], files.Tree]:
    """Return the names that files of the host get in the task, and its new task file and baseline files."""
    assert task.host
    taken, names = [*task.host.files, *files.read_tree(task.path / "input")], list[str]()
    changes = {TASK_FILE: (task.path / TASK_FILE).read_bytes()}
    for place in places:
        names.append(name := name_in_task(place, [*taken, *names]))
        changes[TASK_FILE] = edit.with_host_file(changes[TASK_FILE], name, place)
        if (data := files.read(task.host.path / place)) is not None:
            changes[f"input/{name}"] = data
    return names, changes


def _followed(task: Task, host: Host) -> list[str]:
    """Return the files that `init` takes in by itself. Scripts that add one after it must keep working."""
    file, _, function = task.kernel.entry.rpartition(":")
    return followed(Repo(host.path), host.files[file], function, None, Silent()) if file in host.files else []


def _added(task: Task, name: str, place: str, new: bool) -> Added:
    return Added(name, place, new, f"edit {files.shown(task.path / 'solution' / name)}")


def _add(task: Task, given: Path, change: Change) -> Added:
    if not task.host:
        raise SetupError("This task has no host to take a file from.", "Put the file into input/ and solution/.")
    path = _locate(task.host, given)
    if path.is_relative_to(task.path) and task.path != task.host.path:
        path = (task.host.path / given).resolve()
    if path.is_dir():
        raise SetupError(f"{given} is a folder.", "Add its files one by one.")
    place = path.relative_to(task.host.path).as_posix()
    if name := next((name for name, taken in task.host.files.items() if taken == place), None):
        if place not in _followed(task, task.host):
            raise SetupError(f"The task has {place} already.", "Edit its copy in solution/.")
        return _added(task, name, place, new=False)
    (name,), changes = taking(task, [place])
    data = changes.get(f"input/{name}")
    alone = replace(task, host=replace(task.host, files={name: place}))
    if (base := ported.base_of(task)) and name in (before := ported.since(alone, Repo(task.host.path), base).before):
        changes[f"input/{name}"] = before[name]
    if not (task.path / "solution" / name).exists():
        changes[f"solution/{name}"] = data or b""
    change.write(files.under(task.path, changes))
    load(task.path)
    return _added(task, name, place, new=data is None)
