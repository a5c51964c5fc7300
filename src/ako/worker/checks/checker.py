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
from ako.common.records.job import Probe
from ako.worker.arguments import is_dense
from ako.worker.checks import bias, mutations, plan, state
from ako.worker.checks.trial import Call, Trial
from ako.worker.faults import ContextLost, Declined, Finding, NoRoom, Random, TooCostly, Uncheckable, Wrong
from ako.worker.languages.triton import launches
from ako.worker.languages.triton.precompile import Scout
from ako.worker.loaded_task import Subject

_QUICK_SECONDS = {"cuda": 4.0, "cpu": 25.0}
_SCOUT_SECONDS = {"quick": 5.0, "full": 30.0}
# The interpreter's loads and stores for one call, at about 0.3 ms each.
_CASE_COST = {"cases": 500, "quick": 500, "full": 2000}
_GRID_COST = 200
_MOST_COST = 60_000
_MOST_ON_A_CPU = 1 << 28  # the product of a case's sizes; its copies would fill the memory


def own_probe(case: Case, origin: str = "case") -> Probe:
    """The task's own inputs are the same in every run."""
    return Probe(case, zlib.crc32(describe(case).encode()) % 10**6, "case" if origin == "case" else "grid")


class Judge:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._job, self._kernel = subject, subject.job, subject.kernel
        self._samples: list[plan.Sample] = []
        self._unbiased: set[tuple[str, str, str]] = set()
        self._interprets = launches.INTERPRETED and subject.uses_triton
        self.passed: list[Case] = []  # the own cases that passed at their true size

    def run(self) -> None:
        """Raises Wrong, with the probe in its failure, at the first input that the solution fails."""
        for probe in self._probes():
            self.put(probe)

    def put(self, probe: Probe) -> Outcome | None:
        """None for an input that an earlier worker dealt with."""
        if probe.name in self._job.skip and probe.origin != "case":
            return None
        alone = probe.twist == plan.PAST_INT32
        outcome, fits = self._take(probe, alone)
        return outcome if fits or alone else self._take(probe, alone=True)[0]

    def _take(self, probe: Probe, alone: bool) -> tuple[Outcome, bool]:
        """The outcome, and whether there was memory enough."""
        subject, fits = self._subject, True
        with subject.turn(alone):
            try:
                outcome = self._outcome(probe)
            except (NoRoom, torch.OutOfMemoryError) as error:
                reason = str(error) if isinstance(error, NoRoom) else "checking it does not fit the GPU's memory"
                outcome, fits = Outcome(probe, "skipped", reason), False
            subject.channel.send("outcome", outcome=outcome)
            subject.require_context(ContextLost())
            subject.release(everything=not fits)
        return outcome, fits

    def _probes(self) -> Iterator[Probe]:
        subject, depth = self._subject, self._job.depth
        if self._job.probes:
            yield from self._job.probes
            return
        if depth == "cases":
            yield from map(own_probe, self._kernel.cases)
            return
        grid = [own_probe(point, "grid") for point in self._kernel.grid] if depth == "full" else []
        scout = Scout(subject, lambda: self._foreseen(grid))
        yield from map(own_probe, self._kernel.cases)
        for case, trial in itertools.product(self._kernel.cases, range(2, self._job.trials + 1)):
            yield Probe(case, self._job.seed + 2 * trial, "generated", f"trial {trial}")
        with subject.turn(alone=False):
            planned = plan.Plan(subject, self._samples)
            generated = planned.generated()
        if subject.on_gpu:  # while the scout is at work, check what needs nothing new compiled
            known = [p for p in generated if p.case == generated[0].case and p.twist and p.twist not in mutations.VIEWS]
            generated = [probe for probe in generated if probe not in known]
            yield from known
        subject.channel.send("waiting", text="compiling for the other inputs")
        scout.wait(_SCOUT_SECONDS[depth])
        yield from grid
        spent = 0.0
        for index, probe in enumerate(generated):
            if depth == "quick" and spent > _QUICK_SECONDS[subject.device.type]:
                subject.channel.note(
                    f"{len(generated) - index} more generated inputs did not fit the time: use --full."
                )
                break
            started = time.process_time()  # other work on the machine must not decide what is checked
            yield probe
            spent += time.process_time() - started
        scout.stop()
        if depth == "full":
            with subject.turn(alone=False):
                huge = planned.past_int32()
            if isinstance(huge, Probe):
                yield huge
            else:
                subject.channel.send("outcome", outcome=Outcome(Probe({}, 0, twist=plan.PAST_INT32), "skipped", huge))

    def _foreseen(self, grid: list[Probe]) -> Iterator[Probe]:
        """The probes to come, as far as they can be told before any has run."""
        cases, samples = [own_probe(case) for case in self._kernel.cases], []
        for probe in cases:
            sizes = [tensor.numel() for tensor in self._subject.inputs(probe).tensors().values()]
            samples.append(plan.Sample(probe.case, max(sizes, default=0), 0.0))
        return iter([*cases[1:], *grid, *plan.Plan(self._subject, samples).generated()])

    def _outcome(self, probe: Probe) -> Outcome:
        try:
            trial, call = self._shrinking(probe)
        except NoRoom:
            raise
        except Uncheckable as reason:
            return Outcome(probe, "skipped", str(reason))
        except Finding as finding:
            if probe.origin == "case":
                hint = "Mend the harness or the reference, widen `tolerance`, or drop the case."
                if "`mutates`" in str(finding):
                    hint = "List the arguments that the kernel writes under `mutates` in ako.yaml."
                elif isinstance(finding, Random):
                    hint = "Pass its random numbers in as inputs, and set any dropout to 0."
                message = f"The task is broken. On {probe.name}, {finding}.\n{finding.detail}"
                raise SetupError(message.strip(), hint) from finding
            return Outcome(probe, "declined" if isinstance(finding, Declined) else "finding", str(finding))
        shrunk = trial.probe.case if trial.probe.case != probe.case else None
        if probe.origin == "case":
            tensors = [*trial.arguments.tensors().values(), *filter(is_dense, trial.baseline.results.values())]
            elements = max((tensor.numel() for tensor in tensors), default=0)
            self._samples.append(plan.Sample(trial.probe.case, elements, max(call.cost, trial.baseline.cost)))
            if not shrunk and not (launches.INTERPRETED and (call.kernels or trial.baseline.kernels)):
                self.passed.append(probe.case)
        return Outcome(
            probe, "passed", shrunk=shrunk, kernels={"baseline": trial.baseline.kernels, "solution": call.kernels}
        )

    def _shrinking(self, probe: Probe) -> tuple[Trial, Call]:
        """Check the probe, at smaller `vary` sizes if the CPU would take too long."""
        vary, case = self._kernel.vary, probe.case
        own = probe.origin != "generated" and not self._job.probes
        limit = (_CASE_COST[self._job.depth] if probe.origin == "case" else _GRID_COST) if own else _MOST_COST
        size = math.prod(filter(is_size, case.values()))
        if own and (self._interprets or (size > _MOST_ON_A_CPU and not self._subject.on_gpu)):
            case = plan.shrink(case, vary, size / (1 << 22) or 1.0, least=32)
        while True:
            try:
                return self._check(replace(probe, case=case), limit)
            except TooCostly as costly:
                smaller = plan.shrink(case, vary, costly.factor * 1.1) if own else case
                if smaller == case and limit == _MOST_COST:
                    raise Uncheckable("too large for the interpreter; list its sizes under `vary`") from None
                case, limit = smaller, limit if smaller != case else _MOST_COST

    def _check(self, probe: Probe, limit: float) -> tuple[Trial, Call]:
        subject = self._subject
        trial = Trial(subject, probe, limit)
        try:
            if probe.twist in state.CHECKS:
                self._check_state(trial)
                return trial, trial.baseline
            call = trial.call(subject.solution)
            errors = trial.hold(call.results)
            for name, kind in bias.suspects(trial, errors) if probe.twist not in mutations.VALUES else ():
                if (key := (name, kind, describe(probe.case))) not in self._unbiased:
                    bias.confirm(trial, name, kind)
                    self._unbiased.add(key)
        except Wrong as wrong:
            wrong.failure = replace(wrong.failure, probe=probe)
            raise
        if probe.origin == "case":
            self._warn_of_layout(trial, call)
        return trial, call

    def _check_state(self, trial: Trial) -> None:
        check = state.CHECKS[trial.probe.twist]
        try:
            check(trial, self._subject.solution)
        except Wrong as wrong:
            if wrong.failure.check not in ("error", "tampering"):
                try:
                    check(trial, self._subject.baseline)
                except Wrong as also:
                    raise Finding(f"the baseline fails: {also.failure.message}") from also
            raise

    def _warn_of_layout(self, trial: Trial, call: Call) -> None:
        for name, model in trial.baseline.results.items():
            if is_dense(model) and model.is_contiguous() and not call.results[name].is_contiguous():
                self._subject.channel.warn(
                    f"Unlike the baseline's, {name} is not contiguous. Check that no caller applies .view() to it."
                )
