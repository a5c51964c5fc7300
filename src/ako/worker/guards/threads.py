"""Detects work that is handed to a thread which nothing waits for."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import FrameType
from typing import Any, ClassVar

from ako.common.patching import replaced
from ako.common.records.ids import Check
from ako.worker.faults import Wrong
from ako.worker.loading.sides import Side

_DELAY_SECONDS = 0.05


class _LongLived:
    """Threads that outlive a call, such as one that is started on import and fed through a queue."""

    side: Side | None = None
    held: ClassVar[set[int]] = set()

    @classmethod
    def on_line(cls, frame: FrameType, *_: Any) -> Any:
        if cls.side and cls.side.file(frame.f_code.co_filename) and threading.get_ident() not in cls.held:
            cls.held.add(threading.get_ident())
            time.sleep(_DELAY_SECONDS)
        return cls.on_line


def watch_long_lived(sides: list[Side]) -> None:
    """Delay every thread once in each checked call from now on. Work that nothing waits for is then missing."""
    folders = tuple(side.folder for side in sides)
    threading.settrace(lambda frame, *_: _LongLived.on_line if frame.f_code.co_filename.startswith(folders) else None)


@contextmanager
def joined(side: Side) -> Iterator[None]:
    """Delay each thread that the side starts. One that has not begun when the block ends was not waited for."""
    waiting: list[object] = []
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def late(function: Callable[..., Any]) -> Callable[..., Any]:
        caller: FrameType = sys._getframe(2)
        if not side.file(caller.f_code.co_filename) or caller.f_code.co_name == "<module>":
            return function
        waiting.append(ticket := object())

        def delayed(*args: Any, **kwargs: Any) -> Any:
            time.sleep(_DELAY_SECONDS)
            waiting.remove(ticket)
            return function(*args, **kwargs)

        return delayed

    def start_late(thread: threading.Thread) -> None:
        thread.run = late(thread.run)  # type: ignore[method-assign]
        start(thread)

    def submit_late(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return submit(pool, late(function), *args, **kwargs)

    _LongLived.held.clear()
    _LongLived.side = side  # and so it stays, for a thread that wakes after the call has returned
    with replaced(threading.Thread, "start", start_late), replaced(ThreadPoolExecutor, "submit", submit_late):
        yield
    if waiting:
        raise Wrong(Check.THREADS, "it returned without waiting for a thread that it started")
