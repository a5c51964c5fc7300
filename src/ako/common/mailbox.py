"""The folder in which the processes of an observed program leave their reports. ako and the processes both use it.

A process reports when it ends, and whenever it gets SIGNAL. Any other process ignores that signal.
"""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ako.common import files

SIGNAL = signal.SIGURG
_PATIENCE_SECONDS = 20.0
_kill = os.kill  # an observed process replaces it


def _started(pid: int) -> str | None:
    """Return a live process's start time, which tells it from a later one with the same pid."""
    with suppress(OSError):
        state, *rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return None if state == b"Z" else rest[18].decode()
    return None


class Mailbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _place(self, pid: int) -> Path:
        return self.folder / f"{pid}-{_started(pid)}.json"

    def leave(self, report: dict[str, Any]) -> None:
        files.write(self._place(os.getpid()), json.dumps(report).encode())

    def _version(self, pid: int) -> tuple[int, int] | None:
        with suppress(OSError):
            found = self._place(pid).stat()
            return found.st_ino, found.st_mtime_ns
        return None

    def reporters(self) -> list[int]:
        return [int(path.name.partition("-")[0]) for path in self.folder.glob("[0-9]*.json")]

    def ask(self, pids: list[int], wait: bool) -> None:
        """Have those of `pids` that are alive and observed report now."""
        asked = {pid: version for pid in pids if (version := self._version(pid))}
        for pid in asked:
            with suppress(OSError):
                _kill(pid, SIGNAL)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while wait and time.monotonic() < deadline and any(self._version(pid) == old for pid, old in asked.items()):
            time.sleep(0.02)

    def reports(self) -> list[dict[str, Any]]:
        return [json.loads(path.read_bytes()) for path in sorted(self.folder.glob("[0-9]*.json"))]
