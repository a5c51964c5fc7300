"""Hosts and tasks as people really lay them out."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from world import (
    AKO,
    FAST,
    IMPORTS_KERNEL,
    SLOW,
    Host,
    ako,
    commit,
    configure,
    doubling,
    git,
    hook,
    init_filled_in,
    repository,
    write,
)


def clean(*repositories):
    return not any(git(folder, "status", "--porcelain") for folder in repositories)


def test_spaces_accents_and_links_through_every_stage(tmp_path):
    host = Host(tmp_path / "Zoë's work [1] $HOME")
    commit(host.path, {"modèle 1.py": IMPORTS_KERNEL + "kernel.double(1)\nprint('took', kernel.ROUNDS, 'ms')\n"})
    Path("lien é").symlink_to(host.path.parent)
    init_filled_in(task := Path("lien é/ma tâche"), "--from", f"lien é/host/{host.PLACE}:double", "--name", "doublé")
    write(task, {"solution/kernel.py": FAST})
    model = {"command": "python 'modèle 1.py'", "regex": r"took (\d+)", "cold_start": False}
    configure(task, vary=None, validate={"tests": ['test -f "$AKO_TASK/ako.yaml"'], "model": model})
    following = ako("bench", task, "-m", "moins d'étapes", "--json").json["next"]
    ako(*shlex.split(following)[1:])
    assert set(ako("run", task, "--json").gates.values()) == {"passed"}
    assert git(host.path, "branch", "--show-current") == "ako/doublé" and clean(host.path)
    assert "moins d'étapes" in (task / "REPORT.md").read_text()


def test_a_host_file_that_is_a_link_and_a_folder_of_the_solution_that_is_one(host):
    host.kernel.rename(real := host.path / "real.py")
    host.kernel.symlink_to("../../../real.py")
    commit(host.path, {})
    (host.task / "solution").rename("elsewhere")
    (host.task / "solution").symlink_to("../elsewhere")
    Path("elsewhere/again").symlink_to(".")
    assert ako("run", host.task, "--json").json["verdict"] == "faster"
    assert host.kernel.is_symlink() and real.read_text() == FAST and clean(host.path)
    assert git(host.path, "show", "--name-only", "--format=") == "real.py"


def test_a_checkout_with_crlf(host):
    git(host.path, "config", "core.autocrlf", "true")
    host.kernel.unlink()
    git(host.path, "checkout", "--", ".")
    assert init_filled_in("t", "--from", f"{host.kernel}:double").json["warnings"] == []
    write("t", {"solution/kernel.py": FAST})
    configure("t", vary=None)
    assert not [text for text in ako("run", "t", "--json").json["warnings"] if "host" in text]
    assert host.kernel.read_bytes() == FAST.replace("\n", "\r\n").encode() and clean(host.path)
    assert git(host.path, "show", "--numstat", "--format=").split()[:2] == ["1", "1"]


@pytest.fixture
def inner(host, tmp_path):
    """The kernel's folder, as a submodule of the host."""
    git(host.path, "rm", "-rq", "python/lib/ops")
    git(host.path, "submodule", "add", repository(tmp_path / "ops", {"kernel.py": SLOW}), "python/lib/ops")
    commit(host.path, {})
    git(host.kernel.parent, "switch", "--detach")
    return host.kernel.parent


def test_a_kernel_in_a_submodule_is_committed_there_and_in_the_host(host, inner):
    path, before = hook(host.path, "pre-commit", "exit 1"), (host.state(), git(inner, "branch"))
    ako("port", host.task, status=1)
    assert (host.state(), git(inner, "branch")) == before and clean(inner)
    path.unlink()
    assert not [text for text in ako("run", host.task, "--json").json["warnings"] if "upstream" in text]
    assert git(inner, "show", "ako/double:kernel.py") == FAST.strip() and clean(host.path, inner)
    assert git(host.path, "rev-parse", "ako/double:python/lib/ops") == git(inner, "rev-parse", "HEAD")


def test_a_submodule_can_be_the_host(inner, tmp_path):
    init_filled_in("t", "--from", f"{inner}/kernel.py:double", "--upstream", tmp_path / "ops")
    write("t", {"solution/kernel.py": FAST})
    configure("t", vary=None)
    ako("port", "t")
    assert git(inner, "show", "ako/double:kernel.py") == FAST.strip() and clean(inner)


FORMATTER = f"grep -q '1  # tidy' {Host.PLACE} && exit; sed -i 's/^ROUNDS = [0-9]*$/&  # tidy/' {Host.PLACE}"


def test_a_formatter_that_refuses_leaves_its_version_to_be_taken(host):
    hook(host.path, "pre-commit", f"{FORMATTER}; exit 1")
    before = host.state()
    _, source, target = shlex.split(ako("port", host.task, "--json", status=1).json["error"]["hint"].partition(": ")[2])
    assert host.state() == before
    Path(source).replace(target)
    ako("port", host.task)
    assert "ROUNDS = 1  # tidy" in host.kernel.read_text() and clean(host.path)


def test_a_formatter_that_commits_its_version_is_told_of_and_ported_over(host):
    hook(host.path, "pre-commit", f"{FORMATTER}; git add {host.PLACE}")
    assert "hook rewrote kernel.py" in ako("port", host.task).out and clean(host.path)
    assert ako("port", host.task, "--json").json["changed"] is False
    assert ako("validate", host.task, "--json").json["warnings"] == []
    host.solution.write_text(doubling(2))
    ako("port", host.task)
    assert "ROUNDS = 2  # tidy" in host.kernel.read_text() and clean(host.path)


def test_hooks_that_change_other_files_or_leave_a_job_running(host):
    hook(host.path, "pre-commit", "echo more >> README; git add -u")
    hook(host.path, "post-commit", "(while [ ! -e ../over ]; do sleep .1; done; rm ../over) &")
    said = ako("port", host.task).out
    Path("over").touch()
    assert "also changed host/README" in said and clean(host.path)


def test_code_that_a_hook_broke_is_what_the_replay_runs(host):
    hook(host.path, "pre-commit", f"sed -i 's/x, 2/x, 3/' {Host.PLACE}; git add -u")
    ako("port", host.task)
    detail = ako("validate", host.task, "--json", status=1).json["gates"][1]["detail"]
    restore, replay = (shlex.split(command)[1:] for command in detail.partition("Replay it: ")[2].split(" && "))
    ako(*restore)
    assert "Verdict: wrong" in ako(*replay, status=1).out


def test_a_submodule_that_is_not_checked_out_is_named(host, inner):
    git(host.path, "submodule", "deinit", "--force", "--all")
    assert "submodule update --init" in ako("port", host.task, status=1).err


def test_an_ascii_locale_and_a_reader_that_leaves(host):
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    ako("bench", host.task, "-m", "café →", **plain)
    subprocess.run(f"{shlex.join(AKO)} port task | true", shell=True, env=os.environ | plain, check=True)
    assert "µs" in git(host.path, "log", "-1") and "café →" in ako("log", host.task).out
    assert subprocess.run(f"{shlex.join(AKO)} log task >&-", shell=True).returncode == 0


def test_a_clone_of_a_task_goes_on_counting(host):
    ako("bench", host.task, "-m", "first")
    shutil.rmtree(host.task / ".ako")
    assert ako("bench", host.task, "-m", "second", "--json").json["iteration"] == 2
    write(host.task, {".ako/pending/plan.json": '{"fol'})
    assert ".ako/pending is damaged" in ako("log", host.task, status=2).err
