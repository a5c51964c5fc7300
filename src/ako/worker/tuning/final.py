"""The final round of a search: checks the fastest, times them afresh, and tests the winner on hard inputs."""

import functools
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from statistics import median

from ako.common import stats
from ako.common.protocol import events
from ako.common.records.cases import label
from ako.common.records.inputs import InputSpec, case_input
from ako.common.records.tuning import Choice, Config
from ako.worker.checks import inputs, mutations
from ako.worker.checks.checker import Checker
from ako.worker.checks.schedule import planner
from ako.worker.faults import Skipped, Wrong
from ako.worker.languages.triton.compile_pool import Pool, Work
from ako.worker.timers import measure, sampling
from ako.worker.timers.timed_trial import TimedTrial
from ako.worker.tuning.journal import Journal, Result, identity
from ako.worker.tuning.screening import Screening
from ako.worker.tuning.tunable import Tunable

_FINALISTS = 6
_WITHIN = 1.15


class _Rejected(Exception):
    """A configuration went wrong while it was timed."""


class Final:
    def __init__(self, tunable: Tunable, screen: Screening, journal: Journal) -> None:
        self._tunable, self._task, self._screen, self._group, self._journal = (
            tunable,
            tunable.task,
            screen,
            screen.group,
            journal,
        )
        self._own = [case_input(case) for case in self._group.cases]
        self._timers: list[measure.Timer] = []
        self._verified: set[str] = set()

    def standing(self) -> list[Result]:
        """List the configurations that are still in, fastest first."""
        unique = {identity("", result.config): result for result in self._screen.results().values()}
        return sorted((result for result in unique.values() if result.us), key=lambda result: result.us or 0)

    def _reject(self, config: Config | None, wrong: Wrong) -> None:
        self._task.require_context(wrong)
        spec, config = wrong.failure.probe, config or self._group.present
        reason = wrong.failure.message + (f", on {spec.name}" if spec else "")
        self._journal.add(self._group.name, config, Result(config, None, "wrong", reason))

    def _passes(self, config: Config | None, specs: list[InputSpec]) -> bool:
        checker, known = Checker(self._task), self._journal.get(self._group.name, config or self._group.present)
        if known and known.kind:
            return False
        with self._tunable.using(self._group, config):
            try:
                for spec in specs:
                    if (skip := checker.check(spec).skip) and spec.origin == "case":
                        raise Skipped(skip.reason, skip.cause, f"{spec.name} cannot be checked: {skip.message}")
            except Wrong as wrong:
                self._reject(config, wrong)
                return False
        return True

    def _hard_inputs(self, config: Config, work: Work) -> Iterator[InputSpec]:
        """Yield the hard inputs that `config` would serve."""
        task, planned = self._task, planner(self._task, [])
        for case in self._group.cases:
            for spec in planned.at_true_size(case):
                if spec.case == case and spec.mutation not in mutations.VIEWS:
                    yield spec
                    continue
                with suppress(Skipped):
                    arguments = mutations.apply(inputs.make(task, spec), spec, task.kernel.unchanged)
                    with self._tunable.using(self._group, config):
                        reads, error = self._tunable.dry_run(arguments, needs := Work())
                    if reads.keys() & self._group.keys or error:
                        self._tunable.dry_run(arguments, needs, task.baseline)
                        work |= needs
                        yield spec

    def passes_hard_inputs(self, config: Config) -> bool:
        task, work = self._task, Work()
        if identity("", config) in self._verified:
            return True
        with task.lock.held(exclusive=False):
            specs = list(self._hard_inputs(config, work))
        compiled = [p for p in specs if p.case in self._group.cases and p.mutation not in mutations.VIEWS]
        with closing(Pool(work, task.channel, self._tunable.timeout)) as pool:
            if not self._passes(config, [*self._own, *compiled]):
                return False
            list(pool.results())
        if passed := self._passes(config, [spec for spec in specs if spec not in compiled]):
            self._verified.add(identity("", config))
        return passed

    def _sample(self, config: Config | None, isolated: bool = False) -> float:
        task = self._task
        with self._tunable.using(self._group, config):
            try:
                if not self._timers:
                    trials = [TimedTrial(task, case) for case in self._group.cases]
                    self._timers = [measure.timer_for(trial, [task.solution]) for trial in trials]
                return stats.geometric_mean(measure.sample(timer, task.solution, isolated) for timer in self._timers)
            except Wrong as wrong:
                self._timers = []  # it may have spoilt the inputs
                self._reject(config, wrong)
                raise _Rejected from wrong

    def _paired(
        self, configs: list[Config | None], looks: tuple[int, ...]
    ) -> tuple[list[float], stats.Estimate | None]:
        """Time configurations in pairs. Returns each one's time, and the speedup of the first over the last."""
        task, pdl_launches = self._task, dict[str, float]()

        def sample(index: int, isolated: bool = False) -> float:
            us = self._sample(configs[index], isolated)
            pdl_launches[str(index)] = max(timer.pdl_launches.get(task.solution.name, 0) for timer in self._timers)
            return us

        contenders = {str(index): functools.partial(sample, index) for index in range(len(configs))}
        with task.lock.held(exclusive=True), sampling.gc_disabled():
            task.device.warm_up()
            if not self._timers:
                self._sample(configs[0])
            seconds = measure.BUDGET_SECONDS["quick"]
            may_be_cold = configs[-1] is None and any(map(measure.may_be_cold, self._timers))  # only a verdict needs it
            samples, estimates = sampling.paired(
                contenders, "0", self._timers[0].method, pdl_launches, task.job.seed, 1, seconds, looks, may_be_cold
            )
        return [median(times) for times in samples.values()], estimates.get(str(len(configs) - 1))

    def _finalists(self) -> list[Config | None]:
        finalists: list[Result] = []
        for result in self.standing():
            if len(finalists) == _FINALISTS or (finalists and (result.us or 0) > _WITHIN * (finalists[0].us or 0)):
                break
            finalists += [result] if self._passes(result.config, self._own) else []
        return [result.config for result in finalists]

    def _attempt(self, choice: Choice, has_present: bool) -> Choice | None:
        """Choose and check a winner. Returns None if it turned out to be wrong."""
        self._task.channel.send(events.Status(f"timing the finalists on {label(self._group.cases[0])}", "count"))
        if not (finalists := self._finalists()):
            return choice
        times = self._paired(finalists, (4,))[0] if len(finalists) > 1 else [0.0]
        winner = finalists[times.index(min(times))]
        assert winner is not None
        # Having been chosen, that timing flatters it. So its figure comes from another.
        compares = has_present and self._passes(None, self._own)
        same = compares and winner == self._group.present
        times, estimate = self._paired([winner, None] if compares and not same else [winner], sampling.LOOKS[:2])
        choice = replace(
            choice, method=self._timers[0].method, tuned_us=times[0], verdict="same" if same else "correct"
        )
        if estimate:
            figures = {"speedup": estimate.speedup, "interval": (estimate.low, estimate.high)}
            choice = replace(choice, before_us=times[1], verdict=stats.classify(estimate), **figures)  # type: ignore[arg-type]
        if choice.verdict not in ("faster", "correct"):
            return choice
        self._timers = []  # the checks need their memory
        return replace(choice, config=winner) if self.passes_hard_inputs(winner) else None

    def run(self, choice: Choice, has_present: bool, deadline: float) -> Choice:
        """Run the final round. `has_present` is false where the settings so far came from @triton.autotune."""
        attempts, found = 0, None
        while not found and (attempts < _FINALISTS or time.monotonic() < deadline):
            attempts += 1
            with suppress(_Rejected):
                found = self._attempt(choice, has_present)
        self._timers = []
        self._task.device.release()
        return found or choice
