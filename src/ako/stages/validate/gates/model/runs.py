"""Runs the model once, with the port or without it."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ako.common import files
from ako.common.errors import SetupError
from ako.common.records.common import Progress
from ako.common.records.model import Model
from ako.profiling import modeltime
from ako.profiling.perfdump import PerfDump
from ako.runner import host_command
from ako.system import machine, process
from ako.task import Task

ARMS = ("without", "with")
_KERNEL_CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "AKO_BUILD_DIR")


class Broken(Exception):
    """The model did not run to its end, or did not tell its time."""

    def __init__(self, detail: str, output: str = "") -> None:
        self.detail, self.output = detail, output


@dataclass(frozen=True)
class Run:
    ran: host_command.CommandResult
    times: PerfDump
    outputs: Path


@dataclass
class Runner:
    task: Task
    model: Model
    arms: dict[str, files.Tree]
    folder: Path  # for what the runs write
    progress: Progress

    def once(self, arm: str, why: str, observers: Sequence[str] = (), cold: bool = False, keep: str = "") -> Run:
        """Run the model. What the run writes lasts until the next run, unless it is to be kept under a name."""
        folder, model = self.folder / (keep or "last"), self.model
        shutil.rmtree(folder, ignore_errors=True)
        values = modeltime.places(folder) | {name: str(folder / name) for name in _KERNEL_CACHES if cold}
        if model.cwd and not model.cwd.is_dir():
            raise Broken(f"validate.model.cwd leads to {model.cwd}, which is no folder")
        with machine.gpu_lock(self.progress.step):
            self.progress.step(f"Running the model {arm} the port, {why}")
            ran = host_command.run(
                self.task, model.command, model.timeout, self.arms[arm], values, observers, model.cwd
            )
        said = process.last_lines(ran.output)
        if ran.status != 0:
            raise Broken(f"{arm} the port, the model {process.describe_exit(ran.status)}", said)
        try:
            times = modeltime.read(model.metric, Path(values["AKO_PERF_DUMP"]), ran.output)
        except SetupError as error:
            raise Broken(f"{error.message} {error.hint}".removesuffix("."), said) from error
        return Run(ran, times, Path(values["AKO_OUTPUT"]))
