"""Commits a port in the host, and deals with what the host's hooks change."""

from contextlib import suppress
from dataclasses import replace

from ako.common import files
from ako.common.errors import Refusal
from ako.common.records.common import Progress
from ako.common.records.stages import Port
from ako.git.patches import Changes
from ako.git.repo import Repo
from ako.task import Task, transaction
from ako.task.history import History


def _hooks_advice(task: Task, rewritten: files.Tree, refusal: Refusal) -> Refusal:
    if not rewritten or not task.host:
        return refusal
    copies = []
    for name, data in rewritten.items():
        kept = (
            transaction.undone(task.path) / files.digest(data) / (task.host.path / task.host.files[name]).resolve().name
        )
        copies.append(f"cp {files.quoted(kept)} {files.quoted(task.path / 'solution' / name)}")
    return Refusal(
        f"{refusal.message}\nA commit hook rewrote {', '.join(rewritten)}. The port is rolled back.",
        f"Take its version, and port again: {' && '.join(copies)}",
    )


def _warn_of_other_changes(task: Task, repo: Repo, port: Port, progress: Progress) -> None:
    own = [(task.host.path / place).resolve() for place in port.files] if task.host else []
    found = [repo.root / name for name in repo.dirty_paths(ignoring=task.path)]
    found += repo.changed_since(f"{port.commit}^") if port.commit else []
    if names := sorted({files.shown(path) for path in found if not any(o.is_relative_to(path) for o in own)}):
        progress.warn(f"During the commit, a hook or you also changed {', '.join(names[:5])}. That stays as it is.")


def commit(
    task: Task, repo: Repo, port: Port, places: Changes, message: str, current: files.Tree, progress: Progress
) -> Port:
    host, store = task.host, History(task.path)
    assert host

    def rewritten() -> files.Tree:
        return {name: data for name, data in host.current().items() if data != written.get(name)}

    with store.apart_from_loops(), store.locked():
        with transaction.changing(task.path, repo) as pending:
            repo.require_clean(ignoring=task.path)
            if host.current() != current:
                raise Refusal("The host changed while the solution was being checked.", "Port again.")
            number, changes = store.next_run(), files.under(host.path, places)
            pending.write({**store.additions(number, "port", port.solution, port, verdict=port.verdict), **changes})
            written = host.current()
            try:
                port = replace(port, commit=pending.commit(repo, port.branch, list(changes), message))
            except Refusal as refusal:
                raise _hooks_advice(task, rewritten(), refusal) from None
            finally:
                _warn_of_other_changes(task, repo, port, progress)
        if names := rewritten():
            progress.warn(
                f"A commit hook rewrote {', '.join(names)}, so the host's code is not what was measured. Validate it."
            )
        with suppress(OSError):  # the port is made, whether or not there is room for these details
            if names and files.tree_digest(written) == port.solution:
                port = replace(port, reworked=store.snapshot(host.current()).name)
            for path, data in store.record_file(number, port).items():
                files.write(path, data)
    return port
