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
from contextlib import suppress
from typing import Any

import torch
import triton
from triton.runtime.cache import get_cache_manager

from ako.records.job import Probe
from ako.worker import launches
from ako.worker.checks import twists
from ako.worker.cpu import compiler
from ako.worker.subject import Subject

_FEWEST_CORES = 4


def _leave_the_gpu(subject: Subject, target: Any) -> None:
    compiler.pretend(target)
    torch.set_num_threads(1)
    subject.channel.mute()
    subject.device = torch.device("cpu")
    torch.randn, torch.rand = torch.empty, torch.empty  # type: ignore[assignment]
    torch.Tensor.is_cuda = property(lambda _: True)  # type: ignore[assignment]
    torch.cuda.manual_seed = lambda *_: None  # type: ignore[assignment]
    twists.with_values = lambda arguments, fixed: []  # values change no specialisation


class _Forking(triton.AsyncCompileMode):  # type: ignore[misc]
    """Compiles each kernel in a process of its own. Threads would take turns at the interpreter lock."""

    def __init__(self, launcher: Any) -> None:
        super().__init__(None)
        self._launcher, self._keys, self._running = launcher, set[str](), 0

    def submit(self, key: str, compile_kernel: Callable[[], Any], _: Any) -> None:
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


def _compile(subject: Subject, probes: Iterable[Probe], launcher: Any) -> None:
    seen = set()
    with _Forking(launcher) as mode, launches.intercepted(lambda _, launch: launch(warmup=True)):
        for probe in probes:
            if (key := probe.name if probe.twist in twists.VIEWS else repr(probe.case)) in seen:
                continue
            seen.add(key)
            with suppress(Exception):
                arguments = subject.inputs(probe)
                arguments = twists.apply(arguments, probe, []) if probe.twist in twists.VIEWS else arguments
                for side in (subject.solution, subject.baseline):
                    with side.active():
                        arguments.map(lambda _, leaf: leaf, side).give(side.entry)
        mode.wait()


class Scout:
    def __init__(self, subject: Subject, probes: Callable[[], Iterable[Probe]]) -> None:
        self._pid = 0
        if not subject.on_gpu or not subject.uses_triton or len(os.sched_getaffinity(0)) < _FEWEST_CORES:
            return
        driver = triton.runtime.driver.active
        target, launcher = driver.get_current_target(), driver.launcher_cls
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # CUDA has threads, and the copy keeps away from it
            self._pid = os.fork()
            if not self._pid:
                try:
                    _leave_the_gpu(subject, target)
                    _compile(subject, probes(), launcher)
                finally:
                    os._exit(0)

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._pid and not os.waitpid(self._pid, os.WNOHANG)[0]:
            if time.monotonic() > deadline:
                os.kill(self._pid, signal.SIGKILL)
            time.sleep(0.002)
        self._pid = 0
