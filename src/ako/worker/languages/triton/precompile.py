"""Compiles ahead of the checks.

Nearly every size and view that the checks try is another specialisation for Triton to compile. A forked copy of the
worker makes the same calls on CPU tensors, launches nothing, and compiles what they ask for on all cores. Only Triton's
disk cache comes back, so whatever goes wrong in the copy costs time and nothing else.
"""

import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import closing, nullcontext, suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ako.common.records.kernel import TIMEOUT
from ako.worker.channel import Channel
from ako.worker.compat import torch as torch_compat
from ako.worker.compat.triton import COMPILER, OfflineDriver, is_cached
from ako.worker.languages.triton import compile_pool

Calls = Callable[[], Iterable[Callable[[], None]]]
_FEWEST_CORES = 4


class _AsIfOnGpu(TorchFunctionMode):
    """Tensors are made on the CPU and say that they are on the GPU. Random ones are left unset, to save time."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, asked = dict(kwargs or {}), getattr(getattr(func, "__self__", None), "__name__", None)
        if asked in ("device", "is_cuda"):
            return torch.device("cuda", 0) if asked == "device" else True
        if func is torch.Tensor.cuda:
            return args[0]
        if func is torch.Tensor.to:
            args = ["cpu" if isinstance(arg, torch.device | str) else arg for arg in args]
        if "device" in kwargs:
            kwargs["device"] = "cpu"
        if func in (torch.randn, torch.rand):
            func = torch.empty
            kwargs.pop("generator", None)
        return func(*args, **kwargs)


def _leave_the_gpu(properties: Any) -> None:
    """Answer wrappers' CUDA queries from memory, since a forked process cannot use CUDA."""
    torch.set_num_threads(1)
    torch_compat.skip_cuda_init()
    answers = {"get_device_properties": properties, "current_device": 0, "is_available": True, "device": nullcontext()}
    for name, answer in (answers | {"manual_seed": None}).items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    _AsIfOnGpu().__enter__()  # type: ignore[no-untyped-call]


def _compile(calls: Calls, channel: Channel) -> None:
    work = compile_pool.Work()
    with compile_pool.collecting(work):
        for call in calls():
            with suppress(Exception):
                call()
    work = {key: job for key, job in work.items() if not is_cached(key)}
    with closing(compile_pool.Pool(work, channel, TIMEOUT)) as pool:
        list(pool.results())


class Precompiler:
    def __init__(self) -> None:
        self._pid = 0

    def start(self, channel: Channel, calls: Calls) -> None:
        if not COMPILER.available or compile_pool.cores() < _FEWEST_CORES:
            return
        driver, properties = OfflineDriver.like_active(), torch.cuda.get_device_properties(0)

        def work() -> None:
            _leave_the_gpu(properties)
            _compile(calls, channel)

        self._pid = compile_pool.fork(work, channel, driver)

    def wait(self, seconds: float) -> None:
        """Wait for the compilations. If they need longer, they go on beside the checks."""
        deadline = time.monotonic() + seconds
        while self._pid and time.monotonic() < deadline:
            if os.waitpid(self._pid, os.WNOHANG)[0]:
                self._pid = 0
            time.sleep(0.002)

    def stop(self) -> None:
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._pid = 0
