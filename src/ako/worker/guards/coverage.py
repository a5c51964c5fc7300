"""Records which lines and kernels of a side ran."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from ako.worker.loading.sides import Side


class Coverage:
    def __init__(self, side: Side) -> None:
        self._side = side
        self.lines: set[tuple[str, int]] = set()
        self.kernels: set[tuple[str, str]] = set()

    @property
    def imported(self) -> list[str]:
        """The side's files that were imported, compiled or read."""
        return [file for path in self._side.overlay.digests if (file := self._side.file(path))]

    def add_kernels(self, launched: Iterable[tuple[str, str]]) -> None:
        self.kernels.update((file, name) for path, name in launched if (file := self._side.file(path)))

    @contextmanager
    def tracing(self) -> Iterator[None]:
        folder = self._side.folder

        def on_line(frame: FrameType, event: str, _: Any) -> Any:
            if event == "line":
                self.lines.add((frame.f_code.co_filename[len(folder) + 1 :], frame.f_lineno))
            return on_line

        sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename.startswith(folder) else None)
        try:
            yield
        finally:
            sys.settrace(None)
