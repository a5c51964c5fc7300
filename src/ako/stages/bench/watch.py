"""Waits for a task's files to be saved."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ako.common import files

_POLL_SECONDS = 0.05


def _state(folder: Path) -> list[object]:
    state: list[object] = []
    with suppress(OSError):  # an editor is in the middle of replacing a file
        state += [files.read_tree(folder / side) for side in ("input", "solution")]
        state += [files.read(path) for path in sorted([*folder.glob("*.py"), *folder.glob("*.yaml")])]
    return state


def saves(folder: Path) -> Iterator[None]:
    """Yield now, and again whenever the files have changed and come to rest."""
    while True:
        seen = previous = _state(folder)
        yield
        while (now := _state(folder)) == seen or now != previous:
            previous = now
            time.sleep(_POLL_SECONDS)
