"""The screening round: compiles the candidates, drops those that cannot run, and times the rest briefly."""

import math
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ako.common import stats
from ako.common.patching import replaced
from ako.common.protocol import events
from ako.common.records.cases import is_size, label
from ako.common.records.inputs import case_input
from ako.common.records.tuning import Config
from ako.worker.arguments import Arguments
from ako.worker.checks.inputs import make as make_input
from ako.worker.compat import cute
from ako.worker.devices.cuda_graphs import NotCapturable
from ako.worker.faults import CompilerError, Wrong
from ako.worker.languages.cpp import builds
from ako.worker.languages.triton import compile_pool, compiler
from ako.worker.languages.triton.compile_pool import Built, Pool, Work
from ako.worker.timers import measure, sampling
from ako.worker.timers.graph import GraphTimer
from ako.worker.timers.timed_trial import TimedTrial
from ako.worker.tuning.journal import Journal, Result, identity
from ako.worker.tuning.optimiser import Optimiser
from ako.worker.tuning.tunable import Group, Tunable

_MOST_THREADS = 1024
_LARGEST_BATCH = 512
_EARLY_EXIT_FACTOR = 3  # times the best so far, and 10 µs for the events around a short graph


def _slowest_compiles_first(batch: list[Config], count: int) -> list[Config]:
    """Move the slowest compilations to the front, or most cores would wait for them.

    Those have much work for each warp.
    """

    def work(config: Config) -> float:
        sizes = [value for name, value in config.items() if is_size(value) and value and name != "num_warps"]
        return math.prod(sizes) / (config.get("num_warps") or 4)

    ahead = sorted(batch, key=work, reverse=True)[:count]
    return ahead + [config for config in batch if config not in ahead]


class Screening:
    def __init__(self, tunable: Tunable, group: Group, candidates: list[Config], journal: Journal, timed: bool) -> None:
        self._tunable, self._task, self._journal, self._timed = tunable, tunable.task, journal, timed
        self.group, self.candidates = group, candidates
        self._built: dict[str, Built] = {}
        self._trials: list[TimedTrial] = []
        self._timers: dict[int, measure.Timer] = {}
        self._sized_for: dict[int, float] = {}  # the first time that each timer gave
        self._best = min((result.us for result in self.results().values() if result.us), default=math.inf)
        self.resumed = self._done = len(self.results())

    def results(self) -> dict[int, Result]:
        found = (self._journal.get(self.group.name, candidate) for candidate in self.candidates)
        return {index: result for index, result in enumerate(found) if result}

    def left(self) -> int:
        return len(self.candidates) - len(self.results())

    def run(self, deadline: float) -> None:
        """Screen all remaining candidates at once if there is time, and otherwise the most promising first."""
        optimiser, cores = Optimiser(self.candidates, self._task.job.seed), compile_pool.cores()
        each = 1.0 / cores
        while (left := len(self.candidates) - len(results := self.results())) and time.monotonic() < deadline:
            started, times = time.monotonic(), {index: result.us for index, result in results.items()}
            sweeps = left <= _LARGEST_BATCH and left * each < deadline - started
            batch = optimiser.propose(times, left if sweeps else max(8, 2 * cores))
            ordered = _slowest_compiles_first([self.candidates[index] for index in batch], cores)
            with tempfile.TemporaryDirectory(prefix="ako-") as folder, (cache := cute.Cache(Path(folder))).used():
                self._batch(ordered, deadline, cache)
            each = (time.monotonic() - started) / len(batch)
        self._trials, self._timers = [], {}
        self._task.device.release()

    def _dry_run(self, candidate: Config, inputs: list[Arguments], work: Work, cache: cute.Cache) -> Config:
        """Return the part of a candidate that the code reads."""
        read = set[str]()
        with self._tunable.using(self.group, candidate):
            for arguments in inputs:
                try:
                    with cache.deferring():
                        reads, error = self._tunable.dry_run(arguments, work)
                except cute.Deferred as deferred:
                    work[uuid.uuid4().hex], read = deferred.compile, set(candidate)
                    continue
                read |= set(candidate) if error else {n for key in self.group.keys for n in reads.get(key, {})}
                if error and not self._timed:  # otherwise the real call tells: this one lacks its kernels' results
                    self._journal.add(self.group.name, candidate, Result(candidate, None, "no compile", error))
        return {name: value for name, value in candidate.items() if name in read}

    def _build_native(self, batch: list[Config], inputs: list[Arguments], deadline: float) -> list[Config]:
        """Make the candidates' C++ builds side by side. Returns the candidates that compile."""
        task, needs, thunks = self._task, dict[str, list[Config]](), {}
        if not task.cpp.has_built:
            return batch
        for candidate in (candidate for candidate in batch if time.monotonic() < deadline):
            for arguments in inputs:
                try:
                    with replaced(builds, "deferring", True), self._tunable.using(self.group, candidate):
                        self._tunable.dry_run(arguments, {})
                except builds.Deferred as deferred:
                    task.channel.send(events.Trying(""))
                    needs.setdefault(deferred.key, []).append(candidate)
                    thunks[deferred.key] = deferred.build

        def build(key: str) -> str:
            try:
                if time.monotonic() < deadline:
                    thunks[key]()
            except CompilerError as error:
                return str(error)
            except Exception:  # the candidate's own call meets it again, and reports it
                pass
            return ""

        with task.lock.released(), ThreadPoolExecutor(compile_pool.cores()) as threads:
            task.channel.send(events.Status(f"building {len(thunks)} versions", "build"))
            for done, (key, error) in enumerate(zip(thunks, threads.map(build, thunks), strict=True), 1):
                task.channel.send(events.Status(f"built {done} of {len(thunks)} versions", "build"))
                for candidate in needs[key] if error else []:
                    self._journal.add(self.group.name, candidate, Result(candidate, None, "no compile", error))
        task.channel.send(events.Status())
        return [candidate for candidate in batch if not self._journal.get(self.group.name, candidate)]

    def _batch(self, batch: list[Config], deadline: float, cache: cute.Cache) -> None:
        task, work = self._task, Work()
        waiting: dict[str, tuple[Config, set[str], list[Config]]] = {}
        with task.lock.held(exclusive=False):
            inputs = [make_input(task, case_input(case)) for case in self.group.cases]
            if self._timed and not self._trials:
                for arguments in inputs:
                    self._tunable.dry_run(arguments, work, task.baseline)
            first = set(work)
            for candidate in (c for c in self._build_native(batch, inputs, deadline) if time.monotonic() < deadline):
                config = self._dry_run(candidate, inputs, needs := Work(), cache)
                waiting.setdefault(identity("", config), (config, set(needs), []))[2].append(candidate)
                work |= needs
        work = {key: job for key, job in work.items() if key not in self._built}
        with closing(Pool(work, task.channel, self._tunable.timeout)) as pool:
            arrivals = pool.results(deadline)
            while waiting and time.monotonic() < deadline:
                ready = [name for name, (_, needs, _) in waiting.items() if needs | first <= self._built.keys()]
                if ready:
                    self._settle(*waiting.pop(ready[0]))
                elif arrival := next(arrivals, None):
                    self._built[arrival[0]] = arrival[1]
                else:
                    break

    def _settle(self, config: Config, needs: set[str], candidates: list[Config]) -> None:
        built = [self._built[key] for key in needs]
        result = self._journal.get(self.group.name, config) or self._refusal(config, built)
        if not result:
            result = Result(config, shared=max((kernel.shared for kernel in built), default=0))
            result = self._time(result) if self._timed else result
        for candidate in candidates:
            self._journal.add(self.group.name, candidate, result)
        self._done += len(candidates)
        progress = f"tuning {label(self.group.cases[0])}: {self._done} of {len(self.candidates)}"
        self._task.channel.send(events.Status(progress, "count"))

    def _refusal(self, config: Config, built: list[Built]) -> Result | None:
        room = compiler.architecture(self._task.device).shared_bytes
        for kernel in built:
            if kernel.error:
                return Result(config, None, "no compile", kernel.error)
            if kernel.shared > room:
                return Result(
                    config, None, "too big", f"it needs {kernel.shared:,} bytes of shared memory, of {room:,}"
                )
            if kernel.threads > _MOST_THREADS:
                return Result(config, None, "too big", f"it needs {kernel.threads:,} threads, of {_MOST_THREADS:,}")
            if kernel.unordered:
                return Result(config, None, "wrong", "it is launched with launch_pdl, and never calls gdc_wait()")
        return None

    def _time(self, result: Result) -> Result:
        task = self._task
        if not self._trials:
            with task.lock.held(exclusive=False):
                self._trials = [TimedTrial(task, case) for case in self.group.cases]
        with self._tunable.using(self.group, result.config), task.lock.held(exclusive=True), sampling.gc_disabled():
            try:
                us = stats.geometric_mean(map(self._time_once, range(len(self._trials))))
            except Wrong as wrong:
                task.require_context(wrong)
                kind = "too big" if "OutOfResources" in wrong.failure.message else "wrong"
                return replace(result, kind=kind, reason=wrong.failure.message)
            except NotCapturable as reason:
                return replace(result, kind="wrong", reason=f"unlike the others, {reason}")
        self._best = min(self._best, us)
        return replace(result, us=us)

    def _time_once(self, index: int) -> float:
        task, side = self._task, self._task.solution
        task.channel.running(side.name, f"timing {label(self.group.cases[index])}")
        if index not in self._timers:
            self._timers[index] = measure.timer_for(self._trials[index], [side])
            self._timers[index].copies.screening = True
            self._sized_for.pop(index, None)
            task.device.warm_up()
        timer = self._timers[index]
        if isinstance(timer, GraphTimer) and len(self._trials) == 1:
            timer.copies.restore()
            # A graph of two calls tells a hopeless one soon. Noise only adds time, so it gets three chances.
            pilots: list[float] = []
            while len(pilots) < 3 and min(pilots, default=math.inf) > _EARLY_EXIT_FACTOR * self._best + 10:
                pilots.append(timer.pilot(side))
            if pilots and min(pilots) > _EARLY_EXIT_FACTOR * self._best + 10:
                return min(pilots)
        us = timer.sample(side)
        if us < self._sized_for.setdefault(index, us) / 2:  # the graph has too few calls for so fast a candidate
            del self._timers[index]
            return self._time_once(index)
        return us
