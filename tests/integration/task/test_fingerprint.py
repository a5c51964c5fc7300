"""Data files are overlaid like sources, and a result goes stale with anything that its run read."""

import os

import pytest
from world import FAST, HARNESS, IMPORTS_KERNEL, SLOW, ako, commit, configure, git, hook, plain_task, write

CONFIG = "python/lib/ops/config.json"
READS = {
    "open": "json.load(open(PATH))",
    "pathlib": "json.loads(pathlib.Path(PATH).read_text())",
    "keyword": "json.load(open(file=PATH))",
    "resources": "json.loads(importlib.resources.files('lib').joinpath('ops/config.json').read_text())",
    "pkgutil": "json.loads(pkgutil.get_data('lib', 'ops/config.json'))",
    "if it exists": "json.load(open(PATH)) if os.path.exists(PATH) else {}",
}


def configured(how):
    head = "import importlib.resources, json, os, pathlib, pkgutil\n"
    head += "PATH = os.path.join(os.path.dirname(os.path.realpath(__file__)), 'config.json')\n"
    body = SLOW.replace("ROUNDS = 100", "ROUNDS = CONFIG.get('rounds', 100)").replace(
        "x, 2", "x, CONFIG.get('factor', 2)"
    )
    return f"{head}CONFIG = {READS[how]}\n{body}"


def reading_host(host, how):
    commit(host.path, {host.PLACE: configured(how)} | ({} if how == "if it exists" else {CONFIG: "{}"}))
    write(host.task, {"input/kernel.py": configured(how), "solution/kernel.py": configured(how)})


def benches(host):
    return (host.task / ".ako/index.jsonl").read_text().count('"kind": "bench"')


@pytest.mark.parametrize("how", READS)
def test_an_edited_data_file_is_what_the_solution_reads(host, how):
    reading_host(host, how)
    ako("add", CONFIG, host.task)
    write(host.task, {"solution/config.json": '{"factor": 3}'})
    assert ako("bench", host.task, "--json", status=1).check == "tolerance"
    write(host.task, {"solution/config.json": '{"rounds": 1}'})
    assert ako("bench", host.task, "--full", "--json").json["verdict"] == "faster"


def test_the_model_runs_with_and_without_a_ported_data_file(host):
    reading_host(host, "if it exists")
    commit(host.path, {"model.py": IMPORTS_KERNEL + "kernel.double(1)\nprint('took', kernel.ROUNDS, 'ms')\n"})
    ako("add", CONFIG, host.task)
    write(host.task, {"solution/config.json": '{"rounds": 50}'})
    configure(
        host.task, validate={"model": {"command": "python model.py", "regex": r"took (\d+)", "cold_start": False}}
    )
    ako("port", host.task)
    assert ako("validate", host.task, "--json").json["model"]["total"]["estimate"]["speedup"] == pytest.approx(2)
    configure(
        host.task,
        validate={
            "tests": ["true"],
            "model": {"command": "python model.py", "regex": r"took (\d+)", "cold_start": False},
        },
    )
    assert ako("validate", host.task, status=1, CI="1").err.count("Error: In CI a skipped gate or check fails: output.")
    (host.task / "ako.yaml").write_text((host.task / "ako.yaml").read_text() + "  allow_skip: [output]\n")
    ako("validate", host.task, CI="1")


def test_a_data_file_that_nothing_reads_is_not_ported(host):
    ako("add", CONFIG, host.task)
    write(host.task, {"solution/config.json": "{}"})
    assert ako("bench", host.task, "--json").json["unreached"] == ["config.json"]
    assert "--accept unchecked" in ako("port", host.task, status=1).err


@pytest.mark.parametrize("how", ["open", "if it exists"])
def test_a_hosts_data_file_that_changes_or_appears(host, how):
    reading_host(host, how)
    host.solution.write_text(configured(how).replace("'rounds', 100", "'rounds', 1"))
    ako("bench", host.task, "--full")
    ako("port", host.task, "--dry-run")
    assert benches(host) == 1
    commit(host.path, {CONFIG: '{"rounds": 100}'})
    assert "--accept same" in ako("port", host.task, status=1).err


@pytest.mark.parametrize(("variable", "stale"), [("LIB_MODE", True), ("TRITON_F32_DEFAULT", True), ("OTHER", False)])
def test_a_variable_that_the_run_read(host, variable, stale):
    host.solution.write_text(f"import os\nMODE = os.getenv('LIB_MODE')\n{FAST}")
    ako("bench", host.task, "--full")
    ako("port", host.task, "--dry-run", **{variable: "s3cret"})
    assert benches(host) == 1 + stale
    assert not any(b"s3cret" in path.read_bytes() for path in host.task.glob(".ako/runs/*"))


def test_a_run_that_copied_the_environment_is_stale_with_a_new_variable(host):
    host.solution.write_text(f"import os\nMODE = os.environ.copy().get('LIB_MODE')\n{FAST}")
    for runs, variables in ((1, {}), (1, {}), (2, {"LIB_MODE": "1"})):
        ako("port", host.task, "--dry-run", **variables)
        assert benches(host) == runs


def test_what_runs_on_import_or_under_torch_compile_is_reached():
    source = """import torch
def _factor():
    return 2
FACTOR = _factor()
class Double(torch.nn.Module):
    def forward(self, x):
        return FACTOR * x
_compiled = torch.compile(Double(), backend="eager")
def double(x):
    return _compiled(x)
"""
    assert ako("bench", plain_task("t", solution=source, views=False), "--json").json["unreached"] == []


def test_a_helper_on_the_python_path_and_a_file_elsewhere(host, tmp_path):
    outside = write(tmp_path / "outside", {"helper.py": "", "data.txt": "1"})
    write(host.task, {"harness.py": f"import helper\nopen({str(outside / 'data.txt')!r}).read()\n{HARNESS}"})
    path = f"{outside}{os.pathsep}{os.environ['PYTHONPATH']}"
    for runs, changes in ((1, {}), (1, {}), (2, {"helper.py": "A = 1"}), (3, {"data.txt": "2"})):
        write(outside, changes)
        ako("port", host.task, "--dry-run", PYTHONPATH=path)
        assert benches(host) == runs


def test_a_compiled_solution_may_read_the_environment():
    head = "import os, torch\n\n@torch.compile(backend='eager', fullgraph=True)\n"
    solution = head + "def double(x):\n    return x * int(os.environ.get('FACTOR', '2'))\n"
    assert ako("bench", plain_task("t", solution=solution, views=False), "--json").json["cases"][0]["correct"]


def test_a_test_script_that_changes_is_run_again_and_not_reported(host):
    write(host.task, {"check.sh": "exit 0", "outer.sh": "sh $AKO_TASK/check.sh"})
    configure(host.task, validate={"tests": ['sh "$AKO_TASK/outer.sh"']})
    assert ako("run", host.task, "--json").gates["tests"] == "passed"
    write(host.task, {"check.sh": "exit 1"})
    assert "Not validated." in ako("report", host.task).out
    assert ako("run", host.task, "--json", status=1).gates["tests"] == "failed"


def test_a_commit_that_a_hook_rewrote_is_reported_only_once_it_is_measured(host):
    hook(host.path, "pre-commit", f"sed -i 's/x, 2/x, 3/' {host.PLACE}; git add -u")
    ako("port", host.task)
    assert "ako validate" in ako("report", host.task, status=2).err
    ako("validate", host.task, status=1)
    report = ako("report", host.task).out
    assert "Verdict: **wrong**" in report and git(host.path, "rev-parse", "HEAD")[:10] in report


def test_the_port_gets_no_credit_for_the_hosts_own_speedup(host):
    source = "def theirs():\n    for _ in range(3000):\n        pass\n\n\n" + SLOW.replace(
        "    for _", "    theirs()\n    for _"
    )
    parent = commit(host.path, {host.PLACE: source.replace("3000", "0")})
    write(host.task, {"input/kernel.py": source, "solution/kernel.py": source.replace("= 100", "= 50")})
    ako("run", host.task)
    report = (host.task / "REPORT.md").read_text()
    assert "geometric mean 1.9" in report and f"its parent {parent[:10]}" in report
    assert "1.9" in git(host.path, "log", "-1")
    host.solution.write_text(source.replace("= 100", "= 25"))
    ako("run", host.task)
    report = (host.task / "REPORT.md").read_text()
    assert "geometric mean 3.7" in report and f"their parent {parent[:10]}" in report
