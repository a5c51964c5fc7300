"""Times a CUDA graph of calls, each on its own copy of the input."""

import functools
import math
from collections.abc import Callable
from statistics import median
from typing import Any, Literal, NoReturn

import torch

from ako.common.records.ids import Check
from ako.worker.compat import torch as compat
from ako.worker.devices import cuda, cuda_graphs, cuda_launches
from ako.worker.devices.cuda_graphs import NotCapturable
from ako.worker.faults import Wrong
from ako.worker.loading.sides import Side
from ako.worker.timers.input_copies import InputCopies
from ako.worker.timers.neighbours import Neighbours, cost
from ako.worker.timers.timed_trial import TimedTrial

_SHORTEST_REPLAY_US = 400.0
_LONGEST_REPLAY_US = 20_000.0
_MAX_COPIES = 384
_REPLAYS = 3
Copier = Callable[[torch.Tensor], torch.Tensor]


@functools.cache
def _pool() -> tuple[Any, Any]:
    """Return the memory pool of every graph, so that all sides' results land at the same addresses.

    A live graph holds it.
    """
    graph, scratch = cuda_graphs.capture(lambda: torch.zeros(4, dtype=torch.uint8, device="cuda"))
    return graph.pool(), (graph, scratch)


def release_pool() -> None:
    _pool.cache_clear()


class GraphTimer:
    method: Literal["graph"] = "graph"

    def __init__(self, trial: TimedTrial, sides: list[Side]) -> None:
        """Size the graph. Raises NotCapturable if any side cannot be captured."""
        self._task, self.kernels = trial.task, dict[str, list[str]]()
        self.pdl_launches: dict[str, float] = {}  # in one call of each side's latest sample
        moved, in_context = max(trial.traffic.moved, 1), not trial.task.job.isolated
        # A large case leaves no memory lying about.
        self._is_large = moved + trial.traffic.pools > torch.cuda.mem_get_info()[1] / 32
        self.copies, self._sources = InputCopies(trial, 1 if self._is_large else 2), list[torch.Tensor]()
        self._copier: Copier = torch.clone
        streams = {side: {language.stream_use(side) for language in self._task.languages} for side in sides}
        for side in sides:
            if "default" in streams[side]:
                self._refuse(side)
        pilots = [self.pilot(side) for side in sides]
        held = moved + sum(map(len, trial.arguments.storages().values()))
        wanted = max(_SHORTEST_REPLAY_US / min(pilots), 0 if in_context else 3 * cuda.cache_bytes() / moved)
        count = min(wanted, _MAX_COPIES, _LONGEST_REPLAY_US / max(pilots), torch.cuda.mem_get_info()[0] / 4 / held)
        if self._is_large:
            self._task.device.release(everything=True)
        if count > 1 or not self._is_large:
            self.copies = InputCopies(trial, max(1, math.ceil(count)))
        self._flushes = self.copies.count * moved < 3 * cuda.cache_bytes()
        self._neighbours = Neighbours(self.copies) if in_context else None
        for side in (side for side in sides if "unknown" in streams[side]):
            try:  # what it sends to the default stream runs at once, and is missing from the graph
                self.sample(side, isolated=True, verified=True)
            except Wrong:
                self._refuse(side)

    def _refuse(self, side: Side) -> NoReturn:
        if side is self._task.solution:
            self._task.channel.warn(
                "The solution launches on the default stream, which breaks in a CUDA graph and on any other stream. "
                "Pass it the current stream, such as at::cuda::getCurrentCUDAStream()."
            )
        raise NotCapturable(f"the {side.name} launches on the default stream")

    def pilot(self, side: Side) -> float:
        """Warm the side up on the capturing stream, and see whether it can be captured and how long it takes."""
        self._task.channel.running(side.name, f"timing {self.copies.trial.spec.name}", self.copies.trial.spec)
        given = self.copies.given(side)[:2]
        pool = _pool()[0] if self.copies.screening else None  # shared, since screening pilots many candidates
        with self._task.running(side):
            torch.cuda.synchronize()
            with torch.cuda.stream(cuda_graphs.stream()):
                self._task.invoke(side, given[0])
            torch.cuda.synchronize()
            if self._is_large:  # a capture cannot roll back what the allocator keeps for other streams
                self._task.device.release(everything=True)
            refusal = None
            try:
                graph, _ = cuda_graphs.capture(
                    lambda: [self._task.invoke(side, arguments) for arguments in given], pool, keep=True
                )
            except NotCapturable as error:
                refusal = error
            else:
                names = cuda_graphs.kernels(graph)
                self.kernels[side.name] = names[: math.ceil(len(names) / len(given))]
                graph.replay()
                return cuda.timed(graph.replay)() / len(given)
        if "unjoined" in str(refusal).lower() and side is self._task.solution:
            raise Wrong(Check.STREAMS, "it works on a second stream that nothing waits for")
        raise NotCapturable(f"the {side.name} cannot be captured in a CUDA graph ({refusal})")

    def sample(self, side: Side, isolated: bool = False, verified: bool = False) -> float:
        """Measure the microseconds of one call. Each sample captures anew: replays of one graph are not independent."""
        copies, neighbours = self.copies, None if isolated else self._neighbours
        given = copies.given(side)
        with self._task.running(side):
            self._task.invoke(side, given[0])  # a capture cannot compile or load kernels
            if self._is_large:
                torch.cuda.empty_cache()
            graph, results = cuda_graphs.capture(
                lambda: neighbours.calling(side) if neighbours else [copies.call(side, one) for one in given],
                _pool()[0],
                keep=True,
            )
            graph.instantiate()
            if neighbours:
                self.pdl_launches[side.name] = cuda_graphs.pdl_launches(graph) / copies.count
            outputs = [] if copies.screening else copies.outputs(results)
            graph.replay()
            readings = []
            for replay in range(_REPLAYS):
                if outputs and replay == _REPLAYS - 1:
                    compat.fill_all(outputs, copies.trial.poison)
                copies.restore()
                readings.append(self._replay(graph))
            torch.cuda.synchronize()
        if copies.verifies(side) or (verified and not copies.screening):
            copies.verify(results)
        times = [reading() for reading in readings]
        us = (min(times) if copies.screening else median(times)) / copies.count
        return cost(us, self._neighbours_us) if neighbours else us

    def _replay(self, graph: torch.cuda.CUDAGraph) -> Callable[[], float]:
        cuda_launches.reset_gaps()  # they are long again after a few replays
        if self._flushes:
            cuda.flush_l2()
        return cuda.timed(graph.replay)

    def _time(self, work: Callable[[], Any]) -> float:
        """Measure ako's own kernels, in microseconds for each copy of the input."""
        graph, _ = cuda_graphs.capture(work, _pool()[0])
        graph.replay()
        return median(self._replay(graph)() for _ in range(_REPLAYS)) / self.copies.count

    @functools.cached_property
    def _neighbours_us(self) -> float:
        """Every sample loses the same figure, so that an error in it cannot change which side is faster."""
        assert self._neighbours
        return median(self._time(self._neighbours.alone) for _ in range(_REPLAYS))

    def copy(self) -> float:
        """Measure a copy that moves as many bytes as a call, timed in the same way."""
        return self._copy_by(self._copier)

    def _copy_by(self, copier: Copier) -> float:
        copier(self._sources[0])
        if not (neighbours := self._neighbours):
            return self._time(lambda: list(map(copier, self._sources)))
        calls = [functools.partial(lambda one: {neighbours.consumed: copier(one)}, source) for source in self._sources]
        return cost(self._time(lambda: neighbours.around(calls)), self._neighbours_us)

    def prepare_copy(self) -> None:
        """Choose the faster of two copies: at some sizes the driver's is a quarter slower than a kernel's.

        It reads the arguments' own memory where there is enough, and so finds the activations in the cache too.
        """
        rows, size = self.copies.rows, -(-max(self.copies.trial.traffic.moved, 1) // 1024) * 512
        if size > rows.shape[1]:
            rows = rows.new_empty(len(rows), size).random_()
        self._sources = list(rows[:, -size:].view(torch.int32))
        copiers: list[Copier] = [torch.clone, torch.bitwise_not]
        self._copier = min(copiers, key=self._copy_by)
