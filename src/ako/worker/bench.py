"""The bench job: checks and times the cases, then checks the other inputs."""

from contextlib import suppress

import torch

from ako.common.protocol import events
from ako.common.protocol.jobs import BenchJob
from ako.common.records.bench import Timing
from ako.common.records.cases import label
from ako.common.records.ids import Mutation, SkipReason
from ako.common.records.inputs import InputSpec, Outcome, Skip, case_input, timed_input
from ako.worker.checks import dynamo, inputs
from ako.worker.checks.schedule import Schedule
from ako.worker.faults import Skipped, Wrong
from ako.worker.loaded_task import LoadedTask
from ako.worker.timers import eager, graph
from ako.worker.timers.compiled import as_in_model
from ako.worker.timers.measure import measure, measure_alone, measure_briefly

_NO_ROOM = Skip(SkipReason.OUT_OF_MEMORY, "environment", "its copies do not fit the GPU's memory")


class _Bench:
    def __init__(self, task: LoadedTask, job: BenchJob) -> None:
        self._task, self._job, self._channel, self._schedule = task, job, task.channel, Schedule(task, job)
        self._checker = self._schedule.checker
        self._timings: list[Timing] = []
        self._timing_failure: Wrong | None = None

    def _time(self, specs: list[InputSpec]) -> None:
        task, channel = self._task, self._channel
        channel.send(events.Planned(specs))
        for spec in (spec for spec in specs if spec.key not in self._job.done):
            skip = None
            try:
                with task.lock.held(exclusive=True), as_in_model(task):
                    channel.send(events.TimingStarted())
                    timing = (
                        measure_alone(task, spec.case)
                        if self._job.solution_only
                        else measure(task, spec.case, len(specs))
                    )
                    self._timings.append(timing)
                    channel.send(events.Timed(self._timings[-1]))
            except Skipped as skipped:
                skip = skipped.skip
            except torch.OutOfMemoryError:
                skip = _NO_ROOM
            channel.send(Outcome(spec, skip))
            task.device.release()

    def _time_cases(self) -> None:
        """Time the cases. A failure of the solution waits for the other checks, one of which may name its cause."""
        try:
            self._time([timed_input(case, self._job.seed) for case in self._checker.timeable])
        except Wrong as wrong:
            self._task.require_context(wrong)
            if wrong.side != "solution":
                raise
            self._timing_failure = wrong.with_traceback(None)  # its frames hold the copies of the input
        else:
            if self._timings:
                self._channel.send(events.CasesTimed())
        graph.release_pool()
        self._task.device.release()

    def _time_nearby(self) -> None:
        """Time sizes between and around the cases. Each has passed its check, and none is required to be timed."""
        task, cases = self._task, self._schedule.nearby
        for case in cases:
            with suppress(Skipped, torch.OutOfMemoryError), task.lock.held(exclusive=True), as_in_model(task):
                self._channel.send(events.Timed(measure_briefly(task, case, len(cases))))
            task.device.release()

    def _measure_shares(self) -> None:
        """Measure the kernels of each call that launches several. This comes last: a profiler slows later launches."""
        task = self._task
        for timing in self._timings:
            for side in (task.baseline, task.solution):
                if len(set(timing.kernels.get(side.name, []))) > 1:
                    with suppress(Skipped, Wrong, torch.OutOfMemoryError), task.lock.held(exclusive=True):
                        arguments = inputs.make(task, case_input(timing.case))
                        self._channel.running("extra", f"profiling the kernels of {label(timing.case)}")
                        with as_in_model(task):
                            shares = eager.shares(task, side, arguments)
                        self._channel.send(events.Shares(timing.case, side.name, shares))

    def run(self) -> None:
        task, job, checker = self._task, self._job, self._checker
        self._schedule.run(after_cases=self._time_cases)
        if self._timing_failure:
            raise self._timing_failure
        self._time([spec for spec in job.inputs if spec.mutation == Mutation.TIMED])
        self._channel.send(events.Planned([], complete=True))
        task.send_trace()
        self._time_nearby()
        if job.depth == "full" and checker.timeable:
            with suppress(Skipped):
                dynamo.warn_of_break(task, case_input(checker.timeable[0]))
        if not job.isolated:
            self._measure_shares()


def run(task: LoadedTask, job: BenchJob) -> None:
    _Bench(task, job).run()
