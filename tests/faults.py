"""Commands that are struck at seeded steps. AKO_TEST_EVERY_STEP=1 strikes each step in turn."""

import os
import random
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from world import FAST, SLOW, Host, ako, clone, configure, git, init_filled_in, repository, write

from ako.common import files
from ako.task import history

EVERY_STEP = os.environ.get("AKO_TEST_EVERY_STEP", "")
STRIKES = {"init": 3, "add": 1, "bench": 2, "restore": 1, "tune": 1, "port": 4, "validate": 1, "loop": 1}
STATUSES = {"SIGINT": (0, 130), "SIGKILL": (-9,), "SIGKILL to all": (-9,), "full disk": (0, 2)}


def prepare(command):
    """A host and a task in this folder, and the command's words."""
    host = Host(Path.cwd())
    if command in ("init", "bench"):
        canonical = repository(Path("canon").resolve(), {"README": "tasks\n"})
        os.environ["AKO4ALL_UPSTREAM_URL"] = str(canonical)
        clone(canonical, "AKO4ALL", upstream=canonical)
        git(host.path, "remote", "remove", "upstream")
        shutil.rmtree(host.task)
        words = ["init", "AKO4ALL/task", "--from", f"{host.kernel}:double", "--upstream", "canonical"]
        if command == "init":
            return words
        init_filled_in(*words[1:])
        configure("AKO4ALL/task", cases=[{"rows": 2, "hidden": 8, "dtype": "float32"}], vary=None)
        write("AKO4ALL/task", {"solution/kernel.py": FAST})
        return ["bench", "AKO4ALL/task", "-m", "one round"]
    if command == "add":
        return ["add", "README", "task"]
    if command == "tune":
        host.solution.write_text(SLOW)
        configure(host.task, tune={"ROUNDS": [1, 300]})
        return ["tune", "task"]
    if command == "loop":
        host.solution.write_text(SLOW)
        agent = f"printf %s {shlex.quote(FAST)} > solution/kernel.py"
        return ["loop", "task", "--agent", agent, "--target", "5", "--iterations", "3"]
    ako("add", "python/lib/new/more.py", "task")
    write(host.task, {"solution/more.py": "# No code yet.\n"})
    if command == "restore":
        return ["restore", "0", "task"]
    configure(host.task, validate={"tests": ["true"]})
    ako("port", "task", *(["--dry-run"] if command == "port" else []))
    return [command, "task"]


def task_folder():
    return Path("AKO4ALL/task" if Path("AKO4ALL").exists() else "task")


def state(command):
    """All that a user has, less times and hashes."""
    found, task = {}, task_folder()
    for repo in filter(os.path.exists, ("host", "AKO4ALL")):
        log = ["log", "--all", "--topo-order", "--format=%s %D"]  # by date, commits of one second come in any order
        asked = (["status", "-sb", "-uall"], log, ["config", "--local", "--list"])
        found[repo] = [git(repo, "--no-optional-locks", *words) for words in asked]
        found[repo, "locks"] = list(Path(repo, ".git").rglob("*.lock"))
    for path in (*Path("host/python").rglob("*"), *task.rglob("*")):
        if ".ako" not in path.parts:
            data = files.read(path)
            found[path] = data.count(b"### Iter") if path.name == "ITERATIONS.md" else data
    entries = history.History(task).entries()
    found["kept"] = [e.kind for e in entries if e.iteration or e.kind in ("port", "tune", "edit", "validate")]
    if command == "loop":  # it keeps an agent's edit that it takes back
        found["kept"] = [kind for kind in found["kept"] if kind != "edit"]
    return found


def changes(old, new):
    return {key: (old.get(key), new.get(key)) for key in (*old, *new) if old.get(key) != new.get(key)}


def left_running(mark):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            command = (process / "cmdline").read_bytes()
            if mark.encode() in (process / "environ").read_bytes() and b"launch.py\0serve" not in command:
                found.append(command)
    return found


def struck(fault, step, words):
    mark, saboteur = os.urandom(8).hex(), Path(__file__).with_name("saboteur.py")
    command = [sys.executable, saboteur, fault, str(step), *words]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"MARK": mark}, timeout=300)
    deadline = time.monotonic() + 10
    while left_running(mark) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not left_running(mark)
    assert "Traceback (most" not in done.stderr, done.stderr
    return done


def try_out(command, faults):
    """It works in this folder, which must be empty."""
    Path("world").mkdir()
    os.chdir("world")
    words = prepare(command)
    before = state(command)
    shutil.copytree(".", "../copy", symlinks=True)
    done = struck("", 0, words)
    steps, after = int(done.stdout.split()[-1]), state(command)
    assert done.returncode == 0 and after != before, done.stderr
    for fault in faults:
        late = range(steps // 3, steps + 1)  # the early steps only look
        chosen = range(1, steps + 1) if EVERY_STEP else random.Random(command + fault).sample(late, STRIKES[command])
        for step in chosen:
            for folder in os.listdir():
                shutil.rmtree(folder)
            shutil.copytree("../copy", ".", symlinks=True, dirs_exist_ok=True)
            done = struck(fault, step, words)
            where = f"{fault} at step {step} of {steps}: status {done.returncode}\n{done.stdout}{done.stderr}"
            assert done.returncode in (0, *STATUSES[fault]), where
            if fault == "full disk":
                assert not done.returncode or "Make room" in done.stderr, where
                Path("ballast").unlink(missing_ok=True)
            if fault in ("SIGKILL to all", "full disk"):  # then it may fall to the next command to clear up
                ako("log", task_folder(), status=None)
            found = state(command)
            assert found in (before, after), f"{where}\n{changes(before, found)}"
            assert done.returncode or found == after, where
            if found == before or command not in ("init", "add"):
                ako(*words)
            assert found == after or not (left := changes(after, state(command))), f"{where}\n{left}"


if __name__ == "__main__":  # as test_faults.py runs it, on a small disk of its own
    disk = Path.cwd()
    try:
        for name in sys.argv[1:]:
            os.chdir(write(disk / name, {".keep": ""}))
            try_out(name, ["full disk"])
            shutil.rmtree(disk / name)
    finally:
        os.chdir("/")
        ako("server", "--stop")
