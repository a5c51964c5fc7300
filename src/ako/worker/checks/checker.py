"""Putting each input to the solution in turn, until one fails."""

import itertools
import math
import time
import zlib
from collections.abc import Iterator
from dataclasses import replace

import torch

from ako.common.errors import SetupError
from ako.common.records.bench import Outcome
from ako.common.records.cases import Case, describe, is_size
from ako.common.records.job import InputSpec
from ako.worker.arguments import is_dense
from ako.worker.checks import bias, mutations, plan, state
from ako.worker.checks.trial import Call, Trial
from ako.worker.faults import ContextLost, Declined, Finding, NoRoom, Random, TooLarge, Uncheckable, Wrong
from ako.worker.languages.triton import launches
from ako.worker.languages.triton.precompile import Precompiler
from ako.worker.loaded_task import LoadedTask

_QUICK_SECONDS = {"cuda": 4.0, "cpu": 25.0}
_PRECOMPILE_SECONDS = {"quick": 5.0, "full": 30.0}
# The interpreter's loads and stores for one call, at about 0.3 ms each.
_CASE_COST = {"cases": 500, "quick": 500, "full": 2000}
_GRID_COST = 200
_MOST_COST = 60_000
_MOST_ON_A_CPU = 1 << 28  # the product of a case's sizes; its copies would fill the memory


def case_input(case: Case, origin: str = "case") -> InputSpec:
    """The task's own inputs are the same in every run."""
    return InputSpec(case, zlib.crc32(describe(case).encode()) % 10**6, "case" if origin == "case" else "grid")


class Checker:
    def __init__(self, task: LoadedTask) -> None:
        self._task, self._job, self._kernel = task, task.job, task.kernel
        self._samples: list[plan.Sample] = []
        self._unbiased: set[tuple[str, str, str]] = set()
        self._interprets = launches.INTERPRETED and task.uses_triton
        self.passed: list[Case] = []  # the own cases that passed at their true size

    def run(self) -> None:
        """Raises Wrong, with the probe in its failure, at the first input that the solution fails."""
        for spec in self._specs():
            self.put(spec)

    def put(self, spec: InputSpec) -> Outcome | None:
        """None for an input that an earlier worker dealt with."""
        if spec.name in self._job.skip and spec.origin != "case":
            return None
        alone = spec.twist == plan.PAST_INT32
        outcome, fits = self._take(spec, alone)
        return outcome if fits or alone else self._take(spec, alone=True)[0]

    def _take(self, spec: InputSpec, alone: bool) -> tuple[Outcome, bool]:
        """The outcome, and whether there was memory enough."""
        task, fits = self._task, True
        with task.turn(alone):
            try:
                outcome = self._outcome(spec)
            except (NoRoom, torch.OutOfMemoryError) as error:
                reason = str(error) if isinstance(error, NoRoom) else "checking it does not fit the GPU's memory"
                outcome, fits = Outcome(spec, "skipped", reason), False
            task.channel.send("outcome", outcome=outcome)
            task.require_context(ContextLost())
            task.release(everything=not fits)
        return outcome, fits

    def _specs(self) -> Iterator[InputSpec]:
        task, depth = self._task, self._job.depth
        if self._job.probes:
            yield from self._job.probes
            return
        if depth == "cases":
            yield from map(case_input, self._kernel.cases)
            return
        grid = [case_input(point, "grid") for point in self._kernel.grid] if depth == "full" else []
        precompiler = Precompiler(task, lambda: self._expected_inputs(grid))
        yield from map(case_input, self._kernel.cases)
        for case, trial in itertools.product(self._kernel.cases, range(2, self._job.trials + 1)):
            yield InputSpec(case, self._job.seed + 2 * trial, "generated", f"trial {trial}")
        with task.turn(alone=False):
            planned = plan.Plan(task, self._samples)
            generated = planned.generated()
        if task.on_gpu:  # while the scout is at work, check what needs nothing new compiled
            known = [p for p in generated if p.case == generated[0].case and p.twist and p.twist not in mutations.VIEWS]
            generated = [spec for spec in generated if spec not in known]
            yield from known
        task.channel.send("waiting", text="compiling for the other inputs")
        precompiler.wait(_PRECOMPILE_SECONDS[depth])
        yield from grid
        spent = 0.0
        for index, spec in enumerate(generated):
            if depth == "quick" and spent > _QUICK_SECONDS[task.device.type]:
                task.channel.note(f"{len(generated) - index} more generated inputs did not fit the time: use --full.")
                break
            started = time.process_time()  # other work on the machine must not decide what is checked
            yield spec
            spent += time.process_time() - started
        precompiler.stop()
        if depth == "full":
            with task.turn(alone=False):
                huge = planned.past_int32()
            if isinstance(huge, InputSpec):
                yield huge
            else:
                task.channel.send("outcome", outcome=Outcome(InputSpec({}, 0, twist=plan.PAST_INT32), "skipped", huge))

    def _expected_inputs(self, grid: list[InputSpec]) -> Iterator[InputSpec]:
        """The probes to come, as far as they can be told before any has run."""
        cases, samples = [case_input(case) for case in self._kernel.cases], []
        for spec in cases:
            sizes = [tensor.numel() for tensor in self._task.inputs(spec).tensors().values()]
            samples.append(plan.Sample(spec.case, max(sizes, default=0), 0.0))
        return iter([*cases[1:], *grid, *plan.Plan(self._task, samples).generated()])

    def _outcome(self, spec: InputSpec) -> Outcome:
        try:
            trial, call = self._shrinking(spec)
        except NoRoom:
            raise
        except Uncheckable as reason:
            return Outcome(spec, "skipped", str(reason))
        except Finding as finding:
            if spec.origin == "case":
                hint = "Fix the harness or the reference, widen `tolerance`, or drop the case."
                if "`mutates`" in str(finding):
                    hint = "List the arguments that the kernel writes under `mutates` in ako.yaml."
                elif isinstance(finding, Random):
                    hint = "Pass its random numbers in as inputs, and set any dropout to 0."
                message = f"The task is broken. On {spec.name}, {finding}.\n{finding.detail}"
                raise SetupError(message.strip(), hint) from finding
            return Outcome(spec, "declined" if isinstance(finding, Declined) else "finding", str(finding))
        shrunk = trial.spec.case if trial.spec.case != spec.case else None
        if spec.origin == "case":
            tensors = [*trial.arguments.tensors().values(), *filter(is_dense, trial.baseline.results.values())]
            elements = max((tensor.numel() for tensor in tensors), default=0)
            self._samples.append(plan.Sample(trial.spec.case, elements, max(call.cost, trial.baseline.cost)))
            if not shrunk and not (launches.INTERPRETED and (call.kernels or trial.baseline.kernels)):
                self.passed.append(spec.case)
        return Outcome(
            spec, "passed", shrunk=shrunk, kernels={"baseline": trial.baseline.kernels, "solution": call.kernels}
        )

    def _shrinking(self, spec: InputSpec) -> tuple[Trial, Call]:
        """Check the probe, at smaller `vary` sizes if the CPU would take too long."""
        vary, case = self._kernel.vary, spec.case
        own = spec.origin != "generated" and not self._job.probes
        limit = (_CASE_COST[self._job.depth] if spec.origin == "case" else _GRID_COST) if own else _MOST_COST
        size = math.prod(filter(is_size, case.values()))
        if own and (self._interprets or (size > _MOST_ON_A_CPU and not self._task.on_gpu)):
            case = plan.shrink(case, vary, size / (1 << 22) or 1.0, least=32)
        while True:
            try:
                return self._check(replace(spec, case=case), limit)
            except TooLarge as too_large:
                smaller = plan.shrink(case, vary, too_large.factor * 1.1) if own else case
                if smaller == case and limit == _MOST_COST:
                    raise Uncheckable("too large for the interpreter; list its sizes under `vary`") from None
                case, limit = smaller, limit if smaller != case else _MOST_COST

    def _check(self, spec: InputSpec, limit: float) -> tuple[Trial, Call]:
        task = self._task
        trial = Trial(task, spec, limit)
        try:
            if spec.twist in state.CHECKS:
                self._check_state(trial)
                return trial, trial.baseline
            call = trial.call(task.solution)
            errors = trial.check(call.results)
            for name, kind in bias.suspects(trial, errors) if spec.twist not in mutations.VALUES else ():
                if (key := (name, kind, describe(spec.case))) not in self._unbiased:
                    bias.confirm(trial, name, kind)
                    self._unbiased.add(key)
        except Wrong as wrong:
            wrong.failure = replace(wrong.failure, probe=spec)
            raise
        if spec.origin == "case":
            self._warn_of_layout(trial, call)
        return trial, call

    def _check_state(self, trial: Trial) -> None:
        check = state.CHECKS[trial.spec.twist]
        try:
            check(trial, self._task.solution)
        except Wrong as wrong:
            if wrong.failure.check not in ("error", "tampering"):
                try:
                    check(trial, self._task.baseline)
                except Wrong as also:
                    raise Finding(f"the baseline fails: {also.failure.message}") from also
            raise

    def _warn_of_layout(self, trial: Trial, call: Call) -> None:
        for name, model in trial.baseline.results.items():
            if is_dense(model) and model.is_contiguous() and not call.results[name].is_contiguous():
                self._task.channel.warn(
                    f"Unlike the baseline's, {name} is not contiguous. Check that no caller applies .view() to it."
                )
