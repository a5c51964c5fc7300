"""A trial: one input with the baseline's results on it, against which calls of the solution are checked."""

import functools
import math
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from ako.common.records.ids import Check, Mutation
from ako.common.records.inputs import InputSpec
from ako.worker import faults
from ako.worker.arguments import RESULT, is_gradient, leaves, rebuild
from ako.worker.calls import Results
from ako.worker.checks import expected, inputs, integers, jumps, mutations, reference, support
from ako.worker.checks.comparator import Comparator, Perturbation, plain_comparator, require_same_form
from ako.worker.checks.guarded import Call, Guards, Invoke, require_no_more_effects
from ako.worker.checks.metrics import Errors
from ako.worker.faults import Finding, Unsupported, Wrong
from ako.worker.guards.memory import HUGE, NAN
from ako.worker.loaded_task import LoadedTask
from ako.worker.loading.sides import Side

_TOO_LARGE_TO_WIDEN = 1 << 29
# A reference seldom knows of these, and its failure says nothing about the baseline.
_REFERENCE_OPTIONAL = (Mutation.EMPTY, Mutation.OTHER_DEFAULT)


class Trial:
    def __init__(self, task: LoadedTask, spec: InputSpec, limit: float = math.inf, backward: bool = True) -> None:
        """Run the baseline.

        Raises Finding if it does not get the input right, or Unsupported if ako had only guessed that it might.
        `limit` bounds the interpreter's work.
        """
        self.task, self.spec = task, spec
        guessed = spec.mutation in support.GUESSES
        self.poison = HUGE if spec.origin == "generated" and spec.seed % 2 and not guessed else NAN
        self.reference_seconds = 0.0
        self._is_view = spec.mutation in mutations.VIEWS
        # A reference indexes with -1 as Python does, and random results have no one expected value.
        self._reference = None if spec.mutation in integers.SENTINELS or task.kernel.random else task.harness.reference
        self._widened_already = self._reference is not None
        self._unwritten: expected.Masks = {}
        self._references_order: Results | None = None  # its results, if it breaks ties unlike the baseline
        try:
            self.plain = inputs.make(task, spec, limit, backward)
            self.arguments = mutations.apply(self.plain, spec, task.kernel.unchanged)
            self.guards = Guards(task, spec, limit, self.poison, support.band(spec, self.arguments))
            self._prepare(guessed)
        except Finding as finding:
            if guessed:
                raise Unsupported(str(finding)) from finding
            raise

    @property
    def writable(self) -> list[str]:
        return [*self.task.kernel.mutates, *self.arguments.scratch]

    def _prepare(self, guessed: bool) -> None:
        task = self.task
        try:
            self.baseline = self.guards.call(task.baseline, self.arguments)
            if guessed:
                self._unwritten = support.require(self.guards, self.plain, self.arguments, self.baseline)
            else:
                self._unwritten = expected.unwritten(self.baseline.results, self.poison)
            self._model = self._normalized(self.baseline.results, "baseline")
            self.comparator = self._make_comparator()
            if self.spec.origin == "case" and self.baseline.drew and not (self._reference or task.kernel.random):
                self._require_repeatable()
        except Wrong as wrong:
            raise Finding.of_baseline(wrong.failure) from wrong

    def _require_repeatable(self) -> None:
        """Require that the baseline's random numbers do not move its results. Both sides then get the same ones."""
        self.task.uses_random = False
        again = self.call(self.task.baseline).results
        self.task.uses_random = True
        try:
            self.comparator.check(self.comparable(again, "baseline"), strides=True)
        except Wrong as wrong:
            message = "the baseline draws random numbers, and gives other results on each call"
            hint = "Set `random: true` to compare distributions, or pass its random numbers in as inputs."
            raise Finding("baseline", message, hint=hint) from wrong

    def call(self, side: Side, reusing: Call | None = None, through: Invoke | None = None) -> Call:
        """Call a side on a guarded copy of the input, at the addresses of an earlier call if one is given."""
        call = self.guards.call(side, self.arguments, reusing, through)
        if side is not self.task.baseline:
            require_no_more_effects(self.task, call, self.baseline)
        return call

    def check(self, results: Results) -> dict[str, tuple[Errors, Errors]]:
        """Raise Wrong unless these are the right results. Random ones can only be held to their form."""
        self.task.channel.running("solution", f"checking {self.spec.name}", self.spec)
        require_same_form(results, self.baseline.results, strides=not self._is_view)
        if self.task.kernel.random:
            _require_finite(results, self.baseline.results)
            return {}
        results = self.comparable(results, "solution")
        try:
            return self._compared(results)
        except Wrong as wrong:
            if wrong.failure.check not in (Check.TOLERANCE, Check.ACCURACY) or not self._may_jump():
                raise
            if self._baseline_jumps_too(results):
                raise Unsupported("the baseline is as far from its own results in a wider type") from None
            want = self.comparator.want
            if not (rows := jumps.explained(results, want, lambda: self._widened("own type"))):
                raise
        return self._compared(expected.taking(results, want, rows))

    def _may_jump(self) -> bool:
        """Tell whether these are hard values in 16 bits. Ties are left out: they must be broken as before."""
        is_hard = self.spec.mutation in mutations.VALUES.keys() - {Mutation.TIES, Mutation.ZEROS}
        return is_hard and reference.wider_than(self.arguments) == torch.float32

    def _baseline_jumps_too(self, results: Results) -> bool:
        """Tell whether the baseline is as far from its results in a wider type, and near them on plain values."""
        if self._reference or not jumps.rows(results, self._model):
            return False
        if not (wide := self._widened()) or not jumps.as_far(results, self._model, wide):
            return False
        plain = Trial(self.task, replace(self.spec, mutation=None, argument=None))
        return bool((wide := plain._widened()) and not jumps.rows(plain._model, wide))

    def _compared(self, results: Results) -> dict[str, tuple[Errors, Errors]]:
        try:
            return self.comparator.check(results, strides=False)
        except Wrong as wrong:
            if theirs := self._references_order:
                with suppress(Wrong):
                    return plain_comparator(self.task.kernel, theirs).check(results, strides=False)
            if wrong.failure.check == Check.TOLERANCE and (errors := self._as_accurate(results)):
                return errors
            if wrong.failure.check != Check.ACCURACY or not self.widen_baseline():
                raise
        return self.comparator.check(results, strides=False)

    def _as_accurate(self, results: Results) -> dict[str, tuple[Errors, Errors]]:
        """Measure both sides against the baseline in a wider type, since its own roundings may exceed the tolerance.

        A task's own tolerance stands.
        """
        wide = None if self._reference or self.task.kernel.tolerance else self._widened()
        return replace(self.comparator, want=wide).as_accurate(results) if wide else {}

    def comparable(self, results: Results, who: str) -> Results:
        if not self._reference:  # where the baseline writes nothing, the solution may write anything
            results = expected.taking(results, self.baseline.results, self._unwritten)
        results = expected.taking(
            results, self.baseline.results, support.passed_through(self.spec, self.baseline.results)
        )
        return self._normalized(results, who)

    def _normalized(self, results: Results, who: str) -> Results:
        """Put results through the task's `normalize` function, if it has one."""
        task = self.task
        if not task.harness.normalize:
            return results

        def own(name: str, leaf: Any) -> Any:
            found = results.get(name, leaf)
            return found.detach().clone() if isinstance(found, torch.Tensor) else found

        returned = rebuild(self.baseline.returned, RESULT, own, task.baseline)
        arguments = self.arguments.map(own, task.baseline).values
        try:
            with task.baseline.active():
                normal = task.harness.normalize(returned, {n: v for n, v in arguments.items() if not is_gradient(n)})
                task.device.synchronize()
        except Exception as error:
            said = f"{task.kernel.normalize} raised {faults.summary(error)}"
            if who == "solution":
                raise Wrong(Check.VALUE, f"on its results, {said}", detail=faults.detail(error)) from error
            raise Finding("harness", f"on the {who}'s results, {said}", faults.detail(error)) from error
        if normal is None:
            raise Finding("harness", f"{task.kernel.normalize} returns nothing, so nothing would be compared")
        gradients = {name: leaf for name, leaf in results.items() if is_gradient(name)}
        return leaves(normal, RESULT, task.baseline) | gradients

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
        task, arguments = self.task, self.plain if self._is_view else self.arguments
        if any(tensor.numel() > _TOO_LARGE_TO_WIDEN for tensor in arguments.tensors().values()):
            return None
        if self._reference and perturbation in ("far up", "far down"):  # in float64 it has no noise to find
            return None
        dtypes = [torch.float64 if self._reference else reference.wider_than(arguments)]
        if perturbation and not self._reference and dtypes == [torch.float64]:
            dtypes.append(torch.float32)  # a kernel that takes no float64 still shows its own noise
        function = self._reference or task.baseline.entry
        task.channel.running("harness", f"running the reference for {self.spec.name}", self.spec)
        for dtype in dtypes:
            with suppress(Exception):
                with task.baseline.active():
                    want = reference.widened(task.call, function, arguments, task.kernel.mutates, dtype, perturbation)
                return self._normalized(want, "reference")
        return None

    def _natively(self) -> Results:
        task = self.task
        assert self._reference
        try:
            with task.baseline.active():
                want = reference.natively(task.call, self._reference, self.plain if self._is_view else self.arguments)
                task.device.synchronize()
        except (Exception, SystemExit) as error:
            if skipped := faults.excuse(error, "reference", task.device.is_gpu):
                raise skipped from error
            raise Finding("harness", f"the reference raised {faults.summary(error)}", faults.detail(error)) from error
        return self._normalized(want, "reference")

    def _candidates(self) -> Iterator[Results]:
        """Yield the expected values, from the best source to the last resort."""
        if not self._reference:
            if self._is_view and not self.task.kernel.random:
                yield self._normalized(self.guards.call(self.task.baseline, self.plain).results, "baseline")
            else:
                yield self._model
            return
        started = time.process_time()
        wide = self._widened()
        self.reference_seconds = time.process_time() - started
        if wide:
            yield expected.taking(wide, self._model, expected.undefined(wide, self._model, self.poison))
        try:
            native = self._natively()
            self.reference_seconds = time.process_time() - started
        except Finding:
            if wide or self.spec.mutation not in _REFERENCE_OPTIONAL:
                raise
            self._reference, self._widened_already = None, False
            yield self._model
            return
        yield (
            native
            if wide
            else expected.taking(native, self._model, expected.undefined(native, self._model, self.poison))
        )
        if wide and (ties := self._ties(wide)):
            self._references_order = native
            yield expected.taking(wide, self._model, ties)

    def _ties(self, want: Results) -> expected.Masks:
        """Find the rows that the reference decides by chance, provided that the baseline does not."""
        nudged = [found for found in (self._widened("up"), self._widened("down"), self._widened("zeros")) if found]
        if not (masks := expected.tied(want, nudged) if nudged else {}):
            return {}
        again = self._normalized(self.call(self.task.baseline).results, "baseline")
        exact = [name for name in masks if not self._model[name].is_floating_point()]
        return masks if all(torch.equal(again[name], self._model[name]) for name in exact) else {}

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
        results, generated = self._model, self.spec.origin == "generated"
        quantised = any(tensor.is_floating_point() for tensor in self.arguments.tensors().values())
        if want is results and self.spec.mutation in mutations.VALUES and self._overflowed(results):
            raise Wrong(Check.VALUE, "it gives an infinity, and there is no reference to tell whether that is right")
        widened = functools.partial(Trial._widened, weakref.proxy(self))  # a cycle would keep all its tensors
        comparator = Comparator(self.task.kernel, results, want, generated, quantised, widened)
        comparator.check_baseline()
        return comparator

    def _overflowed(self, results: Results) -> bool:
        """Tell whether results hold +inf, or -inf beside NaN. By itself, -inf may be a mask or a logarithm."""
        floats = [leaf for leaf in results.values() if expected.is_wide_float(leaf)]
        if any(leaf.isposinf().any() for leaf in floats):
            return True
        invalid = not any(mask.any() for mask in self._unwritten.values()) and any(x.isnan().any() for x in floats)
        return invalid and any(leaf.isneginf().any() for leaf in floats)


def _require_finite(results: Results, baseline: Results) -> None:
    for name, model in baseline.items():
        if expected.is_wide_float(model) and model.isfinite().all() and not results[name].isfinite().all():
            raise Wrong(Check.VALUE, f"{name} holds NaN or an infinity, and the baseline's does not")
