"""The jobs that a worker can be given."""

from dataclasses import dataclass, field
from typing import ClassVar

from ako.common.records.inputs import InputSpec
from ako.common.records.kernel import Depth, Extension, Kernel, Outputs
from ako.common.records.tuning import Search


@dataclass(frozen=True, kw_only=True)
class Job:
    cwd: str = "/"
    interprets: bool = True  # without a GPU; if false, Triton compiles for sm_90 and launches nothing


@dataclass(frozen=True, kw_only=True)
class ProbeJob(Job):
    """Probe the private APIs of torch and Triton."""


@dataclass(frozen=True, kw_only=True)
class OutputsJob(Job):
    """Compare the tensors that two runs of a model saved."""

    outputs: Outputs
    kernel: Kernel


@dataclass(frozen=True, kw_only=True)
class TaskJob(Job):
    """A job that loads the sides of a task."""

    task: str
    kernel: Kernel
    sides: dict[str, str]  # baseline, solution or best -> the folder that holds its files
    cache: str
    host: str = ""
    roots: list[str] = field(default_factory=list)  # the host's import roots
    files: dict[str, str] = field(default_factory=dict)  # a side's file -> its absolute path in the host
    extension: Extension | None = None
    seed: int = 0
    depth: Depth = "quick"
    wall_clock: bool = False  # time by the wall clock on a GPU too
    isolated: bool = False  # time each side back to back with itself, with no producer or consumer
    inputs: list[InputSpec] = field(default_factory=list)  # run just these
    done: list[str] = field(default_factory=list)  # the keys of inputs that an earlier worker finished
    paths: dict[str, str] = field(default_factory=dict)  # by those keys: the path that the solution took
    lenient: bool = False  # only warn of what a server demands

    def in_context(self, device: str) -> bool:
        """Tell whether calls are timed between a producer and a consumer."""
        return device == "cuda" and not self.isolated and not self.wall_clock


@dataclass(frozen=True, kw_only=True)
class BenchJob(TaskJob):
    """Check the solution, then time it."""

    trials: int = 0  # how many seeds each case gets, if more than one
    solution_only: bool = False  # time only the solution, which gives no verdict on speed


@dataclass(frozen=True, kw_only=True)
class ImportJob(TaskJob):
    """Import every file of the solution."""


@dataclass(frozen=True, kw_only=True)
class ProfileJob(TaskJob):
    """Make one call for Nsight Compute to record."""


@dataclass(frozen=True, kw_only=True)
class CompileJob(TaskJob):
    """Compile each side's Triton kernels, and report their resource usage."""


@dataclass(frozen=True, kw_only=True)
class CompileCheckJob(CompileJob):
    """Fail if the solution's Triton kernels do not compile for an input, and the baseline's do."""


@dataclass(frozen=True, kw_only=True)
class SanitizeJob(TaskJob):
    """Make plain calls for compute-sanitizer to watch."""

    MARK: ClassVar[str] = "Sanitizing input "  # printed with each input's index, to tell which one a report is about

    only: str = ""  # the one side to call
    float32_gemms: bool = False


@dataclass(frozen=True, kw_only=True)
class PeersJob(TaskJob):
    """Check and time other implementations beside the solution."""

    peers: dict[str, str]  # name -> FILE:FUNCTION


@dataclass(frozen=True, kw_only=True)
class TuneJob(TaskJob):
    search: Search
