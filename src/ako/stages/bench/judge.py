"""Runs the workers of a bench, and builds its record. bench, port and validate all come here."""

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from ako.common import files, stats
from ako.common.protocol.jobs import BenchJob
from ako.common.records.bench import Bench, CaseResult, Prediction, Provisional, Remark
from ako.common.records.capture import Usage
from ako.common.records.cases import Case, is_size
from ako.common.records.common import Problem, Progress
from ako.common.records.ids import DEMANDS, Check, Mutation, SkipReason
from ako.common.records.inputs import Failure
from ako.common.records.kernel import TIMEOUT, Depth, Kernel
from ako.common.source import csource, edits
from ako.reporting import formatting
from ako.runner import jobs
from ako.stages.bench import compiling, peers, rows, sanitizer, verdict
from ako.task import Task, fingerprint
from ako.task.history import History

_NOT_LISTED = (SkipReason.FAILS, SkipReason.DECLINED, SkipReason.TIME_BUDGET)  # under `skipped`
_HINTS: dict[SkipReason | None, str] = {
    SkipReason.NEEDS_GPU: "Run this on a GPU.",
    SkipReason.TOO_LARGE: "List its sizes under `vary`, or run this on a GPU.",
    SkipReason.OUT_OF_MEMORY: "Free the device's memory, or make the case smaller.",
    SkipReason.MEMORY_IN_USE: "Run it again when the GPU is free; nvidia-smi lists the processes on it.",
    SkipReason.UNSUPPORTED_API: "Use a supported version of torch and Triton; `ako preflight` lists what is missing.",
    SkipReason.TIME_BUDGET: "Raise `budget` in ako.yaml, or give `vary` bounds.",
    SkipReason.NOT_RUN: "Narrow `vary` or `grid`, or have the harness raise NotImplementedError for such sizes.",
}


def judge(
    task: Task,
    solution: files.Tree,
    depth: Depth,
    progress: Progress,
    timeout: float = TIMEOUT,
    best: files.Tree | None = None,
    replay: Failure | None = None,
    with_peers: bool = False,
    settings: Mapping[str, Any] | None = None,
    provisional: bool = False,
    require_reach: bool = True,
) -> Bench:
    """Check and time a solution. `settings` are further fields of the job.

    With `provisional`, the cases' times are shown as soon as they are known.
    """
    started, baseline = time.monotonic(), task.baseline()
    sides = {"baseline": baseline, "solution": solution} | ({"best": best} if best else {})
    job = jobs.for_task(BenchJob, task, sides, depth=depth, **(settings or {}))
    if replay and replay.probe:
        job = replace(job, inputs=[replay.probe], seed=replay.probe.seed)
    cases, weights = [] if job.inputs else task.kernel.cases, task.usage.calls if task.usage else None
    with ThreadPoolExecutor(1) as pool:  # asking the driver about the GPU takes a tenth of a second
        known = pool.submit(fingerprint.gather, task, solution)

        def case_rows(result: jobs.JobResult) -> list[CaseResult]:
            reads = rows.profiled_reads(task, known.result())
            return [
                replace(rows.of_case(case, result, reads), calls=weights[index] if weights else None)
                for index, case in enumerate(cases)
            ]

        def show(result: jobs.JobResult) -> None:
            progress.show(Provisional(case_rows(result)))

        result = jobs.run(task.python, job, progress, timeout, on_cases_timed=show if provisional else None)
    if result.failure and result.failure.interpreted:
        compiling.excuse_interpreter(task, job, result, progress, timeout)
    compiles = result.device == "cpu" and (replay.check == Check.COMPILE if replay else depth == "full")
    if compiles and solution != baseline and not (result.failure or result.skip):
        compiling.require_compiles(task, job, result, progress, timeout)
    if not (result.failure or result.skip) and (replay.check == Check.SANITIZER if replay else depth == "full"):
        sanitizer.check(task, job, result, progress, timeout)
    compared = peers.compare(task, job, result, progress, timeout) if with_peers and not result.failure else {}

    reach = _reach(task, baseline, solution, result)
    decision = verdict.decide(
        verdict.Run(
            cases,
            list(result.plan.values()),
            result.outcomes,
            {case: timing.estimates["baseline"] for case, timing in result.timings.items() if timing.estimates},
            full=depth == "full",
            plan_complete=result.plan_complete,
            stopped=result.skip,
            failure=result.failure,
            reach=reach if require_reach and not replay else None,
            weights=weights,
        )
    )
    outcomes = result.outcomes.values()
    passed = [o.spec for o in outcomes if not o.skip and o.spec.mutation not in (Mutation.TIMED, Mutation.SANITIZER)]
    remarks = [verdict.remark(o.spec, o.skip) for o in outcomes if o.skip and o.spec.origin != "case"]
    bench = Bench(
        verdict=decision.verdict,
        cases=[replace(row, comparison=compared.get(index)) for index, row in enumerate(case_rows(result))],
        depth=depth,
        evidence=fingerprint.extended(task, known.result(), result.code, result.data, result.variables),
        device=result.device,
        edited=reach.edited,
        grid_passed=sum(spec.origin == "grid" for spec in passed),
        generated_passed=sum(spec.origin == "generated" for spec in passed),
        shapes=[s.case for s in passed if s.origin != "case" and not s.mutation] if depth == "full" else None,
        failure=result.failure,
        findings=[remark for remark in remarks if remark.id == SkipReason.FAILS],
        skipped=[remark for remark in remarks if remark.id not in _NOT_LISTED or remark in decision.missing],
        missing=decision.missing,
        unreached=[] if result.failure or replay else reach.unreached,
        notes=list(dict.fromkeys([*result.notes, *_notes(task, result, depth)])),
        warnings=list(dict.fromkeys([*result.warnings, *_unmapped_warnings(task)])),
        seconds=round(time.monotonic() - started, 3),
        in_context=job.in_context(result.device),
        compiled=task.kernel.compile,
        nearby=rows.nearby(cases, result),
        declined=[remark for remark in remarks if remark.id == SkipReason.DECLINED],
    )
    bench.warnings.extend(_nearby_warnings(bench.nearby))
    if depth == "full" and task.host and reach.edited and not (_has_other_sizes(task.kernel) or result.failure):
        bench.warnings.append("Only the cases' own sizes were checked. Add calls, or `vary` or `grid` in a task.")
    if depth == "full" and reach.untaken and not (result.failure or replay):
        places = ", ".join(reach.untaken)
        bench.warnings.append(f"No input took these changed branches: {places}. Add a case that does, or review them.")
    if failure := result.failure:
        if solution == baseline and failure.check in (Check.TOLERANCE, Check.ACCURACY, Check.EXACT):
            bench.warnings.append(
                "The solution is the baseline, so its results vary. See `normalize` and `random` in ako.yaml."
            )
        return replace(bench, error=Problem(f"The solution is wrong: {failure.message}.", _hint(failure)))
    if decision.missing:
        return replace(bench, error=_why_unchecked(decision.missing, result))
    if not decision.mean:
        return bench
    bench = replace(
        bench,
        geometric_mean=decision.mean.speedup,
        mean_interval=(decision.mean.low, decision.mean.high),
        prediction=_prediction(task.usage, bench),
    )
    timed = [
        (result.timings[repr(case.case)].estimates.get("best"), case.calls or 0) for case in bench.cases if case.speedup
    ]
    if timed and all(estimate for estimate, _ in timed):
        estimates, counts = zip(*timed, strict=True)
        speedup = stats.mean(estimates, counts).speedup
        return replace(bench, against_best=stats.combine(estimates, counts), speedup_over_best=speedup)
    return bench


def _has_other_sizes(kernel: Kernel) -> bool:
    def sizes(case: Case) -> Case:
        return {key: value for key, value in case.items() if is_size(value)}

    return bool(kernel.vary) or any(sizes(point) not in map(sizes, kernel.cases) for point in kernel.grid)


def _hint(failure: Failure) -> str:
    if failure.check in DEMANDS:
        return f"If the host does not ask that of it, say so in ako.yaml: waive: [{failure.check}]"
    if failure.check == Check.GRADIENT:
        return "If the host only runs inference, say so in ako.yaml: grad: false"
    if failure.probe and failure.probe.mutation == Mutation.TIES:
        return "If any order of equal values is right, name a `normalize` function in ako.yaml."
    return ""


def _nearby_warnings(nearby: list[CaseResult]) -> list[str]:
    return [
        f"It is slower at a size that is not among the cases, {formatting.change(case)}. If the host uses it, add it."
        for case in nearby
        if case.verdict == "slower"
    ]


def _reach(task: Task, baseline: files.Tree, solution: files.Tree, result: jobs.JobResult) -> edits.Reach:
    timings = [result.timings.get(repr(case)) for case in task.kernel.cases]
    launched = [timing.kernels["solution"] for timing in timings if timing and "solution" in timing.kernels]
    if len(launched) == len(timings):
        result.trace.launched = {name for names in launched for name in names}
    file, _, entry = task.kernel.entry.rpartition(":")
    caller = None if file in baseline | solution else files.read(task.path / file)
    return edits.reach(baseline, solution, result.trace, entry, caller, hosted=task.host is not None)


def _why_unchecked(missing: list[Remark], result: jobs.JobResult) -> Problem:
    first = missing[0]
    if first.id == SkipReason.UNREACHED:
        names = ", ".join(remark.input for remark in missing)
        hint = "Add a case that reaches them, or undo them."
        changed = dict.fromkeys(remark.input.partition(":")[0] for remark in missing)
        if unbuilt := [
            name for name in changed if name.endswith(csource.SUFFIXES) and name not in result.trace.imported
        ]:
            hint = (
                f"No build that ako follows compiled {', '.join(unbuilt)}. It follows torch's builder, TVM-FFI "
                "and builders that run ninja; an extension that is built ahead of time needs `host.extension`. "
                "Otherwise, add a case that builds it."
            )
        if result.device == "cpu":
            hint += " If the host takes another path without a GPU, run this on a GPU."
        return Problem(f"No input ran these changes: {names}.", hint)
    others = f" --json lists {len(missing) - 1:,} more under `missing`." if missing[1:] else ""
    done = "timed" if first.mutation == Mutation.TIMED else "checked"
    hint = _HINTS.get(first.id, "Deal with that, then run this again.")
    return Problem(f"{first.input} was not {done}: {first.reason.removesuffix('.')}.{others}", hint)


def _prediction(usage: Usage | None, bench: Bench) -> Prediction | None:
    timed = [
        (case.calls, case.calls * case.baseline_us, (case.speedup, *case.interval))
        for case in bench.cases
        if case.calls and case.baseline_us and case.speedup and case.interval
    ]
    if not usage or not timed:
        return None
    calls, saved = sum(n for n, _, _ in timed), sum(time - time / speedups[0] for _, time, speedups in timed)
    device = bench.evidence.machine.get("gpu") if bench.device == "cuda" else "cpu"
    if not usage.model_ms or usage.device not in (None, device):
        return Prediction(calls, saved)
    whole = usage.model_ms * 1e3
    mean, low, high = (stats.model_speedup(whole, [(time, s[n]) for _, time, s in timed]) for n in range(3))
    return Prediction(calls, saved, whole, mean, (low, high))


def _notes(task: Task, result: jobs.JobResult, depth: Depth) -> list[str]:
    notes, output = [], result.output
    built = [path for path in result.code if path.endswith(csource.SUFFIXES)]
    if built and task.host and not any(name.endswith(csource.SUFFIXES) for name in task.host.files):
        command = task.command(f"add {files.quoted(Path(built[0]))}")
        notes.append(f"It compiles C++ of the host that is not in the task. To edit that: {command}")
    cases = [outcome for outcome in result.outcomes.values() if outcome.spec.origin == "case"]
    launched = {side for outcome in cases for side, names in outcome.kernels.items() if names}
    if depth != "full" and (
        left := sum(o.skip is not None and o.skip.reason == SkipReason.TIME_BUDGET for o in result.outcomes.values())
    ):
        notes.append(f"{left} more generated inputs did not fit the time: use --full.")
    if launched == {"baseline"}:
        notes.append("The baseline launches a Triton kernel of its own, and the solution launches none.")
    log = History(task.path).folder(".") / "output.log"
    files.write(log, output.encode() if output.strip() else None)
    if output.strip():
        notes.append(f"What the kernels printed is in {files.shown(log)}.")
    return notes


def _unmapped_warnings(task: Task) -> list[str]:
    return [
        f"solution/{name} has no place in the host, so it is neither run nor ported. Give it one: ako add PATH"
        for name in task.unmapped_files()
    ]
