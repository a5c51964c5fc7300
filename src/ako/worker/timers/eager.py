"""Times calls that are made one by one: by CUPTI's records on a GPU, or by the wall clock."""

import functools
import math
import time
from collections import defaultdict
from collections.abc import Callable
from statistics import median
from typing import Any, Literal

import torch
from torch.autograd.profiler import profile

from ako.worker.arguments import Arguments
from ako.worker.calls import Results
from ako.worker.compat.torch import raw_events
from ako.worker.devices import cuda, cuda_graphs
from ako.worker.loaded_task import LoadedTask
from ako.worker.loading.sides import Side
from ako.worker.timers.input_copies import InputCopies
from ako.worker.timers.neighbours import Neighbours, cost
from ako.worker.timers.timed_trial import TimedTrial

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

    def __init__(self, trial: TimedTrial, sides: list[Side]) -> None:
        self.kernels: dict[str, list[str]] = {}
        self.pdl_launches: dict[str, float] = {}
        pilot = InputCopies(trial, 1)
        fastest = min(wall_us(pilot, side, 1)[1] for side in sides for _ in range(2))
        self.copies = InputCopies(trial, min(_MAX_COPIES, math.ceil(_SHORTEST_SECONDS * 1e6 / fastest)))

    def sample(self, side: Side, isolated: bool = False) -> float:
        """Measure the microseconds of one call. It has no neighbours, whatever `isolated` says."""
        readings = [wall_us(self.copies, side, self.copies.count)[1] for _ in range(2)]
        _, last, returned = wall_us(self.copies, side, self.copies.count)
        if self.copies.verifies(side):
            self.copies.verify(list(map(self.copies.trial.task.call.results, self.copies.given(side), returned)))
        return median([*readings, last])


def added_us(spans: list[tuple[int, int]]) -> list[float]:
    """Return the microseconds by which each (start, end) in nanoseconds outlasts those that started before it.

    Kernels overlap on a second stream, and under PDL, where one starts early and waits for the one before.
    """
    added, busy_until = [], 0
    for start, end in spans:
        added.append(max(end - max(start, busy_until), 0) / 1e3)
        busy_until = max(busy_until, end)
    return added


def _recorded(work: Callable[[], list[Results]]) -> tuple[list[tuple[str, float]], list[Results]]:
    """Run `work` on a cold cache. Returns the name and added microseconds of each kernel and copy, and the results."""
    cuda.flush_l2()
    torch.cuda.synchronize()
    with profile(use_cpu=False, use_device="cuda", use_kineto=True) as recorded:
        results = work()
        torch.cuda.synchronize()
    # The raw records: torch takes seconds to make its own events of a few thousand launches.
    events = [event for event in raw_events(recorded) if event.device_type().name == "CUDA"]
    events.sort(key=lambda event: event.start_ns())
    added = added_us([(event.start_ns(), event.start_ns() + event.duration_ns()) for event in events])
    return [(cuda_graphs.short_name(event.name()), us) for event, us in zip(events, added, strict=True)], results


def shares(task: LoadedTask, side: Side, arguments: Arguments) -> dict[str, float]:
    """Measure each kernel's share of one call."""
    given = arguments.cloned(side)
    with task.running(side):
        task.invoke(side, arguments.cloned(side))  # a first call may compile and tune
        launches, _ = _recorded(lambda: [task.call.results(given, task.invoke(side, given))])
    totals = defaultdict[str, float](float)
    for name, us in launches:
        totals[name] += us
    total = sum(totals.values())
    return {name: us / total for name, us in totals.items() if total}


class CuptiTimer:
    """The time in which a call's kernels and copies keep the GPU busy. The gaps between them do not count."""

    method: Literal["cupti"] = "cupti"

    def __init__(self, trial: TimedTrial, sides: list[Side]) -> None:
        self.kernels: dict[str, list[str]] = {}
        self.pdl_launches: dict[str, float] = {}
        self.copies = InputCopies(trial, 1)
        slowest = max(min(wall_us(self.copies, side, 1)[1] for _ in range(2)) for side in sides)
        wanted = 3 * cuda.cache_bytes() / max(trial.traffic.moved, 1)
        if (count := math.ceil(min(wanted, _MAX_COPIES, _LONGEST_SECONDS * 1e6 / slowest))) > 1:
            self.copies = InputCopies(trial, count)
        self._neighbours = None if trial.task.job.isolated else Neighbours(self.copies)

    @functools.cached_property
    def _neighbours_us(self) -> float:
        assert self._neighbours
        return sum(us for _, us in _recorded(self._neighbours.alone)[0]) / self.copies.count

    def sample(self, side: Side, isolated: bool = False) -> float:
        copies, neighbours = self.copies, None if isolated else self._neighbours
        given = copies.given(side)
        with copies.trial.task.running(side):
            copies.restore()
            launches, results = _recorded(
                lambda: neighbours.calling(side) if neighbours else [copies.call(side, one) for one in given]
            )
        if copies.verifies(side):
            copies.verify(results)
        total = sum(us for _, us in launches) / copies.count
        if neighbours:
            return cost(total, self._neighbours_us)
        self.kernels[side.name] = [name for name, _ in launches[: len(launches) // copies.count]]
        return max(total, 1e-3)
