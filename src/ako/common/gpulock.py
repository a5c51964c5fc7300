"""Turns on a GPU, across every run of ako on the machine.

Checks share the GPU; a measurement has it alone. The kernel drops the locks when their process dies.
"""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress


def _open(name: str) -> int:
    # Not TMPDIR: runs of different users and environments must meet at the same file.
    path = f"/tmp/ako-{name}.lock"
    with suppress(FileExistsError):
        created = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDONLY)
        os.fchmod(created, 0o444)
        return created
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)


@contextmanager
def turn(uuid: str | None, alone: bool, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Without a GPU there is nothing to wait for."""
    if not uuid:
        yield
        return
    uuid = uuid.removeprefix("GPU-")
    with ExitStack() as stack:
        # Everyone passes through the queue, so that a stream of checks cannot starve a measurement.
        queue, device = _open(f"gpu-{uuid}-queue"), _open(f"gpu-{uuid}")
        stack.callback(os.close, queue)
        stack.callback(os.close, device)
        stack.callback(fcntl.flock, device, fcntl.LOCK_UN)  # a forked child may hold the descriptor too
        for descriptor, mode in ((queue, fcntl.LOCK_EX), (device, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)):
            try:
                fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(descriptor, mode)
        fcntl.flock(queue, fcntl.LOCK_UN)
        yield
