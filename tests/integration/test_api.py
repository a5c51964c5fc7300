import subprocess
import sys
import typing

import pytest
import world
from world import FAST, WRONG, configure, doubling, edit, git, write

import ako


def test_every_stage_returns_what_json_prints(host, capfd, caplog):
    caplog.set_level("INFO", "ako")
    task = ako.init("t", source=f"{host.kernel}:double").task
    edit(f"{task}/harness.py", "# FILL IN", "#")
    configure(task, vary=None, tune={"ROUNDS": [1, 50]}, cases=[{"rows": 2, "hidden": 8, "dtype": "float32"}])
    assert ako.preflight(task, check=True).repositories[0].branch == "main"
    assert ako.add("README", task).host_path == "README"
    assert ako.tune(task).choices[0].config == {"ROUNDS": 1}
    bench = ako.bench(task, full=True, message="tuned")
    assert (bench.verdict, bench.iteration, bench.cases[0].correct) == ("faster", 1, True)
    assert ako.restore(0, task).restored == "the baseline" and ako.restore("best", task).restored == "iteration 1"
    assert ako.loop(task, agent="true", iterations=1).best == 1
    assert ako.port(task).commit == git(host.path, "rev-parse", "HEAD")
    assert [gate.status for gate in ako.validate(task).gates][:3] == ["passed"] * 3
    assert ako.run(task).verdict == "faster" and "faster" in ako.report(task).markdown
    assert capfd.readouterr() == ("", "") and "is canonical" in caplog.text

    assert ako.to_data(ako.log(task)).items() <= world.ako("log", task, "--json").json.items()
    printed = world.ako("bench", task, "--json").json
    assert printed.keys() - ako.to_data(bench).keys() == {"schema", "command", "ok", "messages"}


def test_a_no_is_returned_where_there_is_a_result_and_raised_where_there_is_none(host):
    host.solution.write_text(WRONG)
    bench = ako.bench(host.task)
    assert bench.verdict == "wrong" and "tolerance" in bench.error.message
    host.solution.write_text(doubling(400))
    with pytest.raises(ako.Refusal) as refusal:
        ako.port(host.task, accept="same")
    assert "--accept slower" in refusal.value.hint
    write(".", {"file": FAST})
    for call in (
        lambda: ako.bench("nowhere"),
        lambda: ako.bench(host.task, timeout=0),
        lambda: ako.profile(host.task, case=9),
        lambda: ako.scan(trace="file"),
        lambda: ako.init("x" * 300, template="rmsnorm"),
    ):
        with pytest.raises(ako.SetupError):
            call()


def test_it_is_typed_and_never_imports_torch():
    functions = [getattr(ako, name) for name in ako.__all__ if name.islower()]
    assert all("return" in typing.get_type_hints(function) for function in functions)
    code = "import ako, sys; ako.bench; sys.exit(bool({'torch', 'triton', 'typer', 'rich'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
