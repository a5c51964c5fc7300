"""Compiles on all cores, in processes that may abort or hang. The kernels come back through Triton's cache."""

import gc
import hashlib
import os
import signal
import struct
import tempfile
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import connection
from pathlib import Path
from statistics import median
from typing import Any

from ako.common.errors import full_disk, is_full_disk
from ako.common.protocol import events
from ako.worker import faults
from ako.worker.channel import Channel
from ako.worker.compat.triton import OfflineDriver, deferred_compiles, intercept_launches

Work = dict[str, Callable[[], Any]]  # a kernel's key -> what compiles it, and returns it if it is Triton's
_TIMEOUT_FACTOR = 20  # times the usual, and at least as many seconds
_INDEX = struct.Struct("H")


@dataclass(frozen=True)
class Built:
    error: str = ""
    shared: int = 0
    threads: int = 0
    unordered: bool = False  # launched by PDL, and never waits for the kernel before it


@contextmanager
def collecting(work: Work) -> Iterator[None]:
    """Launch no kernel within the block, and put those that this process has not compiled into `work`."""
    with deferred_compiles(work), intercept_launches(lambda _, launch: launch(warmup=True)):
        yield


def _build(compile_kernel: Callable[[], Any], scratch: str) -> tuple[Built, Any]:
    try:
        kernel = compile_kernel()
    except Exception as error:
        return Built(faults.summary(error)), None
    if kernel is None:
        return Built(), None
    facts = kernel.metadata
    unordered = getattr(facts, "launch_pdl", False) and "griddepcontrol.wait" not in kernel.asm["ptx"]
    try:  # one process builds each signature's launcher
        os.mkdir(os.path.join(scratch, hashlib.sha256(repr(kernel.src.signature).encode()).hexdigest()))
    except FileExistsError:
        kernel = None
    return Built("", facts.shared, 32 * facts.num_warps, unordered), kernel


def fork(work: Callable[[], None], channel: Channel, driver: OfflineDriver) -> int:
    """Run `work` in a forked process, which cannot use CUDA and sends no events. Returns its pid."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # CUDA has threads, and the child keeps away from it
        pid = os.fork()
    if not pid:
        try:
            gc.freeze()  # what it inherits may hold memory of the GPU
            channel.mute()
            driver.activate()
            work()
        finally:
            os._exit(0)
    return pid


def _serve(queue: int, line: connection.Connection, jobs: list[Callable[[], Any]], scratch: str) -> None:
    os.nice(5)  # the process that times must not wait for a core
    driver = OfflineDriver.like_active()
    while data := os.read(queue, _INDEX.size):
        line.send((index := _INDEX.unpack(data)[0], None))
        built, kernel = _build(jobs[index], scratch)
        if kernel:
            with suppress(Exception):
                driver.build_launcher(kernel)
        line.send((index, built))


@dataclass
class _Child:
    pid: int
    index: int | None = None
    since: float = 0.0

    def end(self) -> int:
        started = []
        with suppress(OSError):  # ptxas, for one
            started = [
                int(pid)
                for path in Path(f"/proc/{self.pid}/task").glob("*/children")
                for pid in path.read_text().split()
            ]
        for pid in (self.pid, *started):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


class Pool:
    """Starts on `work` at once, in its order."""

    def __init__(self, work: Work, channel: Channel, timeout: float) -> None:
        self._keys, self._jobs, self._channel, self._timeout = list(work), list(work.values()), channel, timeout
        self._children: dict[connection.Connection, _Child] = {}
        self._driver = OfflineDriver.like_active()
        self._seconds: list[float] = []
        self._scratch = tempfile.TemporaryDirectory(prefix="ako-", ignore_cleanup_errors=True)
        self._queue, feed = os.pipe()
        os.write(feed, b"".join(map(_INDEX.pack, range(len(work)))))
        os.close(feed)
        for _ in range(min(len(work), cores())):
            self._fork()

    def _fork(self) -> None:
        ours, theirs = connection.Pipe(duplex=False)
        pid = fork(lambda: _serve(self._queue, theirs, self._jobs, self._scratch.name), self._channel, self._driver)
        theirs.close()
        self._children[ours] = _Child(pid)

    def _limit(self) -> float:
        return min(self._timeout, _TIMEOUT_FACTOR * max(1.0, median(self._seconds))) if self._seconds else self._timeout

    def _lose(self, line: connection.Connection, complaint: str) -> Iterator[tuple[str, Built]]:
        child = self._children.pop(line)
        line.close()
        status = child.end()
        if child.index is not None:
            self._fork()
            how = signal.strsignal(-status) if status < 0 else f"status {status}"
            yield self._keys[child.index], Built(complaint or f"the compiler died ({how})")

    def results(self, deadline: float = float("inf")) -> Generator[tuple[str, Built], None, None]:
        """Yield each kernel as it is compiled, until `deadline`."""
        while self._children and time.monotonic() < deadline:
            self._channel.send(events.Status())
            for line in connection.wait(list(self._children), 0.1):
                assert isinstance(line, connection.Connection)
                child = self._children[line]
                try:
                    index, built = line.recv()
                except (EOFError, OSError):
                    yield from self._lose(line, "")
                    continue
                if built and is_full_disk(built.error):  # the journal would hold it against the configuration
                    raise full_disk("Triton could not write its cache")
                if built:
                    self._seconds.append(time.monotonic() - child.since)
                child.index, child.since = None if built else index, time.monotonic()
                if built:
                    yield self._keys[index], built
            for line, child in list(self._children.items()):
                if child.index is not None and time.monotonic() - child.since > self._limit() and not line.poll():
                    yield from self._lose(line, f"it was still compiling after {self._limit():.0f} s")

    def close(self) -> None:
        for line, child in self._children.items():
            line.close()
            child.end()
        os.close(self._queue)
        self._scratch.cleanup()


def cores() -> int:
    return len(os.sched_getaffinity(0))
