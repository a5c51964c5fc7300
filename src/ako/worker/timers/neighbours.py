"""The kernels around a timed call: a producer that writes its activations, and a consumer that reads its result."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ako.worker.arguments import extent, is_dense
from ako.worker.calls import Results
from ako.worker.devices import cuda
from ako.worker.loading.sides import Side
from ako.worker.timers.input_copies import InputCopies

_MIN_COST = 0.01  # of the neighbours' time: a call that launches nothing costs nothing, and a ratio needs more
_CONSUMED_SHARE = 1 / 8  # of the L2 cache's size


class Neighbours:
    """Each is one elementwise kernel.

    The producer writes no more than the L2 cache holds, since no more could stay in it. Like a residual addition, it
    reads two tensors of 16 bits, which displace a large result from the cache. The consumer reads only the start of
    the result: a GEMM waits for its first tiles, and fetches the others while it computes.
    """

    def __init__(self, copies: InputCopies) -> None:
        self._copies, trial, limit = copies, copies.trial, cuda.cache_bytes()
        copies.restore()  # a pilot call may have written to the activations
        self._targets = list(copies.activations[:, -limit:].view(torch.int16))
        noise = torch.empty_like(self._targets[0]).random_()
        self._operands = noise, self._targets[0] ^ noise
        sizes = {
            name: extent(leaf)
            for name, leaf in trial.baseline.results.items()
            if is_dense(leaf) and leaf.is_cuda and trial.roles.get(name) != "pool"
        }
        self.consumed = max(sizes, key=sizes.__getitem__, default="")  # the name of the largest result
        words = max(min(sizes.get(self.consumed, 0), int(limit * _CONSUMED_SHARE)) // 4, 1)
        self._stand_in = torch.empty(words, dtype=torch.int32, device="cuda").random_()
        self._sink = torch.bitwise_not(self._stand_in)

    def _words(self, result: Any) -> torch.Tensor:
        """Return the memory that the consumer reads. It is the same amount whatever a side returns."""
        if is_dense(result) and result.is_cuda:
            storage, size = result.untyped_storage(), len(self._sink)
            if (room := storage.nbytes() // 4 - size) >= 0:
                start = min(result.storage_offset() * result.itemsize // 4, room)
                return self._sink.new_empty(0).set_(storage, start - start % 4, (size,), (1,))
        return self._stand_in

    def around(self, calls: Sequence[Callable[[], Results]]) -> list[Results]:
        """Make a call on each copy of the input, between its producer and its consumer."""
        results = []
        for target, call in zip(self._targets, calls, strict=True):
            torch.bitwise_xor(*self._operands, out=target)
            results.append(call())
            torch.bitwise_not(self._words(results[-1].get(self.consumed)), out=self._sink)
        return results

    def calling(self, side: Side) -> list[Results]:
        return self.around([functools.partial(self._copies.call, side, given) for given in self._copies.given(side)])

    def alone(self) -> list[Results]:
        return self.around([dict] * self._copies.count)


def cost(together_us: float, neighbours_us: float) -> float:
    """Return the time that a call adds to that of its neighbours."""
    return max(together_us - neighbours_us, _MIN_COST * neighbours_us)
