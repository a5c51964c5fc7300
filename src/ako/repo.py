"""Git. Nothing here resets, stashes, cleans, forces or pushes, and nothing prompts."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ako import files, urls
from ako.errors import Refusal, SetupError

_NETWORK_SECONDS = 600
_QUIET = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "false",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_HTTP_LOW_SPEED_LIMIT": "1",
    "GIT_HTTP_LOW_SPEED_TIME": "30",
}
_OF_A_TASK = re.compile(
    r"ako\.yaml|(harness|captured)\.py|(AGENTS|HINTS|ITERATIONS|REPORT)\.md|REPORT\.html"
    r"|(input|solution|context|REPORT-images|\.claude/skills/ako)/.*"
)
_UNFINISHED = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


@dataclass(frozen=True)
class _Answer:
    status: int
    data: bytes
    complaint: str

    @property
    def text(self) -> str:
        return os.fsdecode(self.data).rstrip("\n")


def _git(cwd: Path, *words: str, env: Mapping[str, str] | None = None, timeout: float | None = None) -> _Answer:
    if not shutil.which("git"):
        raise SetupError("git is not installed, or not on PATH.", "Install git, then run this again.")
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")
    import git  # slow to import, and a task without repositories never needs it

    # Without a terminal, ssh fails at once where it would ask for a password.
    handle = git.Git(cwd).execute(
        ["git", "-c", "core.quotePath=false", *words],
        env={**_QUIET, **(env or {})},
        as_process=True,
        start_new_session=True,
    )
    assert handle.proc
    try:
        out, err = handle.proc.communicate(timeout=timeout)
    except BaseException as error:
        os.killpg(handle.proc.pid, signal.SIGTERM)  # git removes its lock files on SIGTERM
        handle.proc.wait()
        if isinstance(error, subprocess.TimeoutExpired):
            return _Answer(1, b"", f"no answer in {timeout:g} seconds")
        raise
    return _Answer(handle.proc.returncode, out, urls.redact(err.decode(errors="replace")).strip())


def _over_network(cwd: Path, url: str, *words: str) -> _Answer:
    """Run git against `url`. Credentials in it are used for this one command and never stored."""
    env = {}
    if (public := urls.redact(url)) != url:
        slot = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        env = {
            "GIT_CONFIG_COUNT": str(slot + 1),
            f"GIT_CONFIG_KEY_{slot}": f"url.{url}.insteadOf",
            f"GIT_CONFIG_VALUE_{slot}": public,
        }
    answer = _git(cwd, *words, env=env, timeout=_NETWORK_SECONDS)
    if answer.status:
        lines = [line for line in answer.complaint.splitlines() if line.startswith(("fatal", "ssh", "no answer"))]
        if any(word in answer.complaint for word in ("could not read Username", "could not read Password", "Authent")):
            raise Refusal(
                f"{public} wants a password, and ako never prompts for one.",
                "Check the URL. If it is private, set up a git credential helper or an SSH key.",
            )
        raise Refusal(
            f"Cannot reach {public}: {lines[0] if lines else answer.complaint}",
            "Check the URL, the network and your access to it.",
        )
    return answer


def enclosing(path: Path) -> Path | None:
    """The root of the checkout that holds `path`, found without running git."""
    return next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), None)


def merge(current: bytes, base: bytes, other: bytes) -> bytes | None:
    """`current` with the change from `base` to `other` applied, in its own line endings. None: a conflict."""
    crlf = b"\r\n" in current
    ours, base, other = (data.replace(b"\r\n", b"\n") for data in (current, base, other))
    if other in (base, ours):
        return current
    if ours != base:
        with tempfile.TemporaryDirectory() as folder:
            files.write_tree(Path(folder), {"ours": ours, "base": base, "other": other})
            answer = _git(Path(folder), "merge-file", "-p", "ours", "base", "other")
        if answer.status:
            return None
        other = answer.data
    if other == ours:
        return current
    return other.replace(b"\n", b"\r\n") if crlf else other


class Repo:
    def __init__(self, path: Path) -> None:
        """The repository that holds the folder `path`."""
        answer = _git(path, "rev-parse", "--show-toplevel", "--absolute-git-dir")
        if "dubious ownership" in answer.complaint:
            root = enclosing(path) or path
            raise Refusal(
                f"{root} belongs to another user, so git will not work in it.",
                f"If you trust it: git config --global --add safe.directory {shlex.quote(str(root))}",
            )
        if answer.status:
            raise SetupError(f"{path} is not in a git repository.", "Work in a clone of the repository.")
        root_line, git_line = answer.text.splitlines()
        self.root, self._git_dir = Path(root_line), Path(git_line)

    @classmethod
    def clone(cls, url: str, path: Path) -> "Repo":
        _over_network(path.parent, url, "clone", "--quiet", "--", urls.redact(url), str(path))
        return cls(path)

    @classmethod
    def create(cls, path: Path, tree: files.Tree, message: str) -> "Repo":
        files.write_tree(path, tree)
        _git(path, "init", "--quiet", "--initial-branch=main")
        repo = cls(path)
        repo.commit(["."], message)
        return repo

    def command(self, words: str) -> str:
        """A git command for this repository, as the user would type it from here."""
        return f"git {words}" if self.root == Path.cwd() else f"git -C {files.quoted(self.root)} {words}"

    def _ask(self, *words: str) -> str | None:
        answer = _git(self.root, *words)
        return None if answer.status else answer.text

    def _do(self, *words: str, env: Mapping[str, str] | None = None) -> str:
        answer = _git(self.root, *words, env=env)
        if answer.status:
            raise Refusal(
                f"git {words[0]} failed in {files.shown(self.root)}: {answer.complaint or answer.text}",
                "Deal with what git says, then run this again.",
            )
        return answer.text

    # Remotes

    def remote_url(self, name: str) -> str | None:
        configured = self._ask("config", "--get-all", f"remote.{name}.url")
        return configured.splitlines()[0] if configured else None

    def same_repository(self, first: str, second: str) -> bool:
        """Whether two URLs name one repository, as written or after git's insteadOf rules."""
        if urls.identity(first, self.root) == urls.identity(second, self.root):
            return True
        spellings = [(url, self._ask("ls-remote", "--get-url", "--", url) or url) for url in (first, second)]
        ours, theirs = ({urls.identity(url, self.root) for url in pair} for pair in spellings)
        return bool(ours & theirs)

    def set_upstream(self, url: str) -> None:
        verb = "set-url" if self.remote_url("upstream") else "add"
        self._do("remote", verb, "--", "upstream", urls.redact(url))

    def fetch_upstream(self, url: str) -> None:
        _over_network(self.root, url, "fetch", "--quiet", "--prune", "upstream")

    def upstream_branches(self, url: str) -> tuple[str | None, dict[str, str]]:
        """Upstream's default branch and the tip of each branch, asked for without changing anything here."""
        answer = _over_network(self.root, url, "ls-remote", "--symref", "upstream", "HEAD", "refs/heads/*")
        default, tips = None, {}
        for value, _, name in (line.partition("\t") for line in answer.text.splitlines()):
            if value.startswith("ref: ") and name == "HEAD":
                default = value.removeprefix("ref: refs/heads/")
            elif name.startswith("refs/heads/"):
                tips[name.removeprefix("refs/heads/")] = value
        return default, tips

    # State

    def branch(self) -> str | None:
        ref = self._ask("symbolic-ref", "--quiet", "HEAD")
        return ref.removeprefix("refs/heads/") if ref else None

    def resolve(self, name: str = "HEAD") -> str | None:
        return self._ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def tip(self, branch: str) -> str | None:
        return self.resolve(f"refs/heads/{branch}")

    def is_shallow(self) -> bool:
        return self._ask("rev-parse", "--is-shallow-repository") == "true"

    def is_named(self, commit: str) -> bool:
        """Whether a branch or tag holds `commit`, so that leaving it loses nothing."""
        return bool(self._ask("for-each-ref", "--count=1", "--contains", commit))

    def merge_base(self, first: str, second: str) -> str | None:
        return self._ask("merge-base", first, second)

    def ahead_behind(self, ours: str, theirs: str) -> tuple[int, int]:
        ahead, behind = self._do("rev-list", "--left-right", "--count", f"{ours}...{theirs}").split()
        return int(ahead), int(behind)

    def content(self, commit: str, path: Path) -> bytes | None:
        answer = _git(self.root, "cat-file", "--filters", f"{commit}:{path.relative_to(self.root).as_posix()}")
        return None if answer.status else answer.data

    def files_with(self, pattern: str) -> list[str]:
        """The tracked Python files with a line that matches."""
        return list(filter(None, (self._ask("grep", "-lz", "-E", pattern, "--", "*.py") or "").split("\0")))

    def dirt(self, ignoring: Path | None = None) -> list[str]:
        """Paths that are modified, staged or untracked, apart from those of the task in `ignoring`."""
        listing = self._do("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
        paths = [entry[3:] for entry in listing.split("\0") if entry]
        if ignoring is None or not ignoring.is_relative_to(self.root):
            return paths
        if ignoring == self.root:
            return [path for path in paths if not _OF_A_TASK.fullmatch(path)]
        return [path for path in paths if not (self.root / path).is_relative_to(ignoring)]

    def ignored(self) -> set[Path]:
        """The files and whole folders that git ignores."""
        listing = self._do("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        return {self.root / name for name in listing.split("\0") if name}

    def require_settled(self) -> None:
        for marker, operation in _UNFINISHED.items():
            if (self._git_dir / marker).exists():
                raise Refusal(
                    f"{files.shown(self.root)} is in the middle of a {operation}.",
                    f"Finish it with `{self.command(f'{operation} --continue')}`, or give it up with --abort.",
                )

    def require_clean(self, ignoring: Path | None = None) -> None:
        self.require_settled()
        if dirt := self.dirt(ignoring):
            listed = ", ".join(dirt[:5]) + (f" and {len(dirt) - 5} more" if len(dirt) > 5 else "")
            raise Refusal(
                f"{files.shown(self.root)} is dirty, with uncommitted changes in {listed}.",
                f"Commit them or move them away; `{self.command('status')}` lists them. ako discards nothing.",
            )

    # Changes

    def made_by_ako(self, branch: str | None) -> bool:
        return bool(branch) and self._ask("config", "--get", f"branch.{branch}.ako") == "true"

    def switch(self, branch: str, track: str | None = None) -> None:
        # Git would otherwise overwrite an ignored file that the other branch tracks.
        target = ["--create", branch, "--track", track] if track else [branch]
        self._do("switch", "--quiet", "--no-overwrite-ignore", *target)

    def fast_forward(self, commit: str) -> None:
        self._do("merge", "--quiet", "--ff-only", "--no-overwrite-ignore", commit)

    @contextmanager
    def on_branch(self, branch: str) -> Iterator[None]:
        """Move to a new branch at HEAD, marked as ako's, and come back if the block fails."""
        previous, head = self.branch(), self.resolve()
        if previous == branch:
            yield
            return
        self._do("switch", "--quiet", "--no-track", "--create", branch)
        try:
            self._do("config", f"branch.{branch}.ako", "true")
            yield
        except BaseException:
            if self.resolve() == head:
                self._ask("switch", "--quiet", *([previous] if previous else ["--detach", str(head)]))
                self._ask("branch", "--delete", branch)
            raise

    def commit(self, paths: Sequence[Path | str], message: str) -> str:
        """Commit just these paths, hooks included. If that fails, the index is as it was."""
        env = {"GIT_LITERAL_PATHSPECS": "1"}
        if not (self._ask("var", "GIT_AUTHOR_IDENT") and self._ask("var", "GIT_COMMITTER_IDENT")):
            for role in ("AUTHOR", "COMMITTER"):
                env |= {f"GIT_{role}_NAME": "ako", f"GIT_{role}_EMAIL": "ako@localhost"}
        names = [str(path) for path in paths]
        head, index = self.resolve(), files.read(self._git_dir / "index")
        try:
            self._do("add", "--all", "--", *names, env=env)
            self._do("commit", "--quiet", "--allow-empty", "--only", "--message", message, "--", *names, env=env)
        except BaseException:
            if self.resolve() == head:
                files.write(self._git_dir / "index", index)
            raise
        return str(self.resolve())
