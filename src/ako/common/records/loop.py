"""The loop that drives a coding agent."""

from dataclasses import dataclass, field
from typing import Literal

from ako.common.records.common import Entry, Problem

ITERATIONS = 10
AGENT_TIMEOUT = 1800.0
INSIDE = "AKO_LOOP"  # set for the agent, and so for the ako commands that it runs
Stop = Literal["iterations", "budget", "target", "agent"]


@dataclass(frozen=True)
class Limits:
    iterations: int = ITERATIONS
    budget: float | None = None
    target: float | None = None
    agent_timeout: float = AGENT_TIMEOUT


@dataclass(frozen=True)
class State:
    """A loop that has not ended, as it is stored."""

    iterations: list[int] = field(default_factory=list)  # of its rounds
    seconds: float = 0.0
    guarded: list[str] = field(default_factory=list)  # during a round: the files that it must leave alone
    originals: str | None = None  # the snapshot that holds them, by their number


@dataclass(frozen=True)
class Loop:
    iterations: list[Entry]  # of this loop's rounds
    best: int | None
    speedup: float | None
    stopped: Stop
    seconds: float
    next: str = ""
    error: Problem | None = None
