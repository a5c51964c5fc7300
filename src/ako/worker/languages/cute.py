"""CuTe DSL. It traces a kernel as Python, so line coverage sees what it compiles. It runs only on a GPU."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ako.common.records.ids import SkipReason
from ako.common.records.inputs import ANY_KERNEL
from ako.worker import faults
from ako.worker.devices import Device
from ako.worker.languages import Observation, StreamUse
from ako.worker.loading.sides import Side

# A kernel that these caches hold is not traced again, and its edits would count as never run.
_NO_DISK_CACHES = {"QUACK_CACHE_ENABLED": "0", "SGLANG_CUTE_AOT_CACHE_DIR": ""}
_OF_THE_DRIVER = re.compile(r"Cuda\w*Error")


def used_by(side: Side) -> bool:
    values = (value for module in side.modules() for value in vars(module).values())
    return any(
        value is sys.modules.get("cutlass.cute", side) or value is sys.modules.get("cutlass", side) for value in values
    )


def _chain(error: BaseException) -> list[BaseException]:
    """Return an error and those that led to it. The DSL does not always raise one from another."""
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    return chain


def _said(error: BaseException) -> str:
    lines = re.sub(r"\x1b\[[\d;]*m", "", str(getattr(error, "message", None) or error)).strip().splitlines()
    return next((line for line in lines if "error" in line), lines[0] if lines else type(error).__name__).strip()[:400]


class Cute:
    def __init__(self, device: Device) -> None:
        self._device = device

    def attach(self, side: Side) -> None:
        os.environ.update(_NO_DISK_CACHES)
        side.scopes.append(self._explained)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            own = [found for found in _chain(error) if type(found).__module__.startswith("cutlass.")]
            of_the_driver = any(_OF_THE_DRIVER.search(type(found).__name__) for found in own)
            if of_the_driver and not self._device.is_gpu:
                message = "not checkable here, CuTe DSL needs a GPU"
                raise faults.Skipped(SkipReason.NEEDS_GPU, "environment", message) from None
            if own and not of_the_driver and not faults.lacks_memory(error):
                raise faults.CompilerError(_said(_chain(error)[-1]), faults.detail(error)) from None
            raise

    def emulates(self, side: Side) -> bool:
        return False

    @contextmanager
    def observing(self, side: Side, seen: Observation) -> Iterator[None]:
        yield  # the call itself may import the kernel
        if self._device.is_gpu and used_by(side):
            seen.shared_memory.add(ANY_KERNEL)

    def require_dtypes(self, seen: Observation, dtypes: set[torch.dtype]) -> None:
        pass

    def stream_use(self, side: Side) -> StreamUse:
        return "unknown" if used_by(side) else "current"
