from pathlib import Path

from world import FAST, HARNESS, SLOW, WRONG, ako, commit, configure, edit, git, write


def move_upstream(host, source):
    commit(host.canonical, {host.PLACE: source})
    git(host.path, "pull", "--quiet", "upstream", "main")


def test_the_solution_follows_the_host_and_the_history_stays(host):
    ako("bench", host.task, "-m", "one round")
    move_upstream(host, SLOW.replace("return 1", "return 7"))
    assert "ako sync" in ako("preflight", host.task).text and "ako sync" in ako("bench", host.task).text
    assert ako("sync", host.task, "--json").json["files"] == ["kernel.py"]
    assert (host.task / "input/kernel.py").read_text() == host.kernel.read_text()
    assert host.solution.read_text() == FAST.replace("return 1", "return 7")
    assert "ako sync" not in ako("preflight", host.task).text and ako("sync", host.task, "--json").json["files"] == []

    host.solution.write_text(SLOW)
    ako("restore", 1, host.task)
    assert host.solution.read_text() == FAST.replace("return 1", "return 7")
    assert len(ako("log", host.task, "--json").json["iterations"]) == 1


def test_a_conflict_leaves_markers_and_nothing_runs_until_they_are_gone(host):
    move_upstream(host, SLOW.replace("100", "50"))
    assert ako("sync", host.task, "--json", status=1).json["conflicts"] == ["kernel.py"]
    assert "<<<<<<< host\nROUNDS = 50\n=======\nROUNDS = 1\n>>>>>>> solution" in host.solution.read_text()
    assert "conflict markers" in ako("bench", host.task, status=2).err
    assert FAST in [path.read_text() for path in host.task.glob(".ako/snapshots/*/kernel.py")]
    ako("restore", 0, host.task)
    assert "conflicts" in ako("restore", "r1", host.task, status=1).err


def test_a_port_stays_out_of_the_baseline_until_upstream_has_it(host):
    ako("port", host.task)
    assert ako("sync", host.task, "--json").json["files"] == []
    commit(host.canonical, {host.PLACE: SLOW.replace("return 1", "return 7")})
    git(host.path, "pull", "--quiet", "--no-rebase", "--no-edit", "upstream", "main")
    ako("sync", host.task)
    sides = [(host.task / side / "kernel.py").read_text() for side in ("input", "solution")]
    assert sides == [source.replace("return 1", "return 7") for source in (SLOW, FAST)]

    edit(host.solution, "ROUNDS = 1\n", "ROUNDS = 2\n")
    assert "-ROUNDS = 1\n" in ako("port", host.task, "--dry-run", "--accept", "slower", "--json").json["diff"]
    commit(host.canonical, {host.PLACE: sides[1]})
    git(host.path, "pull", "--quiet", "--no-rebase", "--no-edit", "upstream", "main")
    ako("sync", host.task)
    assert (host.task / "input/kernel.py").read_text() == sides[1] and "ROUNDS = 2" in host.solution.read_text()


def test_a_port_that_a_merge_has_changed_stays_out_of_the_baseline(host):
    ako("port", host.task)
    commit(host.canonical, {host.PLACE: SLOW.replace("100", "50")})
    git(host.path, "pull", "--quiet", "--no-rebase", "--no-edit", "--strategy-option", "ours", "upstream", "main")
    commit(host.path, {host.PLACE: SLOW.replace("100", "2")})
    assert ako("sync", host.task, "--json", status=1).json["conflicts"] == ["kernel.py"]
    assert (host.task / "input/kernel.py").read_text() == SLOW.replace("100", "50")


def test_no_commit_of_a_branch_gets_into_its_baseline(host):
    def wrong():
        return ako("validate", "t", "--json", status=1).json["bench"]["verdict"] == "wrong"

    git(host.path, "fetch", "--quiet", "upstream")
    commit(host.path, {host.PLACE: FAST})
    ako("init", "t", "--from", f"{host.kernel}:double", "--base", "upstream/main")
    configure(write("t", {"harness.py": HARNESS}), cases=[{"rows": 4}], vary=None)
    commit(host.path, {host.PLACE: WRONG})
    edit("t/solution/kernel.py", "import torch", "import torch  # a port on top of the fault")
    assert "wrong" in ako("port", "t", status=1).err and wrong()
    assert ako("sync", "t", "--json").json["files"] == [] and "mul(x, 3)" in Path("t/solution/kernel.py").read_text()

    commit(host.canonical, {host.PLACE: SLOW.replace("return 1", "return 7")})
    git(host.path, "pull", "--quiet", "--no-rebase", "--no-edit", "upstream", "main")
    ako("sync", "t")
    assert Path("t/input/kernel.py").read_text() == SLOW.replace("return 1", "return 7") and wrong()

    commit(host.path, {host.PLACE: FAST.replace("return 1", "return 8")})
    assert ako("validate", "t", "--json", status=1).json["bench"]["unreached"] == ["kernel.py:other"]


def test_a_fault_that_is_amended_to_a_port_stays_out_of_the_baseline(host):
    ako("port", host.task)
    host.kernel.write_text(WRONG)
    git(host.path, "commit", "--quiet", "--all", "--amend", "--no-edit")
    edit(host.solution, "import torch", "import torch  # a second port")
    assert "wrong" in ako("port", host.task, status=1).err
    ako("validate", host.task, status=1)
    assert ako("sync", host.task, "--json").json["files"] == []
    edit(host.solution, "mul(x, 3)", "mul(x, 2)")
    assert ako("port", host.task, "--json").json["verdict"] == "faster"  # than the code before the first port

    commit(host.path, {host.PLACE: host.kernel.read_text().replace("return 1", "return 7")})
    assert "neither the port's nor upstream's" in ako("sync", host.task).text


def test_a_rebased_port_is_compared_with_upstreams_files(host):
    ako("port", host.task)
    fork = commit(host.canonical, {host.PLACE: SLOW.replace("return 1", "return 7")})
    git(host.path, "pull", "--quiet", "--rebase", "upstream", "main")
    assert ako("validate", host.task, "--json").gates["correctness"] == "passed"
    assert f"against those at {fork[:10]}" in ako("report", host.task).out
