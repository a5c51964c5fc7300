"""A task's .ako folder: every run, and a snapshot of every solution that ran.

format          the version of this layout
index.jsonl     one line for each run
runs/N.json     the whole record of run N
snapshots/H/    a side's files, named by their hash
loop.json       the agent loop, until it ends
pending/        a change that is under way
undone/H/       a file that a rollback took away, by its hash; ako never removes one
objects/H       each file of the snapshots, which are hard links to these
"""

import functools
import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from ako.common import files, locks
from ako.common.errors import Refusal, SetupError
from ako.common.records.bench import Bench
from ako.common.records.codec import from_data, to_data
from ako.common.records.common import Entry
from ako.common.records.loop import INSIDE, State

FORMAT = 1
STALLS_BEFORE_PROFILE = 3
_LOOK_BACK = 200  # records; work that is older is done again
T = TypeVar("T")


class History:
    def __init__(self, task: Path) -> None:
        self.path = task / ".ako"
        stored = (files.read(self.path / "format") or b"").decode(errors="replace").strip()
        if stored not in ("", str(FORMAT)):
            raise SetupError(
                f"{files.shown(self.path)} has format {stored}, and this ako reads format {FORMAT}.", "Upgrade ako."
            )

    def folder(self, name: str) -> Path:
        if not (self.path / "format").exists():
            files.write(self.path / ".gitignore", b"*\n")  # another command may be writing the same two
            files.write(self.path / "format", f"{FORMAT}\n".encode())
        (self.path / name).mkdir(parents=True, exist_ok=True)
        return self.path / name

    def remove_if_unused(self) -> None:
        """Remove the folder of a task whose creation failed."""
        if not any((self.path / name).exists() for name in ("../ako.yaml", "snapshots", "undone", "pending/plan.json")):
            shutil.rmtree(self.path, ignore_errors=True)

    def locked(self) -> AbstractContextManager[None]:
        """Keep other commands on this task out while numbers are handed out and files are written."""
        return locks.reentrant(self.folder(".") / "lock")

    def is_ours(self) -> bool:
        return self.path / "lock" in locks.held()

    def exclusive(self, work: str, on_wait: Callable[[str], None]) -> AbstractContextManager[None]:
        """Lock the task for one kind of long work, such as a search."""
        return locks.reentrant(self.folder(".") / f"{work}.lock", lambda: on_wait(f"Waiting for another {work} to end"))

    def snapshot(self, tree: files.Tree) -> Path:
        """Return a folder that holds exactly `tree`. Its name is the tree's hash."""
        folder = self.folder(f"snapshots/{files.tree_digest(tree)}")
        if (found := files.read_tree(folder)) != tree:
            files.write_tree(folder, dict.fromkeys(found.keys() - tree.keys()))
            for name, data in tree.items():
                if found.get(name) != data:
                    self._link(folder / name, data)
        return folder

    def _link(self, path: Path, data: bytes) -> None:
        """Write a snapshot's file, as a link to the one copy of that content if the file system allows."""
        if files.read(shared := self.folder("objects") / files.digest(data)) != data:
            files.write(shared, data)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            path.unlink(missing_ok=True)
            os.link(shared, path)
        except OSError:
            files.write(path, data)

    def aside(self, name: str, data: bytes) -> Path:
        """Return where a file is kept once it is set aside."""
        return self.path / "undone" / files.digest(data) / name

    def set_aside(self, path: Path) -> Path | None:
        """Keep a copy of a file that is about to be undone, or move a folder away. It may be the user's work."""
        self.folder("undone")
        if path.is_dir():
            (kept := self.aside(path.name, os.urandom(8))).parent.mkdir()
            return Path(shutil.move(path, kept))
        if (data := files.read(path)) is None:
            return None
        files.write(kept := self.aside(path.name, data), data)
        return kept

    def tree(self, digest: str) -> files.Tree | None:
        """Return a snapshot's files, or None if they are gone or damaged."""
        tree = files.read_tree(self.path / "snapshots" / digest)
        return tree if files.tree_digest(tree) == digest else None

    def index(self) -> bytes:
        return files.read(self.path / "index.jsonl") or b""

    def rewrite_index(self, data: bytes) -> None:
        files.write(self.folder(".") / "index.jsonl", data)

    def entries(self) -> list[Entry]:
        return parsed(self.index())

    def next_run(self) -> int:
        return max((entry.run for entry in self.entries()), default=0) + 1

    def record_file(self, run: int, record: Any) -> dict[Path, bytes]:
        return {self.folder("runs") / f"{run}.json": json.dumps(to_data(record, reversible=True), indent=1).encode()}

    def additions(self, run: int, kind: str, solution: str, record: Any, **summary: Any) -> dict[Path, bytes]:
        """Return the files that store a run. Write them inside `locked`, with the number from `next_run`."""
        entry = Entry(run, kind, datetime.now(UTC).isoformat(timespec="seconds"), solution, **summary)
        index = self.index()
        if index and not index.endswith(b"\n"):  # a line was cut short
            index += b"\n"
        index += json.dumps(to_data(entry)).encode() + b"\n"
        return self.record_file(run, record) | {self.path / "index.jsonl": index}

    def keep(self, kind: str, solution: str, record: Any, **summary: Any) -> int:
        with self.locked():
            run = self.next_run()
            for path, data in self.additions(run, kind, solution, record, **summary).items():
                files.write(path, data)
        return run

    def _read(self, name: str, kind: type[T]) -> T | None:
        try:
            return from_data(kind, json.loads((self.path / name).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def record(self, run: int, kind: type[T]) -> T | None:
        return self._read(f"runs/{run}.json", kind)

    def loop(self) -> State | None:
        return self._read("loop.json", State)

    def save_loop(self, state: State | None) -> None:
        files.write(self.folder(".") / "loop.json", json.dumps(to_data(state)).encode() if state else None)

    @contextmanager
    def apart_from_loops(self, loop: bool = False) -> Iterator[None]:
        """Lock the task against a loop, or for one. A loop rolls back every change that is not its own.

        Commands share the lock, and a loop holds it alone. The loop's own agent needs none.
        """

        def refuse() -> None:
            other = "Another loop or command" if loop else "A loop"
            raise Refusal(f"{other} is running on this task.", "Wait for it, or interrupt it.")

        path, agent = self.folder(".") / "loop.lock", not loop and os.environ.get(INSIDE)
        with nullcontext() if agent else locks.locked(path, shared=not loop, on_wait=refuse):
            yield

    def latest(self, name: str, kind: type[T], solution: str | None = None) -> Iterator[T]:
        """Return the newest records of one kind, in that order. A port before the last sync is part of the baseline."""
        entries = since_sync(self.entries()) if name == "port" else self.entries()
        found = (entry for entry in reversed(entries) if entry.kind == name and solution in (None, entry.solution))
        return filter(None, (self.record(entry.run, kind) for entry in itertools.islice(found, _LOOK_BACK)))


@functools.lru_cache(1 << 17)
def _entry(line: bytes) -> Entry | None:
    """Parse a line of the index. Returns None if it is damaged."""
    try:
        entry = Entry(**{key: value for key, value in json.loads(line).items() if key in Entry.__annotations__})
    except (ValueError, TypeError, AttributeError):
        return None
    return entry if isinstance(entry.run, int) else None


def parsed(index: bytes) -> list[Entry]:
    return list(filter(None, map(_entry, index.splitlines())))


def since_sync(entries: list[Entry]) -> list[Entry]:
    """Return the entries that were made on the present baseline."""
    return entries[max((index for index, entry in enumerate(entries) if entry.kind == "sync"), default=0) :]


def iterations(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.iteration is not None]


def next_iteration(entries: list[Entry]) -> int:
    return max((entry.iteration or 0 for entry in entries), default=0) + 1


def standing(entries: list[Entry]) -> list[Entry]:
    """Return the iterations that were correct, and that no later run has shown to be wrong."""
    wrong = {entry.solution: entry.run for entry in entries if entry.verdict == "wrong" and entry.conclusive}
    return [
        entry
        for entry in iterations(since_sync(entries))
        if entry.kind == "bench"
        and entry.verdict not in ("unchecked", "wrong")
        and wrong.get(entry.solution, 0) < entry.run
    ]


def best(entries: list[Entry]) -> Entry | None:
    """Return the best iteration. Each gain beat the one before it, so that is the last that still stands."""
    return next((entry for entry in reversed(standing(entries)) if entry.gain), None)


def kept(entries: list[Entry]) -> Entry | None:
    """Return the best iteration, or where nothing was timed the latest correct one."""
    return best(entries) or next((entry for entry in reversed(standing(entries)) if entry.verdict == "untimed"), None)


def is_stall(iteration: Entry | Bench) -> bool:
    """Tell whether an iteration brought no gain. An untimed one may have brought one."""
    return not iteration.gain and iteration.verdict != "untimed"


def stalls(entries: list[Entry]) -> int:
    """Count the latest iterations in a row that brought no gain."""
    latest_first = reversed(iterations(since_sync(entries)))
    return len(list(itertools.takewhile(is_stall, latest_first)))
