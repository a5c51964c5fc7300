"""Checks and times the peers. They run in a worker of their own, so that none can change the verdict."""

from dataclasses import replace

from ako.common.protocol.jobs import PeersJob, TaskJob
from ako.common.records.bench import Bench, Comparison, PeerResult
from ako.common.records.common import Problem, Progress
from ako.common.records.inputs import case_input
from ako.runner import jobs
from ako.system import machine
from ako.task import Task


def compare(
    task: Task, job: TaskJob, checked: jobs.JobResult, progress: Progress, timeout: float
) -> dict[int, Comparison]:
    """Compare the peers on each case that passed. The result is keyed by the case's index."""
    outcomes = [checked.outcomes.get(case_input(case).key) for case in task.kernel.cases]
    passed = {index: outcome for index, outcome in enumerate(outcomes) if outcome and not outcome.skip}
    if not passed:
        return {}
    job = jobs.follow_up(
        PeersJob,
        job,
        inputs=[replace(outcome.spec, case=outcome.shrunk or outcome.spec.case) for outcome in passed.values()],
        peers={name: peer.entry for name, peer in task.peers.items()},
    )
    result = jobs.run(
        task.python, job, progress, 5 * timeout if checked.device == "cuda" else timeout
    )  # some build first
    checked.notes += result.notes
    if result.failure:
        checked.warnings.append(f"Beside its peers the solution failed, so some are missing: {result.failure.message}.")
    compared = {}
    for place, found in result.comparisons.items():
        lost = [name for name in result.lost_peers if all(peer.name != name for peer in found.peers)]
        failed = [PeerResult(name, "failed", result.lost_peers[name]) for name in lost]
        compared[list(passed)[place]] = replace(found, peers=found.peers + failed)
    return compared


def missing_in_ci(task: Task, bench: Bench) -> Problem | None:
    results = [peer for case in bench.cases if case.comparison for peer in case.comparison.peers]
    names = [peer.name for peer in results if peer.status == "missing" and not task.peers[peer.name].optional]
    if not names or not machine.in_ci():
        return None
    return Problem(
        f"In CI every peer must be installed, and this is not: {', '.join(dict.fromkeys(names))}.",
        "Install it, or mark it in ako.yaml: NAME: {entry: FILE.py:FUNCTION, optional: true}",
    )
