"""Kernel languages, a package for each. Plain PyTorch needs none."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    import torch

    from ako.worker.guards.kernel_code import KernelCode
    from ako.worker.loading.sides import Side

StreamUse = Literal["current", "default", "unknown"]


@dataclass
class Observation:
    """What the languages saw of one checked call."""

    on_access: Callable[[int, int, bool], None]  # gets each emulated load or store: its bounds, and if it writes
    cost_limit: float
    cost: float = 0.0  # emulated loads and stores
    emulated: bool = False  # a kernel ran in an interpreter, so the call cannot be timed
    kernels: list[tuple[str, str]] = field(default_factory=list)  # each launch's source file and name
    constants: set[tuple[str, str, Any]] = field(default_factory=set)  # kernel, parameter and value, as compiled in
    shared_memory: set[str] = field(default_factory=set)  # the kernels that may use any, or ANY_KERNEL
    kernel_code: "KernelCode | None" = None  # to be told what runs within the kernels
    on_launch: Callable[[dict[str, Any]], None] | None = None  # gets each launch's arguments, by name


class Language(Protocol):
    def attach(self, side: "Side") -> None:
        """Prepare a side, before any of its code is imported."""

    def emulates(self, side: "Side") -> bool:
        """Tell whether the side may run kernels in an interpreter, which needs small inputs."""

    def observing(self, side: "Side", seen: Observation) -> AbstractContextManager[None]:
        """Record a checked call."""

    def require_dtypes(self, seen: Observation, dtypes: "set[torch.dtype]") -> None:
        """Raise Skipped if a call's results cannot be trusted for these dtypes."""

    def stream_use(self, side: "Side") -> StreamUse:
        """Tell which stream the side launches on. Only the current one can be captured in a CUDA graph."""
