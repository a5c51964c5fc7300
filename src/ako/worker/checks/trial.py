"""A trial: one input with the baseline's results on it, against which calls of the solution are checked."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import torch

from ako.common.records.ids import Check
from ako.common.records.inputs import InputSpec
from ako.worker import faults
from ako.worker.arguments import Arguments, bits, is_dense
from ako.worker.calls import Results
from ako.worker.checks import mutations, reference
from ako.worker.checks.comparator import Comparator, Perturbation
from ako.worker.checks.metrics import Errors
from ako.worker.faults import Finding, Wrong
from ako.worker.guards import allocations, threads
from ako.worker.guards.memory import HUGE, NAN, GuardBandWrite, Memory
from ako.worker.languages import Observation
from ako.worker.loaded_task import LoadedTask
from ako.worker.loading.sides import Side

Invoke = Callable[[Callable[..., Any], Arguments], Any]
_MUTATES_HINT = "List the arguments that the kernel writes under `mutates` in ako.yaml."
_TOO_LARGE_TO_WIDEN = 1 << 29


@dataclass
class Call:
    """A finished call. It keeps its memory, so that no later call is handed a right answer by the allocator."""

    given: Arguments
    memory: Memory
    results: Results
    kernels: list[str]
    cost: float
    emulated: bool


class Trial:
    def __init__(self, task: LoadedTask, spec: InputSpec, limit: float = math.inf) -> None:
        """Run the baseline.

        Raises Finding if it does not get the input right. `limit` bounds the interpreter's work.
        """
        self.task, self.spec, self._limit = task, spec, limit
        self.poison = HUGE if spec.origin == "generated" and spec.seed % 2 else NAN
        self._mutates = task.kernel.mutates
        self._plain = task.harness.inputs(spec)
        self.arguments = mutations.apply(self._plain, spec, task.kernel.fixed)
        self._is_view = spec.mutation in mutations.VIEWS
        self._widened_already = task.harness.reference is not None
        try:
            before = task.device.random_state()
            self.baseline = self.call(task.baseline)
            self.comparator = self._make_comparator()
            if spec.origin == "case" and not task.harness.reference and task.device.random_state() != before:
                self._require_repeatable()
        except Wrong as wrong:
            failure = wrong.failure
            place = f" ({failure.worst})" if failure.worst else ""
            hint = _MUTATES_HINT if failure.check == Check.ARGUMENTS else ""
            raise Finding("baseline", f"the baseline fails: {failure.message}{place}", failure.detail, hint) from wrong

    def _require_repeatable(self) -> None:
        """Require that the baseline's random numbers do not move its results. Both sides then get the same ones."""
        self.task.uses_random = False
        again = _ignoring_unwritten(self.call(self.task.baseline).results, self.baseline.results, self.poison)
        self.task.uses_random = True
        try:
            self.comparator.check(again, strides=True)
        except Wrong as wrong:
            message = "the baseline draws random numbers, and gives other results on each call"
            hint = "Pass its random numbers in as inputs, and set any dropout to 0."
            raise Finding("baseline", message, hint=hint) from wrong

    def call(self, side: Side, reusing: Call | None = None, through: Invoke | None = None) -> Call:
        """Call a side on a guarded copy of the input, at the addresses of an earlier call if one is given."""
        return self._call(side, self.arguments, reusing, through)

    def _call(
        self, side: Side, arguments: Arguments, reusing: Call | None = None, through: Invoke | None = None
    ) -> Call:
        task = self.task
        task.channel.running(side.name, f"checking {self.spec.name}", self.spec)
        if task.uses_random:
            task.harness.seed(self.spec.seed + 1)
        if reusing:
            memory, given = reusing.memory, reusing.given
            memory.refill(arguments)
        else:
            memory = Memory(self.poison)
            given = memory.take(arguments, side)
        seen = Observation(memory.on_access, self._limit)
        try:
            with task.running(side), ExitStack() as stack:
                for language in task.languages:
                    stack.enter_context(language.observing(side, seen))
                tracing = task.coverage.tracing() if side is task.solution else nullcontext()
                with threads.joined(side), allocations.guarded(memory, side), tracing:
                    returned = (through or task.call.invoke)(side.entry, given)
                task.device.synchronize()
        except GuardBandWrite as write:
            raise write.wrong from None
        results = task.call.results(given, returned)
        if seen.emulated:
            dtypes = {v.dtype for v in (*given.leaves().values(), *results.values()) if isinstance(v, torch.Tensor)}
            for language in task.languages:
                language.require_dtypes(seen, dtypes)
        if side is task.solution:
            task.coverage.add_kernels(seen.kernels)
        memory.check(arguments, given, self._mutates)
        if memory.stray_read and side is not task.baseline and not self.baseline.memory.stray_read:
            raise Wrong(Check.GUARD_BAND, memory.stray_read)
        return Call(given, memory, results, [name for _, name in seen.kernels], seen.cost, seen.emulated)

    def check(self, results: Results) -> dict[str, tuple[Errors, Errors]]:
        """Raise Wrong unless these are the right results."""
        self.task.channel.running("solution", f"checking {self.spec.name}", self.spec)
        if not self.task.harness.reference:
            results = _ignoring_unwritten(results, self.baseline.results, self.poison)
        try:
            return self.comparator.check(results, strides=not self._is_view)
        except Wrong as wrong:
            if wrong.failure.check != Check.ACCURACY or not self.widen_baseline():
                raise
        return self.comparator.check(results, strides=not self._is_view)

    def widen_baseline(self) -> bool:
        """Use the baseline in a wider type as the reference, so that a more accurate solution passes.

        Returns True if that is new.
        """
        if self._widened_already:
            return False
        self._widened_already = True
        with suppress(Wrong):
            if want := self._widened():
                self.comparator = self._comparator_for(want)
                return True
        return False

    def _widened(self, perturbation: Perturbation | None = None) -> Results | None:
        task, arguments = self.task, self._plain if self._is_view else self.arguments
        if any(tensor.numel() > _TOO_LARGE_TO_WIDEN for tensor in arguments.tensors().values()):
            return None
        dtype = torch.float64 if task.harness.reference else reference.wider_than(arguments)
        task.channel.running("harness", f"running the reference for {self.spec.name}", self.spec)
        with suppress(Exception), task.baseline.active():
            return reference.widened(
                task.call, task.harness.reference or task.baseline.entry, arguments, self._mutates, dtype, perturbation
            )
        return None

    def _candidates(self) -> Iterator[Results]:
        """Yield the expected values, from the best source to the last resort."""
        task = self.task
        if not task.harness.reference:
            yield self._call(task.baseline, self._plain).results if self._is_view else self.baseline.results
            return
        if want := self._widened():
            yield want
        try:
            with task.baseline.active():
                want = reference.natively(
                    task.call, task.harness.reference, self._plain if self._is_view else self.arguments
                )
                task.device.synchronize()
        except (Exception, SystemExit) as error:
            if skipped := faults.excuse(error, "reference", task.device.is_gpu):
                raise skipped from error
            raise Finding("harness", f"the reference raised {faults.summary(error)}", faults.detail(error)) from error
        yield want

    def _make_comparator(self) -> Comparator:
        refusal = None
        for want in self._candidates():
            try:
                return self._comparator_for(want)
            except Wrong as wrong:
                refusal = wrong
        assert refusal
        raise refusal

    def _comparator_for(self, want: Results) -> Comparator:
        results, generated = self.baseline.results, self.spec.origin == "generated"
        quantised = any(tensor.is_floating_point() for tensor in self.arguments.tensors().values())
        if want is results and self.spec.mutation in mutations.VALUES and any(map(_overflowed, results.values())):
            raise Wrong(Check.VALUE, "it gives an infinity, and there is no reference to tell whether that is right")
        comparator = Comparator(self.task.kernel, results, want, generated, quantised, self._widened)
        comparator.check_baseline()
        return comparator


def _overflowed(leaf: Any) -> bool:
    return is_dense(leaf) and leaf.is_floating_point() and leaf.element_size() > 1 and bool(leaf.isposinf().any())


def _ignoring_unwritten(results: Results, baseline: Results, poison: int) -> Results:
    """Mask the floats that the baseline left unwritten, where the solution may write anything."""

    def masked(leaf: Any, model: Any) -> Any:
        if (
            type(leaf) is not torch.Tensor
            or not is_dense(model)
            or not model.is_floating_point()
            or model.itemsize == 1
        ):
            return leaf
        if (leaf.shape, leaf.dtype, leaf.device) != (model.shape, model.dtype, model.device):
            return leaf
        unwritten = bits(model) == int.from_bytes(bytes([poison]) * model.itemsize, "little", signed=True)
        return torch.empty_like(leaf).copy_(torch.where(unwritten, model, leaf)) if unwritten.any() else leaf

    return {name: masked(leaf, baseline.get(name)) for name, leaf in results.items()}
