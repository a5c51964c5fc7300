import json
import os
import platform
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from world import AKO, FAST, ROOT, ako, plain_task, write

# Leaves its own process's number and its parent's behind.
TELLING = FAST + "import os\nopen('pids', 'w').write(f'{os.getpid()} {os.getppid()}')\n"


@pytest.fixture
def runtime(monkeypatch):
    with tempfile.TemporaryDirectory(prefix="ako") as folder:
        monkeypatch.setenv("AKO_RUNTIME_DIR", f"{folder}/run")
        yield Path(folder, "run")
        ako("server", "--stop", status=None)


def pids(task, **env):
    ako("bench", task, **env)
    return tuple(map(int, (task / "pids").read_text().split()))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_gone(pid):
    try:
        return not Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return True


def test_one_private_server_forks_each_run_until_it_is_stopped(runtime):
    task = plain_task("t", solution=TELLING + "assert not hasattr(torch, 'seen')\ntorch.seen = True\n")
    (first, server), (second, same) = pids(task), pids(task)
    assert first != second and server == same
    assert stat.S_IMODE(runtime.stat().st_mode) == 0o700
    assert ako("server", "--stop", "--json").json["stopped"] == 1
    assert is_gone(server)


def test_a_changed_environment_gets_another_server(runtime, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(write(tmp_path / "site", {"old.py": ""})), prepend=os.pathsep)
    task = plain_task("t", solution=TELLING)
    _, before = pids(task)
    write(tmp_path / "site", {"installed.py": ""})
    assert pids(task)[1] != before and eventually(lambda: is_gone(before))


def test_it_ends_when_idle_and_can_be_turned_off(runtime):
    task = plain_task("t", solution=TELLING)
    _, server = pids(task, AKO_SERVER_IDLE="0.2")
    assert eventually(lambda: is_gone(server))
    pids(task, AKO_NO_SERVER="1")
    assert ako("server", "--json").json["running"] == 0


def test_a_folder_that_others_can_enter_is_refused(runtime):
    runtime.mkdir()
    runtime.chmod(0o777)
    assert "not a private folder" in ako("bench", plain_task("t"), status=2).err


def test_a_worker_ends_with_its_command():
    task = plain_task("t", solution=TELLING + "while True: pass\n")
    with subprocess.Popen([*AKO, "bench", task]) as command:
        assert eventually(lambda: (task / "pids").exists() and (task / "pids").read_text())
        command.kill()
    assert eventually(lambda: is_gone(int((task / "pids").read_text().split()[0])))


def test_without_a_gpu_compiling_has_a_server_of_its_own(runtime):
    task = plain_task("t", tune={"ROUNDS": [1, 300]})
    for command, servers in (("bench", 1), ("tune", 2), ("bench", 2)):
        ako(command, task)
        assert ako("server", "--json").json["running"] == servers


def test_only_a_few_servers_stay_up(runtime):
    task = plain_task("t", solution=TELLING)
    servers = [pids(task, PYTHONHASHSEED=str(seed))[1] for seed in range(5)]
    assert eventually(lambda: is_gone(servers[0])) and not any(map(is_gone, servers[1:]))
    assert "short, absolute" in ako("bench", task, AKO_RUNTIME_DIR="/tmp/" + "long" * 30, status=2).err


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the filter has x86-64's numbers")
def test_bench_works_where_a_sandbox_denies_sockets_and_leaves_the_servers_alone():
    sandbox, task = [sys.executable, ROOT / "tests/sandbox.py"], plain_task("t")
    probe = "import socket; socket.socket(socket.AF_UNIX).bind('')"
    assert b"PermissionError" in subprocess.run([*sandbox, sys.executable, "-c", probe], capture_output=True).stderr
    ako("bench", task)
    servers = ako("server", "--json").json["running"]
    done = subprocess.run([*sandbox, *AKO, "bench", task, "--json"], capture_output=True)
    assert json.loads(done.stdout)["verdict"] == "faster"
    assert ako("server", "--json").json["running"] == servers > 0
