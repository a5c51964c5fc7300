"""The task, loaded: its sides, its harness, and the inputs that the harness makes."""

import functools
import gc
import os
import random
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch

from ako.common import gpulock
from ako.common.errors import SetupError
from ako.common.records.cases import DTYPES, Case
from ako.common.records.job import InputSpec, Job
from ako.worker import faults
from ako.worker.arguments import Arguments, belongs
from ako.worker.channel import Channel
from ako.worker.faults import Declined, Finding, NoRoom, Uncheckable, Wrong
from ako.worker.guards import memory, threads
from ako.worker.guards.coverage import Coverage
from ako.worker.guards.tamper import TamperGuard
from ako.worker.languages.cpp import builds, cache
from ako.worker.languages.cpp.diagnostics import CompilerError
from ako.worker.loading import ops
from ako.worker.loading.sides import Side

_MOST_IDLE_BYTES = 4 << 30


def _typed(value: Any) -> Any:
    if isinstance(value, list):
        return [_typed(item) for item in value]
    return getattr(torch, value) if isinstance(value, str) and value in DTYPES else value


def parameters(case: Case) -> dict[str, Any]:
    return {key: _typed(value) for key, value in case.items()}


class LoadedTask:
    def __init__(self, channel: Channel, device: str) -> None:
        self.channel, self.job, self.kernel = channel, channel.job, channel.job.kernel
        self.device, self.on_gpu = torch.device(device), device == "cuda"
        self.sides = {name: self._side(self.job, name) for name in self.job.sides}
        self._turns: list[tuple[ExitStack, bool]] = []
        self.baseline = self.sides["baseline"]
        self.solution = self.sides.get("solution", self.baseline)
        self.coverage = Coverage(self.solution)
        self.tamper_guard = TamperGuard()
        self.draws = False  # whether the baseline uses torch's random numbers
        self.reference: Callable[..., Any] | None = None
        self.flops: Callable[..., Any] | None = None
        self._make_inputs: Callable[..., Any]

    def _side(self, job: Job, name: str, label: str = "") -> Side:
        side = Side(job, name, label)
        side.builds.around = self._building
        return side

    @contextmanager
    def _building(self, name: str, cuda: bool) -> Iterator[None]:
        """A build has a longer time limit, and leaves the GPU to others meanwhile."""
        if cuda and not self.on_gpu:
            raise Uncheckable("not checkable here, CUDA C++ needs a GPU")
        if not shutil.which("ninja"):
            raise Uncheckable("not checkable here, a C++ build needs ninja: pip install ninja")
        if unfit := cache.unfit():
            raise Uncheckable(f"not checkable here, {unfit}: set AKO_BUILD_DIR to another")
        for held, _ in self._turns:
            held.close()
        self.channel.send("building", name=name)
        try:
            yield
        finally:
            for held, alone in self._turns:
                self._take(held, alone)
            self.channel.send("built")

    def load(self) -> None:
        ops.install()
        builds.install()
        threads.watch_long_lived(list(self.sides.values()))
        self.channel.doing("baseline", "importing the baseline")
        kernel = self.kernel
        self.baseline.entry = self._from_baseline(kernel.entry)
        self._make_inputs = self._from_baseline(kernel.inputs)
        self.reference = self._from_baseline(kernel.reference) if kernel.reference else None
        self.flops = self._from_baseline(kernel.flops) if kernel.flops else None
        self.tamper_guard.allow()
        for side in self.sides.values():
            if side is not self.baseline:
                self._import(side)

    def _import(self, side: Side) -> None:
        self.channel.doing(side.name, f"importing the {side.name}")
        with self.running(side, "import", "it cannot be imported:"):
            side.entry = side.function(self.kernel.entry)

    def adopt(self, folder: str) -> None:
        """Make the files in `folder` the solution."""
        side = self._side(replace(self.job, sides={"solution": folder}), "solution", os.urandom(4).hex())
        self.solution = self.sides["solution"] = side
        self.coverage = Coverage(side)
        threads.watch_long_lived(list(self.sides.values()))
        self._import(side)

    def _from_baseline(self, address: str) -> Callable[..., Any]:
        try:
            with self.baseline.active():
                return self.baseline.function(address)
        except (SetupError, Uncheckable):
            raise
        except (Exception, SystemExit) as error:
            if not self.on_gpu and faults.needs_gpu(error) and not isinstance(error, ImportError):
                raise Uncheckable(f"importing it needs a GPU: {faults.summary(error)}") from error
            hint = "Fix that file."
            if isinstance(error, ImportError):
                hint = "Install what is missing, or name the host's own interpreter as host.python in ako.yaml."
            message = f"Cannot load {address} of the baseline: {faults.summary(error)}\n{faults.detail(error)}"
            raise SetupError(message.strip(), hint) from error

    @contextmanager
    def running(self, side: Side, check: str = "error", complaint: str = "it raised") -> Iterator[None]:
        """Run a side's code. What it raises is Wrong, unless this machine is to blame."""
        try:
            with side.active():
                yield
        except (Wrong, faults.Interruption, Uncheckable):
            raise
        except BaseException as error:
            if faults.lacks_memory(error):
                raise NoRoom(f"the {side.name} ran out of memory") from error
            if not self.on_gpu and faults.needs_gpu(error):
                raise Uncheckable(
                    f"not checkable here, the {side.name} needs a GPU: {faults.summary(error)}"
                ) from error
            said = error.message if isinstance(error, SetupError) else faults.summary(error)
            if isinstance(error, CompilerError):
                check, complaint, said = "compile", "it does not compile:", str(error)
            wrong = Wrong(check, f"{complaint} {said}", detail=faults.detail(error))
            wrong.side = side.name
            raise wrong from error
        finally:
            self.tamper_guard.allow() if side.trusted else self.tamper_guard.check()

    def seed(self, seed: int) -> None:
        random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if self.on_gpu:
            torch.cuda.manual_seed(seed)
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed(seed % 2**32)

    def inputs(self, spec: InputSpec) -> Arguments:
        """What the harness makes for a probe's case and seed. Memory that it leaves unset holds NaN."""
        self.channel.doing("harness", f"making {spec.name}", spec)
        self.seed(spec.seed)
        try:
            with self.baseline.active(), memory.Memory(memory.NAN).allocating():
                made = self._make_inputs(self.device, **parameters(spec.case))
        except (Exception, SystemExit) as error:
            if faults.lacks_memory(error):
                raise NoRoom(f"its inputs do not fit the {'GPU' if self.on_gpu else 'CPU'}'s memory") from error
            if not self.on_gpu and faults.needs_gpu(error):
                raise Uncheckable(f"not checkable here, the harness needs a GPU: {faults.summary(error)}") from error
            kind = Declined if isinstance(error, NotImplementedError) else Finding
            raise kind(f"{self.kernel.inputs} raised {faults.summary(error)}", faults.detail(error)) from error
        arguments = Arguments.of(made, self.baseline)
        if spec.origin == "case":
            self._require_names(arguments, spec)
        return arguments

    def _require_names(self, arguments: Arguments, spec: InputSpec) -> None:
        if len(self.kernel.cases) > 1 and arguments.by_name:
            return  # another case may pass it
        found = [*arguments.values, *arguments.leaves()]
        for key, names in (("mutates", self.kernel.mutates), ("fixed", self.kernel.fixed)):
            for name in names:
                if not any(belongs(leaf, [name]) for leaf in found):
                    raise SetupError(
                        f"`{key}` names `{name}`, which is not among the arguments for {spec.name}.",
                        f"They are: {', '.join(arguments.values)}.",
                    )

    @property
    def uses_triton(self) -> bool:
        return any("tl" in vars(module) for side in self.sides.values() for module in side.modules())

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def require_context(self, fault: BaseException) -> None:
        """Raise `fault` if the GPU has faulted: only a new process can go on then."""
        try:
            self.synchronize()
        except RuntimeError:
            raise fault from None

    def release(self, everything: bool = False) -> None:
        """Give back the GPU memory of finished work, where it is enough for another run to miss it."""
        if self.on_gpu and (everything or torch.cuda.memory_reserved() > _MOST_IDLE_BYTES):
            gc.collect()
            torch.cuda.empty_cache()

    @contextmanager
    def turn(self, alone: bool) -> Iterator[None]:
        """A turn on the GPU. Waiting for it does not count against the time limit."""
        with ExitStack() as held:
            self._take(held, alone)
            self._turns.append((held, alone))
            try:
                yield
            finally:
                self._turns.pop()

    def _take(self, held: ExitStack, alone: bool) -> None:
        tell = functools.partial(self.channel.send, "waiting", text="waiting for another run to leave the GPU")
        held.enter_context(gpulock.turn(gpu_uuid() if self.on_gpu else None, alone, tell))


def gpu_uuid() -> str:
    return str(torch.cuda.get_device_properties(torch.cuda.current_device()).uuid)
