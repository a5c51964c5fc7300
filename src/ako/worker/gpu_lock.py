"""A worker's hold on the GPU lock. Waiting for it does not count against the time limit."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from ako.common import locks
from ako.common.protocol.events import Status
from ako.worker.channel import Channel
from ako.worker.devices import Device


class GpuLock:
    def __init__(self, channel: Channel, device: Device) -> None:
        self._channel, self._device = channel, device
        self._stack = ExitStack()
        self._exclusive: bool | None = None  # None: not held
        self._is_released = self._keeps = False

    def _acquire(self) -> None:
        waited = False

        def on_wait() -> None:
            nonlocal waited
            waited = True
            self._channel.send(Status("waiting for the GPU lock", "wait"))

        if self._exclusive is not None:
            self._stack.enter_context(locks.gpu(self._device.uuid(), self._exclusive, on_wait))
        if waited:
            self._channel.send(Status())  # the time limit runs again

    @contextmanager
    def held(self, exclusive: bool, keep: bool = False) -> Iterator[None]:
        """Hold the lock. With `keep`, not even a build releases it."""
        self._exclusive, self._is_released, self._keeps = exclusive, False, keep
        with self._stack:
            self._acquire()
            try:
                yield
            finally:
                self._exclusive = None

    def release(self) -> None:
        if not self._keeps:
            self._stack.close()
            self._is_released = True

    def take_back(self) -> None:
        if self._is_released:
            self._is_released = False
            self._acquire()

    @contextmanager
    def released(self) -> Iterator[None]:
        was_released = self._is_released
        self.release()
        try:
            yield
        finally:
            if not was_released:
                self.take_back()

    def released_if_shared(self) -> AbstractContextManager[None]:
        return nullcontext() if self._exclusive else self.released()
