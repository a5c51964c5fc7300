"""Rolls back a round that was interrupted."""

import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ako.common import files
from ako.common.errors import AkoError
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


def go_back(task: Task) -> str | None:
    """Restore the best iteration. If solution/ held an edit that is no iteration, say where that is kept."""
    store = History(task.path)
    run = store.next_run()
    restore.bring_back(task, "best" if history.iterations(store.entries()) else "0")
    if store.next_run() == run:
        return None
    return f"solution/ held an edit that was not judged. It is kept: {task.command(f'restore r{run}')}"


def roll_back_round(folder: Path) -> str | None:
    """Roll back an interrupted round, and say what was undone."""
    store = History(folder)
    free_room(store)
    if not (state := store.loop()) or not (guard := Guard.stored(folder, state)):
        return None
    found = guard.undo()
    store.save_loop(replace(state, guarded=[], originals=None))
    names = ", ".join(found.undone)
    return names and f"A round was interrupted with {names} changed.{found.where_kept()}"


def after_death(task: str) -> None:
    folder = Path(task)
    with suppress(AkoError, OSError):  # the next loop meets the same fault, and can report it
        if in_round(History(folder)):
            process.end_marked(process.AGENT_MARK, str(folder))
            roll_back_round(folder)
            if said := go_back(load(folder)):
                logging.getLogger("ako").warning(said)
