import pytest
from world import FAST, SLOW, WRONG, ako, commit, configure, doubling, edit, git, hook, plain_task, write


def runs(host):
    return len(list((host.task / ".ako/runs").iterdir()))


def test_commits_on_a_branch_and_a_second_port_changes_nothing(host):
    before = host.state()
    assert "+ROUNDS = 1\n" in ako("port", host.task, "--dry-run").out
    assert host.state() == before
    assert "is a full check of exactly this solution" in ako("port", host.task).out
    assert git(host.path, "branch", "--show-current") == "ako/double"
    assert git(host.path, "show", f"HEAD:{host.PLACE}") == FAST.strip()
    after = host.state()
    assert ako("port", host.task, "--json").json["changed"] is False
    assert host.state() == after and after[0][0] == ""


def test_a_better_solution_goes_on_top(host):
    host.solution.write_text(doubling(20))
    ako("port", host.task)
    host.solution.write_text(FAST)
    ako("port", host.task)
    assert host.kernel.read_text() == FAST and git(host.path, "rev-list", "--count", "main..") == "2"


@pytest.mark.parametrize(
    "stale", ["task/solution/kernel.py", "task/harness.py", "task/ako.yaml", "host/python/lib/__init__.py"]
)
def test_stale_evidence_is_no_evidence(host, tmp_path, stale):
    ako("bench", host.task, "--full")
    (tmp_path / stale).write_text((tmp_path / stale).read_text() + "# changed\n")
    git(host.path, "commit", "--all", "--allow-empty", "-m", "changed")
    ako("port", host.task, "--dry-run")
    assert runs(host) == 2


def test_a_quick_run_is_not_enough(host):
    host.solution.write_text(FAST.replace("return out", "return out + (len(x) == 2 * 32)"))
    configure(host.task, grid={"rows": [3, 64]})
    ako("bench", host.task)
    assert "wrong" in ako("port", host.task, status=1).err


@pytest.mark.parametrize(
    ("solution", "verdict"), [(doubling(400), "slower"), (SLOW.replace("return 1", "return 2"), "unchecked")]
)
def test_some_verdicts_need_accepting(host, solution, verdict):
    host.solution.write_text(solution)
    before = host.state()
    refusal = ako("port", host.task, "--accept", "same", status=1).text
    assert f"--accept {verdict}" in refusal and ("kernel.py:other" in refusal) == (verdict == "unchecked")
    assert host.state() == before
    ako("port", host.task, "--accept", verdict)
    assert host.kernel.read_text() == solution
    assert ako("validate", host.task, "--json").gates["correctness"] == ("passed" if verdict == "slower" else "skipped")


def test_wrong_is_never_ported(host):
    host.solution.write_text(WRONG)
    before = host.state()
    ako("port", host.task, "--accept", "wrong", status=1)
    assert host.state() == before


def test_a_dirty_host_is_refused(host):
    write(host.path, {"README": "mine\n"})
    before = host.state()
    assert "README" in ako("port", host.task, status=1).err
    assert host.state() == before


def test_the_hosts_own_changes_and_line_endings_survive(host):
    host.kernel.write_bytes(SLOW.replace("return 1", "return 7").replace("\n", "\r\n").encode())
    commit(host.path, {})
    ako("port", host.task)
    assert host.kernel.read_bytes() == FAST.replace("return 1", "return 7").replace("\n", "\r\n").encode()


def test_a_conflict_leaves_the_host_untouched(host):
    commit(host.path, {host.PLACE: doubling(50)})
    before = host.state()
    assert "conflicts" in ako("port", host.task, status=1).err
    assert host.state() == before


def test_a_commit_hook_that_refuses_leaves_the_host_untouched(host):
    hook(host.path, "pre-commit", "echo 'lint says no' >&2; exit 1")
    before = host.state()
    assert "lint says no" in ako("port", host.task, status=1).err
    assert host.state() == before


def test_a_new_file_and_its_call_site_are_one_commit(host):
    ako("add", "python/lib/fused/new.py", host.task)
    write(host.task, {"solution/new.py": "def fused(x):\n    return x + x\n"})
    edit(host.solution, "torch.mul(x, 2)", "fused(x)")
    edit(host.solution, "import torch", "from lib.fused.new import fused")
    ako("port", host.task)
    assert git(host.path, "show", "--name-only", "--format=").split() == ["python/lib/fused/new.py", host.PLACE]


def test_nothing_to_port(host):
    host.solution.write_text(SLOW)
    assert "nothing to port" in ako("port", host.task, status=1).err
    assert "no host" in ako("port", plain_task("t"), status=2).err


def test_a_task_in_the_hosts_root_excuses_only_its_own_files(host):
    settings = {"path": ".", "upstream": str(host.canonical), "files": {"kernel.py": host.PLACE}}
    write(plain_task(host.path, host=settings), {"README": "mine\n"})
    assert "changes in README." in ako("port", host.path, status=1).err
    git(host.path, "commit", "README", "-m", "mine")
    ako("port", host.path)
    assert git(host.path, "show", "--name-only", "--format=") == host.PLACE
