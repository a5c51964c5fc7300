"""Real repositories, tasks and ako processes for the tests."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import yaml
import zygote

ROOT = Path(__file__).resolve().parents[1]
AKO = [sys.executable, "-m", "ako"]


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def check(self):
        """The id of the check that failed."""
        return self.json["failure"]["check"]

    @property
    def missing(self):
        """Why the verdict is `unchecked`: the id of each reason, and who caused it."""
        assert self.json["verdict"] == "unchecked"
        return {(remark["id"], remark["cause"]) for remark in self.json["missing"]}

    @property
    def gates(self):
        return {gate["name"]: gate["status"] for gate in self.json["gates"]}


def ako(*words, status=0, cwd=None, **env):
    words, env = list(map(str, words)), os.environ | env
    if not (done := zygote.run(words, cwd, env)):
        started = subprocess.run([*AKO, *words], capture_output=True, text=True, cwd=cwd, env=env)
        done = started.returncode, started.stdout, started.stderr
    result = Result(*done)
    assert status in (None, result.status), f"status {result.status}\n{result.text}"
    assert "Traceback (most" not in result.text, result.text
    return result


def git(folder, *words, check=True):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-C", folder, *words]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=check).stdout.strip()


def write(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
    return Path(folder)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def commit(folder, files, message="change"):
    write(folder, files)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", message)
    return git(folder, "rev-parse", "HEAD")


def repository(folder, files):
    Path(folder).mkdir(parents=True)
    git(folder, "init", "--quiet", "--initial-branch=main")
    commit(folder, files, "first")
    return Path(folder)


def clone(source, folder, upstream=None):
    git(".", "clone", "--quiet", source, folder)
    if upstream:
        git(folder, "remote", "add", "upstream", upstream)
    return Path(folder)


def hook(folder, name, script):
    path = write(folder, {f".git/hooks/{name}": f"#!/bin/sh\n{script}\n"}) / ".git/hooks" / name
    path.chmod(0o755)
    return path


def configure(task, **settings):
    path = Path(task, "ako.yaml")
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | settings, sort_keys=False))


def doubling(rounds, factor="2"):
    """A plain PyTorch kernel whose time on a CPU goes with `rounds`."""
    return (
        f"import torch\n\nROUNDS = {rounds}\n\n\ndef double(x):\n    for _ in range(ROUNDS):\n"
        f"        out = torch.mul(x, {factor})\n    return out\n\n\ndef other():\n    return 1\n"
    )


HARNESS = "import torch\n\n\ndef make_inputs(device, rows):\n    return (torch.randn(rows, 8, device=device),)\n"
SLOW, FAST, WRONG = doubling(100), doubling(1), doubling(1, "3")


# The start of a model of `Host`, whose many runs cannot each take seconds to import torch.
IMPORTS_KERNEL = """
import json, operator, os, pathlib, random, sys, time, types
sys.modules["torch"] = types.SimpleNamespace(mul=operator.mul)
from lib.ops import kernel
"""


def plain_task(folder, baseline=SLOW, solution=FAST, harness=HARNESS, **settings):
    settings = {"name": "double", "entry": "kernel.py:double", "inputs": "harness.py:make_inputs", **settings}
    files = {"ako.yaml": yaml.safe_dump({"cases": [{"rows": 4}], **settings}), "harness.py": harness}
    return write(folder, files | {"input/kernel.py": baseline, "solution/kernel.py": solution})


class Host:
    """A canonical repository, a fork of it, a clone of the fork, and a task on its kernel."""

    PLACE = "python/lib/ops/kernel.py"

    def __init__(self, folder):
        files = {"python/lib/__init__.py": "", self.PLACE: SLOW, "README": "a host\n"}
        self.canonical = repository(folder / "canonical", files)
        self.fork = clone(self.canonical, folder / "fork")
        self.path = clone(self.fork, folder / "host", upstream=self.canonical)
        self.kernel = self.path / self.PLACE
        settings = {"path": "../host", "upstream": str(self.canonical), "files": {"kernel.py": self.PLACE}}
        self.task = plain_task(folder / "task", host=settings)
        self.solution = self.task / "solution" / "kernel.py"

    def state(self):
        commands = ("status", "--porcelain"), ("for-each-ref", "refs/heads"), ("symbolic-ref", "HEAD")
        return [git(self.path, *words) for words in commands], self.kernel.read_bytes()


def init_filled_in(folder, *words):
    """Make a task from a host, and accept its skeleton's guesses."""
    result = ako("init", folder, *words, "--json")
    edit(Path(folder, "harness.py"), "# FILL IN", "#")
    return result
