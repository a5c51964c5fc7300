"""Which lines and Triton kernels of a side ran."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from ako.worker.languages.triton import launches
from ako.worker.loading.sides import Side


class Coverage:
    def __init__(self, side: Side, lines: bool = True) -> None:
        self._side, self._traces_lines = side, lines
        self.lines: set[tuple[str, int]] = set()
        self.kernels: set[tuple[str, str]] = set()

    @property
    def imported(self) -> list[str]:
        return [file for path in self._side.overlay.digests if (file := self._side.file(path))]

    @contextmanager
    def recording(self, launched: list[str]) -> Iterator[None]:
        """Trace the block, and list in `launched` every Triton kernel that it launches."""
        folder = self._side.folder

        def on_line(frame: FrameType, event: str, _: Any) -> Any:
            if event == "line":
                self.lines.add((frame.f_code.co_filename[len(folder) + 1 :], frame.f_lineno))
            return on_line

        def on_call(frame: FrameType, *_: Any) -> Any:
            return on_line if frame.f_code.co_filename.startswith(folder) else None

        def on_launch(kernel: Any, launch: Callable[..., Any]) -> Any:
            code, tracer = kernel.fn.__code__, sys.gettrace()
            launched.append(code.co_name)
            if file := self._side.file(code.co_filename):
                self.kernels.add((file, code.co_name))
            sys.settrace(None)  # compiling and interpreting make millions of calls
            try:
                return launch()
            finally:
                sys.settrace(tracer)

        with launches.intercepted(on_launch):
            sys.settrace(on_call if self._traces_lines else None)
            try:
                yield
            finally:
                sys.settrace(None)
