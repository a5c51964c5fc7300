"""Profiles both sides with Nsight Compute, or asks the compiler where there is no GPU."""

import functools
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ako import executors
from ako.common import files
from ako.common.errors import Refusal, SetupError
from ako.common.protocol.jobs import CompileJob, ProfileJob
from ako.common.records.bench import Bench
from ako.common.records.cases import volume
from ako.common.records.common import Evidence, Progress
from ako.common.records.inputs import InputSpec
from ako.common.records.kernel import TIMEOUT
from ako.common.records.profile import Launch, MachineCode, Profile
from ako.profiling import bottleneck, ncu
from ako.reporting import formatting
from ako.runner import jobs
from ako.stages import upstream
from ako.system import machine
from ako.task import Task, fingerprint
from ako.task.history import History


def _notes(launches: list[Launch]) -> list[str]:
    return ncu.missing_metrics(launches) + ncu.missing_lines(launches)


def of_file(path: Path) -> Profile:
    launches = ncu.read(path)
    return Profile("ncu", {"report": list(map(bottleneck.diagnose, launches))}, notes=_notes(launches))


def _input(task: Task, number: int | None) -> InputSpec:
    cases = task.kernel.cases
    if number is not None and not 1 <= number <= len(cases):
        raise SetupError(f"There is no case {number}.", f"Choose from 1 to {len(cases)}, in the order of ako.yaml.")
    largest = max(cases, key=volume)
    return InputSpec(cases[number - 1] if number else largest, 0, "case")


def fresh(task: Task, now: Evidence) -> Profile | None:
    profiles = History(task.path).latest("profile", Profile, now.solution)
    return next((p for p in profiles if p.evidence and not fingerprint.staleness(task, p.evidence, now)), None)


def run(task: Task, progress: Progress, case: int | None = None, timeout: float = TIMEOUT) -> Profile:
    upstream.check(task, progress)
    return taken(task, progress, case, timeout)


def taken(task: Task, progress: Progress, case: int | None = None, timeout: float = TIMEOUT) -> Profile:
    profile = executors.HERE.run(functools.partial(_measured, case=case, timeout=timeout), task, progress)
    assert profile.evidence
    solution = profile.evidence.solution
    profile = _beside_bench(profile, fingerprint.fresh_bench(task, fingerprint.gather(task, task.solution()), False))
    History(task.path).keep("profile", solution, profile)
    return profile


def _beside_bench(profile: Profile, bench: Bench | None) -> Profile:
    timed = next((case for case in (bench.cases if bench else []) if case.case == profile.case), None)
    if not timed or not (floor := bottleneck.floor(timed)):
        return profile
    launches = profile.sides.get("solution", [])
    if len(launches) == 1:  # bench times the whole call
        launches = [bottleneck.beside_bench(launches[0], floor)]
    if not timed.tflops and launches and formatting.main_launch(launches).bottleneck == "tensor cores":
        note = "The bytes set no useful floor for work on the tensor cores. For one, name `flops` in ako.yaml."
        return replace(profile, notes=[*profile.notes, note])
    return replace(profile, sides=profile.sides | {"solution": launches}, floor=floor)


def _with_code(launches: list[Launch], compiled: list[Launch]) -> list[Launch]:
    """Give each profiled launch its machine code, where just one compiled kernel is like it."""

    def code(launch: Launch) -> MachineCode | None:
        key = launch.kernel, launch.registers, launch.threads
        like = [one.code for one in compiled if (one.kernel, one.registers, one.threads) == key]
        return like[0] if like and like.count(like[0]) == len(like) else None

    return [replace(launch, code=code(launch)) for launch in launches]


def _measured(task: Task, progress: Progress, case: int | None, timeout: float) -> Profile:
    spec, sides = _input(task, case), {"baseline": task.baseline(), "solution": task.solution()}
    known, store, reports = fingerprint.gather(task, sides["solution"]), History(task.path), {}
    tool = machine.tool("ncu") if machine.gpu() else None
    compiling = jobs.for_task(CompileJob, task, sides, inputs=[spec], interprets=False)
    if tool:
        launches: dict[str, list[Launch]] = {}
        for side, tree in sides.items():
            name = f"{side}-{files.tree_digest(tree)[:8]}-case{task.kernel.cases.index(spec.case) + 1}.ncu-rep"
            report = store.folder("profiles") / name
            job = jobs.for_task(ProfileJob, task, {"baseline": sides["baseline"], side: tree}, inputs=[spec])
            with store.exclusive("profile", progress.step):
                report.unlink(missing_ok=True)
                limit = 5 * timeout  # ncu replays each kernel of the call many times
                result = _succeeded(task, jobs.run(task.python, job, progress, limit, ncu.wrapper(tool, report)))
                ncu.require_report(result.output, report)
                launches[side], reports[side] = ncu.read(report, tree), str(report)
        with suppress(SetupError):  # this launches nothing, which a wrapper that reads a result may not survive
            compiled = jobs.run(task.python, compiling, progress, timeout).launches
            launches = {side: _with_code(found, compiled.get(side, [])) for side, found in launches.items()}
    else:
        result = _succeeded(task, jobs.run(task.python, compiling, progress, timeout))
        launches, missing = result.launches, "ncu" if machine.gpu() else "GPU"
        if not any(launches.values()):
            raise SetupError(
                "Not profiled: the call launches no Triton kernel here.",
                "Run this on a GPU with Nsight Compute. Without one the tensors are the CPU's, which a test of "
                "`is_cuda` may send another way, and ako unsets TRITON_INTERPRET to compile the kernels.",
            )
        progress.say(f"No {missing} here, so the kernels were compiled for {result.architecture.name} and not run.")
    notes = _notes([launch for found in launches.values() for launch in found]) if tool else []
    if tool and any(len(found) == ncu.MAX_LAUNCHES for found in launches.values()):
        notes.append(f"Only the first {ncu.MAX_LAUNCHES} launches of a call are profiled.")
    if task.kernel.compile:
        notes.append("Neither side was put through torch.compile for this, as they are for their times.")
    compiled_for = None if tool else result.architecture
    return Profile(
        "ncu" if tool else "compile",
        {side: [bottleneck.diagnose(launch, compiled_for) for launch in found] for side, found in launches.items()},
        spec.case,
        reports,
        fingerprint.extended(task, known, result.code, result.data, result.variables),
        f"edit {files.shown(task.path / 'solution')}/, then " + task.command('bench -m "HYPOTHESIS"'),
        result.architecture.name,
        notes,
    )


def _succeeded(task: Task, result: jobs.JobResult) -> jobs.JobResult:
    if result.failure:
        raise Refusal(
            f"Not profiled, because the solution failed: {result.failure.message}.",
            f"Fix it; `{task.command('bench --full')}` tells more.",
        )
    if result.skip:
        raise SetupError(f"Not profiled: {result.skip.message}.", "Run this on a GPU with Nsight Compute.")
    return result
