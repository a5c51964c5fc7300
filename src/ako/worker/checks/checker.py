"""Checks one input at a time, and reports its outcome."""

import zlib
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

import torch

from ako.common.errors import SetupError
from ako.common.protocol.events import Started
from ako.common.records.cases import Case, describe, is_size, volume
from ako.common.records.ids import DEMANDS, Check, Mutation, SkipReason
from ako.common.records.inputs import InputSpec, Outcome, Skip
from ako.worker.arguments import is_dense, is_gradient
from ako.worker.checks import bias, costs, distribution, mutations, pools, serving, sizes, state, support
from ako.worker.checks.guarded import Call
from ako.worker.checks.trial import Trial
from ako.worker.compat.triton import without_search
from ako.worker.faults import ContextLost, Finding, Skipped, TooLarge, Wrong
from ako.worker.loaded_task import LoadedTask
from ako.worker.loading.sides import Side

# The interpreter's loads and stores for one call, at about 0.3 ms each.
_CASE_COST = {"cases": 500, "quick": 500, "full": 2000}
_GRID_COST = 200
_LONG_LOOPS = 4  # times a case's cost
_MAX_COST = 60_000
_MAX_ON_A_CPU = 1 << 28  # the product of a case's sizes; its copies would fill the memory
_SHARE_OF_BUDGET = 1 / 60  # for the reference on one generated size
# These try the baseline first, and return the check for the solution.
BASELINE_FIRST = {
    Mutation.UNUSED_MEMORY: pools.unused_memory,
    Mutation.FAR_PAGES: pools.far_pages,
    Mutation.GRAPH: serving.graph,
    Mutation.GRAPH_NEW_VALUES: serving.graph,
    Mutation.GRAPH_UNEVEN: serving.graph,
    Mutation.EARLY_PRODUCER: serving.early_producer,
}


def _out_of_memory(outcome: Outcome) -> bool:
    return outcome.skip is not None and outcome.skip.reason == SkipReason.OUT_OF_MEMORY


def without_autotuning(spec: InputSpec) -> AbstractContextManager[None]:
    """Have a generated input's sizes pick an autotuned kernel's configuration, since searches would take minutes.

    Similar sizes pick the same, and so share their compiled kernels.
    """
    seed = sum(int(size).bit_length() for size in spec.case.values() if is_size(size))
    return without_search(seed) if spec.origin == "generated" else nullcontext()


class Checker:
    def __init__(self, task: LoadedTask) -> None:
        self._task, self._job, self._kernel = task, task.job, task.kernel
        self._unbiased: set[tuple[str, str, str]] = set()
        self._emulates = any(language.emulates(side) for language in task.languages for side in task.sides.values())
        self._reference_seconds: list[tuple[Case, float]] = []
        self.samples: list[sizes.Sample] = []
        self.timeable: list[Case] = []  # the cases that passed at their true size, outside an interpreter
        self.shrunk: list[Case] = []  # those that passed at a smaller one
        self.constants: dict[str, dict[str, costs.Constants]] = {}  # by an unmutated input's repr, and by side

    def check(self, spec: InputSpec) -> Outcome:
        """Check one input. If memory runs out, try again while other runs of ako wait."""
        task, oversized = self._task, spec.mutation in (Mutation.PAST_INT32, Mutation.FAR_PAGES)
        task.channel.send(Started(spec))
        outcome = self._attempt(spec, task.solution, exclusive=oversized)
        if _out_of_memory(outcome) and not oversized:
            outcome = self._attempt(spec, task.solution, exclusive=True)
            if _out_of_memory(outcome) and outcome.skip and outcome.skip.cause == "solution":
                # The check itself holds memory by then, so see whether the baseline fits in the solution's place.
                outcome = self._attempt(spec, task.baseline, exclusive=True)
                if not outcome.skip:
                    wrong = Wrong(Check.OUT_OF_MEMORY, "it ran out of memory, and the baseline does not")
                    wrong.failure = replace(wrong.failure, probe=spec)
                    raise wrong
        if _out_of_memory(outcome) and spec.origin != "case" and task.device.is_crowded():
            message = "it does not fit the memory that other processes leave on the GPU"
            outcome = Outcome(spec, Skip(SkipReason.MEMORY_IN_USE, "environment", message))
        if spec.origin != "case":  # the first table need not wait for it
            task.coverage.kernel_code.read_compiled()
        task.send_trace()
        task.channel.send(outcome)
        task.require_context(ContextLost())
        return outcome

    def _attempt(self, spec: InputSpec, side: Side, exclusive: bool) -> Outcome:
        task = self._task
        with task.lock.held(exclusive), without_autotuning(spec):
            try:
                outcome = self._outcome(spec, side)
            except Finding as finding:
                if spec.origin == "case":
                    message = f"The task is broken. On {spec.name}, {finding}.\n{finding.detail}"
                    hint = finding.hint or "Fix the harness or the reference, widen `tolerance`, or drop the case."
                    raise SetupError(message.strip(), hint) from finding
                outcome = Outcome(spec, finding.skip)
            except Skipped as skipped:
                outcome = Outcome(spec, skipped.skip)
            except torch.OutOfMemoryError:
                message = "checking it does not fit the GPU's memory"
                outcome = Outcome(spec, Skip(SkipReason.OUT_OF_MEMORY, "environment", message))
            with suppress(RuntimeError):  # the GPU has faulted, which `check` reports
                task.device.synchronize()
                task.device.release(everything=_out_of_memory(outcome))
        return outcome

    def _outcome(self, spec: InputSpec, side: Side) -> Outcome:
        self._require_time(spec)
        watched = self._task.coverage.kernel_code
        watched.watches_loops = spec.origin != "generated" or spec.mutation == Mutation.LONG_LOOPS
        trial, call = self._shrinking(spec, side)
        shrunk, baseline = None if trial.spec.case == spec.case else trial.spec.case, trial.baseline
        if spec.origin == "case":
            tensors = [*trial.arguments.tensors().values(), *filter(is_dense, baseline.results.values())]
            elements = max((tensor.numel() for tensor in tensors), default=0)
            self.samples.append(sizes.Sample(trial.spec.case, elements, max(call.seen.cost, baseline.seen.cost)))
            if shrunk:
                self.shrunk.append(spec.case)
            elif not (call.seen.emulated or baseline.seen.emulated):
                self.timeable.append(spec.case)
        if not spec.mutation:
            self._reference_seconds.append((trial.spec.case, trial.reference_seconds))
            self.constants[repr(trial.spec.case)] = {
                "baseline": baseline.seen.constants,
                "solution": call.seen.constants,
            }
        kernels = {"baseline": baseline.kernels, "solution": call.kernels}
        shared_memory = {"baseline": sorted(baseline.seen.shared_memory), "solution": sorted(call.seen.shared_memory)}
        return Outcome(spec, None, shrunk, kernels, self._path(call), shared_memory)

    def _path(self, call: Call) -> str:
        """Identify the latest call's way through the solution: its lines of Python, and its kernels' flags."""
        flags = [constant for constant in call.seen.constants if isinstance(constant[2], bool | str)]
        return f"{zlib.crc32(repr((sorted(self._task.coverage.latest), sorted(flags, key=repr))).encode()):08x}"

    def _require_time(self, spec: InputSpec) -> None:
        """Skip a generated size at which the reference, by its time at smaller ones, would hold up all the rest."""
        seconds = sizes.predicted_seconds(spec.case, self._kernel.vary, self._reference_seconds)
        generated = spec.origin == "generated" and spec.mutation in (None, Mutation.PAST_INT32)
        if generated and not self._job.inputs and seconds > _SHARE_OF_BUDGET * self._kernel.budget:
            message = f"the reference would take about {seconds:,.0f} s, too much of the `budget`"
            raise Skipped(SkipReason.TOO_LARGE, "harness", message)

    def _shrinking(self, spec: InputSpec, side: Side) -> tuple[Trial, Call]:
        """Check the input, at smaller `vary` sizes if the CPU would take too long."""
        vary, bounds, case = self._kernel.vary, self._kernel.bounds, spec.case
        limits = {"case": _CASE_COST[self._job.depth]}
        limits["grid"] = max(_GRID_COST, limits["case"] // max(len(self._kernel.grid), 1))
        if spec.mutation == Mutation.LONG_LOOPS:
            limits["generated"] = _LONG_LOOPS * limits["case"]
        shrinks = spec.origin in limits and not self._job.inputs
        limit, size = limits[spec.origin] if shrinks else _MAX_COST, volume(case)
        if shrinks and (self._emulates or (size > _MAX_ON_A_CPU and not self._task.device.is_gpu)):
            case = sizes.shrink(case, vary, size / (1 << 22) or 1.0, 32, bounds)
        while True:
            try:
                return self._check(replace(spec, case=case), side, limit)
            except TooLarge as too_large:
                smaller = sizes.shrink(case, vary, too_large.factor * 1.1, bounds=bounds) if shrinks else case
                if smaller == case and limit == _MAX_COST:
                    message = "too large for the interpreter; list its sizes under `vary`"
                    raise Skipped(SkipReason.TOO_LARGE, "environment", message) from None
                case, limit = smaller, limit if smaller != case else _MAX_COST

    def _check(self, spec: InputSpec, side: Side, limit: float) -> tuple[Trial, Call]:
        trial, call = Trial(self._task, spec, limit), None
        try:
            if spec.mutation and spec.mutation in state.CHECKS:
                self._check_state(state.CHECKS[spec.mutation], trial, side)
            elif spec.mutation and spec.mutation in BASELINE_FIRST:
                BASELINE_FIRST[spec.mutation](trial)(side)
            else:
                call = trial.call(side)
                self._check_results(trial, call, side)
        except Wrong as wrong:
            wrong.failure = replace(wrong.failure, probe=spec)
            if wrong.failure.check not in DEMANDS:
                raise
            self._task.demand(wrong)
        return trial, call or trial.baseline

    def _check_results(self, trial: Trial, call: Call, side: Side) -> None:
        spec, errors = trial.spec, trial.check(call.results)
        if self._kernel.random:
            distribution.check(trial, side)
        if spec.mutation not in (*mutations.VALUES, *support.GUESSES):
            for name, kind in bias.suspects(trial, errors):
                if (key := (name, kind, describe(spec.case))) not in self._unbiased:
                    bias.confirm(trial, name, kind)
                    self._unbiased.add(key)
        if spec.origin == "case":
            self._warn_of_layout(trial, call)

    def _check_state(self, check: state.StateCheck, trial: Trial, side: Side) -> None:
        try:
            check(trial, side)
        except Wrong as wrong:
            if wrong.failure.check not in (Check.ERROR, Check.TAMPERING, Check.GLOBAL_STATE):
                try:
                    check(trial, self._task.baseline)
                except Wrong as also:
                    raise Finding.of_baseline(also.failure) from also
            raise

    def _warn_of_layout(self, trial: Trial, call: Call) -> None:
        for name, model in trial.baseline.results.items():
            if (
                is_dense(model)
                and model.is_contiguous()
                and not is_gradient(name)
                and not call.results[name].is_contiguous()
            ):
                self._task.channel.warn(
                    f"Unlike the baseline's, {name} is not contiguous. Check that no caller applies .view() to it."
                )
