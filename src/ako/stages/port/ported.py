"""Finds the port that the host holds, and the two versions of the host's files that tell its effect."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ako.common import files
from ako.common.errors import Refusal
from ako.common.records.common import Silent
from ako.common.records.stages import Origin, Port, Synced
from ako.git.patches import Changes, apply
from ako.git.repo import Repo
from ako.stages.init import hosted
from ako.task import Task
from ako.task.history import History, since_sync


@dataclass(frozen=True)
class Versions:
    """The task's files before the port and now, and the commits that hold exactly these."""

    before: files.Tree
    after: files.Tree
    parent: str | None = None  # holds `before`
    commits: tuple[str, ...] = ()  # ako's commits on top of it, oldest first, if the last holds `after`


def standing(task: Task) -> tuple[Port, files.Tree] | None:
    """Return the last port that the host still holds, and its solution."""
    assert task.host
    store, current, baseline = History(task.path), task.host.current(), task.baseline()
    for port in store.latest("port", Port):
        tree, written = store.tree(port.solution), store.tree(port.reworked or port.solution)
        if tree and written and apply(current, baseline, written) == ({}, []):
            if port.changed and not port.commit:  # ako was killed just after it
                port = replace(port, commit=Repo(task.host.path).tip(port.branch))
            return port, tree
    return None


def once_held(task: Task) -> Iterator[files.Tree]:
    """Yield the versions of the solution that the host has had on this baseline, the latest of ako's first."""
    store = History(task.path)
    stored = (entry for entry in reversed(since_sync(store.entries())) if entry.kind in ("port", "edit"))
    reworked = (port.reworked for port in store.latest("port", Port) if port.reworked)  # by a commit hook
    return filter(None, map(store.tree, itertools.chain((entry.solution for entry in stored), reworked)))


def held(task: Task) -> files.Tree | None:
    """Return the latest version of the solution that the host holds: by a port, or as the branch that it began as."""
    assert task.host
    current, baseline = task.host.current(), task.baseline()
    trees = itertools.chain([task.solution()], once_held(task))
    return next((t for t in trees if t != baseline and apply(current, baseline, t) == ({}, [])), None)


def files_at(task: Task, repo: Repo, commit: str) -> files.Tree:
    assert task.host
    return applied({}, {name: repo.content(commit, task.host.path / place) for name, place in task.host.files.items()})


def applied(tree: files.Tree, changes: Changes) -> files.Tree:
    return {name: data for name, data in (tree | changes).items() if data is not None}


def base_of(task: Task) -> str | None:
    """Return the commit that `init --base` took the baseline from."""
    store = History(task.path)
    first = next(iter(store.entries()), None)
    origin = store.record(first.run, Origin) if first and first.kind == "edit" else None
    return origin.base if origin else None


def start_of_ports(task: Task, repo: Repo) -> str | None:
    """Return the commit before the first port, if the host still has the last one, perhaps amended or rebased."""
    store = History(task.path)
    port = next((port for port in store.latest("port", Port) if port.start), None)
    record = port or next(store.latest("sync", Synced), None)
    if not record or not record.start:
        return None
    is_ancestor = port and port.commit and repo.is_ancestor(port.commit)
    return record.start if repo.branch() == f"ako/{task.name}" or is_ancestor or held(task) else None


def since(task: Task, repo: Repo, start: str) -> Versions:
    """Return the host's files now, and those of `start` with what the branch has merged from upstream since."""
    assert task.host
    after, main = task.host.current(), repo.upstream_main() or ""
    if not repo.resolve(start):  # it was rewritten, and git has dropped it
        return Versions(task.baseline(), after)
    before = files_at(task, repo, start)
    if main.startswith("upstream/"):  # a local main may hold the user's own commits
        then, now = repo.merge_base(start, main), repo.merge_base("HEAD", main)
        if then and now and repo.merge_base(then, now) == then != now:
            theirs = files_at(task, repo, now)
            changes, conflicts = apply(theirs, files_at(task, repo, then), before)
            before = theirs if conflicts else applied(theirs, changes)
            return Versions(before, after, now if before == theirs else None)
    return Versions(before, after, start)


def _of_commits(task: Task, repo: Repo) -> Versions:
    """Return the host's files now, and before the latest of the task's ports that follow one another."""
    assert task.host
    store, after, found = History(task.path), task.host.current(), standing(task)
    ports = [found[0]] if found else []
    ours = [port.commit for port in (*ports, *store.latest("port", Port)) if port.commit]
    if last := next(filter(repo.is_ancestor, ours), None):
        commits = [last]
        while (parent := repo.resolve(f"{commits[0]}^")) in ours:
            commits.insert(0, parent)
        if parent and (before := files_at(task, repo, parent)) != after:
            return Versions(before, after, parent, tuple(commits) if files_at(task, repo, last) == after else ())
    return Versions(task.baseline(), after)


def versions(task: Task) -> Versions:
    """Return what is now in the host, and what it held before the first port, or at the task's `--base`.

    Later changes to these files count as part of the port, so that a fault in them is not on both sides. Upstream's
    do not.
    """
    if not task.host:
        return Versions(task.baseline(), task.solution())
    repo = Repo(task.host.path)
    if base := base_of(task):
        return since(task, repo, base)
    found = _of_commits(task, repo)
    if start := start_of_ports(task, repo):
        whole = since(task, repo, start)
        return found if found.commits and found.before == whole.before else whole
    return found


def require_all_files(task: Task, repo: Repo) -> None:
    """Refuse a task of `--base` that lacks a file which the branch has changed since, and which its kernel uses."""
    assert task.host
    file, _, function = task.kernel.entry.rpartition(":")
    if not (base := base_of(task)) or file not in task.host.files or not (parent := since(task, repo, base).parent):
        return
    used = hosted.followed(repo, task.host.files[file], function, parent, Silent())
    if missing := sorted(set(used).intersection(repo.changed_in_tree(parent)).difference(task.host.files.values())):
        raise Refusal(
            f"The kernel uses {', '.join(missing)}, which the branch changes and the task lacks. "
            "Both sides would run the branch's version.",
            f"Take it in: {task.command(f'add {files.quoted(task.host.path / missing[0])}')}",
        )


def reverted(task: Task, versions: Versions) -> files.Tree:
    """Return the files with only the port taken out. The rest of the host may need what else has changed in them."""
    if not task.host or versions.commits:
        return versions.before
    written = task.solution()
    if found := standing(task):
        port, solution = found
        written = History(task.path).tree(port.reworked or port.solution) or solution
    changes, conflicts = apply(versions.after, written, task.baseline())
    return versions.before if conflicts or not changes else applied(versions.after, changes)
