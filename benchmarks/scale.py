"""What 10,000 iterations in the history, or 100,000 files in the host, add to each everyday command."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from running import ako

COMMANDS = ("log", "bench", "bench -m again", "restore best", "port --dry-run", "report --html", "preflight --check")
KERNEL = "def double(x):\n    for _ in range({}):\n        out = x * 2\n    return out\n"
ITERATIONS, FILES, REPEATS = 10_000, 100_000, 5


def git(folder: Path, *words: str) -> None:
    settings = ["-c", "user.name=ako", "-c", "user.email=ako@localhost", "-c", "gc.auto=0"]
    subprocess.run(["git", *settings, "-C", folder, *words], check=True, capture_output=True)


def made(folder: Path, files: int = 0) -> Path:
    (host := folder / "host").mkdir(parents=True)
    (host / "kernel.py").write_text(KERNEL.format(20))
    for number in range(files):
        (package := host / f"package{number // 100}").mkdir(exist_ok=True)
        (package / f"module{number % 100}.py").write_text("VALUE = 1\n")
    for words in (["init"], ["add", "."], ["commit", "-m", "first"], ["remote", "add", "upstream", str(host)]):
        git(host, *words)
    ako("init", task := folder / "task", "--from", f"{host}/kernel.py:double")
    (task / "solution/kernel.py").write_text(KERNEL.format(1))
    assert ako("bench", task, "--full", "-m", "one round")["gain"]
    return task


def lengthened(task: Path) -> Path:
    entry = json.loads((task / ".ako/index.jsonl").read_text())
    with (task / ".ako/index.jsonl").open("a") as index:
        for number in range(2, ITERATIONS + 1):
            print(json.dumps(entry | {"run": number, "iteration": number, "gain": False}), file=index)
            shutil.copy(task / ".ako/runs/1.json", task / f".ako/runs/{number}.json")
    text = (task / "ITERATIONS.md").read_text()
    row = next(line for line in text.splitlines(True) if line.startswith("| 1 "))
    (task / "ITERATIONS.md").write_text(
        text.replace(row, row * ITERATIONS) + text[text.index("### Iter") :] * ITERATIONS
    )
    return task


def seconds(command: str, task: Path) -> float:
    """Less the time of git, by its own trace."""
    (trace := task.parent / "trace").write_text("")
    started = time.perf_counter()
    words, env = [sys.executable, "-m", "ako", *command.split()], os.environ | {"GIT_TRACE2_EVENT": str(trace)}
    subprocess.run(words, cwd=task, env=env, check=True, capture_output=True)
    took, events = time.perf_counter() - started, map(json.loads, trace.read_text().splitlines())
    return took - sum(event["t_abs"] for event in events if event["event"] == "atexit" and "/" not in event["sid"])


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tasks = [made(Path(scratch, "a")), lengthened(made(Path(scratch, "b"))), made(Path(scratch, "c"), FILES)]
        print(f"{'':18}  small  {ITERATIONS:,} iterations  {FILES:,} files  (target: under 1 s more)")
        for command in COMMANDS:
            rounds = [[seconds(command, task) for task in tasks] for _ in range(REPEATS)]
            small, long, wide = map(median, zip(*rounds, strict=True))
            print(f"{command:18} {small:4.2f} s {long - small:+16.2f} s {wide - small:+12.2f} s", flush=True)


if __name__ == "__main__":
    main()
