"""Test inputs, and what became of each."""

import re
import zlib
from dataclasses import dataclass, field
from typing import Any, Literal

from ako.common.records.cases import Case, describe
from ako.common.records.ids import DESCRIPTIONS, TWISTS, Check, Mutation, SkipReason

Origin = Literal["case", "grid", "generated"]
Cause = Literal["solution", "baseline", "harness", "environment"]
ANY_KERNEL = "*"  # stands for C++, CuTe DSL and Gluon kernels, whose authors place the barriers


@dataclass(frozen=True)
class InputSpec:
    """Everything that is needed to make one test input again."""

    case: Case
    seed: int
    origin: Origin = "generated"
    mutation: Mutation | None = None
    argument: str | None = None
    value: Any = None  # what the mutation puts in, if it has a choice
    twist: str = field(init=False, compare=False)  # the mutation, for programs written against version 0.1

    def __post_init__(self) -> None:
        object.__setattr__(self, "twist", TWISTS.get(self.mutation, self.mutation.value) if self.mutation else "")

    @staticmethod
    def migrate(data: dict[str, Any]) -> dict[str, Any]:
        """Add the mutation's id to an input that version 0.1 stored."""
        if "mutation" in data or not data.get("twist"):
            return data
        return data | {"mutation": next((key for key, name in TWISTS.items() if name == data["twist"]), data["twist"])}

    @property
    def key(self) -> str:
        """Identify the input within a run."""
        key = f"{self.origin} {self.case!r} {self.mutation} {self.argument}"
        return key if self.value is None else f"{key} {self.value}"

    @property
    def name(self) -> str:
        """Describe the input to a person."""
        if not self.mutation:
            return describe(self.case)
        target = "=".join(str(part) for part in (self.argument, self.value) if part is not None)
        target = re.sub(r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", target)  # as a module names them
        mutation = DESCRIPTIONS[self.mutation] + (f" ({target})" if target else "")
        return f"{describe(self.case)}, {mutation}" if self.case else mutation


def case_input(case: Case, origin: Origin = "case") -> InputSpec:
    """Return the input for a case or grid point of the task. Its seed is the same in every run."""
    return InputSpec(case, zlib.crc32(describe(case).encode()) % 10**6, origin)


def timed_input(case: Case, seed: int) -> InputSpec:
    return InputSpec(case, seed, "generated", Mutation.TIMED)


@dataclass(frozen=True)
class Skip:
    reason: SkipReason
    cause: Cause
    message: str


@dataclass(frozen=True)
class Failure:
    check: Check
    message: str
    probe: InputSpec | None = None  # the input; the name is a released JSON key
    worst: str = ""
    where: str = ""
    detail: str = ""
    interpreted: bool = False  # Triton's interpreter raised it, and the compiler may not agree


@dataclass(frozen=True)
class Outcome:
    """An input that passed, or else was skipped. A failure ends the run, and is reported separately."""

    spec: InputSpec
    skip: Skip | None = None
    shrunk: Case | None = None  # the sizes at which it was checked, if not its own
    kernels: dict[str, list[str]] = field(default_factory=dict)  # the Triton kernels that each side launched
    path: str = ""  # equal for inputs on which the solution ran the same lines and kernels
    shared_memory: dict[str, list[str]] = field(default_factory=dict)  # each side's kernels that may use any
