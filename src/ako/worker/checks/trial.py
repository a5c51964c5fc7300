"""One input, with the baseline's results on it, ready to be put to a solution."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch

from ako.common.records.job import InputSpec
from ako.worker import faults
from ako.worker.arguments import Arguments, bits, is_dense
from ako.worker.checks import mutations, reference
from ako.worker.checks.comparator import Comparator, Perturbation, Results
from ako.worker.checks.metrics import Errors
from ako.worker.faults import Finding, NoRoom, Random, Uncheckable, Wrong
from ako.worker.guards import threads
from ako.worker.guards.coverage import Coverage
from ako.worker.guards.memory import HUGE, NAN, GuardBandWrite, Memory
from ako.worker.languages.triton import launches
from ako.worker.loaded_task import LoadedTask
from ako.worker.loading.sides import Side

if launches.INTERPRETED:
    from ako.worker.compat.triton import interpreter, low_precision

Through = Callable[[Arguments, Callable[..., Any]], Any]
_TOO_LARGE_TO_WIDEN = 1 << 29


@dataclass
class Call:
    """A finished call. It keeps its memory, so that no later call is handed a right answer by the allocator."""

    given: Arguments
    memory: Memory
    results: Results
    kernels: list[str]
    cost: float


class Trial:
    def __init__(self, task: LoadedTask, spec: InputSpec, limit: float = math.inf) -> None:
        """Raises Finding if the baseline does not get the input right. `limit` bounds the interpreter's work."""
        self.task, self.spec, self._limit = task, spec, limit
        self.poison = HUGE if spec.origin == "generated" and spec.seed % 2 else NAN
        self._mutates = task.kernel.mutates
        self._plain = task.inputs(spec)
        self.arguments = mutations.apply(self._plain, spec, task.kernel.fixed)
        self._is_view = spec.twist in mutations.VIEWS
        self._widened_already = task.reference is not None
        try:
            before = _random_state(task)
            self.baseline = self.call(task.baseline)
            self.comparator = self._make_comparator()
            if spec.origin == "case" and not task.reference and _random_state(task) != before:
                self._require_repeatable()
        except Wrong as wrong:
            failure = wrong.failure
            place = f" ({failure.worst})" if failure.worst else ""
            raise Finding(f"the baseline fails: {failure.message}{place}", failure.detail) from wrong

    def _require_repeatable(self) -> None:
        """Random numbers may matter too little to show here. On hard inputs, both sides then get the same ones."""
        self.task.draws = False
        again = _ignoring_unwritten(self.call(self.task.baseline).results, self.baseline.results, self.poison)
        self.task.draws = True
        try:
            self.comparator.check(again, strides=True)
        except Wrong as wrong:
            raise Random("the baseline draws random numbers, and gives other results on each call") from wrong

    def call(self, side: Side, reusing: Call | None = None, through: Through = Arguments.give) -> Call:
        """Call a side on a guarded copy of the input, at the addresses of an earlier call if one is given."""
        return self._call(side, self.arguments, reusing, through)

    def _call(
        self, side: Side, arguments: Arguments, reusing: Call | None = None, through: Through = Arguments.give
    ) -> Call:
        task, kernels = self.task, list[str]()
        task.channel.doing(side.name, f"checking {self.spec.name}", self.spec)
        if task.draws:
            task.seed(self.spec.seed + 1)
        if reusing:
            memory, given = reusing.memory, reusing.given
            memory.refill(arguments)
        else:
            memory = Memory(self.poison)
            given = memory.take(arguments, side)
        coverage = task.coverage if side is task.solution else Coverage(side, lines=False)
        meter = interpreter.Meter(self._limit, memory.on_access) if launches.INTERPRETED else None
        try:
            with task.running(side), ExitStack() as stack:
                if meter:
                    stack.enter_context(interpreter.metered(meter))
                with threads.joined(side), memory.allocating(), coverage.recording(kernels):
                    returned = through(given, side.entry)
                task.synchronize()
        except GuardBandWrite as write:
            raise write.wrong from None
        results = given.results(returned, self._mutates)
        if meter and kernels:
            _require_interpretable([*given.leaves().values(), *results.values()])
        memory.check(arguments, given, self._mutates)
        if memory.stray_read and side is not task.baseline and not self.baseline.memory.stray_read:
            raise Wrong("guard band", memory.stray_read)
        return Call(given, memory, results, kernels, meter.cost if meter else 0.0)

    def check(self, results: Results) -> dict[str, tuple[Errors, Errors]]:
        """Raise Wrong unless these are the right results."""
        self.task.channel.doing("solution", f"checking {self.spec.name}", self.spec)
        if not self.task.reference:
            results = _ignoring_unwritten(results, self.baseline.results, self.poison)
        try:
            return self.comparator.check(results, strides=not self._is_view)
        except Wrong as wrong:
            if wrong.failure.check != "accuracy" or not self.widen_baseline():
                raise
        return self.comparator.check(results, strides=not self._is_view)

    def widen_baseline(self) -> bool:
        """Without a reference, a solution may differ from the baseline by being better. A wider baseline tells."""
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
        dtype = torch.float64 if task.reference else reference.wider_than(arguments)
        task.channel.doing("harness", f"running the reference for {self.spec.name}", self.spec)
        with suppress(Exception), task.baseline.active():
            return reference.widened(
                task.reference or task.baseline.entry, arguments, self._mutates, dtype, perturbation
            )
        return None

    def _candidates(self) -> Iterator[Results]:
        """The expected values, from the best source to the last resort."""
        task = self.task
        if not task.reference:
            yield self._call(task.baseline, self._plain).results if self._is_view else self.baseline.results
            return
        if want := self._widened():
            yield want
        try:
            with task.baseline.active():
                want = reference.natively(
                    task.reference, self._plain if self._is_view else self.arguments, self._mutates
                )
                task.synchronize()
        except (Exception, SystemExit) as error:
            if faults.lacks_memory(error):
                raise NoRoom("the reference ran out of memory") from error
            if not task.on_gpu and faults.needs_gpu(error):
                raise Uncheckable(f"not checkable here, the reference needs a GPU: {faults.summary(error)}") from error
            raise Finding(f"the reference raised {faults.summary(error)}", faults.detail(error)) from error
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
        if want is results and self.spec.twist in mutations.VALUES and any(map(_overflowed, results.values())):
            raise Wrong("value", "it gives an infinity, and there is no reference to tell whether that is right")
        comparator = Comparator(self.task.kernel, results, want, generated, quantised, self._widened)
        comparator.check_baseline()
        return comparator


def _random_state(task: LoadedTask) -> list[bytes]:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if task.on_gpu else [])]
    return [state.numpy().tobytes() for state in states]


def _overflowed(leaf: Any) -> bool:
    return is_dense(leaf) and leaf.is_floating_point() and leaf.element_size() > 1 and bool(leaf.isposinf().any())


def _ignoring_unwritten(results: Results, baseline: Results, poison: int) -> Results:
    """Where the baseline leaves floats as it found them, the solution may write anything."""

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


def _require_interpretable(values: list[Any]) -> None:
    for dtype in {value.dtype for value in values if isinstance(value, torch.Tensor)}:
        other_float8 = dtype.is_floating_point and dtype.itemsize == 1
        if not low_precision.works(dtype) if dtype in low_precision.DTYPES else other_float8:
            raise Uncheckable(f"not checkable here, this Triton's interpreter gets {dtype} wrong")
