"""Rolls back a round that was interrupted."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ako.common import files
from ako.common.errors import AkoError
from ako.git.repo import Repo, enclosing
from ako.stages import restore
from ako.stages.loop.guard import Guard
from ako.system import process
from ako.task import Task, history, load
from ako.task.history import History

_RESERVE = 1 << 20  # bytes for the way back, besides a new index


def hold_room(store: History) -> None:
    """Reserve disk space for a rollback, which keeps what it undoes even if the round has filled the disk."""
    files.write(store.folder("rounds") / "reserve", os.urandom(_RESERVE + len(store.index())))


def free_room(store: History) -> None:
    files.write(store.path / "rounds" / "reserve", None)


def in_round(store: History) -> bool:
    return bool((state := store.loop()) and state.originals)


def go_back(task: Task) -> None:
    restore.bring_back(task, "best" if history.iterations(History(task.path).entries()) else "0")


def _is_committed(path: Path) -> bool:
    root = enclosing(path.resolve().parent)
    return bool(root and path.is_file() and Repo(root).content("HEAD", path) == path.read_bytes())


def roll_back_round(folder: Path, at_once: bool = False) -> str | None:
    """Roll back an interrupted round, and say what was undone. Unless `at_once`, committed changes are the user's."""
    store = History(folder)
    free_room(store)
    if not (state := store.loop()) or not (guard := Guard.stored(folder, state)):
        return None
    if not at_once:
        changed = [path for path, data in guard.originals.items() if files.read(path) != data]
        guard.originals.update({path: path.read_bytes() for path in changed if _is_committed(path)})
    aside = store.folder("rounds") / str(history.next_iteration(store.entries())) / "undone"
    names = ", ".join(guard.undo(aside))
    store.save_loop(replace(state, guarded=[], originals=None))
    return names and f"A round was interrupted with {names} changed. That is undone, and kept in {files.shown(aside)}."


def after_death(task: str) -> None:
    folder = Path(task)
    with suppress(AkoError, OSError):  # the next loop meets the same fault, and can report it
        if in_round(History(folder)):
            process.end_marked(process.AGENT_MARK, str(folder))
            roll_back_round(folder, at_once=True)
            go_back(load(folder))
