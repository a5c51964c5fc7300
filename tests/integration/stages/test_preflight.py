import http.server
import os
import threading

import pytest
from world import FAST, ako, clone, commit, configure, git, repository, write


@pytest.fixture
def canonical(tmp_path, monkeypatch):
    monkeypatch.setenv("AKO4ALL_UPSTREAM_URL", str(tmp_path / "canon"))
    return repository(tmp_path / "canon", {"TASK.md": "one\n"})


@pytest.fixture
def checkout(canonical, tmp_path):
    return clone(canonical, tmp_path / "AKO4ALL", upstream=canonical)


def test_clones_a_fork_and_follows_the_canonical_repository(canonical, tmp_path):
    fork = clone(canonical, tmp_path / "fork")
    newest = commit(canonical, {"TASK.md": "two\n"})
    result = ako("preflight", AKO4ALL_URL=str(fork))
    assert git("AKO4ALL", "remote", "get-url", "origin") == str(fork)
    assert git("AKO4ALL", "remote", "get-url", "upstream") == str(canonical)
    assert git("AKO4ALL", "rev-parse", "HEAD") == newest
    assert "Warning: No GPU" in result.text


def test_a_wrong_upstream_is_refused_until_fixed(checkout, canonical, tmp_path):
    git(checkout, "remote", "set-url", "upstream", fork := clone(canonical, tmp_path / "fork"))
    refusal = ako("preflight", status=1).err
    assert str(fork) in refusal and str(canonical) in refusal and "--fix" in refusal
    ako("preflight", "--fix")
    assert git(checkout, "remote", "get-url", "upstream") == str(canonical)


def test_check_changes_nothing(canonical, tmp_path):
    def everything():
        return {path: path.read_bytes() for path in (tmp_path / "AKO4ALL").rglob("*") if path.is_file()}

    ako("preflight", "--check", status=1)
    assert not (tmp_path / "AKO4ALL").exists()
    clone(canonical, "AKO4ALL")
    ako("preflight", "--check", status=1)
    assert git("AKO4ALL", "remote") == "origin"
    ako("preflight")
    ako("preflight", "--check")
    commit(canonical, {"TASK.md": "two\n"})
    before = everything()
    assert "moved on" in ako("preflight", "--check", status=1).err
    assert everything() == before


@pytest.mark.parametrize("name", ["TASK.md", "untracked [x].txt"])
def test_dirt_is_refused_and_kept(checkout, name):
    write(checkout, {name: "mine\n"})
    assert name in ako("preflight", status=1).err
    assert (checkout / name).read_text() == "mine\n"


def test_ahead_is_told_from_diverged(checkout, canonical):
    ours = commit(checkout, {"mine": "x"})
    assert "is ahead" in ako("preflight", status=1).err
    commit(canonical, {"theirs": "x"})
    assert "has diverged" in ako("preflight", status=1).err
    assert git(checkout, "rev-parse", "HEAD") == ours


def test_switches_to_the_branch_but_not_away_from_akos(checkout, canonical):
    git(canonical, "branch", "release")
    ako("preflight", AKO4ALL_BRANCH="release")
    assert git(checkout, "branch", "--show-current") == "release"
    assert "no branch nope" in ako("preflight", AKO4ALL_BRANCH="nope", status=1).err
    ako("init", "AKO4ALL/norm", "--template", "rmsnorm")
    ako("preflight")
    assert git(checkout, "branch", "--show-current") == "opt/rmsnorm"


def test_a_detached_head_with_commits_is_not_left(checkout):
    git(checkout, "switch", "--detach")
    ours = commit(checkout, {"mine": "x"})
    assert "switch -c" in ako("preflight", status=1).err
    assert git(checkout, "rev-parse", "HEAD") == ours


def test_a_half_done_rebase_is_named(checkout):
    git(checkout, "switch", "-c", "work")
    commit(checkout, {"TASK.md": "mine\n"})
    git(checkout, "switch", "main")
    commit(checkout, {"TASK.md": "other\n"})
    git(checkout, "rebase", "work", check=False)
    assert "rebase --continue" in ako("preflight", status=1).err


def test_a_shallow_clone_gets_the_remedy(canonical):
    commit(canonical, {"TASK.md": "two\n"})
    git(".", "clone", "--depth=1", f"file://{canonical}", "AKO4ALL")
    assert "--unshallow" in ako("preflight").text


def test_another_users_repository_gets_the_remedy(checkout):
    assert "safe.directory" in ako("preflight", GIT_TEST_ASSUME_DIFFERENT_OWNER="1", status=1).err


def test_without_git(checkout, tmp_path):
    assert "Install git" in ako("preflight", PATH=str(tmp_path), status=2).err


def test_a_folder_that_is_no_checkout_is_left_alone(canonical):
    write("AKO4ALL", {"notes": "mine"})
    assert "not a git checkout" in ako("preflight", status=1).err
    assert os.listdir("AKO4ALL") == ["notes"]


def test_an_insteadof_rule_names_the_same_repository(checkout, canonical):
    git(checkout, "config", f"url.{canonical}.insteadOf", "short:name")
    git(checkout, "remote", "set-url", "upstream", "short:name")
    assert ako("preflight", "--json").json["ok"]


def test_a_token_is_never_printed(checkout):
    git(checkout, "remote", "set-url", "upstream", "https://me:s3cret@host.invalid/a/b")
    for words in ((), ("--json",)):
        said = ako("preflight", *words, status=1).text
        assert "host.invalid/a/b" in said and "s3cret" not in said


def test_a_remote_that_wants_a_password_fails_at_once():
    class Locked(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Locked) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:s3cret@127.0.0.1:{server.server_port}/a.git"
        said = ako("preflight", AKO4ALL_UPSTREAM_URL=url, GIT_ALLOW_PROTOCOL="http", no_proxy="*", status=1).text
        server.shutdown()
    assert "password" in said and "s3cret" not in said


def test_a_task_stays_on_its_branch_and_hears_of_upstreams_changes(host):
    git(host.path, "switch", "-c", "work")
    git(host.path, "remote", "remove", "upstream")
    assert "has changed" not in ako("preflight", host.task).text
    commit(host.canonical, {host.PLACE: FAST + "# theirs\n"})
    assert f"has changed {host.PLACE}" in ako("preflight", host.task).text
    assert git(host.path, "branch", "--show-current") == "work"
    assert git(host.path, "remote", "get-url", "upstream") == str(host.canonical)


def test_a_tasks_own_edits_are_not_dirt(checkout):
    ako("init", "AKO4ALL/norm", "--template", "rmsnorm")
    write(checkout, {"norm/solution/kernel.py": "# edited\n"})
    ako("preflight", "AKO4ALL/norm")
    write(checkout, {"TASK.md": "edited\n"})
    assert "TASK.md" in ako("preflight", "AKO4ALL/norm", status=1).err


@pytest.mark.parametrize(
    "words", ["bench", "profile", "port", "validate", "report", "run", "log", "restore 0", "add README"]
)
def test_every_stage_refuses_a_wrong_upstream(host, words):
    git(host.path, "remote", "set-url", "upstream", host.fork)
    message = ako(*words.split(), "--json", cwd=host.task, status=1).json["error"]["message"]
    assert str(host.fork) in message and str(host.canonical) in message


def test_a_task_in_ako4all_names_it_by_default(checkout, host):
    task = host.task.rename(checkout / "task")
    configure(task, host=None)
    assert "upstream of AKO4ALL is canonical" in ako("log", task).out
    git(checkout, "remote", "remove", "upstream")
    ako("log", task, status=1)
