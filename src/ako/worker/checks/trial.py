"""One input, with the baseline's results on it, ready to be put to a solution."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch

from ako.common.records.job import Probe
from ako.worker import faults
from ako.worker.arguments import Arguments, bits, is_dense
from ako.worker.checks import mutations, reference
from ako.worker.checks.comparator import Results, Shake, Standard
from ako.worker.checks.metrics import Errors
from ako.worker.faults import Finding, NoRoom, Random, Uncheckable, Wrong
from ako.worker.guards import threads
from ako.worker.guards.coverage import Coverage
from ako.worker.guards.memory import HUGE, NAN, Memory, Trespass
from ako.worker.languages.triton import launches
from ako.worker.loaded_task import Subject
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
    def __init__(self, subject: Subject, probe: Probe, limit: float = math.inf) -> None:
        """Raises Finding if the baseline does not get the input right. `limit` bounds the interpreter's work."""
        self.subject, self.probe, self._limit = subject, probe, limit
        self.poison = HUGE if probe.origin == "generated" and probe.seed % 2 else NAN
        self._mutates = subject.kernel.mutates
        self._plain = subject.inputs(probe)
        self.arguments = mutations.apply(self._plain, probe, subject.kernel.fixed)
        self._is_view = probe.twist in mutations.VIEWS
        self._second_opinion_taken = subject.reference is not None
        try:
            before = _random_state(subject)
            self.baseline = self.call(subject.baseline)
            self.standard = self._set_standard()
            if probe.origin == "case" and not subject.reference and _random_state(subject) != before:
                self._require_repeatable()
        except Wrong as wrong:
            failure = wrong.failure
            place = f" ({failure.worst})" if failure.worst else ""
            raise Finding(f"the baseline fails: {failure.message}{place}", failure.detail) from wrong

    def _require_repeatable(self) -> None:
        """Random numbers may matter too little to show here. On hard inputs, both sides then get the same ones."""
        self.subject.draws = False
        again = _ignoring_unwritten(self.call(self.subject.baseline).results, self.baseline.results, self.poison)
        self.subject.draws = True
        try:
            self.standard.hold(again, strides=True)
        except Wrong as wrong:
            raise Random("the baseline draws random numbers, and gives other results on each call") from wrong

    def call(self, side: Side, reusing: Call | None = None, through: Through = Arguments.give) -> Call:
        """Call a side on a guarded copy of the input, at the addresses of an earlier call if one is given."""
        return self._call(side, self.arguments, reusing, through)

    def _call(
        self, side: Side, arguments: Arguments, reusing: Call | None = None, through: Through = Arguments.give
    ) -> Call:
        subject, kernels = self.subject, list[str]()
        subject.channel.doing(side.name, f"checking {self.probe.name}", self.probe)
        if subject.draws:
            subject.seed(self.probe.seed + 1)
        if reusing:
            memory, given = reusing.memory, reusing.given
            memory.refill(arguments)
        else:
            memory = Memory(self.poison)
            given = memory.take(arguments, side)
        coverage = subject.coverage if side is subject.solution else Coverage(side, lines=False)
        meter = interpreter.Meter(self._limit, memory.on_access) if launches.INTERPRETED else None
        try:
            with subject.running(side), ExitStack() as stack:
                if meter:
                    stack.enter_context(interpreter.metered(meter))
                with threads.joined(side), memory.allocating(), coverage.recording(kernels):
                    returned = through(given, side.entry)
                subject.synchronize()
        except Trespass as trespass:
            raise trespass.wrong from None
        results = given.results(returned, self._mutates)
        if meter and kernels:
            _require_interpretable([*given.leaves().values(), *results.values()])
        memory.check(arguments, given, self._mutates)
        if memory.stray_read and side is not subject.baseline and not self.baseline.memory.stray_read:
            raise Wrong("guard band", memory.stray_read)
        return Call(given, memory, results, kernels, meter.cost if meter else 0.0)

    def hold(self, results: Results) -> dict[str, tuple[Errors, Errors]]:
        """Raise Wrong unless these are the right results."""
        self.subject.channel.doing("solution", f"checking {self.probe.name}", self.probe)
        if not self.subject.reference:
            results = _ignoring_unwritten(results, self.baseline.results, self.poison)
        try:
            return self.standard.hold(results, strides=not self._is_view)
        except Wrong as wrong:
            if wrong.failure.check != "accuracy" or not self.take_second_opinion():
                raise
        return self.standard.hold(results, strides=not self._is_view)

    def take_second_opinion(self) -> bool:
        """Without a reference, a solution may differ from the baseline by being better. A wider baseline tells."""
        if self._second_opinion_taken:
            return False
        self._second_opinion_taken = True
        with suppress(Wrong):
            if want := self._widened():
                self.standard = self._admit(want)
                return True
        return False

    def _widened(self, shake: Shake | None = None) -> Results | None:
        subject, arguments = self.subject, self._plain if self._is_view else self.arguments
        if any(tensor.numel() > _TOO_LARGE_TO_WIDEN for tensor in arguments.tensors().values()):
            return None
        dtype = torch.float64 if subject.reference else reference.wider_than(arguments)
        subject.channel.doing("harness", f"running the reference for {self.probe.name}", self.probe)
        with suppress(Exception), subject.baseline.active():
            return reference.widened(
                subject.reference or subject.baseline.entry, arguments, self._mutates, dtype, shake
            )
        return None

    def _candidates(self) -> Iterator[Results]:
        """The expected values, from the best source to the last resort."""
        subject = self.subject
        if not subject.reference:
            yield self._call(subject.baseline, self._plain).results if self._is_view else self.baseline.results
            return
        if want := self._widened():
            yield want
        try:
            with subject.baseline.active():
                want = reference.natively(
                    subject.reference, self._plain if self._is_view else self.arguments, self._mutates
                )
                subject.synchronize()
        except (Exception, SystemExit) as error:
            if faults.lacks_memory(error):
                raise NoRoom("the reference ran out of memory") from error
            if not subject.on_gpu and faults.needs_gpu(error):
                raise Uncheckable(f"not checkable here, the reference needs a GPU: {faults.summary(error)}") from error
            raise Finding(f"the reference raised {faults.summary(error)}", faults.detail(error)) from error
        yield want

    def _set_standard(self) -> Standard:
        refusal = None
        for want in self._candidates():
            try:
                return self._admit(want)
            except Wrong as wrong:
                refusal = wrong
        assert refusal
        raise refusal

    def _admit(self, want: Results) -> Standard:
        results, generated = self.baseline.results, self.probe.origin == "generated"
        quantised = any(tensor.is_floating_point() for tensor in self.arguments.tensors().values())
        if want is results and self.probe.twist in mutations.VALUES and any(map(_overflowed, results.values())):
            raise Wrong("value", "it gives an infinity, and there is no reference to tell whether that is right")
        standard = Standard(self.subject.kernel, results, want, generated, quantised, self._widened)
        standard.admit_baseline()
        return standard


def _random_state(subject: Subject) -> list[bytes]:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if subject.on_gpu else [])]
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
