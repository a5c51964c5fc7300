"""Triton: compiled on a GPU, and interpreted without one."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy
import torch

from ako.common.patching import replaced
from ako.common.records.ids import SkipReason
from ako.common.records.inputs import ANY_KERNEL
from ako.worker.compat import triton as compat
from ako.worker.compat.triton import meter
from ako.worker.faults import Skipped
from ako.worker.gpu_lock import GpuLock
from ako.worker.languages import Observation, StreamUse
from ako.worker.loading.sides import Side


def used_by(side: Side) -> bool:
    values = (value for module in side.modules() for value in vars(module).values())
    return any(value is sys.modules.get("triton.language", side) for value in values)


def _constants(function: Any, arguments: dict[str, Any]) -> set[tuple[str, str, Any]]:
    names = (name for name, kind in function.__annotations__.items() if "constexpr" in str(kind))
    values = {name: arguments.get(name) for name in names}
    return {(function.__name__, name, value) for name, value in values.items() if isinstance(value, int | float | str)}


def _traced(tracer: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    outer = sys.gettrace()
    sys.settrace(tracer)
    try:
        return function(*arguments)
    finally:
        sys.settrace(outer)


class Triton:
    def __init__(self, lock: GpuLock) -> None:
        self._lock = lock
        self._api = compat.INTERPRETER_RESULTS if compat.interpreting() else compat.LAUNCHES

    def attach(self, side: Side) -> None:
        if compat.interpreting():  # the patches must be in place before the side imports libdevice
            compat.TYPE_CACHE.probe()
            compat.INTERPRETER_RESULTS.probe()

    def emulates(self, side: Side) -> bool:
        return compat.interpreting() and used_by(side)

    @contextmanager
    def observing(self, side: Side, seen: Observation) -> Iterator[None]:
        def on_launch(kernel: Any, launch: "functools.partial[Any]") -> Any:
            seen.kernels.append((kernel.fn.__code__.co_filename, kernel.fn.__code__.co_name))
            seen.emulated = compat.interpreting()
            arguments = dict(zip(kernel.arg_names, launch.args[1:], strict=False)) | launch.keywords
            seen.constants |= _constants(kernel.fn, arguments)
            if seen.on_launch:
                seen.on_launch(arguments)
            tracer = sys.gettrace()  # compiling and interpreting make millions of calls
            if callable(grid := launch.keywords.get("grid")):
                launch = functools.partial(launch, grid=functools.partial(_traced, tracer, grid))
            sys.settrace(seen.kernel_code.tracer() if seen.kernel_code and seen.emulated else None)
            try:
                compiled = launch()
            finally:
                sys.settrace(tracer)
            if compiled and seen.kernel_code:
                seen.kernel_code.add_compiled(compiled)
            if compiled and compiled.metadata.shared:
                seen.shared_memory.add(ANY_KERNEL if kernel.is_gluon() else compiled.metadata.name)
            return compiled

        counter = meter.Meter(seen.cost_limit, seen.on_access)
        with ExitStack() as stack:
            if self._api.available:
                stack.enter_context(compat.intercept_launches(on_launch))
                stack.enter_context(replaced(meter, "current", counter))
                stack.enter_context(numpy.errstate(all="ignore"))
                if not compat.interpreting() and compat.COMPILATIONS.available:
                    stack.enter_context(compat.wrap_compilations(self._lock.released_if_shared))
            elif used_by(side):
                self._api.require()
            try:
                yield
            finally:
                if not self._api.available and used_by(side):  # the call itself may have imported the kernel
                    self._api.require()
        seen.cost += counter.cost

    def require_dtypes(self, seen: Observation, dtypes: set[torch.dtype]) -> None:
        if seen.emulated:
            from ako.worker.compat.triton import low_precision

            for dtype in dtypes:
                if not low_precision.supports(dtype):
                    message = f"not checkable here, this Triton's interpreter gets {dtype} wrong"
                    raise Skipped(SkipReason.NEEDS_GPU, "environment", message)

    def stream_use(self, side: Side) -> StreamUse:
        return "current"
