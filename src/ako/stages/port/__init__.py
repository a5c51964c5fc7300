"""Merges the solution into the host, as one commit on a branch of its own."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ako.common import files
from ako.common.errors import Refusal, SetupError
from ako.common.records.bench import Bench
from ako.common.records.common import Progress
from ako.common.records.kernel import TIMEOUT
from ako.common.records.loop import INSIDE
from ako.common.records.stages import Port
from ako.git.patches import apply, diff
from ako.git.repo import Repo
from ako.reporting import formatting
from ako.stages import bench as bench_stage
from ako.stages import upstream
from ako.stages.port import host_commit, host_tests, ported
from ako.system import machine
from ako.task import Task, fingerprint
from ako.task.history import History

ACCEPTABLE = ("slower", "same", "unclear", "unchecked")


def _base(task: Task, earlier: tuple[Port, files.Tree] | None, solution: files.Tree) -> files.Tree:
    """Return the version that the solution is a change to."""
    if not earlier:
        return ported.held(task) or task.baseline()
    port, tree = earlier
    return (port.reworked and tree != solution and History(task.path).tree(port.reworked)) or tree


def _written_tests(task: Task) -> dict[str, str]:
    """Return the hash of each test file as a port last wrote it, before a sync too."""
    store = History(task.path)
    ports = (store.record(entry.run, Port) for entry in store.entries() if entry.kind == "port")
    return {place: digest for port in ports if port for place, digest in port.tests.items()}


def _require_verdict(task: Task, bench: Bench, accept: Sequence[str], progress: Progress) -> None:
    if bench.verdict == "wrong":
        assert bench.error
        raise Refusal(f"Not ported. {bench.error.message}", bench.error.hint)
    if bench.verdict in ACCEPTABLE and bench.verdict not in accept:
        cause = f" {bench.error.message}" if bench.error else ""
        remedy = bench.error.hint.removesuffix(".") if bench.error else "Improve the solution"
        raise Refusal(
            f"Not ported: the verdict is `{bench.verdict}`.{cause}",
            f"{remedy}. Or port it as it is: {task.command(f'port --accept {bench.verdict}')}",
        )
    if bench.error:
        progress.warn(f"{bench.error.message} It is ported all the same, as accepted.")
    if bench.verdict == "untimed":
        progress.warn("The solution is correct but untimed. Time it on a GPU before you open a pull request.")


def _message(task: Task, bench: Bench, base: str | None) -> str:
    timed = [formatting.change(case) for case in bench.cases if case.speedup]
    machine = f" on {bench.evidence.machine.get('gpu', 'a CPU')}"
    title = f"Speed up {task.name}" if bench.verdict == "faster" else f"Rework {task.name}"
    against = f", with the commits before it and against {base}" if base else ""
    if base:  # this commit alone was not measured
        title = f"Rework {task.name}"
    return "\n".join([title, "", f"Verdict of `ako bench --full`{machine}{against}: {bench.verdict}.", *timed])


def run(
    task: Task,
    progress: Progress,
    dry_run: bool = False,
    accept: Sequence[str] = (),
    timeout: float = TIMEOUT,
    with_tests: Path | None = None,
) -> Port:
    if unknown := [verdict for verdict in accept if verdict not in (*ACCEPTABLE, "faster", "untimed", "wrong")]:
        raise SetupError(f"--accept {unknown[0]} names no verdict.", f"Choose from: {', '.join(ACCEPTABLE)}.")
    if machine.flag(INSIDE) and not dry_run:
        raise Refusal("An agent in `ako loop` may not change the host.", "Edit solution/; the loop's owner ports it.")
    repositories, host = upstream.check(task, progress), task.host
    if not host or not repositories.host:
        raise SetupError("This task has no host to port into.", "Name one under `host:` in ako.yaml.")
    repo = repositories.host[0]
    with repo.one_port_at_a_time(lambda: progress.step("Waiting for another port into this host")):
        repo.require_clean(ignoring=task.path)
        host_commit.require_nothing_hidden(task, repo)
        with host_commit.apart_from_other_ports(task, repo, progress, dry_run):
            return _port(task, repo, progress, dry_run, accept, timeout, with_tests)


def _port(
    task: Task,
    repo: Repo,
    progress: Progress,
    dry_run: bool,
    accept: Sequence[str],
    timeout: float,
    with_tests: Path | None,
) -> Port:
    host, branch, solution = task.host, f"ako/{task.name}", task.solution()
    assert host
    current, earlier, digest = host.current(), ported.standing(task), files.tree_digest(solution)
    if not earlier and solution == task.baseline():
        raise Refusal("There is nothing to port: the solution is the baseline.", "Edit the files in solution/.")
    changes, conflicts = apply(current, _base(task, earlier, solution), solution)
    tests = dict(earlier[0].tests) if earlier else {}
    test_file = host_tests.prepare(task, repo, with_tests, _written_tests(task)) if with_tests else None
    if earlier and not changes and not conflicts and not test_file:
        return Port(
            earlier[0].verdict, repo.branch() or branch, digest, [], "", False, dry_run, next=task.command("validate")
        )
    if missing := [host.files[name] for name in conflicts if name not in current]:
        raise Refusal(
            f"The host has no {missing[0]}.",
            f"Correct host.files, or if it is in a submodule: {repo.command('submodule update --init --recursive')}",
        )
    if conflicts:
        raise Refusal(
            f"The solution conflicts with changes made in the host to {', '.join(host.files[n] for n in conflicts)}. "
            "The host is untouched.",
            f"Merge them into the solution, and port again: {task.command('sync')}",
        )
    if (changes or test_file) and repo.tip(branch) and repo.branch() != branch:
        raise Refusal(
            f"The branch {branch} exists already, and the host is on {repo.branch() or 'a detached HEAD'}.",
            f"Go on there with `{repo.command(f'switch {branch}')}`, or rename it to port afresh.",
        )
    ported.require_all_files(task, repo)
    # What is checked and timed is what will be committed, against the code before this port and those it follows.
    start, init_base, held = ported.start_of_ports(task, repo), ported.base_of(task), ported.versions(task)
    follows = start or init_base or repo.resolve() in held.commits
    before, base = current, None
    if not changes or (follows and held.before != current):
        before, base = held.before, held.parent[:10] if held.parent else "the branch's base"
    if changes and base and not init_base:
        progress.warn(
            f"This follows an earlier port, and is compared with the code before both, {base}. "
            f"To compare the two: {task.command('log')}"
        )
    measured, after = replace(task, before=before), ported.applied(current, changes)
    bench = fingerprint.reusable_bench(measured, after, full=True)
    if bench and not (test_file and bench.shapes is None):
        progress.say(f"Run {bench.run} is a full check of exactly this solution: {bench.verdict}.")
        for warning in bench.warnings:
            progress.warn(warning)
    else:
        progress.show(bench := bench_stage.kept(measured, after, "full", progress, timeout))
    accept = [*accept, *earlier[0].accepted] if earlier and not changes else accept
    _require_verdict(task, bench, accept, progress)
    places = {host.files[name]: data for name, data in changes.items()}
    differing = (
        name for name, data in changes.items() if (data or b"").splitlines() != solution.get(name, b"").splitlines()
    )
    if merged := [host.files[name] for name in differing]:
        progress.say(f"Merged with the host's own changes to {', '.join(merged)}, and checked the result.")
    for place, text in (test_file.tree(bench) if test_file else {}).items():
        if text != files.read(host.path / place):
            places[place], tests[place] = text, files.digest(text)
    shown = diff({place: (files.read(host.path / place), data) for place, data in places.items()})
    message = _message(task, bench, base) if changes else f"Add tests of {task.name}"
    came_from = earlier[0].came_from if earlier else repo.branch() or repo.resolve()
    again = ["port", *(f"--accept={verdict}" for verdict in accept if verdict == bench.verdict)]
    again += ["--with-tests", test_file.place] if test_file else []
    following = task.command(shlex.join(again) if dry_run and places else "validate")
    port = Port(
        bench.verdict,
        branch,
        digest,
        list(places),
        shown,
        changed=bool(places) and not dry_run,
        dry_run=dry_run,
        came_from=came_from,
        accepted=[*accept],
        unreached=bench.unreached,
        next=following,
        tests=tests,
        reworked=earlier[0].reworked if earlier and not changes else None,
        start=start or (held.parent if follows or not changes else repo.resolve()),
    )
    if port.changed:
        progress.step("Committing")
        port = host_commit.commit(task, repo, port, places, message, current, progress)
    elif not dry_run and not earlier:
        History(task.path).keep("port", digest, port, verdict=bench.verdict)
    if test_file and port.commit:
        progress.say(
            f"To gate on the new tests, add this under validate.tests: pytest -q {shlex.quote(test_file.place)}"
        )
    return port
