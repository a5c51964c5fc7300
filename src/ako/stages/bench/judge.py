"""Judging a solution: from the workers' answers to a verdict. bench, port and validate all come here."""

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from ako.common import files, stats
from ako.common.records.bench import Bench, CaseResult, Failure, Outcome, Prediction, Remark, Timing
from ako.common.records.capture import Usage
from ako.common.records.cases import Case
from ako.common.records.common import Problem, Progress
from ako.common.records.job import TIMEOUT, Depth, InputSpec
from ako.common.source import csource, edits
from ako.runner import jobs
from ako.stages.bench import peers, sanitizer
from ako.task import Task, fingerprint
from ako.task.history import History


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
) -> Bench:
    """`settings` are further fields of the job."""
    started, baseline = time.monotonic(), task.baseline()
    sides = {"baseline": baseline, "solution": solution} | ({"best": best} if best else {})
    job = jobs.job(task, "bench", sides, depth=depth, **(settings or {}))
    if replay and replay.probe:
        job = replace(job, probes=[replay.probe], seed=replay.probe.seed)
    with ThreadPoolExecutor(1) as pool:  # asking the driver about the GPU takes a tenth of a second
        known = pool.submit(fingerprint.gather, task, solution)
        result = jobs.run(task, job, progress, timeout)
    if not result.failure and (replay.check == "sanitizer" if replay else depth == "full"):
        sanitizer.check(task, job, result, progress, timeout)
    compared = peers.compare(task, job, result, progress, timeout) if with_peers and not result.failure else {}
    outcomes = list(result.outcomes.values())
    passed = [outcome for outcome in outcomes if outcome.status == "passed"]
    launched = [timing.kernels.get("solution") for timing in result.timings.values()]
    if len(launched) == len(task.kernel.cases) and None not in launched:
        result.trace.launched = {name for names in launched for name in names or ()}
    file, _, entry = task.kernel.entry.rpartition(":")
    caller = None if file in baseline | solution else files.read(task.path / file)
    reach = edits.reach(baseline, solution, result.trace, entry, caller)
    failure = result.failure
    cases = [_case(index, case, result) for index, case in enumerate(task.kernel.cases) if not job.probes]
    calls = dict(enumerate(task.usage.calls if task.usage else []))
    cases = [replace(case, comparison=compared.get(index), calls=calls.get(index)) for index, case in enumerate(cases)]
    shapes = [o.probe.case for o in passed if o.probe.origin != "case" and not o.probe.twist]
    bench = Bench(
        verdict=stats.combine(case.verdict for case in cases if case.verdict),
        cases=cases,
        depth=depth,
        evidence=fingerprint.with_imports(task, known.result(), result.digests),
        device=result.device,
        edited=reach.edited,
        grid_passed=sum(outcome.probe.origin == "grid" for outcome in passed),
        generated_passed=sum(outcome.probe.origin == "generated" for outcome in passed),
        shapes=shapes if depth == "full" else None,
        failure=failure,
        findings=[Remark(o.probe.name, o.reason) for o in outcomes if o.status == "finding"],
        skipped=[
            Remark(o.probe.name, o.reason) for o in outcomes if o.status == "skipped" and o.probe.origin != "case"
        ],
        unreached=[] if failure or replay else reach.unreached,
        notes=list(dict.fromkeys([*result.notes, *_notes(task, passed, result)])),
        warnings=list(dict.fromkeys([*result.warnings, *_unmapped_warnings(task)])),
        seconds=round(time.monotonic() - started, 3),
    )
    if failure:
        if solution == baseline and failure.check in ("tolerance", "accuracy", "exact"):
            bench.warnings.append(
                "The solution is the baseline, so its results vary. Pass its randomness in as an input."
            )
        return replace(bench, verdict="wrong", error=Problem(f"The solution is wrong: {failure.message}."))
    if not any(outcome.probe.origin == "case" or replay for outcome in passed):
        reason = result.unchecked or next((outcome.reason for outcome in outcomes), "nothing ran")
        hint = f"{'Run this on a GPU, or add' if result.device == 'cpu' else 'Add'} a case that can run here."
        return replace(bench, verdict="unchecked", error=Problem(f"No case could be checked: {reason}.", hint))
    if reach.edited and not reach.any_ran and not replay:
        problem = Problem(f"No case ran any of the edit ({', '.join(reach.unreached)}).", _hint(result))
        return replace(bench, verdict="unchecked", error=problem)
    bench = replace(bench, geometric_mean=bench.speedup, prediction=_prediction(task.usage, bench))
    if against := {index: t.estimates["best"] for index, t in result.timings.items() if "best" in t.estimates}:
        speedup = stats.geometric_mean([e.speedup for e in against.values()], [calls.get(i, 0) for i in against])
        verdict = stats.combine(map(stats.classify, against.values()))
        return replace(bench, against_best=verdict, speedup_over_best=speedup)
    return bench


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


def _hint(result: jobs.JobResult) -> str:
    fallback = ", or run this on a GPU if the host falls back to PyTorch without one" if result.device == "cpu" else ""
    return f"Add a case that reaches the edit{fallback}."


def _case(index: int, case: Case, result: jobs.JobResult) -> CaseResult:
    outcome, failure = result.outcomes.get(f"case {InputSpec(case, 0).name}"), result.failure
    blamed = (
        failure and failure.probe and ((failure.probe.origin == "case" and not outcome) or failure.probe.case == case)
    )
    first_unchecked = sum(key.startswith("case ") for key in result.outcomes) == index
    if blamed and (outcome or first_unchecked):
        return CaseResult(case, correct=False, verdict="wrong")
    if not outcome or outcome.status != "passed":
        return CaseResult(case, skipped=outcome.reason if outcome else result.unchecked or "the run ended before it")
    checked = CaseResult(case, correct=True, checked_as=outcome.shrunk, kernels=outcome.kernels)
    timing = result.timings.get(index)
    return _timed(checked, timing) if timing and not failure else checked


def _timed(result: CaseResult, timing: Timing) -> CaseResult:
    estimate, solution_us = timing.estimates["baseline"], median(timing.blocks["solution"])
    gbps = timing.bytes / solution_us / 1e3
    return replace(
        result,
        verdict=stats.classify(estimate),
        method=timing.method,
        blocks=len(timing.blocks["solution"]),
        baseline_us=median(timing.blocks["baseline"]),
        solution_us=solution_us,
        speedup=estimate.speedup,
        interval=(estimate.low, estimate.high),
        gbps=gbps,
        of_peak=gbps / timing.copy_gbps if timing.copy_gbps else None,
        tflops=timing.flops / solution_us / 1e6 if timing.flops else None,
        bytes=timing.bytes,
        peak_tflops=timing.peak_tflops,
        launch_us=timing.launch_us,
        kernels={side: names for side, names in timing.kernels.items() if side != "best"} or result.kernels,
    )


def _notes(task: Task, passed: list[Outcome], result: jobs.JobResult) -> list[str]:
    notes, output = [], result.output
    built = [path for path in result.digests if path.endswith(csource.SUFFIXES)]
    if built and task.host and not any(name.endswith(csource.SUFFIXES) for name in task.host.files):
        command = task.command(f"add {files.quoted(Path(built[0]))}")
        notes.append(f"It compiles C++ of the host that is not in the task. To edit that: {command}")
    launched = {
        side for outcome in passed if outcome.probe.origin == "case" for side, names in outcome.kernels.items() if names
    }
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
