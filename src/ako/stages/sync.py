"""Moves the baseline to the host's present version, and merges the solution onto it."""

from dataclasses import replace

from ako.common import files
from ako.common.errors import SetupError
from ako.common.records.common import Problem, Progress
from ako.common.records.stages import Port, Synced
from ako.git import patches
from ako.git.repo import Repo
from ako.stages import upstream
from ako.stages.port import ported
from ako.task import Task, history, transaction
from ako.task.history import History


def due(task: Task) -> list[str]:
    """Return the task's files that the host has changed by itself, and not by a port or as the solution."""
    if not task.host:
        return []
    store, current = History(task.path), task.host.current()
    if current in (baseline := task.baseline(), task.solution()):
        return []
    ports = [port.reworked or port.solution for port in store.latest("port", Port)]
    known = {entry.solution for entry in history.since_sync(store.entries()) if entry.kind != "sync"}
    if files.tree_digest(current) in (*known, *ports):
        return []
    versions = [baseline, *filter(None, map(store.tree, ports[:1]))]
    return [place for name, place in task.host.files.items() if all(current.get(name) != v.get(name) for v in versions)]


def _new_baseline(task: Task, repo: Repo, current: files.Tree, held: files.Tree | None) -> files.Tree:
    """Return the host's files, less the solution that they hold, unless upstream has taken that in."""
    if base := ported.base_of(task):
        return ported.since(task, repo, base).before
    wrong = (entry for entry in History(task.path).entries() if entry.verdict == "wrong" and entry.conclusive)
    if (start := ported.start_of_ports(task, repo)) and files.tree_digest(current) in (e.solution for e in wrong):
        return ported.since(task, repo, start).before  # the fault may lie in any change since the port
    main, baseline = repo.upstream_main(), task.baseline()
    held = held or next(ported.once_held(task), None)  # it may have been changed since, as by a merge
    if not held or not (fork := main and repo.merge_base("HEAD", main)):
        return current
    theirs = ported.files_at(task, repo, fork)
    if patches.apply(theirs, baseline, held) == ({}, []):
        return current
    changes, conflicts = patches.apply(current, held, baseline)
    return theirs if conflicts else ported.applied(current, changes)


def _start_after(task: Task, repo: Repo, following: files.Tree, progress: Progress) -> str | None:
    """Return the commit that later ports still count from. None if the baseline takes in some of the branch."""
    assert task.host
    if not (start := ported.start_of_ports(task, repo)):
        return None
    before = ported.since(task, repo, start).before
    if own := [task.host.files[name] for name in following if following[name] != before.get(name)]:
        progress.warn(
            f"The baseline now has changes to {', '.join(own)} that are neither the port's nor upstream's, "
            "so this task no longer checks them. `ako review` does."
        )
    return None if own else start


def run(task: Task, progress: Progress) -> Synced:
    repositories, store = upstream.check(task, progress), History(task.path)
    if not task.host or not repositories.host:
        raise SetupError("This task has no host to follow.", "Name one under `host:` in ako.yaml.")
    repositories.host[0].require_settled()
    with store.apart_from_loops(), store.locked():
        task.require_merged()
        baseline, solution, current = task.baseline(), task.solution(), task.host.current()
        held = ported.held(task)
        following = _new_baseline(task, repositories.host[0], current, held)
        merged, conflicts = patches.rebased(solution, held or baseline, current)
        if following == baseline and merged.items() <= solution.items():
            return Synced([], [], files.tree_digest(baseline))
        if gone := [task.host.files[name] for name in baseline if name not in following]:
            hint = "Under host.files in ako.yaml, give its new place, or delete its line if it is gone for good."
            raise SetupError(f"The host no longer has {gone[0]}.", hint)
        moved = [name for name in following if following[name] != baseline.get(name)]
        number = store.next_run()
        synced = Synced(moved, conflicts, store.snapshot(baseline).name, number, task.command('bench -m "synced"'))
        synced = replace(synced, start=_start_after(task, repositories.host[0], following, progress))
        if conflicts:
            names = ", ".join(f"solution/{name}" for name in conflicts)
            hint = f"Resolve the conflicts, then: {synced.next}"
            synced = replace(synced, next="", error=Problem(f"The host's changes conflict with {names}.", hint))
        changes = files.under(task.path / "input", {name: following[name] for name in moved})
        changes |= files.under(
            task.path / "solution", {n: data for n, data in merged.items() if data != solution.get(n)}
        )
        transaction.write(
            task.path, {**store.additions(number, "sync", store.snapshot(solution).name, synced), **changes}
        )
        if following != current:  # so that the host's version is known as one of the solution
            store.keep("edit", store.snapshot(current).name, {})
    progress.say(f"The solution as it was is in {files.shown(store.snapshot(solution))}.")
    return synced
