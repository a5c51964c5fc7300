"""The check that every stage starts with: `upstream` of each repository of the task is its canonical URL."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from ako.common import files
from ako.common.errors import Refusal, SetupError
from ako.common.records.common import Progress
from ako.git import urls
from ako.git.repo import Repo, enclosing, remote_urls
from ako.task import Task

AKO4ALL = "AKO4ALL"
_AKO4ALL_URL = "https://github.com/TongmingLAIC/AKO4ALL.git"


@dataclass(frozen=True)
class Named:
    """The repositories of a task, each with its canonical URL."""

    enclosing: tuple[Repo, str] | None  # the one that the task sits in
    host: tuple[Repo, str] | None

    def each(self) -> list[tuple[Repo, str]]:
        return [pair for pair in (self.enclosing, self.host) if pair]


def ako4all_url() -> str:
    return urls.absolute(os.environ.get("AKO4ALL_UPSTREAM_URL") or _AKO4ALL_URL, Path.cwd())


def ako4all_root(folder: Path) -> Path | None:
    """Return the AKO4ALL checkout that holds `folder`, known by its name, its files or its remotes."""
    root = enclosing(folder)
    if root is None:
        return None
    if root.name.lower() == AKO4ALL.lower() or ((root / "TASK.md").is_file() and (root / "bench-wrapper.sh").is_file()):
        return root
    by_remote = any(str(url).lower().rstrip("/").removesuffix(".git").endswith("/ako4all") for url in remote_urls(root))
    return root if by_remote else None


def named(task: Task) -> Named:
    url = task.upstream or (ako4all_url() if ako4all_root(task.path) else None)
    if url and not enclosing(task.path):
        raise SetupError(
            f"ako.yaml names an `upstream`, but {files.shown(task.path)} is not in a git repository.",
            "Move the task into a clone of it, or remove that key.",
        )
    return Named(
        (Repo(task.path), url) if url else None, (Repo(task.host.path), task.host.upstream) if task.host else None
    )


def verify(repo: Repo, url: str, progress: Progress, add: str = "", fix: str = "") -> None:
    """Refuse unless `upstream` is `url`. `add` and `fix` are the commands that would fix it."""
    found, canonical, where = repo.remote_url("upstream"), urls.redact(url), files.shown(repo.root)
    where = repo.root.name if where.strip("./") == "" else where
    if not found:
        fix = add or repo.command(f"remote add upstream {shlex.quote(canonical)}")
        raise Refusal(f"{where} has no `upstream` remote. It should be {canonical}.", f"Add it: {fix}")
    if not repo.same_repository(found, url):
        fix = fix or repo.command(f"remote set-url upstream {shlex.quote(canonical)}")
        raise Refusal(
            f"`upstream` of {where} is {urls.redact(found)}, not the canonical {canonical}.", f"Repoint it: {fix}"
        )
    progress.say(f"upstream of {where} is canonical: {canonical}")


def check(task: Task, progress: Progress) -> Named:
    repositories = named(task)
    for repo, url in repositories.each():
        verify(repo, url, progress, task.command("preflight"), task.command("preflight --fix"))
    if not repositories.each():
        progress.say("The task names no repository, so there is no upstream to check.")
    return repositories
