"""One command on several tasks."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ako.common.records.bench import Bench
from ako.common.records.common import Problem
from ako.common.records.stages import Validation
from ako.common.records.tuning import Tuning

Result = Bench | Tuning | Validation


@dataclass(frozen=True)
class Place:
    node: str
    gpu: str | None = None  # its model
    uuid: str | None = None


@dataclass
class Transcript:
    """Implements Progress, for work that nobody is watching."""

    said: list[str] = field(default_factory=list)
    warned: list[str] = field(default_factory=list)
    on_step: Callable[[str], None] | None = None

    def show(self, record: object) -> None:
        """Do nothing: the stage's own result holds the record too."""

    def step(self, text: str) -> None:
        if self.on_step:
            self.on_step(text)

    def say(self, text: str) -> None:
        self.said.append(text)

    def warn(self, text: str) -> None:
        self.warned.append(text)


@dataclass(frozen=True)
class Item:
    task: str
    status: int  # with which the command would have ended on this task alone
    seconds: float
    place: Place | None
    messages: list[str]
    warnings: list[str]
    result: Result | None = None
    error: Problem | None = None


@dataclass(frozen=True)
class Group:
    """The tasks that were timed on one model of GPU."""

    gpu: str | None
    tasks: int
    geometric_mean: float


@dataclass(frozen=True)
class Batch:
    tasks: list[Item]
    by_gpu: list[Group]
    status: int
    error: Problem | None = None
