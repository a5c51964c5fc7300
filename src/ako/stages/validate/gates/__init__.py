"""The gates of `ako validate`, a file for each, and their order."""

from ako.common import files
from ako.common.records.bench import Bench
from ako.common.records.common import Evidence, Progress
from ako.common.records.model import Gate, ModelResult
from ako.stages import bench as bench_stage
from ako.stages.validate.gates import benchmark, correctness, imports, model, tests
from ako.task import Task, fingerprint


def run(
    task: Task,
    progress: Progress,
    ported: files.Tree,
    without: files.Tree,
    accepted: list[str],
    full: bool,
    timeout: float,
) -> tuple[list[Gate], Evidence, Bench | None, ModelResult | None]:
    """Run the gates. Nothing follows a failed import, and the model runs only if no gate has failed."""
    known = fingerprint.gather(task, ported)
    gates, bench, result = [imports.check(task, ported, progress, timeout)], None, None
    if gates[0].status != "failed":
        if bench := fingerprint.reusable_bench(task, ported, full):
            progress.say(f"Run {bench.run} was of exactly these files, so its result is used.")
        else:
            bench = bench_stage.kept(task, ported, "full" if full else "cases", progress, timeout)
        known = bench.evidence
        gates += [
            correctness.check(bench, "unchecked" in accepted or "correctness" in task.validate.allow_skip),
            benchmark.check(bench, accepted),
            tests.check(task, ported, full, progress),
        ]
    if bench and not any(gate.status == "failed" for gate in gates):
        gate, result = model.gate(task, without, ported, bench, progress)
        gates.append(gate)
    root, settings = task.host.path if task.host else task.path, task.validate
    commands = [(command, root) for command in settings.tests]
    if settings.model:
        commands.append((settings.model.command, settings.model.cwd or root))
    return gates, fingerprint.with_commands(task, known, commands), bench, result
