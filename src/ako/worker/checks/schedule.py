"""Takes a bench through its inputs: the cases first, and then what their outcomes call for, within a time budget."""

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator

import torch

from ako.common.protocol.events import Planned, Status
from ako.common.protocol.jobs import BenchJob
from ako.common.records.cases import Case, volume
from ako.common.records.ids import VIEWS, Mutation, SkipReason
from ako.common.records.inputs import InputSpec, Outcome, Skip, case_input
from ako.common.records.tuning import TABLE
from ako.worker.checks import costs, inputs, mutations, sizes
from ako.worker.checks.checker import Checker, without_autotuning
from ako.worker.checks.plan import Code, Planner
from ako.worker.compat.triton import configuration_count
from ako.worker.languages import triton
from ako.worker.languages.triton.precompile import Precompiler
from ako.worker.loaded_task import LoadedTask

_QUICK_SECONDS = {"cuda": 4.0, "cpu": 25.0}
_PRECOMPILE_SECONDS = {"quick": 5.0, "full": 30.0}
_COMPILED_ANEW = (*VIEWS, Mutation.OTHER_DEFAULT)


def planner(task: LoadedTask, samples: list[sizes.Sample]) -> Planner:
    job, solution = task.job, task.solution
    values = [value for module in solution.modules() for value in vars(module).values()]
    before, after = (b"\n".join(side.sources().values()).decode(errors="replace") for side in (task.baseline, solution))
    code = Code(
        before,
        after,
        task.baseline.entry,
        any(TABLE in vars(module) for module in solution.modules()),
        configuration_count(values, {name for _, name in task.coverage.kernels}),
        solution.entry,
    )
    make_inputs, thresholds = functools.partial(inputs.make, task), sizes.thresholds(solution.sources())
    return Planner(
        task.kernel, make_inputs, samples, job.seed, job.depth == "full", task.device.is_gpu, thresholds, code
    )


class Schedule:
    def __init__(self, task: LoadedTask, job: BenchJob) -> None:
        self._task, self._job, self._kernel = task, job, task.kernel
        self.checker = Checker(task)
        self.nearby: list[Case] = []  # under --full: the sizes between and around the cases that passed too
        self._specs: dict[str, InputSpec] = {}
        self._paths = dict(job.paths)  # by the key of each input that passed
        self._seconds_left = task.kernel.budget if job.depth == "full" else _QUICK_SECONDS[task.device.name]

    def run(self, after_cases: Callable[[], None]) -> None:
        """Report the plan, and an outcome for each input. Raises Wrong at the first that the solution fails."""
        task, job = self._task, self._job
        if job.inputs:
            self._check(self._planned(job.inputs), budgeted=False)
            return
        cases = self._planned(map(case_input, self._kernel.cases))
        grid = self._planned(case_input(point, "grid") for point in self._kernel.grid if job.depth == "full")
        precompiler = Precompiler()
        if job.depth != "cases" and task.device.is_gpu and any(map(triton.used_by, task.sides.values())):
            precompiler.start(task.channel, lambda: self._expected_calls(cases, grid))
        self._check(cases, budgeted=False)
        after_cases()
        if job.depth != "cases":
            self._check_generated(grid, precompiler)
            self._warn()
        task.coverage.kernel_code.read_compiled()

    def _planned(self, specs: Iterable[InputSpec]) -> list[InputSpec]:
        new = {spec.key: spec for spec in specs if spec.key not in self._specs}
        self._specs |= new
        self._task.channel.send(Planned(list(new.values())))
        return list(new.values())

    def _check(self, specs: list[InputSpec], budgeted: bool = True) -> None:
        for spec in specs:
            if spec.origin != "case" and spec.key in self._job.done:  # the plan rests on the cases, so they run again
                continue
            if budgeted and self._seconds_left < 0:
                what = "the `budget` of a full check" if self._job.depth == "full" else "the time of a plain run"
                skip = Skip(SkipReason.TIME_BUDGET, "environment", f"it did not fit {what}")
                self._task.channel.send(Outcome(spec, skip))
                continue
            started = time.process_time()  # other work on the machine must not decide what is checked
            if not (outcome := self.checker.check(spec)).skip:
                self._paths[spec.key] = outcome.path
            if budgeted:
                self._seconds_left -= time.process_time() - started

    def _check_generated(self, grid: list[InputSpec], precompiler: Precompiler) -> None:
        task, job, checker = self._task, self._job, self.checker
        trials = itertools.product(self._kernel.cases, range(2, job.trials + 1))
        seeds = (
            InputSpec(case, job.seed + 2 * n, "generated", Mutation.OTHER_SEED, f"trial {n}") for case, n in trials
        )
        self._check(self._planned(seeds), budgeted=False)
        with task.lock.held(exclusive=False):
            plan = planner(task, checker.samples)
            long = plan.long_loops(checker.shrunk) if task.coverage.kernel_code.short_loops else []
            generated = self._planned([*long, *plan.generated()])
        if task.device.is_gpu:  # while the precompiler works, check what needs nothing new compiled
            ready = [s for s in generated if s.case == generated[0].case and s.mutation not in (None, *_COMPILED_ANEW)]
            generated = [spec for spec in generated if spec not in ready]
            self._check(ready)
        task.channel.send(Status("compiling for the other inputs", "wait"))
        precompiler.wait(_PRECOMPILE_SECONDS[job.depth])
        self._check(grid, budgeted=False)
        self._check(generated)
        precompiler.stop()
        if job.depth != "full":
            return
        for case in self._paths_without_hard_values():
            with task.lock.held(exclusive=False):
                specs = self._planned(plan.hard_values(case))
            self._check(specs)
        self._check(self._planned(nearby := plan.nearby(checker.timeable)))
        self.nearby = [spec.case for spec in nearby if spec.key in self._paths]
        gpu_bytes = torch.cuda.get_device_properties(0).total_memory if task.device.is_gpu else 0
        with task.lock.held(exclusive=False):
            oversized = plan.past_int32(gpu_bytes)
        if isinstance(oversized, Skip):
            (placeholder,) = self._planned([InputSpec({}, 0, mutation=Mutation.PAST_INT32)])
            task.channel.send(Outcome(placeholder, oversized))
        else:
            self._check(self._planned([oversized]))

    def _paths_without_hard_values(self) -> list[Case]:
        """Return the smallest sizes that take each path through the solution that only plain values have taken."""
        taken = [(self._specs[key], path) for key, path in self._paths.items() if key in self._specs]
        covered = {path for spec, path in taken if spec.mutation in mutations.VALUES}
        plain = [(s.case, path) for s, path in taken if not s.mutation and s.case not in self.checker.shrunk]
        smallest_last = sorted(plain, key=lambda pair: -volume(pair[0]))
        return list({path: case for case, path in smallest_last if volume(case) and path not in covered}.values())

    def _warn(self) -> None:
        task, checker = self._task, self.checker
        if checker.shrunk and (loops := task.coverage.kernel_code.short_loops):
            places = ", ".join(f"{file}:{line}" for file, line in loops)
            task.channel.warn(
                f"At the sizes that the interpreter could run, these loops never went round twice: {places}. "
                "If they do at the cases' true sizes, what one round hands to the next is unchecked: run this on a GPU."
            )
        elif (
            self._job.depth == "full"
            and not self._kernel.vary
            and (loops := task.coverage.kernel_code.changed_short_loops)
        ):
            places = ", ".join(f"{file}:{line}" for file, line in loops)
            task.channel.warn(f"These changed loops never went round twice: {places}. Add a longer case.")
        for key in self._kernel.vary:
            plain = [spec.case for spec in self._specs.values() if spec.case.get(key) == costs.SIMILAR_SIZES[0]]
            for case in plain[:1]:
                found = [checker.constants.get(repr(case | {key: size})) for size in costs.SIMILAR_SIZES]
                if all(found):
                    costs.warn_of_recompiling(task, key, list(filter(None, found)))
        if task.device.is_gpu and checker.timeable:
            costs.warn_of_memory(task, max(checker.timeable, key=volume))

    def _expected_calls(self, cases: list[InputSpec], grid: list[InputSpec]) -> Iterator[Callable[[], None]]:
        """Yield a call for each size and view to come, as far as they can be told before any has run."""
        task, samples = self._task, []

        def call(spec: InputSpec) -> None:
            arguments = inputs.make(task, spec)
            if spec.mutation in VIEWS:
                arguments = mutations.apply(arguments, spec, [])
            for side in (task.solution, task.baseline):
                with side.active(), without_autotuning(spec):
                    task.invoke(side, arguments.for_side(side))

        # This runs in a fork, which has no GPU. Values change no compilation.
        task.can_launch, mutations.with_values = False, lambda arguments, fixed: []
        for spec in cases:
            elements = [tensor.numel() for tensor in task.harness.inputs(spec).tensors().values()]
            samples.append(sizes.Sample(spec.case, max(elements, default=0), 0.0))
        specs = [*cases[1:], *grid, *planner(task, samples).generated()]
        # Any other mutation compiles what its plain case does.
        specs = [
            spec if spec.mutation in _COMPILED_ANEW else InputSpec(spec.case, spec.seed, spec.origin) for spec in specs
        ]
        distinct = {spec.key: spec for spec in specs}
        return (functools.partial(call, spec) for spec in distinct.values())
