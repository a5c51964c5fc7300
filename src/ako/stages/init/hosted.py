"""Works out the files of a task that is made from a host's kernel."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from ako.common import files
from ako.common.errors import SetupError
from ako.common.records.common import Progress
from ako.common.records.kernel import Kernel
from ako.common.source import csource, signature
from ako.common.source.project import Project
from ako.git import urls
from ako.git.repo import Repo
from ako.stages import upstream
from ako.stages.init.capture import Captured
from ako.stages.init.extension import Found
from ako.system import resources
from ako.task import TASK_FILE, Host, Task, edit
from ako.task.model import Ssh, import_root, module_name

_MOST_FOLLOWED = 12
_UNBOUNDED = 2**31 - 1


def name_in_task(place: str, taken: list[str]) -> str:
    """Return the shortest end of a host's path that names nothing else in the task."""
    parts = PurePosixPath(place).parts
    ends = ("/".join(re.sub(r"^\.", "_", part) for part in parts[-count:]) for count in range(1, len(parts) + 1))
    return next((end for end in ends if end not in (*taken, "harness.py")), f"host/{place}")


def canonical_url(repo: Repo, url: str | None, progress: Progress) -> str:
    """Return the host's canonical URL, and check `upstream` against it if there is such a remote."""
    found = repo.remote_url("upstream")
    if not url and not found:
        raise SetupError(
            f"{repo.root.name} has no `upstream` remote, and `origin` may be a fork.",
            "Give the canonical URL of the host: --upstream URL",
        )
    canonical = urls.absolute(url, Path.cwd()) if url else urls.absolute(str(found), repo.root)
    if found:
        upstream.verify(repo, canonical, progress)
    return canonical


def commit_of(repo: Repo, reference: str) -> str:
    if not (commit := repo.resolve(reference)):
        raise SetupError(
            f"{files.shown(repo.root)} has no commit `{reference}`.",
            f"Name a branch, a tag or a commit. For upstream's, first: {repo.command('fetch upstream')}",
        )
    return commit


def is_source(place: str) -> bool:
    return csource.is_code(place) or (place.endswith(".json") and "device_name=" in place)


def is_data(place: str) -> bool:
    return place.endswith((".json", ".yaml", ".yml", ".toml", ".csv", ".txt", ".npy", ".npz", ".pt", ".safetensors"))


def working_tree(repo: Repo, places: Iterable[str]) -> Project:
    roots = dict.fromkeys(import_root(repo.root, place) for place in places if place.endswith(".py"))
    return Project(lambda file: files.read(repo.root / file), list(roots))


def followed(repo: Repo, place: str, function: str, base: str | None, progress: Progress) -> list[str]:
    """Return the other files that hold a function's kernels, and those that it uses and that differ from `base`."""
    project = working_tree(repo, [place])
    reached = sorted(project.reached((place, function.partition(".")[0])))
    found = [name[0] for name in reached if project.is_kernel(name) or any(map(project.is_kernel, project.uses(name)))]
    for name in reached:
        for named in (repo.tracked(f"*/{end}") + repo.tracked(end) for end in project.named_files(name)):
            found += [name[0], *named] if len(named) == 1 else []
    found = [file for file in dict.fromkeys(found) if file != place]
    if len(found) > _MOST_FOLLOWED:
        progress.warn(
            f"It may reach kernels in {len(found)} other files. Take in those that you will edit: ako add PATH"
        )
        found = []
    if base:
        changed = [file for file in repo.changed_in_tree(base) if (is_source(file) or is_data(file)) and file != place]
        then = Project(lambda file: repo.content(base, repo.root / file), [import_root(repo.root, place)])
        used = {file for file, _ in (*reached, *then.reached((place, function.partition(".")[0])))}
        used |= {file for file in filter(is_data, changed) if any(project.names_file(name, file) for name in reached)}
        found += [file for file in changed if file in used and file not in found]
        if rest := [
            file for file in changed if file not in found and not re.search(r"(^|/)(tests?|bench\w*)[/_]", file)
        ]:
            progress.warn(
                f"Both sides get the working tree's {', '.join(rest[:5])}, which the kernel is not seen to use."
            )
    return found


def before_it_exists(folder: Path, repo: Repo, places: Iterable[str]) -> Task:
    """Return as much of a task as capturing needs."""
    roots = list(dict.fromkeys(import_root(repo.root, place) for place in places if place.endswith(".py")))
    return Task(
        folder, folder.name, Kernel("", "", []), host=Host(repo.root, "", {}, roots), ssh=Ssh.from_environment()
    )


@dataclass(frozen=True)
class Source:
    repo: Repo
    upstream: str
    places: list[str]  # the entry's file first
    function: str
    base: str | None = None  # the commit that the baseline is from; else both sides are the working tree's

    @property
    def names(self) -> dict[str, str]:
        """Each file's name in the task, and its place in the host."""
        found: dict[str, str] = {}
        for place in self.places:
            found[name_in_task(place, [*found, "captured.py"])] = place
        return found

    @property
    def module(self) -> str | None:
        place = self.places[0]
        return module_name(import_root(self.repo.root, place), place) if place.endswith(".py") else None

    def sides(self) -> files.Tree:
        tree: dict[str, bytes | None] = {}
        for name, place in self.names.items():
            now = files.read(path := self.repo.root / place)
            tree |= {f"input/{name}": self.repo.content(self.base, path) if self.base else now, f"solution/{name}": now}
        return {name: data for name, data in tree.items() if data is not None}

    def tree(
        self, folder: Path, name: str, arguments: signature.Signature, captured: Captured | None, compiled: Found | None
    ) -> files.Tree:
        own, made = next(iter(self.names)), captured.harness if captured else None
        roots = dict.fromkeys(import_root(self.repo.root, p) for p in self.places if p.endswith(".py") or compiled)
        values: dict[str, Any] = {
            "name": edit.scalar(name),
            "entry": edit.scalar(f"{'harness.py' if compiled else own}:{self.function}"),
            "reference": arguments.reference and edit.scalar(f"{own}:{arguments.reference}"),
            "peers": {peer: f"{own}:{method}" for peer, method in arguments.peers.items()},
            "path": edit.scalar(os.path.relpath(self.repo.root, folder)),
            "upstream": edit.scalar(urls.redact(self.upstream)),
            "files": {edit.scalar(file): edit.scalar(place) for file, place in self.names.items()},
            "roots": ", ".join(map(edit.scalar, roots)),
            "vary": [{key: [made.least[key], _UNBOUNDED]} if key in made.least else key for key in made.vary]
            if made
            else [],
        }
        settings = resources.render(
            "scaffold/ako.yaml.j2", captured=captured, compiled=compiled, flow=edit.flow, **values
        )
        skeleton = resources.render(
            "scaffold/harness.py.j2", function=self.function, signature=arguments, module=self.module, compiled=compiled
        )
        tree = {TASK_FILE: settings.encode(), "harness.py": skeleton.encode()}
        return tree | (made.tree if made else {}) | self.sides()
