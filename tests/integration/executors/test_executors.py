"""Several tasks in one command: here, on several GPUs, and on a Ray cluster."""

import json
import os
import subprocess
import time
from contextlib import redirect_stdout
from pathlib import Path
from xml.etree import ElementTree

import pytest
from world import AKO, FAST, HARNESS, SLOW, WRONG, ako, commit, configure, git, plain_task, write

from ako.cli.output.terminal import Terminal
from ako.common.records.batch import Transcript
from ako.executors.local_gpus import LocalGpus
from ako.stages import batch, bench


def _suites(path):
    return {
        suite.get("name"): [(test.get("name"), test[0].tag) for test in suite.iter("testcase")]
        for suite in ElementTree.parse(path).getroot()
    }


def test_every_task_is_judged_whatever_the_others_do():
    plain_task("fast")
    plain_task("<wrong>", solution="def double(x):\n    raise ValueError('a \\x1b & <b>')\n")
    plain_task("broken", harness="def make_inputs(device, rows):\n    raise KeyError(rows)\n")
    result = ako("bench", "broken", "<wrong>", "fast", "./fast", "-m", "less", "--junit", "out/r.xml", status=2)
    rows = [line.split()[:2] for line in result.out.splitlines()[1:4]]
    assert rows == [["broken", "broken"], ["<wrong>", "wrong"], ["fast", "faster"]]
    assert "over 1 task." in result.out and "2 of 3 tasks failed: broken, <wrong>." in result.err
    assert ako("log", "fast", "--json").json["best"] == 1
    assert _suites("out/r.xml") == {
        "broken": [("bench", "error")],
        "<wrong>": [("rows=4", "failure")],
        "fast": [("rows=4", "system-out")],
    }
    totals = ElementTree.parse("out/r.xml").getroot().attrib
    assert [totals[key] for key in ("tests", "failures", "errors")] == ["3", "1", "1"]

    found = ako("validate", "fast", "<wrong>", "--json", "--junit", "r.xml", status=1).json
    assert [(task["ok"], task["status"], len(task["gates"])) for task in found["tasks"]] == [
        (True, 0, 5),
        (False, 1, 5),
    ]
    assert ("tests", "skipped") in _suites("r.xml")["fast"] and ("correctness", "failure") in _suites("r.xml")[
        "<wrong>"
    ]


def test_one_task_keeps_its_own_keys_and_a_skip_in_ci_is_a_junit_failure():
    found = ako("validate", plain_task("t"), "--junit", "r.xml", "--json", status=1, CI="true").json
    assert found["gates"] == found["tasks"][0]["gates"] and "skipped gate or check fails" in found["error"]["message"]
    assert _suites("r.xml")["t"][-1] == ("validate", "failure")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--gpus", "0,1"], "none is visible"),
        (["--gpus", "0", "--ray", "auto"], "chooses the GPUs itself"),
        (["--ray", "nowhere"], "it is not HOST:PORT"),
        (["--junit", "t"], "names the folder"),
        (["--watch", "t"], "take one task"),
    ],
)
def test_wrong_usage(flags, said):
    assert said in ako("bench", plain_task("t"), *flags, status=2).err


def test_a_gpu_has_one_task_at_a_time_and_both_sides_of_it(tmp_path):
    """The GPUs do not exist, so the work is done on the CPU."""
    logging = (
        "import os, time\n_double = double\n\ndef double(x):\n"
        f"    with open({str(tmp_path / 'log')!r}, 'a') as log:\n"
        "        print(os.environ['CUDA_VISIBLE_DEVICES'], os.path.basename(os.getcwd()), file=log)\n"
        "    return _double(x)\n"
    )
    folders = [plain_task(tmp_path / name, FAST + logging, FAST + logging) for name in "abc"]
    items = batch._each(
        folders, lambda t, p, executor: bench.run(t, p, executor=executor), LocalGpus(["GPU-x", "GPU-y"]), Transcript()
    )
    assert [item.status for item in items] == [0, 0, 0]
    calls = [tuple(line.split()) for line in Path("log").read_text().splitlines()]
    assert len(set(calls)) == 3 and {device for device, _ in calls} == {"GPU-x", "GPU-y"}
    for device in ("GPU-x", "GPU-y"):
        tasks = [task for used, task in calls if used == device]
        assert tasks == sorted(tasks)


@pytest.fixture
def ray_apart(monkeypatch, tmp_path):
    """On the loopback address alone, and with a home of its own for its token."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")


@pytest.fixture
def two_nodes(ray_apart, monkeypatch):
    from ray.cluster_utils import Cluster

    from ako.executors.ray import offline

    nodes, small = Cluster(), {"num_cpus": 1, "object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
    with offline():
        nodes.add_node(**small, include_dashboard=False)
    with monkeypatch.context() as patch:
        patch.setenv("DOOMED", "1")
        doomed = nodes.add_node(**small)
    yield nodes, doomed
    nodes.shutdown()


def _verdicts(found):
    return [(task["verdict"], [case["correct"] for case in task["cases"]], task["status"]) for task in found["tasks"]]


def test_a_cluster_that_loses_a_node_gives_the_verdicts_of_a_local_run(two_nodes, host, tmp_path):
    nodes, doomed = two_nodes
    harness = (
        f"{HARNESS}\nimport os, time\n\nwith open({str(tmp_path / 'ran')!r}, 'a') as log:\n"
        "    print(__file__, file=log)\nif 'DOOMED' in os.environ:\n"
        f"    open({str(tmp_path / 'stuck')!r}, 'w').close()\n    time.sleep(100)\n"
    )
    commit(host.path, {".gitignore": "*.env\nbuilt.py\n"})
    write(host.path, {"secret.env": "", "python/lib/built.py": ""})
    write(host.task, {"harness.py": f"import lib.built\n{harness}"})
    tasks = [host.task, plain_task("wrong", solution=WRONG, harness=harness), plain_task("slow", FAST, SLOW, harness)]

    command = [*AKO, "bench", *map(str, tasks), "--ray", nodes.address, "-m", "on the cluster", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as running:
        while not Path("stuck").exists() and running.poll() is None:
            time.sleep(0.1)
        nodes.remove_node(doomed, allow_graceful=False)
        output = running.communicate(timeout=200)[0]
    remote = json.loads(output)
    assert Path("stuck").exists() and running.returncode == 1 and "ako-node-" not in output
    assert remote["warnings"] and all(w.startswith("Ray says: ") and len(w) < 400 for w in remote["warnings"])
    assert all("/ako-node-" in line for line in Path("ran").read_text().splitlines())
    assert _verdicts(remote) == [("faster", [True], 0), ("wrong", [False], 1), ("slower", [True], 0)]
    assert _verdicts(remote) == _verdicts(ako("bench", *tasks, "--json", status=1).json)
    assert len(ako("log", host.task, "--json").json["iterations"]) == 1
    ako("restore", "1", "slow")

    write(host.path, {host.PLACE: FAST})
    git(host.path, "commit", "--all", "--message", "the port")
    configure(host.task, validate={"tests": ["test -f README -a ! -e secret.env -a ! -e .git"]})
    assert ako("validate", host.task, "--ray", nodes.address, "--json").gates["tests"] == "passed"
    assert "is a full check" in ako("port", host.task, "--dry-run").out


def test_what_ray_prints_becomes_one_short_warning(capsys):
    from ako.executors.ray import _RayWarnings

    with redirect_stdout(_RayWarnings(Terminal("bench", as_json=False))):
        for _ in range(2):
            print("\x1b[33m(raylet)\x1b[0m Raylet is terminated. Possible reasons include: many\n  [state-dump] ...")
    assert capsys.readouterr().out == "Warning: Ray says: Raylet is terminated.\n"


def test_a_local_cluster_tunes_and_the_result_comes_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    ako("init", "t", "--template", "rmsnorm")
    configure("t", cases=[{"rows": 4, "hidden": 64, "dtype": "float16"}], tune={"num_warps": [1, 2]})
    result = ako("tune", "t", "--ray", "local", "--json")
    found = result.json
    assert "local IP" not in result.err
    assert found["choices"][0]["tried"] == 2 and os.listdir("t/.ako/tuning")
