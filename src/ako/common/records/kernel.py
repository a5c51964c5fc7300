"""How a task's kernel is called and compared, and the limits on a worker."""

from dataclasses import dataclass, field
from typing import Literal

from ako.common.records.cases import Case, is_size
from ako.common.records.ids import Check

Depth = Literal["cases", "quick", "full"]
Role = Literal["activation", "weight", "pool", "output"]  # of a tensor argument, in a model
DEFAULT_BOUNDS = {"bfloat16": (1e-2, 2e-2), "float16": (1e-3, 1e-3), "float32": (1e-4, 1e-4), "float64": (1e-7, 1e-7)}
BOUNDS = ("rtol", "atol", "relative")
TENSOR_FILES = (".pt", ".pth", ".npy", ".npz", ".safetensors")
TIMEOUT = 120.0  # seconds for each step of a job
FULL_BUDGET = 600.0  # seconds for the generated inputs of a full check
BUILD_ALLOWANCE = 5  # a C++ build may take that many times as long
PEER = "peer "  # the start of the name of a peer's side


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
    bytes: str | None = None
    grid: list[Case] = field(default_factory=list)
    vary: list[str] = field(default_factory=list)
    mutates: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    activations: list[str] | None = None  # None: they are inferred, as are the pools
    pools: list[str] | None = None
    grad: bool = True
    views: bool = True
    exact: bool = False
    tolerance: dict[str, Tolerance] = field(default_factory=dict)
    bounds: dict[str, tuple[int, int]] = field(default_factory=dict)  # of sizes in `vary`
    scratch: list[str] = field(default_factory=list)
    normalize: str | None = None
    random: bool = False
    waive: list[Check] = field(default_factory=list)
    budget: float = FULL_BUDGET
    compile: bool = False  # whether the model runs the call under torch.compile

    @property
    def unchanged(self) -> list[str]:
        """The arguments that no mutation touches."""
        return [*self.fixed, *self.scratch]

    def allows(self, case: Case) -> bool:
        """Tell whether a case is within the bounds of `vary`."""
        return all(low <= case[key] <= high for key, (low, high) in self.bounds.items() if is_size(case.get(key)))


@dataclass(frozen=True)
class Extension:
    """How to compile the task's files of an ahead-of-time extension. Paths are from the host's root."""

    bindings: list[str] = field(default_factory=list)  # the files with its TORCH_LIBRARY blocks
    name: str = ""  # the value of TORCH_EXTENSION_NAME
    include: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Outputs:
    """Files of tensors that two runs of a model wrote, each into a folder of its own."""

    before: str
    after: str
    files: list[str]
    exact: bool = False
    tolerance: Tolerance | None = None
