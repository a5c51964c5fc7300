"""A worker's hold on the GPU lock. Waiting for it does not count against the time limit."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ako.common import locks
from ako.common.protocol.events import Status
from ako.worker.channel import Channel
from ako.worker.devices import Device


class GpuLock:
    def __init__(self, channel: Channel, device: Device) -> None:
        self._channel, self._device = channel, device
        self._stack = ExitStack()
        self._exclusive: bool | None = None  # None: not held

    def _acquire(self) -> None:
        if self._exclusive is not None:
            waiting = Status("waiting for the GPU lock", "wait")
            self._stack.enter_context(
                locks.gpu(self._device.uuid(), self._exclusive, lambda: self._channel.send(waiting))
            )

    @contextmanager
    def held(self, exclusive: bool) -> Iterator[None]:
        self._exclusive = exclusive
        with self._stack:
            self._acquire()
            try:
                yield
            finally:
                self._exclusive = None

    @contextmanager
    def released(self) -> Iterator[None]:
        self._stack.close()
        try:
            yield
        finally:
            self._acquire()
