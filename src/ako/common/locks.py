"""Locks between commands. The kernel drops one when its last holder dies, so none is ever left behind."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_THREAD = threading.local()


def held() -> dict[Path, int]:
    """This thread's locks, and their descriptors."""
    own: dict[Path, int] = vars(_THREAD).setdefault("held", {})
    return own


def _take(descriptor: int, on_wait: Callable[[], None]) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        on_wait()
        fcntl.flock(descriptor, fcntl.LOCK_EX)


@contextmanager
def holding(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Lock a file or a folder. A thread may take a lock that it holds."""
    if path in held():
        yield
        return
    folder = path.is_dir()
    descriptor = os.open(path, os.O_RDONLY if folder else os.O_RDWR | os.O_CREAT, 0o666)
    try:
        with suppress(*[OSError] * folder):  # NFS locks only files
            _take(descriptor, on_wait)
        held()[path] = descriptor
        yield
    finally:
        held().pop(path, None)
        os.close(descriptor)
