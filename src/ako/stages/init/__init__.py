"""Makes a task, from a template, a kernel in a host, or another tool's problem."""

import os
from collections.abc import Iterable
from pathlib import Path

from ako import importers
from ako.common import files
from ako.common.errors import Refusal, SetupError
from ako.common.records.common import Progress, replay_messages
from ako.common.records.stages import Created, Origin
from ako.common.source import csource, signature
from ako.git import urls
from ako.git.repo import Repo
from ako.stages import upstream
from ako.stages.init import capture, extension, hosted
from ako.system import resources
from ako.task import TASK_FILE, edit, load, schema, transaction
from ako.task.history import History
from ako.task.load import NAME, NAME_HINT

_SKILL = ".claude/skills/ako/SKILL.md"


def run(
    folder: Path | None,
    progress: Progress,
    name: str | None,
    template: str | None,
    source: str | None,
    url: str | None,
    command: str | None,
    problem: Path | None,
    solution: Path | None,
    workloads: Path | None,
    base: str | None = None,
) -> Created:
    in_host, imported = source or url or base or command is not None, problem or solution or workloads
    if source and not template and not imported:
        return from_host(folder, source, url, progress, name, command, base)
    if problem and not template and not in_host:
        return from_problem(folder, problem, progress, name, solution, workloads)
    if template and not in_host and not imported:
        return from_template(folder, template, progress, name)
    raise SetupError(
        "ako init needs exactly one source.",
        "Give --template NAME, --from FILE:FUNCTION or --import PATH. "
        "Only --from takes --upstream, --base and --capture, and only --import takes --solution and --workloads.",
    )


def from_template(folder: Path | None, template: str, progress: Progress, name: str | None = None) -> Created:
    tree, name = resources.template(template), _checked(name or template)
    tree[TASK_FILE] = edit.with_name(tree[TASK_FILE], name)
    return _create(_home(folder, name), name, tree, progress)


def from_problem(
    folder: Path | None,
    path: Path,
    progress: Progress,
    name: str | None = None,
    solution: Path | None = None,
    workloads: Path | None = None,
) -> Created:
    draft = importers.read(path, solution, workloads)
    name = _checked(name or draft.name)
    created = _create(_home(folder, name), name, draft.tree(name), progress)
    replay_messages(progress, draft.notes, draft.warnings)
    return created


def from_host(
    folder: Path | None,
    source: str,
    url: str | None,
    progress: Progress,
    name: str | None = None,
    command: str | None = None,
    base: str | None = None,
) -> Created:
    """Make a task from a host's kernel. With `command`, the harness is written from the calls that it makes."""
    file, _, function = source.rpartition(":")
    is_native = file.endswith(csource.UNITS)
    if not (file.endswith(".py") or is_native) or not all(part.isidentifier() for part in function.split(".")):
        raise SetupError(
            f"--from takes FILE.py:FUNCTION or FILE.cu:OPERATOR, not {source!r}.",
            "For example: --from host/norm.py:rmsnorm",
        )
    if is_native and command is not None:
        raise SetupError("--capture needs a Python function.", "Leave it out, and fill the harness in by hand.")
    path, name = files.typed(file).resolve(), _checked(name or function.removesuffix(".__call__").strip("_"))
    folder = _home(folder, name)
    if not path.is_file():
        raise SetupError(f"There is no file {file}.", "Name the kernel's file in your checkout of the host.")
    data, repo = path.read_bytes(), Repo(path.parent)
    compiled = extension.read(repo, path, function) if is_native else None
    arguments = compiled.signature if compiled else signature.read(data, file, function)
    place, found = path.relative_to(repo.root).as_posix(), repo.remote_url("upstream")
    canonical, commit = hosted.canonical_url(repo, url, progress), hosted.commit_of(repo, base) if base else None
    if commit and repo.content(commit, path) is None:
        raise SetupError(f"{base} has no {place}, so there is no baseline.", "Start from a function that calls it.")
    if commit and (fork := repo.merge_base("HEAD", commit)) and repo.content(fork, path) != repo.content(commit, path):
        progress.warn(
            f"{base} has changes to {place} that this branch lacks, so the solution undoes them. "
            f"To judge the branch's own: --base {fork[:10]}"
        )
    if not commit:
        _warn_of_own_changes(repo, path, progress)
    others = [] if compiled else hosted.followed(repo, place, function, commit, progress)
    origin, captured = hosted.Source(repo, canonical, [place, *others], function, commit), None
    if command is not None:
        _require_room(folder, [TASK_FILE, "harness.py", *origin.sides()])  # before the model runs, which may take long
        task = hosted.before_it_exists(folder, repo, [place])
        captured = capture.one(task, capture.Target(place, function), command, progress)
    tree = origin.tree(folder, name, arguments, captured, compiled)
    created = _create(folder, name, tree, progress, origin.module, None if found else (repo, canonical))
    if commit:  # so that the branch's version can be restored, and is not taken for a move of the host
        store, now = History(folder), files.read_tree(folder / "solution")
        store.keep("edit", store.snapshot(now).name, Origin(commit))
    if compiled and compiled.guessed_from:
        progress.warn(
            f"There is no compile_commands.json, so the flags under host.extension are guessed from "
            f"{compiled.guessed_from}. Check them: fast math changes both results and times."
        )
    if not found:
        progress.say(f"Added upstream to {files.shown(repo.root)}: {urls.redact(canonical)}")
    return created


def _warn_of_own_changes(repo: Repo, path: Path, progress: Progress) -> None:
    data, place, main = path.read_bytes(), path.relative_to(repo.root).as_posix(), repo.upstream_main()
    fork = repo.merge_base("HEAD", main) if main else None
    if repo.content("HEAD", path) != data:
        progress.warn(
            f"{place} has uncommitted changes, and the baseline takes them in. Commit them before you port, "
            "or judge them: --base HEAD"
        )
    elif fork and repo.content(fork, path) not in (data, None):
        progress.warn(
            f"This branch changes {place}, and the baseline takes that in. "
            f"To judge the change itself: --base {fork[:10]}"
        )


def _home(folder: Path | None, name: str) -> Path:
    transaction.settle(found := (folder or Path(name)).resolve())
    return found


def _checked(name: str) -> str:
    if not NAME.fullmatch(name):
        raise SetupError(f"{name!r} cannot be a task's name.", NAME_HINT)
    return name


def _guides(name: str) -> files.Tree:
    texts = {
        "AGENTS.md": resources.render("scaffold/workflow.md"),
        _SKILL: resources.render("scaffold/skill.md.j2"),
        "ITERATIONS.md": resources.render("scaffold/iterations.md.j2", name=name),
        "HINTS.md": resources.render("scaffold/hints.md"),
        "context/.gitkeep": "",
    }
    return {file: text.encode() for file, text in texts.items()}


def _require_room(folder: Path, tree: Iterable[str]) -> None:
    if blocking := [path for path in (folder, *folder.parents) if path.exists() and not path.is_dir()]:
        raise SetupError(f"{files.shown(blocking[0])} is a file.", "Name a folder for the task.")
    if existing := [file for file in tree if os.path.lexists(folder / file)]:
        raise SetupError(
            f"{files.shown(folder)} already holds {', '.join(existing)}, and ako overwrites nothing.",
            "Name another folder.",
        )


def write(folder: Path, name: str, tree: files.Tree) -> None:
    """Write a task that belongs to no repository."""
    tree = tree | _guides(name) | {TASK_FILE: edit.with_format(tree[TASK_FILE])}
    transaction.write(folder, files.under(folder, tree | {schema.PLACE: schema.text().encode()}))


def _create(
    folder: Path,
    name: str,
    tree: files.Tree,
    progress: Progress,
    module: str | None = None,
    remote: tuple[Repo, str] | None = None,
) -> Created:
    """Write the task, in one transaction. `remote` is a host that lacks `upstream`, and its canonical URL."""
    _require_room(folder, tree)
    guides = _guides(name)
    kept = [file for file in guides if os.path.lexists(folder / file)]
    tree |= {file: data for file, data in guides.items() if file not in kept}
    repo = Repo(root) if (root := upstream.ako4all_root(folder)) else None
    branch, commit = f"opt/{name}" if repo else None, None
    if repo and branch:
        url, again = upstream.ako4all_url(), f"ako preflight {files.quoted(repo.root)}"
        upstream.verify(repo, url, progress, again, f"{again} --fix")
        repo.require_clean(ignoring=None if folder == root else folder)
        if repo.tip(branch) and repo.branch() != branch:
            raise Refusal(f"The branch {branch} exists already.", "Give the task another name: --name NAME")
        tree[TASK_FILE] += f"upstream: {edit.scalar(urls.redact(url))}\n".encode()
    tree[TASK_FILE] = edit.with_format(tree[TASK_FILE])
    with transaction.changing(folder, repo) as pending:
        _require_room(folder, tree)  # now that no other command can get in
        pending.write(files.under(folder, tree | {schema.PLACE: schema.text().encode()}))
        task = load(folder)
        if remote:
            pending.add_upstream(*remote)
        if repo and branch:
            commit = pending.commit(repo, branch, [folder], f"[baseline] {name}")
    next_step = task.command("bench")
    if b"FILL IN" in tree["harness.py"]:
        next_step = f"fill in the places marked FILL IN in ako.yaml and harness.py, then {next_step}"
    return Created(str(folder), name, sorted(tree), kept, module, branch, commit, next_step)
