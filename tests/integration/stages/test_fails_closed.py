"""What was not checked never passes, and a fault of the surroundings never condemns a solution."""

import json
import os
import resource
import subprocess
from pathlib import Path

import pytest
from world import AKO, FAST, HARNESS, SLOW, ako, doubling, edit, plain_task, write


def with_line(source, line):
    return source.replace("    for _", f"    {line}\n    for _")


def test_a_solution_that_alone_runs_out_of_memory_on_one_case_is_wrong():
    task = plain_task("t", solution=with_line(FAST, "torch.empty(len(x) ** 4)"), cases=[{"rows": 4}, {"rows": 4096}])
    result = ako("bench", task, "--json", status=1)
    assert result.check == "out of memory" and [case["correct"] for case in result.json["cases"]] == [True, False]


def test_a_check_that_is_cut_short_is_not_a_full_one():
    baseline = with_line(SLOW, "len(x) < 100 or __import__('os')._exit(9)")
    result = ako("bench", plain_task("t", baseline, grid={"rows": [*range(100, 140)]}), "--full", "--json", status=1)
    assert result.missing == {("not_run", "baseline")}


def test_an_input_that_only_the_solution_cannot_run_here_fails_a_full_check():
    task = plain_task("t", solution=with_line(FAST, "assert len(x) != 7 or x.is_cuda"), vary=["rows"])
    assert [(skip["id"], skip["cause"]) for skip in ako("bench", task, "--json").json["skipped"]] == [
        ("needs_gpu", "solution")
    ]
    assert ako("bench", task, "--full", "--json", status=1).missing == {("needs_gpu", "solution")}
    edit(task / "solution/kernel.py", "x.is_cuda", "pad_cuda(x)")
    assert ako("bench", task, "--json", status=1).check == "error"


def test_code_that_ran_before_the_baseline_crashed_counts_as_reached():
    solution = with_line(FAST, "len(x) == 5 and helper()") + "\n\ndef helper():\n    return 5\n"
    baseline = with_line(SLOW, "len(x) != 6 or __import__('os').abort()")
    assert (
        ako("bench", plain_task("t", baseline, solution, grid={"rows": [5, 6]}), "--full", "--json").json["unreached"]
        == []
    )


def test_the_text_inf_stays_text_in_a_run_and_its_replay():
    harness = HARNESS.replace("rows):", "rows, norm, cap):\n    assert norm == 'inf' and cap == float('inf')")
    task = plain_task(
        "t", solution=doubling(1, "3"), harness=harness, cases=[{"rows": 4, "norm": "inf", "cap": float("inf")}]
    )
    assert ako("bench", task, "--json", status=1).check == "tolerance"
    assert ako("bench", task, "--replay", 1, "--json", status=1).check == "tolerance"


@pytest.mark.parametrize("victim", ["os.getppid()", "os.getpid()"], ids=["server", "worker"])
def test_a_process_that_is_killed_is_not_the_solutions_fault(victim, monkeypatch):
    monkeypatch.setenv("AKO_RUNTIME_DIR", os.environ["AKO_RUNTIME_DIR"] + "/killed")
    kill = f"import os, time; os.path.exists('spare') or (os.mkdir('spare'), os.kill({victim}, 9), time.sleep(9))"
    task = plain_task("t", solution=with_line(FAST, kill))
    assert ako("bench", task, "--json").json["verdict"] == "faster"
    (task / "spare").rmdir()
    edit(task / "solution/kernel.py", "os.mkdir('spare'), ", "")
    assert ako("bench", task, "--json", status=1).missing == {("killed", "environment")}
    ako("server", "--stop")


def test_a_server_with_other_limits_is_not_used(monkeypatch):
    monkeypatch.setenv("AKO_RUNTIME_DIR", os.environ["AKO_RUNTIME_DIR"] + "/limited")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")  # and a fork of the server must not inherit OpenMP's threads
    task = plain_task("t", solution=with_line(FAST, "[open(__file__) for _ in range(150)]"))
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    limited = subprocess.run(
        [*AKO, "bench", task], preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (99, most))
    )
    assert limited.returncode == 1 and ako("bench", task, "--json").json["cases"][0]["correct"]
    ako("server", "--stop")


def test_a_short_time_limit_neither_buries_the_best_nor_is_reused(host):
    host.solution.write_text(f"import time\ntime.sleep(1.5)\n{FAST}")
    ako("bench", host.task, "--full", "-m", "fast")
    assert ako("bench", host.task, "--timeout", 0.8, "--json", status=1).check == "timeout"
    assert ako("log", host.task, "--json").json["best"] == 1
    assert ako("port", host.task, "--json").json["verdict"] == "faster"


@pytest.mark.parametrize("loss", ["damaged", "fails"])
def test_a_best_that_cannot_be_timed_must_still_be_beaten(loss):
    task = plain_task("t", solution="import os\nassert not os.path.exists('gone')\n" + doubling(10))
    best = ako("bench", task, "-m", "fast", "--json").json["evidence"]["solution"]
    write(task, {"gone": ""} if loss == "fails" else {f".ako/snapshots/{best}/kernel.py": "cut"})
    for rounds, gain in ((50, False), (2, True)):
        write(task, {"solution/kernel.py": doubling(rounds)})
        result = ako("bench", task, "-m", "next", "--json").json
        assert (result["verdict"], result["gain"]) == ("faster", gain) and result["warnings"]


def test_a_failure_that_the_last_release_stored_replays_on_its_mutation():
    task = plain_task("t", solution=FAST.replace("return out", "return out.clamp(-50, 50)"))
    ako("bench", task, status=1)
    record = json.loads((path := Path("t/.ako/runs/1.json")).read_text())
    record["failure"]["probe"] = {
        "case": {"rows": 4},
        "seed": 1,
        "origin": "generated",
        "twist": "large values",
        "argument": "x",
    }
    path.write_text(json.dumps(record))
    assert ako("bench", task, "--replay", 1, "--json", status=1).json["failure"]["probe"]["mutation"] == "large"
    edit(path, "large values", "other values")
    assert "does not know" in ako("bench", task, "--replay", 1, status=2).err
