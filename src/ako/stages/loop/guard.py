"""Guards the files that a verdict depends on, which an agent must leave alone."""

import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from ako.common import files
from ako.common.records.common import Evidence
from ako.common.records.loop import State
from ako.task import Task, history, transaction
from ako.task.history import History


def _set_aside(path: Path, task: Path, folder: Path) -> None:
    """Keep a copy of what is about to be undone: the change may have been the user's."""
    name = os.path.relpath(path, task).replace("../", "_/")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        shutil.move(path, folder / name)
    elif path.is_file():
        shutil.copyfile(path, folder / name)


def _data_files(task: Task, evidence: Evidence) -> list[Path]:
    """List the files of the task and the host that a run read, less those that are too large to copy."""
    folders = [task.path, task.host.path if task.host else task.path]
    paths = [Path(os.path.normpath(task.path / name)) for name, digest in evidence.read.items() if "@" not in digest]
    inside = [path for path in paths if any(map(path.is_relative_to, folders)) and not path.is_dir()]
    return [path for path in inside if not path.is_relative_to(task.path / "solution")]


@dataclass(frozen=True)
class Guard:
    task: Path
    originals: dict[Path, bytes | None]
    since: float

    @classmethod
    def of(cls, task: Task, evidence: Evidence) -> "Guard":
        """Snapshot the files that a run's evidence names: the harness, and all that it and the baseline read."""
        names = [*evidence.task, *evidence.imported, *(peer.entry.rpartition(":")[0] for peer in task.peers.values())]
        names += [f"input/{name}" for name in files.read_tree(task.path / "input")]
        paths = [Path(os.path.normpath(task.path / name)) for name in names]
        paths += _data_files(task, evidence)
        paths += [task.host.path / place for place in task.host.files.values()] if task.host else []
        return cls(task.path, {path: files.read(path) for path in paths}, time.time())

    @classmethod
    def stored(cls, task: Path, state: State) -> "Guard | None":
        tree = History(task).tree(state.originals) if state.originals else None
        if tree is None:
            return None
        return cls(task, {task / name: tree.get(str(number)) for number, name in enumerate(state.guarded)}, time.time())

    def store(self) -> tuple[list[str], str]:
        """Save the snapshot, and return what `State` needs to load it."""
        tree = {str(number): data for number, data in enumerate(self.originals.values()) if data is not None}
        return [os.path.relpath(path, self.task) for path in self.originals], History(self.task).snapshot(tree).name

    def undo(self, aside: Path) -> list[str]:
        """Put back what has changed, and name it."""
        solution = self.task / "solution"
        links = [
            path
            for path in (solution, *([] if solution.is_symlink() else solution.rglob("*")))
            if path.is_symlink() and any(kept.resolve().is_relative_to(path.resolve()) for kept in self.originals)
        ]
        for link in links:  # going back to the best would write through it
            link.unlink()
        added = dict.fromkeys(self.task / "input" / name for name in files.read_tree(self.task / "input"))
        changed = {path: data for path, data in (added | self.originals).items() if files.read(path) != data}
        for path in changed:
            _set_aside(path, self.task, aside)
            if path.resolve().is_relative_to(self.task / "solution"):  # it has become a link
                path.unlink()
        if changed:
            transaction.write(self.task, changed)
        return [os.path.relpath(path, self.task) for path in (*changed, *links)]

    def new_dependencies(self, evidence: Evidence, aside: Path) -> list[str]:
        """List the files outside solution/ that a run read, and that are newer than the loop.

        The task's are set aside.
        """
        paths = {name: Path(os.path.normpath(self.task / name)) for name in (*evidence.imported, *evidence.read)}
        new = {
            n: p for n, p in paths.items() if p not in self.originals and p.is_file() and p.stat().st_ctime > self.since
        }
        new = {name: path for name, path in new.items() if not path.is_relative_to(self.task / "solution")}
        for path in (path for path in new.values() if path.is_relative_to(self.task)):
            _set_aside(path, self.task, aside)
            path.unlink()
        return list(new)


def undo_history(store: History, before: bytes) -> bool:
    """Roll back any change to the index other than added runs. Only the loop may log iterations."""
    with store.locked():
        count, now = len(history.parsed(before)), store.index()
        if now.startswith(before) and not history.iterations(history.parsed(now)[count:]):
            return False
        store.rewrite_index(before)
        return True
