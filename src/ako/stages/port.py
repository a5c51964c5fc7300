"""Merging the solution into the host, as one commit on a branch of its own."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from ako import evidence, files, machine, words
from ako.errors import Refusal, SetupError
from ako.history import History
from ako.patches import apply, diff
from ako.records.bench import Bench
from ako.records.common import Progress
from ako.records.job import TIMEOUT
from ako.records.loop import INSIDE
from ako.records.stages import Port
from ako.stages import bench as bench_stage
from ako.stages import hosttests, upstream
from ako.task import Task

ACCEPTABLE = ("slower", "same", "unclear", "unchecked")


def standing(task: Task) -> tuple[Port, files.Tree] | None:
    """The last port that the host still holds, and its solution."""
    assert task.host
    store, current, baseline = History(task.path), task.host.current(), task.baseline()
    for port in store.latest("port", Port):
        if (tree := store.tree(port.solution)) and apply(current, baseline, tree) == ({}, []):
            return port, tree
    return None


def _require_verdict(task: Task, bench: Bench, accept: Sequence[str], progress: Progress) -> None:
    if bench.verdict == "wrong":
        assert bench.error
        raise Refusal(f"Not ported. {bench.error.message}", bench.error.hint)
    if bench.unreached:
        progress.warn(f"No case ran these changes: {', '.join(bench.unreached)}. Add a case that reaches them.")
    if bench.verdict in ACCEPTABLE and bench.verdict not in accept:
        cause = f" {bench.error.message}" if bench.error else ""
        raise Refusal(
            f"Not ported: the verdict is `{bench.verdict}`.{cause}",
            f"Improve the solution, or port it as it is: {task.command(f'port --accept {bench.verdict}')}",
        )
    if bench.verdict == "untimed":
        progress.warn("The solution is correct but untimed. Time it on a GPU before you open a pull request.")


def _message(task: Task, bench: Bench) -> str:
    timed = [words.change(case) for case in bench.cases if case.speedup]
    machine = f" on {bench.evidence.machine.get('gpu', 'a CPU')}"
    title = f"Speed up {task.name}" if bench.verdict == "faster" else f"Rework {task.name}"
    return "\n".join([title, "", f"Verdict of `ako bench --full`{machine}: {bench.verdict}.", *timed])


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
    repo, branch, solution = repositories.host[0], f"ako/{task.name}", task.solution()
    repo.require_clean(ignoring=task.path)
    current, earlier, digest = host.current(), standing(task), files.tree_digest(solution)
    if not earlier and solution == task.baseline():
        raise Refusal("There is nothing to port: the solution is the baseline.", "Edit the files in solution/.")
    changes, conflicts = apply(current, earlier[1] if earlier else task.baseline(), solution)
    tests = dict(earlier[0].tests) if earlier else {}
    test_file = hosttests.prepare(task, repo, with_tests, tests) if with_tests else None
    if earlier and not changes and not conflicts and not test_file:
        return Port(
            earlier[0].verdict, repo.branch() or branch, digest, [], "", False, dry_run, next=task.command("validate")
        )
    if conflicts:
        raise Refusal(
            f"The solution conflicts with changes made in the host to {', '.join(host.files[n] for n in conflicts)}. "
            "The host is untouched.",
            "Copy the host's version into input/, make your edit on top of it in solution/, and port again.",
        )
    if (changes or test_file) and repo.tip(branch) and repo.branch() != branch:
        raise Refusal(
            f"The branch {branch} exists already, and the host is on {repo.branch() or 'a detached HEAD'}.",
            f"Go on there with `{repo.command(f'switch {branch}')}`, or rename it to port afresh.",
        )
    bench = evidence.fresh_bench(task, evidence.gather(task, solution), full=True)
    if bench and not (test_file and bench.shapes is None):
        progress.say(f"Run {bench.run} is a full check of exactly this solution: {bench.verdict}.")
    else:
        progress.show(bench := bench_stage.kept(task, solution, "full", progress, timeout))
    accept = [*accept, *earlier[0].accepted] if earlier and not changes else accept
    _require_verdict(task, bench, accept, progress)
    places = {host.files[name]: data for name, data in changes.items()}
    if merged := [host.files[name] for name, data in changes.items() if data != solution.get(name)]:
        progress.say(f"Merged with the host's own changes to {', '.join(merged)}; validate checks the result.")
    if test_file and (text := test_file.text(bench)) != files.read(host.path / test_file.place):
        places[test_file.place], tests[test_file.place] = text, files.digest(text)
    shown = diff({place: (files.read(host.path / place), data) for place, data in places.items()})
    message = _message(task, bench) if changes else f"Add tests of {task.name}"
    commit, came_from = None, earlier[0].came_from if earlier else repo.branch() or repo.resolve()
    if places and not dry_run:
        repo.require_clean(ignoring=task.path)
        if host.current() != current:
            raise Refusal("The host changed while the solution was being checked.", "Port again.")
        progress.step("Committing")
        with repo.on_branch(branch), files.changing(host.path, places):
            commit = repo.commit([host.path / place for place in places], message)
    again = ["port", *(f"--accept={verdict}" for verdict in accept if verdict == bench.verdict)]
    again += ["--with-tests", test_file.place] if test_file else []
    following = task.command(shlex.join(again) if dry_run and places else "validate")
    if test_file and commit:
        progress.say(
            f"To gate on the new tests, add this under validate.tests: pytest -q {shlex.quote(test_file.place)}"
        )
    port = Port(
        bench.verdict,
        branch,
        digest,
        list(places),
        shown,
        bool(commit),
        dry_run,
        commit,
        came_from,
        [*accept],
        bench.unreached,
        following,
        tests,
    )
    if not dry_run and (places or not earlier):
        History(task.path).keep("port", digest, port, verdict=bench.verdict)
    return port
