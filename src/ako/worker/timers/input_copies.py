"""Copies of one input for the timed calls to rotate over, and the check of what those calls wrote."""

from dataclasses import replace
from typing import Any

import torch

from ako.common.records.ids import Check
from ako.worker.arguments import Arguments, address, belongs, bits, extent, is_dense, same_bytes, storage_bytes
from ako.worker.calls import Results
from ako.worker.checks.comparator import require_same_form, same_bits
from ako.worker.checks.trial import Trial
from ako.worker.faults import Wrong
from ako.worker.loading.sides import Side

_ALIGNMENT = 512


def traffic(trial: Trial) -> tuple[int, int]:
    """Return the bytes that a call must read, and those that it must write."""
    mutates, call = trial.task.kernel.mutates, trial.baseline
    inputs = {id(tensor): (name, tensor) for name, tensor in trial.arguments.tensors().items()}.values()
    unset = [n for n, t in inputs if belongs(n, mutates) and t.is_floating_point() and t.detach().float().isnan().all()]
    storages = call.given.storages()
    fresh = {id(leaf): leaf for leaf in call.results.values() if is_dense(leaf) and address(leaf) not in storages}
    written = [*fresh.values(), *(tensor for name, tensor in inputs if belongs(name, mutates))]
    return sum(extent(tensor) for name, tensor in inputs if name not in unset), sum(map(extent, written))


class InputCopies:
    """Every side gets the same buffers: where a buffer lies can move a kernel's time by several percent."""

    def __init__(self, trial: Trial, count: int) -> None:
        self.trial, self.count, self._mutates = trial, count, trial.task.kernel.mutates
        self._sources = trial.arguments.storages()
        self._arenas = {
            key: data.new_empty(count, -(-len(data) // _ALIGNMENT) * _ALIGNMENT) for key, data in self._sources.items()
        }
        self._written = {address(t) for name, t in trial.arguments.tensors().items() if belongs(name, self._mutates)}
        self._given: dict[str, list[Arguments]] = {}
        self._accepted: Results = {}
        self.screening = False  # a brief timing beside busy compilers, whose results need not be right
        for key in self._sources:
            self._fill(key)

    def _fill(self, key: int) -> None:
        self._arenas[key][:, : len(self._sources[key])].copy_(self._sources[key])

    def restore(self) -> None:
        for key in self._written & self._sources.keys():
            self._fill(key)

    def given(self, side: Side) -> list[Arguments]:
        simple = (torch.Tensor, int, float, str, torch.dtype, type(None))
        shared = all(type(value) in (bool, *simple) for value in self.trial.arguments.values.values())
        if (name := "" if shared else side.name) not in self._given:
            self._given[name] = [self.trial.arguments.moved(self._homes(index), side) for index in range(self.count)]
        return self._given[name]

    def _homes(self, index: int) -> dict[int, torch.UntypedStorage]:
        starts = {key: index * arena.shape[1] for key, arena in self._arenas.items()}
        return {
            key: self._arenas[key].untyped_storage()[at : at + len(self._sources[key])] for key, at in starts.items()
        }

    def results(self, side: Side, returned: list[Any]) -> list[Results]:
        return [self.trial.task.call.results(*call) for call in zip(self.given(side), returned, strict=True)]

    def outputs(self, results: list[Results]) -> list[torch.Tensor]:
        """Return the bytes of the results that are not arguments."""
        spans = [(arena.data_ptr(), arena.data_ptr() + arena.numel()) for arena in self._arenas.values()]
        tensors = {
            address(leaf): leaf for found in results for leaf in found.values() if is_dense(leaf) and leaf.is_cuda
        }
        return [
            storage_bytes(t) for at, t in tensors.items() if at and not any(low <= at < high for low, high in spans)
        ]

    def verifies(self, side: Side) -> bool:
        return not self.screening and side is self.trial.task.solution

    def _check_most_different(self, results: list[Results], name: str) -> None:
        """Check the call whose result `name` differs most from the first call's, if any differs."""
        stacked = torch.stack([bits(found[name]) for found in results]).reshape(len(results), -1)
        if not torch.equal(stacked, stacked[:1].expand_as(stacked)):
            first = results[0][name]
            values = stacked if first.is_complex() else stacked.view(first.dtype)
            gaps = (values.float() - values[0].float()).abs().masked_fill_(stacked == stacked[0], 0)
            self.trial.check(results[int(gaps.nan_to_num_(torch.inf).amax(1).argmax())])

    def verify(self, results: list[Results]) -> None:
        """Raise Wrong unless every timed call gave the right results."""
        try:
            first = results[0]
            tensors = [name for name, leaf in first.items() if is_dense(leaf) and leaf.numel()]
            require_same_form(results[-1], self.trial.baseline.results, strides=False)
            if self._accepted.keys() != set(tensors) or not all(
                same_bits(first[n], self._accepted[n]) for n in tensors
            ):
                self.trial.check(first)
                self._accepted = {name: first[name].detach().clone() for name in tensors}
            if len(results) > 1:
                for name in tensors:
                    self._check_most_different(results, name)
            for key, data in self._sources.items():
                if key not in self._written and not same_bytes(self._arenas[key][-1, : len(data)], data):
                    raise Wrong(Check.ARGUMENTS, "it changed an argument that `mutates` does not list")
        except Wrong as wrong:
            wrong.failure = replace(
                wrong.failure, check=Check.TIMED_CALLS, message=f"while timed, {wrong.failure.message}"
            )
            raise
