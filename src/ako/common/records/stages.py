"""What the stages other than bench and profile return."""

from dataclasses import dataclass, field
from typing import Any

from ako.common.records.bench import Bench
from ako.common.records.common import Entry, Evidence, Problem
from ako.common.records.model import Gate, ModelResult

GATES = ("imports", "correctness", "benchmark", "tests", "model")
SUBCHECKS = ("sanitizer", "ran", "output", "memory", "cold start", "time")  # of `correctness` and `model`


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    driver: str
    memory_mib: int
    processes: list[int]


@dataclass(frozen=True)
class ApiProblem:
    """A private API of torch or Triton whose probe failed."""

    id: str
    message: str


@dataclass(frozen=True)
class Machine:
    gpu: Gpu | None
    versions: dict[str, str]
    ncu: str | None
    ncu_permitted: bool | None
    warnings: list[str]
    unsupported: list[ApiProblem] = field(default_factory=list)


@dataclass(frozen=True)
class Checkout:
    path: str
    upstream: str
    branch: str | None
    commit: str


@dataclass(frozen=True)
class Preflight:
    repositories: list[Checkout]
    machine: Machine


@dataclass(frozen=True)
class Template:
    name: str
    summary: str


@dataclass(frozen=True)
class Templates:
    templates: list[Template]


@dataclass(frozen=True)
class Schema:
    json_schema: dict[str, Any]


@dataclass(frozen=True)
class Created:
    task: str
    name: str
    files: list[str]
    kept: list[str]
    module: str | None = None
    branch: str | None = None
    commit: str | None = None
    next: str = ""


@dataclass(frozen=True)
class Added:
    name: str
    host_path: str
    new: bool
    next: str = ""


@dataclass(frozen=True)
class Log:
    iterations: list[Entry]
    best: int | None
    stalls: int


@dataclass(frozen=True)
class Restored:
    restored: str
    saved: str | None
    error: Problem | None = None


@dataclass(frozen=True)
class Origin:
    """Where `init --base` took the baseline from."""

    base: str


@dataclass(frozen=True)
class Synced:
    files: list[str]  # of the baseline, that changed
    conflicts: list[str]
    before: str  # the snapshot of the old baseline
    run: int = 0
    next: str = ""
    error: Problem | None = None
    start: str | None = None  # as for a port, if the new baseline leaves out all that the branch has done since


@dataclass(frozen=True)
class Port:
    verdict: str
    branch: str
    solution: str
    files: list[str]
    diff: str
    changed: bool
    dry_run: bool = False
    commit: str | None = None
    came_from: str | None = None
    accepted: list[str] = field(default_factory=list)
    unreached: list[str] = field(default_factory=list)
    next: str = ""
    tests: dict[str, str] = field(default_factory=dict)  # a test file that ako wrote -> its hash
    reworked: str | None = None  # the snapshot of what a commit hook made of the solution
    start: str | None = None  # the host's commit before the first port on this branch


@dataclass(frozen=True)
class Validation:
    gates: list[Gate]
    full: bool
    evidence: Evidence
    host_state: str = ""
    bench: Bench | None = None
    model: ModelResult | None = None
    next: str = ""
    error: Problem | None = None


@dataclass(frozen=True)
class Written:
    path: str
    markdown: str
    html: str | None = None  # the page's path


@dataclass(frozen=True)
class Chain:
    """Every stage, in order."""

    task: str
    stages: list[str]
    verdict: str
    gates: list[Gate] = field(default_factory=list)
    report: str | None = None
    next: str = ""
    error: Problem | None = None


@dataclass(frozen=True)
class Servers:
    running: int
    stopped: int
