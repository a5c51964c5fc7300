"""Finds the port that the host holds, and the two versions of the host's files that tell its effect."""

from dataclasses import dataclass, replace

from ako.common import files
from ako.common.records.stages import Port
from ako.git.patches import Changes, apply
from ako.git.repo import Repo
from ako.task import Task
from ako.task.history import History


@dataclass(frozen=True)
class Versions:
    """The task's files without the port and with it. If git holds exactly these, the commits are named."""

    before: files.Tree
    after: files.Tree
    parent: str | None = None  # holds `before`
    commits: tuple[str, ...] = ()  # ako's commits on top of it, oldest first; the last holds `after`


def standing(task: Task) -> tuple[Port, files.Tree] | None:
    """Return the last port that the host still holds, and its solution."""
    assert task.host
    store, current, baseline = History(task.path), task.host.current(), task.baseline()
    for port in store.latest("port", Port):
        tree, held = store.tree(port.solution), store.tree(port.reworked or port.solution)
        if tree and held and apply(current, baseline, held) == ({}, []):
            if port.changed and not port.commit:  # ako was killed just after it
                port = replace(port, commit=Repo(task.host.path).tip(port.branch))
            return port, tree
    return None


def applied(tree: files.Tree, changes: Changes) -> files.Tree:
    return {name: data for name, data in (tree | changes).items() if data is not None}


def _at(task: Task, repo: Repo, commit: str) -> files.Tree:
    assert task.host
    return applied({}, {name: repo.content(commit, task.host.path / place) for name, place in task.host.files.items()})


def versions(task: Task) -> Versions:
    """Return what is now in the host, and what it is compared with. The host's own changes are in both."""
    if not task.host:
        return Versions(task.baseline(), task.solution())
    store, repo, after, found = History(task.path), Repo(task.host.path), task.host.current(), standing(task)
    ports = [found[0]] if found else []
    ours = [port.commit for port in (*ports, *store.latest("port", Port)) if port.commit]
    if (last := next(filter(repo.is_ancestor, ours), None)) and _at(task, repo, last) == after:
        commits = [last]
        while (parent := repo.resolve(f"{commits[0]}^")) in ours:
            commits.insert(0, parent)
        if parent and (before := _at(task, repo, parent)) != after:
            return Versions(before, after, parent, tuple(commits))
    held = (found[0].reworked and store.tree(found[0].reworked)) or found[1] if found else task.solution()
    changes, conflicts = apply(after, held, task.baseline())
    return Versions(task.baseline() if conflicts or not changes else applied(after, changes), after)
