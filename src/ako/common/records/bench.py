"""The result of judging a solution."""

from dataclasses import dataclass, field
from typing import Literal

from ako.common.records.cases import Case
from ako.common.records.common import Evidence, Problem
from ako.common.records.ids import Check, Mutation, SkipReason
from ako.common.records.inputs import Cause, Failure, Skip
from ako.common.records.kernel import Depth, Role
from ako.common.records.model import InModel
from ako.common.stats import Estimate, geometric_mean


@dataclass(frozen=True)
class Traffic:
    """The bytes of one call."""

    read: int  # without the pools, of which it reads an unknown part
    written: int
    pools: int = 0
    declared: int | None = None  # by the task's `bytes` function

    @property
    def moved(self) -> int:
        """The best estimate of all that it touches."""
        return self.declared or self.read + self.written


@dataclass(frozen=True)
class Timing:
    """One case's timing samples, in microseconds for each side."""

    case: Case
    method: Literal["graph", "cupti", "wall"]
    samples: dict[str, list[float]]
    estimates: dict[str, Estimate]  # the solution against each other side
    traffic: Traffic
    isolated_us: dict[str, float] = field(default_factory=dict)
    roles: dict[str, Role] = field(default_factory=dict)
    flops: float | None = None
    copy_gbps: float | None = None
    launch_us: dict[str, float] = field(default_factory=dict)
    kernels: dict[str, list[str]] = field(default_factory=dict)
    peak_tflops: float | None = None
    forward: "Timing | None" = None  # where the samples are of a forward and a backward pass: the first alone


@dataclass(frozen=True)
class PeerResult:
    """A peer on one case. `speedup` is the solution's over it."""

    name: str
    status: Literal["correct", "wrong", "failed", "missing", "skipped"]
    reason: str = ""
    method: str | None = None
    us: float | None = None
    speedup: float | None = None
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Comparison:
    """One case's peers, with the solution's time and a copy's from the same rounds."""

    peers: list[PeerResult]
    solution_us: float | None = None
    copy_us: float | None = None
    bytes: int | None = None


@dataclass(frozen=True)
class CaseResult:
    case: Case
    correct: bool | None = None  # None: not checked, and `skipped` says why
    skipped: str | None = None
    checked_as: Case | None = None
    verdict: str | None = None
    method: str | None = None
    blocks: int | None = None  # the number of timing samples
    baseline_us: float | None = None
    solution_us: float | None = None
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    gbps: float | None = None
    of_peak: float | None = None
    tflops: float | None = None
    launch_us: dict[str, float] = field(default_factory=dict)
    kernels: dict[str, list[str]] = field(default_factory=dict)
    comparison: Comparison | None = None
    calls: int | None = None  # in one run of the model
    bytes: int | None = None
    peak_tflops: float | None = None
    skip: Skip | None = None
    isolated_us: dict[str, float] = field(default_factory=dict)  # each side back to back with itself, on cold inputs
    roles: dict[str, Role] = field(default_factory=dict)
    shares: dict[str, dict[str, float]] = field(default_factory=dict)  # side -> kernel -> its share of the call
    bytes_from: Literal["arguments", "function", "profile"] | None = None
    speedup_over_best: float | None = None
    against_best: str | None = None
    copy_gbps: float | None = None
    passes: dict[str, "CaseResult"] = field(default_factory=dict)  # forward and backward, where the times are of both


@dataclass(frozen=True)
class Provisional:
    """The cases' times, while the other checks still run."""

    cases: list[CaseResult]


@dataclass(frozen=True)
class Prediction:
    """What the cases' times promise for one run of the model."""

    calls: int
    saved_us: float
    model_us: float | None = None
    speedup: float | None = None
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Remark:
    """An input that did not count, and why."""

    input: str
    reason: str
    id: SkipReason | None = None
    cause: Cause | None = None
    mutation: Mutation | None = None


@dataclass(frozen=True)
class Bench:
    verdict: str
    cases: list[CaseResult]
    depth: Depth
    evidence: Evidence
    device: str = "cpu"
    edited: bool = True
    grid_passed: int = 0
    generated_passed: int = 0
    shapes: list[Case] | None = None  # under --full: the grid points and generated sizes that passed
    failure: Failure | None = None
    findings: list[Remark] = field(default_factory=list)
    skipped: list[Remark] = field(default_factory=list)
    unreached: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    against_best: str | None = None
    speedup_over_best: float | None = None
    geometric_mean: float | None = None
    prediction: Prediction | None = None
    seconds: float = 0.0
    run: int = 0
    replay: str | None = None
    iteration: int | None = None
    hypothesis: str | None = None
    gain: bool | None = None
    best: int | None = None
    stalls: int = 0
    commit: str | None = None
    next: str = ""
    error: Problem | None = None
    missing: list[Remark] = field(default_factory=list)  # required and not done, which makes it `unchecked`
    mean_interval: tuple[float, float] | None = None
    in_context: bool = False  # timed between a producer and a consumer. Such times are never compared with others
    nearby: list[CaseResult] = field(default_factory=list)  # under --full: sizes between and around the cases
    in_model: InModel | None = None
    compiled: bool = False  # timed under torch.compile
    declined: list[Remark] = field(default_factory=list)  # inputs that the harness or the baseline does not take

    @property
    def conclusive(self) -> bool:
        """Whether the verdict holds until the code changes. A time limit or a full GPU may differ next time."""
        if self.failure:
            return self.failure.check not in (Check.TIMEOUT, Check.OUT_OF_MEMORY)
        if self.error and not self.missing:  # the model failed, under --in-model
            return False
        return all(remark.id == SkipReason.UNREACHED for remark in self.missing)

    @property
    def speedup(self) -> float | None:
        """The geometric mean over the timed cases, each weighted by the model's calls where they are known."""
        timed = [(case.speedup, case.calls or 0) for case in self.cases if case.speedup]
        return geometric_mean([s for s, _ in timed], [calls for _, calls in timed]) if timed else None


@dataclass(frozen=True)
class Evaluation:
    """A verdict in the terms of AKO4ALL's bench.py."""

    compiled: bool
    correct: bool
    runtime_ms: float | None = None
    ref_runtime_ms: float | None = None
    speedup: float | None = None
    verdict: str | None = None
    bench: Bench | None = None
    error: Problem | None = None
