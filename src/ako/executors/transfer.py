"""Bundles a task and its host for a machine that shares no disk. There, each file has its own path under a new root."""

import dataclasses
import os
import stat
from collections.abc import Callable
from pathlib import Path

from ako.common import files
from ako.common.errors import SetupError
from ako.git.repo import Repo
from ako.task import Task

FileBundle = dict[Path, tuple[bytes, int] | Path]  # a file's content and mode, or a link's target
MAX_BYTES = 1 << 30
_NEVER = (".git", "__pycache__", ".ako")
_BUILT = (".py", ".so")  # what git ignores, and an import may still need
_HISTORY = ("format", "index.jsonl", "runs", "snapshots", "tuning")
_RETURNED = ("snapshots", "tuning", "pictures", "output.log")


def _pack(folder: Path, wanted: Callable[[Path], bool]) -> FileBundle:
    bundle, pending, size = FileBundle(), [folder], 0
    for path in pending:
        if path.is_symlink() and (path.is_dir() or path.resolve().is_relative_to(folder)):
            bundle[path] = path.resolve()
        elif path.is_dir() and not (path / "pyvenv.cfg").exists():
            pending += [inner for inner in path.iterdir() if inner.name not in _NEVER and wanted(inner)]
        elif path.is_file():
            if (size := size + path.stat().st_size) > MAX_BYTES:
                raise SetupError(
                    f"{files.shown(folder)} holds over 1 GiB, which is too much to send; it got there at {path}.",
                    "Keep weights and data elsewhere, at a path that every node has, or have git ignore them.",
                )
            bundle[path] = path.read_bytes(), stat.S_IMODE(path.stat().st_mode)
    return bundle


def _stored(task: Path, names: tuple[str, ...]) -> FileBundle:
    return {path: item for name in names for path, item in _pack(task / ".ako" / name, lambda _: True).items()}


def of_host(host: Path) -> FileBundle:
    ignored = Repo(host).ignored()
    return _pack(host, lambda path: path not in ignored or (path.name.endswith(_BUILT) and path.is_file()))


def of_task(task: Task) -> FileBundle:
    apart = [task.path / "context", task.host.path if task.host else None]
    own = {} if task.host and task.host.path == task.path else _pack(task.path, lambda path: path not in apart)
    sides = {
        task.path / side / n: data
        for side in ("input", "solution")
        for n, data in files.read_tree(task.path / side).items()
    }
    links = [path for path, item in own.items() if isinstance(item, Path) and path.name in ("input", "solution")]
    own = {path: item for path, item in own.items() if path not in links}
    return {path: (data, 0o644) for path, data in sides.items()} | own | _stored(task.path, _HISTORY)


def under(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def unpack(root: Path, bundle: FileBundle) -> None:
    folders = {path.parent for path in bundle}
    sent = {*bundle, *folders, *(parent for folder in folders for parent in folder.parents)}
    for path, item in bundle.items():
        (place := under(root, path)).parent.mkdir(parents=True, exist_ok=True)
        place.unlink(missing_ok=True)
        if isinstance(item, Path):
            place.symlink_to(under(root, item) if item in sent else item)
        else:
            place.write_bytes(item[0])
            place.chmod(item[1])


def moved(task: Task, root: Path) -> Task:
    """Return the task as it lies under `root`. A path that leads out of it and its host stays as it is."""
    host, model = task.host, task.validate.model
    if model and model.cwd and any(model.cwd.is_relative_to(folder) for folder in (task.path, (host or task).path)):
        model = dataclasses.replace(model, cwd=under(root, model.cwd))
    return dataclasses.replace(
        task,
        path=under(root, task.path),
        host=host and dataclasses.replace(host, path=under(root, host.path)),
        validate=dataclasses.replace(task.validate, model=model),
    )


def changed_files(task: Task, root: Path, sent: FileBundle) -> files.Tree:
    """Return the files that the work wrote in the task's copy, and that belong in the task."""
    folder = under(root, task.path)
    found = {os.path.relpath(path, folder): item for path, item in _stored(folder, _RETURNED).items()}
    return {n: item[0] for n, item in found.items() if isinstance(item, tuple) and item != sent.get(task.path / n)}
