"""What a worker is asked to do."""

from dataclasses import dataclass, field
from typing import Literal

from ako.common.records.cases import Case, describe
from ako.common.records.tuning import Search

Depth = Literal["cases", "quick", "full"]
DEFAULT_BOUNDS = {"bfloat16": (1e-2, 2e-2), "float16": (1e-3, 1e-3), "float32": (1e-4, 1e-4), "float64": (1e-7, 1e-7)}
BOUNDS = ("rtol", "atol", "relative")
TENSOR_FILES = (".pt", ".pth", ".npy", ".npz", ".safetensors")
TIMEOUT = 120.0  # seconds for each step of a job
BUILD_ALLOWANCE = 5  # a C++ build may take that many times as long
PEER = "peer "  # the start of the name of a peer's side
TIMED = "the timed calls"  # the twist of a probe that is timed


@dataclass(frozen=True)
class Tolerance:
    """Fields left out take the dtype's defaults."""

    rtol: float | None = None
    atol: float | None = None
    relative: float | None = None


@dataclass(frozen=True)
class Kernel:
    """How to call the kernel and judge its results."""

    entry: str
    inputs: str
    cases: list[Case]
    reference: str | None = None
    flops: str | None = None
    grid: list[Case] = field(default_factory=list)
    vary: list[str] = field(default_factory=list)
    mutates: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    grad: bool = True
    views: bool = True
    exact: bool = False
    tolerance: dict[str, Tolerance] = field(default_factory=dict)


@dataclass(frozen=True)
class InputSpec:
    """One input, fully described, so that it can be made again."""

    case: Case
    seed: int
    origin: Literal["case", "grid", "generated"] = "generated"
    twist: str = ""
    argument: str | None = None

    @property
    def name(self) -> str:
        """Unique within a run, and the same from run to run."""
        twist = f"{self.twist} ({self.argument})" if self.argument else self.twist
        return ", ".join(filter(None, [describe(self.case) if self.case or not twist else "", twist]))


@dataclass(frozen=True)
class Outputs:
    """Files of tensors that two runs of a model wrote, each into a folder of its own."""

    before: str
    after: str
    files: list[str]
    exact: bool = False
    tolerance: Tolerance | None = None


@dataclass(frozen=True)
class Job:
    kind: Literal["bench", "imports", "launch", "compile", "sanitize", "peers", "tune", "outputs"]
    task: str
    kernel: Kernel
    sides: dict[str, str]  # baseline, solution or best -> the folder that holds its files
    cache: str
    roots: list[str] = field(default_factory=list)  # the host's import roots
    files: dict[str, str] = field(default_factory=dict)  # a side's file -> its absolute place in the host
    depth: Depth = "quick"
    seed: int = 0
    probes: list[InputSpec] = field(default_factory=list)  # run just these
    skip: list[str] = field(default_factory=list)  # names of probes that an earlier worker dealt with
    peers: dict[str, str] = field(default_factory=dict)  # name -> FILE:FUNCTION
    search: Search | None = None
    outputs: Outputs | None = None
    trials: int = 0  # how many seeds each case gets, if more than one
    wall_clock: bool = False  # on a GPU too
    cwd: str = ""  # if it is not the task's folder
    host: str = ""  # its folder
    interprets: bool = True  # without a GPU; if not, Triton compiles for sm_90 and launches nothing
