"""Times a CUDA graph of calls, on inputs that together overflow the L2 cache."""

import functools
import math
import warnings
from collections.abc import Callable
from statistics import median
from typing import Any, Literal, NoReturn

import torch

from ako.common.records.ids import Check
from ako.worker import faults
from ako.worker.checks.trial import Trial
from ako.worker.compat import torch as compat
from ako.worker.devices import cuda, cuda_graphs
from ako.worker.faults import Skipped, Wrong
from ako.worker.loading.sides import Side
from ako.worker.timers.input_copies import InputCopies, traffic

_SHORTEST_REPLAY_US = 400.0
_LONGEST_REPLAY_US = 20_000.0
_MAX_COPIES = 384
_REPLAYS = 3
Copier = Callable[[torch.Tensor], torch.Tensor]


class NotCapturable(Exception):
    pass


@functools.cache
def _stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def _capture(work: Callable[[], Any], pool: Any = None, keep: bool = False) -> tuple[torch.cuda.CUDAGraph, Any]:
    graph, pool = torch.cuda.CUDAGraph(keep_graph=keep), pool or torch.cuda.graph_pool_handle()
    with torch.cuda.stream(_stream()), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of an empty graph; the check of its results tells more
        graph.capture_begin(pool, capture_error_mode="thread_local")
        failure = None
        try:
            result = work()
        except Exception as error:
            failure = error
        try:
            graph.capture_end()
        except Exception as error:
            failure = failure or error
            _recover(pool)
    if isinstance(failure, torch.OutOfMemoryError | Skipped):
        raise failure
    if failure:
        raise NotCapturable(faults.summary(failure)) from failure
    return graph, result


def _recover(pool: Any) -> None:
    """Reset torch's allocator and random generator after a failed capture, which they take to be still going on."""
    compat.abandon_graph_pool(torch.cuda.current_device(), pool)
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    graph.capture_end()


@functools.cache
def _pool() -> tuple[Any, Any]:
    """Return the memory pool of every graph, so that all sides' results land at the same addresses.

    A live graph holds it.
    """
    graph, scratch = _capture(lambda: torch.zeros(4, dtype=torch.uint8, device="cuda"))
    return graph.pool(), (graph, scratch)


class GraphTimer:
    method: Literal["graph"] = "graph"

    def __init__(self, trial: Trial, sides: list[Side]) -> None:
        """Size the graph. Raises NotCapturable if any side cannot be captured."""
        self._task, self.kernels, self.overlapping = trial.task, dict[str, list[str]](), False
        moved = max(sum(traffic(trial)), 1)
        self._is_large = moved > torch.cuda.mem_get_info()[1] / 32  # then no memory is left lying about
        self.copies, self._sources = InputCopies(trial, 1 if self._is_large else 2), list[torch.Tensor]()
        self._copier: Copier = torch.clone
        streams = {side: {language.stream_use(side) for language in self._task.languages} for side in sides}
        for side in sides:
            if "default" in streams[side]:
                self._refuse(side)
        pilots = [self.pilot(side) for side in sides]
        held = moved + sum(map(len, trial.arguments.storages().values()))
        wanted = max(3 * cuda.cache_bytes() / moved, _SHORTEST_REPLAY_US / min(pilots))
        count = min(wanted, _MAX_COPIES, _LONGEST_REPLAY_US / max(pilots), torch.cuda.mem_get_info()[0] / 4 / held)
        if self._is_large:
            self._task.device.release(everything=True)
        if count > 1 or not self._is_large:
            self.copies = InputCopies(trial, max(1, math.ceil(count)))
        self._flushes = self.copies.count * moved < 3 * cuda.cache_bytes()
        for side in (side for side in sides if "unknown" in streams[side]):
            try:  # what it sends to the default stream runs at once, and is missing from the graph
                self.sample(side, verified=True)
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
            with torch.cuda.stream(_stream()):
                self._task.invoke(side, given[0])
            torch.cuda.synchronize()
            if self._is_large:  # a capture cannot roll back what the allocator keeps for other streams
                self._task.device.release(everything=True)
            refusal = None
            try:
                graph, _ = _capture(
                    lambda: [self._task.invoke(side, arguments) for arguments in given], pool, keep=True
                )
            except NotCapturable as error:
                refusal = error
            else:
                names = cuda_graphs.kernels(graph)
                self.kernels[side.name] = names[: math.ceil(len(names) / len(given))]
                self.overlapping |= side is self._task.solution and cuda_graphs.overlaps(graph)
                graph.replay()
                return cuda.timed(graph.replay)() / len(given)
        if "unjoined" in str(refusal).lower() and side is self._task.solution:
            raise Wrong(Check.STREAMS, "it works on a second stream that nothing waits for")
        raise NotCapturable(f"the {side.name} cannot be captured in a CUDA graph ({refusal})")

    def sample(self, side: Side, separated: bool = False, verified: bool = False) -> float:
        """Measure the microseconds of one call. Each sample captures anew: replays of one graph are not independent."""
        copies, pool = self.copies, _pool()[0]
        given = copies.given(side)
        with self._task.running(side):
            # This loads the kernels. Without it, their speed can also depend on what was last launched outside a graph.
            self._task.invoke(side, given[0])
            if self._is_large:
                torch.cuda.empty_cache()
            graph, returned = _capture(
                lambda: [self._task.invoke(side, arguments) for arguments in given], pool, separated
            )
            if separated:
                cuda_graphs.separate(graph)
            results = [] if copies.screening else copies.results(side, returned)
            outputs = copies.outputs(results)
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
        return (min(times) if copies.screening else median(times)) / copies.count

    def copy(self) -> float:
        """Measure a copy that moves as many bytes as a call, timed in the same way."""
        return self._copy_by(self._copier)

    def _copy_by(self, copier: Copier) -> float:
        copier(self._sources[0])
        graph, _ = _capture(lambda: list(map(copier, self._sources)), _pool()[0])
        graph.replay()
        return median(self._replay(graph)() for _ in range(_REPLAYS)) / self.copies.count

    def _replay(self, graph: torch.cuda.CUDAGraph) -> Callable[[], float]:
        if self._flushes:
            cuda.flush_l2()
        return cuda.timed(graph.replay)

    def prepare_copy(self) -> None:
        """Choose the faster of two copies: at some sizes the driver's is a quarter slower than a kernel's."""
        size = -(-sum(traffic(self.copies.trial)) // 32) * 4
        self._sources = [
            torch.empty(size, dtype=torch.int32, device="cuda").random_() for _ in range(self.copies.count)
        ]
        copiers: list[Copier] = [torch.clone, torch.bitwise_not]
        self._copier = min(copiers, key=self._copy_by)
