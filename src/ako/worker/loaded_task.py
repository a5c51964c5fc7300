"""A task in a worker: its sides and its harness, with the device, the languages and the kind of call."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ako.common import files
from ako.common.errors import SetupError
from ako.common.patching import after_import
from ako.common.protocol.events import Traced
from ako.common.protocol.jobs import CompileJob, TaskJob
from ako.common.records.ids import Check
from ako.worker import faults
from ako.worker.arguments import Arguments
from ako.worker.calls import CallKind, ForwardAndBackward
from ako.worker.channel import Channel
from ako.worker.compat.torch import DYNAMO_IMPORTS
from ako.worker.devices import Device
from ako.worker.faults import CompilerError, Wrong
from ako.worker.gpu_lock import GpuLock
from ako.worker.guards import threads
from ako.worker.guards.coverage import Coverage
from ako.worker.guards.tamper import TamperGuard
from ako.worker.harness import Harness
from ako.worker.languages import Language
from ako.worker.languages.cpp.language import Cpp
from ako.worker.languages.cute import Cute
from ako.worker.languages.triton import Triton
from ako.worker.loading import ops, reads
from ako.worker.loading.sides import Side


class LoadedTask:
    def __init__(self, job: TaskJob, channel: Channel, device: Device) -> None:
        self.job, self.kernel, self.channel, self.device = job, job.kernel, channel, device
        self.lock = GpuLock(channel, device)
        self.cpp = Cpp(channel, device, self.lock, job.extension)
        self.languages: list[Language] = [Triton(self.lock), self.cpp, Cute(device)]
        self.call: CallKind = ForwardAndBackward(job.kernel.mutates)
        after_import(DYNAMO_IMPORTS.module, lambda _: DYNAMO_IMPORTS.probe())
        ops.install()
        reads.install()
        reads.track_environment(torch.compiler.is_compiling)
        self.sides = {name: self._side(job, name) for name in job.sides}
        self.baseline = self.sides["baseline"]
        self.solution = self.sides.get("solution", self.baseline)
        self.coverage = Coverage(self.solution, self.baseline)
        self.can_launch = not isinstance(job, CompileJob) and (job.interprets or device.is_gpu)  # Triton's kernels
        self._imports_draw: set[str] = set()  # the sides whose import used torch's generators
        self.uses_random = False  # whether the baseline draws from torch's generators
        self.always_packed: set[str] = set()  # the arguments that divide another into sequences, by every seed
        self._tamper_guard = TamperGuard()
        self._known_modules, self._outside_code = set(sys.modules), dict[str, str]()
        self._last_trace: Traced | None = None
        self.harness: Harness

    def _side(self, job: TaskJob, name: str, label: str = "") -> Side:
        side = Side(job, name, label)
        for language in self.languages:
            language.attach(side)
        return side

    def load(self) -> None:
        threads.watch_long_lived(list(self.sides.values()))
        with self._watching_generators(self.baseline):
            self.harness = Harness(self.kernel, self.baseline, self.channel, self.device)
        self._tamper_guard.allow()
        for side in self.sides.values():
            if side is not self.baseline:
                self.load_entry(side)

    def load_entry(self, side: Side) -> None:
        self.channel.running(side.name, f"importing the {side.name}")
        tracing = self.coverage.tracing(importing=True) if side is self.solution else nullcontext()
        with self.running(side, Check.IMPORT, "it cannot be imported:"), tracing, self._watching_generators(side):
            side.entry = side.function(self.kernel.entry)

    @contextmanager
    def _watching_generators(self, side: Side) -> Iterator[None]:
        before = self.device.random_state()
        yield
        if self.device.random_state() != before:
            self._imports_draw.add(side.name)

    def demand(self, wrong: Wrong) -> None:
        """Fail the solution for something that servers ask of a kernel, unless this task does not."""
        if wrong.failure.check in self.kernel.waive:
            return
        if not self.job.lenient:
            raise wrong
        self.channel.warn(f"In a server the solution may fail: {wrong.failure.message}.")

    def require_global_state(self) -> None:
        """Require that the solution has changed nothing in torch that the baseline has not."""
        if self._imports_draw & {"baseline", "solution"} == {"solution"}:
            self.demand(Wrong(Check.GLOBAL_STATE, "importing it seeds or advances torch's random generator"))
        for name, value in sorted(self.solution.changed_settings() - self.baseline.changed_settings()):
            self.demand(Wrong(Check.GLOBAL_STATE, f"it leaves {name} set to {value} for the rest of the program"))

    def another_solution(self, folder: str) -> Side:
        return self._side(replace(self.job, sides={"solution": folder}), "solution", os.urandom(4).hex())

    def replace_solution(self, folder: str) -> None:
        self.use_solution(self.another_solution(folder))
        self.load_entry(self.solution)

    def use_solution(self, side: Side) -> None:
        self.solution = self.sides["solution"] = side
        self.coverage = Coverage(side, self.baseline)
        threads.watch_long_lived(list(self.sides.values()))

    def invoke(self, side: Side, arguments: Arguments) -> Any:
        try:
            return self.call.invoke(side.entry, arguments)
        finally:
            self.lock.take_back()  # a build gives it up

    @contextmanager
    def running(self, side: Side, check: Check = Check.ERROR, complaint: str = "it raised") -> Iterator[None]:
        """Activate a side. An exception in the block becomes Wrong, or Skipped if this machine caused it."""
        try:
            with side.active():
                yield
        except (Wrong, faults.Interruption):
            raise
        except BaseException as error:
            if skipped := faults.excuse(error, side.name, self.device.is_gpu):
                raise skipped from error
            said = error.message if isinstance(error, SetupError) else faults.summary(error)
            if isinstance(error, CompilerError):
                check, complaint, said = Check.COMPILE, "it does not compile:", str(error)
            wrong = Wrong(check, f"{complaint} {said}", detail=faults.detail(error))
            wrong.side = side.name
            wrong.failure = replace(wrong.failure, interpreted=faults.from_interpreter(error))
            raise wrong from error
        finally:
            if side.trusted:
                self._tamper_guard.allow()
            else:
                self._tamper_guard.check()

    def require_context(self, fault: BaseException) -> None:
        """Raise `fault` if the GPU has faulted, after which only a new process can go on."""
        try:
            self.device.synchronize()
        except RuntimeError:
            raise fault from None

    def send_trace(self) -> None:
        """Report coverage and dependencies if they have grown, so that a later crash loses none of them."""
        search = tuple(folder + os.sep for folder in sys.path if folder)
        for name in sys.modules.keys() - self._known_modules:  # from PYTHONPATH, or an editable install
            self._known_modules.add(name)
            path = str(getattr(sys.modules[name], "__dict__", {}).get("__file__"))
            if path.startswith(search) and reads.is_tracked(path):
                self._outside_code[path] = files.file_digest(Path(path))
        sides, coverage = self.sides.values(), self.coverage
        own = tuple(side.folder + os.sep for side in sides)
        code = {path: digest for side in sides for path, digest in side.overlay.digests.items()}
        trace = Traced(
            coverage.imported,
            sorted(coverage.lines),
            sorted(coverage.import_lines),
            sorted(coverage.kernels),
            {path: digest for path, digest in code.items() if not path.startswith(own)},
            self._outside_code | {path: digest for side in sides for path, digest in side.reads.files.items()},
            sorted({name for side in sides for name in side.reads.variables}),
            sorted(coverage.kernel_code.lines),
        )
        if trace != self._last_trace:
            self.channel.send(trace)
            self._last_trace = trace
