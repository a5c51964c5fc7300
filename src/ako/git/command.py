"""Runs git without prompts, and ends it with its hooks if it is interrupted."""

import math
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ako.common.errors import Refusal, SetupError
from ako.git import urls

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


@dataclass(frozen=True)
class Answer:
    status: int
    data: bytes
    complaint: str

    @property
    def text(self) -> str:
        return os.fsdecode(self.data).rstrip("\n")


def _output(git: "subprocess.Popen[bytes]", timeout: float | None) -> tuple[bytes, bytes]:
    """Read git's output, without waiting for a hook's background job that still holds the pipes."""
    deadline = time.monotonic() + (timeout or math.inf)
    while True:
        ended = git.poll() is not None
        try:
            return git.communicate(timeout=0.2)
        except subprocess.TimeoutExpired as so_far:
            if ended:
                return so_far.stdout or b"", so_far.stderr or b""
            if time.monotonic() > deadline:
                raise


def gitpython() -> Any:
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")
    import git  # slow to import, and a task without repositories never needs it

    return git


def run(cwd: Path, *words: str, env: Mapping[str, str] | None = None, timeout: float | None = None) -> Answer:
    if not shutil.which("git"):
        raise SetupError("git is not installed, or not on PATH.", "Install git, then run this again.")
    # Without a terminal, ssh fails at once where it would ask for a password.
    handle = (
        gitpython()
        .Git(cwd)
        .execute(
            ["git", "-c", "core.quotePath=false", *words],
            env={**_QUIET, **(env or {})},
            as_process=True,
            start_new_session=True,
        )
    )
    assert handle.proc
    try:
        out, err = _output(handle.proc, timeout)
    except BaseException as error:
        os.killpg(handle.proc.pid, signal.SIGTERM)  # git removes its lock files on SIGTERM
        handle.proc.wait()
        if isinstance(error, subprocess.TimeoutExpired):
            return Answer(1, b"", f"no answer in {timeout:g} seconds")
        raise
    return Answer(handle.proc.returncode, out, urls.redact(err.decode(errors="replace")).strip())


def run_remote(cwd: Path, url: str, *words: str) -> Answer:
    """Run git against `url`. Credentials in it are used for this one command and never stored."""
    env = {}
    if (public := urls.redact(url)) != url:
        slot = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        env = {
            "GIT_CONFIG_COUNT": str(slot + 1),
            f"GIT_CONFIG_KEY_{slot}": f"url.{url}.insteadOf",
            f"GIT_CONFIG_VALUE_{slot}": public,
        }
    answer = run(cwd, *words, env=env, timeout=_NETWORK_SECONDS)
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
