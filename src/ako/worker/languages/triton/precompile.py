"""Compiling ahead of the checks.

Nearly every size and view that the checks try is another specialisation for Triton to compile. A forked copy of the
worker makes the same calls on CPU tensors, launches nothing, and compiles what they ask for on all cores. Only
Triton's disk cache comes back, so whatever goes wrong in the copy costs time and nothing else.
"""

import hashlib
import os
import signal
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from typing import Any

import torch
import triton
from torch.overrides import TorchFunctionMode
from triton.runtime.cache import get_cache_manager

from ako.common.records.job import InputSpec
from ako.worker.checks import mutations
from ako.worker.languages.triton import compiler, launches
from ako.worker.loaded_task import LoadedTask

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


def _leave_the_gpu(task: LoadedTask, target: Any, properties: Any) -> None:
    """A forked process cannot use CUDA, so what wrappers ask of it is answered from memory."""
    compiler.pretend(target)
    torch.set_num_threads(1)
    task.channel.mute()
    answers = {"get_device_properties": properties, "current_device": 0, "is_available": True, "device": nullcontext()}
    for name, answer in (answers | {"manual_seed": None, "_lazy_init": None}).items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    mutations.with_values = lambda arguments, fixed: []  # values change no specialisation
    _AsIfOnGpu().__enter__()  # type: ignore[no-untyped-call]


class _Forking(triton.AsyncCompileMode):  # type: ignore[misc]
    """Compiles each kernel in a process of its own. Threads would take turns at the interpreter lock."""

    def __init__(self, launcher: Any) -> None:
        super().__init__(None)
        self._launcher, self._keys, self._running = launcher, set[str](), 0

    def submit(self, key: str, compile_kernel: Callable[[], Any], *_: Any) -> None:
        folder = get_cache_manager(hashlib.sha256(key.encode()).hexdigest()).cache_dir
        if key in self._keys or any(name.startswith("__grp__") for name in os.listdir(folder)):
            return
        self._keys.add(key)
        self.wait(leaving=len(os.sched_getaffinity(0)) - 2)
        if not os.fork():
            try:
                self._launcher((kernel := compile_kernel()).src, kernel.metadata)
            finally:
                os._exit(0)
        self._running += 1

    def wait(self, leaving: int = 0) -> None:
        while self._running > leaving:
            os.wait()
            self._running -= 1


def _compile(task: LoadedTask, specs: Iterable[InputSpec], launcher: Any) -> None:
    seen = set()
    with _Forking(launcher) as mode, launches.intercepted(lambda _, launch: launch(warmup=True)):
        for spec in specs:
            if (key := spec.name if spec.twist in mutations.VIEWS else repr(spec.case)) in seen:
                continue
            seen.add(key)
            with suppress(Exception):
                arguments = task.inputs(spec)
                arguments = mutations.apply(arguments, spec, []) if spec.twist in mutations.VIEWS else arguments
                for side in (task.solution, task.baseline):
                    with side.active():
                        arguments.map(lambda _, leaf: leaf, side).give(side.entry)
        mode.wait()


class Precompiler:
    def __init__(self, task: LoadedTask, specs: Callable[[], Iterable[InputSpec]]) -> None:
        self._pid = 0
        if not task.on_gpu or not task.uses_triton or len(os.sched_getaffinity(0)) < _FEWEST_CORES:
            return
        driver = triton.runtime.driver.active
        target, launcher = driver.get_current_target(), driver.launcher_cls
        properties = torch.cuda.get_device_properties(0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # CUDA has threads, and the copy keeps away from it
            self._pid = os.fork()
            if not self._pid:
                try:
                    _leave_the_gpu(task, target, properties)
                    _compile(task, specs(), launcher)
                finally:
                    os._exit(0)

    def wait(self, seconds: float) -> None:
        """If it needs longer, it goes on ahead of the checks."""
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
