"""C++ and CUDA as a Language: each side gets builds of its own."""

import functools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ako.common.patching import replaced
from ako.common.protocol.events import Status
from ako.common.records.ids import SkipReason
from ako.common.records.inputs import ANY_KERNEL
from ako.common.records.kernel import Extension
from ako.worker import faults
from ako.worker.channel import Channel
from ako.worker.devices import Device
from ako.worker.gpu_lock import GpuLock
from ako.worker.languages import Observation, StreamUse
from ako.worker.languages.cpp import builds, cache, hooks
from ako.worker.languages.cpp.extension import router
from ako.worker.loading.sides import Side


@contextmanager
def _followed(own: builds.Builds) -> Iterator[None]:
    """Do not blame a side if its builder fails because ako has taken a build over."""
    own.awaited = None
    try:
        yield
    except Exception as error:
        if not own.awaited:
            raise
        message = (
            f"ako cannot follow the builder that runs ninja in {own.awaited}, which moves or inspects its library "
            f"before it loads it: {faults.summary(error)}"
        )
        raise faults.Skipped(SkipReason.TOOL_FAILED, "environment", message) from error


class Cpp:
    def __init__(self, channel: Channel, device: Device, lock: GpuLock, extension: Extension | None) -> None:
        self._channel, self._device, self._lock, self._extension = channel, device, lock, extension
        self._builds: dict[str, builds.Builds] = {}  # by the side's name
        self.has_built = False

    def attach(self, side: Side) -> None:
        hooks.install()
        overlay = side.overlay
        own = builds.Builds(
            side.source_dirs, overlay.replaced, overlay.loaded, side.operators.spaces, self._extension, self._building
        )
        own.variables = side.reads.variables
        self._builds[side.name] = own
        side.scopes += [lambda: replaced(builds, "current", own), functools.partial(_followed, own)]
        if self._extension:
            router.attach(own)
            side.operators.stand_in = functools.partial(router.stand_in, own)

    @contextmanager
    def _building(self, name: str, cuda: bool) -> Iterator[None]:
        """Run a build with a longer time limit, and without the GPU lock, which is taken back when the call ends.

        The builder may hold a lock of its own until then, for which another run waits with its share of the GPU.
        """
        if cuda and not self._device.is_gpu:
            raise faults.Skipped(SkipReason.NEEDS_GPU, "environment", "not checkable here, CUDA C++ needs a GPU")
        if not shutil.which("ninja"):
            message = "not checkable here, a C++ build needs ninja: pip install ninja"
            raise faults.Skipped(SkipReason.TOOL_FAILED, "environment", message)
        if problem := cache.problem():
            message = f"not checkable here, {problem}: set AKO_BUILD_DIR to another"
            raise faults.Skipped(SkipReason.TOOL_FAILED, "environment", message)
        self.has_built = True
        self._lock.release()
        self._channel.send(Status(f"building {name}", "build"))
        try:
            yield
        finally:
            self._channel.send(Status())

    def emulates(self, side: Side) -> bool:
        return False

    @contextmanager
    def observing(self, side: Side, seen: Observation) -> Iterator[None]:
        yield  # the call itself may make the build
        if side.name in self._builds and self._builds[side.name].has_cuda:
            seen.shared_memory.add(ANY_KERNEL)

    def require_dtypes(self, seen: Observation, dtypes: set[torch.dtype]) -> None:
        pass

    def stream_use(self, side: Side) -> StreamUse:
        own = self._builds[side.name]
        return "default" if own.default_stream else "unknown" if own.has_cuda else "current"
