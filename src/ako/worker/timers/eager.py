"""Times calls that are made one by one: by CUPTI's records on a GPU, or by the wall clock."""

import math
import time
from statistics import median
from typing import Any, Literal

import torch
from torch.autograd.profiler import profile

from ako.worker.checks.trial import Trial
from ako.worker.compat.torch import raw_events
from ako.worker.devices import cuda, cuda_graphs
from ako.worker.loading.sides import Side
from ako.worker.timers.input_copies import InputCopies, traffic

_now = time.perf_counter
_SHORTEST_SECONDS = 1e-3
_LONGEST_SECONDS = 0.02
_MAX_COPIES = 32


def wall_us(copies: InputCopies, side: Side, calls: int) -> tuple[float, float, list[Any]]:
    """Time calls by the wall clock.

    Returns microseconds per call until the CPU is free and until they are done, and their results.
    """
    task, given = copies.trial.task, copies.given(side)[:calls]
    with task.running(side):
        copies.restore()
        task.device.synchronize()
        start = _now()
        returned = [task.invoke(side, arguments) for arguments in given]
        issued = _now()
        task.device.synchronize()
        return (issued - start) * 1e6 / len(given), (_now() - start) * 1e6 / len(given), returned


class WallTimer:
    method: Literal["wall"] = "wall"

    def __init__(self, trial: Trial, sides: list[Side]) -> None:
        self.kernels: dict[str, list[str]] = {}
        pilot = InputCopies(trial, 1)
        fastest = min(wall_us(pilot, side, 1)[1] for side in sides for _ in range(2))
        self.copies = InputCopies(trial, min(_MAX_COPIES, math.ceil(_SHORTEST_SECONDS * 1e6 / fastest)))

    def sample(self, side: Side) -> float:
        readings = [wall_us(self.copies, side, self.copies.count)[1] for _ in range(2)]
        _, last, returned = wall_us(self.copies, side, self.copies.count)
        if self.copies.verifies(side):
            self.copies.verify(self.copies.results(side, returned))
        return median([*readings, last])


class CuptiTimer:
    """The sum of the durations of a call's kernels and copies. The gaps between them do not count."""

    method: Literal["cupti"] = "cupti"

    def __init__(self, trial: Trial, sides: list[Side]) -> None:
        self.kernels: dict[str, list[str]] = {}
        self.copies = InputCopies(trial, 1)
        slowest = max(min(wall_us(self.copies, side, 1)[1] for _ in range(2)) for side in sides)
        wanted = 3 * cuda.cache_bytes() / max(sum(traffic(trial)), 1)
        if (count := math.ceil(min(wanted, _MAX_COPIES, _LONGEST_SECONDS * 1e6 / slowest))) > 1:
            self.copies = InputCopies(trial, count)

    def sample(self, side: Side) -> float:
        copies, task = self.copies, self.copies.trial.task
        given = copies.given(side)
        with task.running(side):
            copies.restore()
            cuda.flush_l2()
            torch.cuda.synchronize()
            with profile(use_cpu=False, use_device="cuda", use_kineto=True) as recorded:
                returned = [task.invoke(side, arguments) for arguments in given]
                torch.cuda.synchronize()
        # The raw records: torch takes seconds to make its own events of a few thousand launches.
        events = [event for event in raw_events(recorded) if event.device_type().name == "CUDA"]
        events.sort(key=lambda event: event.start_ns())
        self.kernels[side.name] = [
            cuda_graphs.short_name(event.name()) for event in events[: len(events) // len(given)]
        ]
        if copies.verifies(side):
            copies.verify(copies.results(side, returned))
        return max(float(sum(event.duration_ns() for event in events)) / 1e3 / len(given), 1e-3)
