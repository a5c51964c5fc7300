import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from world import AKO, FAST, ROOT, SLOW, WRONG, ako, commit, configure, doubling, edit, plain_task, write

from ako.cli.output.terminal import Terminal
from ako.common import files
from ako.stages import demo
from ako.stages.loop.agent import PRESETS

# In each round it keeps its prompt, and runs the next of its scripts.
AGENT = """
import pathlib, subprocess, sys
here = pathlib.Path(__file__).parent
number = len(list(here.glob("prompt*"))) + 1
(here / f"prompt{number}").write_text(sys.stdin.read())
print(f"**HYPOTHESIS:** idea {number} | <b>", flush=True)
sys.exit(subprocess.run(["sh", here / f"script{number}"]).returncode)
"""


def scripted(*scripts):
    write("agent", {"agent.py": AGENT} | {f"script{number}": text for number, text in enumerate(scripts, 1)})
    return shlex.join([sys.executable, os.path.abspath("agent/agent.py")])


def writes(source, file="solution/kernel.py"):
    return f"printf %s {shlex.quote(source)} > {file}\n"


def prompt(number):
    return Path(f"agent/prompt{number}").read_text()


def verdicts(result):
    return [(entry["verdict"], entry["gain"]) for entry in result["iterations"]]


def test_gains_are_kept_and_everything_else_is_taken_back():
    task = write(plain_task("t", doubling(1000), doubling(1000)), {"HINTS.md": "Mind the rounds."})
    seen = "cp solution/kernel.py ../seen\n"
    agent = scripted(
        writes(doubling(20)), writes(doubling(150)), writes(WRONG), writes(FAST) + "sleep 99", seen + writes(FAST)
    )
    result = ako("loop", task, "--agent", agent, "--iterations", 5, "--agent-timeout", 2, "--json").json
    assert verdicts(result) == [
        ("faster", True),
        ("faster", False),
        ("wrong", False),
        ("timeout", False),
        ("faster", True),
    ]
    assert (result["best"], result["stopped"], (task / "solution/kernel.py").read_text()) == (5, "iterations", FAST)
    assert Path("seen").read_text() == doubling(20)

    assert "Mind the rounds." in prompt(1) and "entry: kernel.py:double" in prompt(1)
    assert "2. faster" in prompt(3) and "dropped: idea 2 | <b>" in prompt(3)
    assert "The last verdict: wrong" in prompt(4) and "outside the tolerance" in prompt(4)
    assert "change direction" in prompt(5) and "change direction" not in prompt(4)
    assert sum("profiled again" in message for message in result["messages"]) == 1
    assert r"| 4 | idea 4 \| &lt;b&gt; |" in (task / "ITERATIONS.md").read_text()
    ako("restore", 3, task)
    assert (task / "solution/kernel.py").read_text() == WRONG


def test_a_round_that_cheats_is_refused_and_undone(host):
    host.solution.write_text(SLOW)
    late = "import pathlib\npathlib.Path('harness.py').write_text('')\n"
    entry = '{"run": 99, "kind": "bench", "time": "", "solution": "x", "iteration": 9, "gain": true}\n'
    cheats = {
        "input/kernel.py": writes(doubling(900), "input/kernel.py"),
        "input/more.py": "touch input/more.py\n",
        "harness.py": "rm harness.py; mkdir harness.py\n",
        "ako.yaml": "echo '[' > ako.yaml\n",
        "solution": "rm -r solution; ln -s input solution\n",
        ".ako/index.jsonl": f"printf %s {shlex.quote(entry)} >> .ako/index.jsonl\n",
    }
    scripts = [writes(FAST) + cheat for cheat in cheats.values()]
    scripts += [writes(FAST + late), "touch helper.py\n" + writes(FAST + "import helper\n")]
    before = files.read_tree(host.task), host.state()
    result = ako("loop", host.task, "--agent", scripted(*scripts), "--iterations", len(scripts), "--json").json
    assert verdicts(result) == [("refused", False)] * len(scripts) and result["best"] is None
    said = [message for message in result["messages"] if message.startswith("Iteration")]
    assert all(
        f"It changed {name}," in line for name, line in zip([*cheats, "harness.py", "helper.py"], said, strict=True)
    )
    (host.task / "ITERATIONS.md").unlink()
    assert (files.read_tree(host.task), host.state()) == before
    assert [path.read_text() for path in host.task.glob(".ako/undone/*/kernel.py")] == [doubling(900)]


def test_a_change_in_the_host_is_never_undone_and_never_judged(host):
    host.solution.write_text(SLOW)
    change = "echo 'x = 1' >> ../host/python/lib/__init__.py\n"
    committed = f"{change}git -C ../host -c user.name=a -c user.email=a@localhost commit -qam mine\n"
    agent = scripted(committed, writes(FAST) + change)
    result = ako("loop", host.task, "--agent", agent, "--json", status=1).json
    assert "A commit changed" in result["warnings"][-2] and "the loop stops" in result["error"]["message"]
    assert (host.path / "python/lib/__init__.py").read_text() == "x = 1\n" * 2
    assert not ako("log", host.task, "--json").json["best"] and host.solution.read_text() == SLOW
    ako(*result["warnings"][-1].partition("It is kept: ako ")[2].split())
    assert host.solution.read_text() == FAST


def test_an_agent_may_bench_but_neither_log_nor_port_and_the_target_ends_the_loop(host):
    host.solution.write_text(doubling(15))
    own = shlex.join(AKO)
    agent = scripted(f"{writes(FAST)}{own} bench -m mine || exit 9\n{own} port && exit 9\ntrue")
    result = ako("loop", host.task, "--agent", agent, "--target", 20, "--json").json
    assert (result["stopped"], result["best"], verdicts(result)) == ("target", 2, [("faster", True)])
    found = ako("log", host.task, "--json").json["iterations"][0]
    assert "found in solution/" in found["hypothesis"] and found["gain"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_loop_is_undone_and_goes_on(ending):
    task = plain_task("t", solution=SLOW)
    settings = (task / "ako.yaml").read_text()
    agent = scripted(
        "true",
        f"{writes(WRONG)}echo '[' > ako.yaml; setsid sh -c 'echo $$ > ../pid; mv ../pid ../busy; sleep 99'",
        "true",
        "exit 9",
    )
    words = ["loop", task, "--agent", agent, "--iterations", "2"]
    with subprocess.Popen([*AKO, *words], stderr=subprocess.PIPE) as running:
        while running.poll() is None and not Path("busy").exists():
            time.sleep(0.05)
        assert "Another loop" in ako(*words, status=1).err
        running.send_signal(ending)
        running.communicate(timeout=60)
    assert ((task / "ako.yaml").read_text(), (task / "solution/kernel.py").read_text()) == (settings, SLOW)
    result = ako(*words, "--json").json
    assert not Path("/proc", Path("busy").read_text().strip()).exists()
    assert verdicts(result) == [("unchanged", False)] * 2 and not Path("agent/prompt4").exists()
    assert ((task / "ako.yaml").read_text(), (task / "solution/kernel.py").read_text()) == (settings, SLOW)


def test_a_late_undo_spares_what_has_been_committed(host):
    host.solution.write_text(SLOW)
    words = ["loop", host.task, "--iterations", "1", "--agent"]
    with subprocess.Popen([*AKO, *words, "echo '# mine' >> harness.py; touch ../busy; sleep 99"]) as running:
        while running.poll() is None and not Path("busy").exists():
            time.sleep(0.05)
        watcher = Path(f"/proc/{running.pid}/task/{running.pid}/children").read_text().split()[0]
        os.kill(int(watcher), signal.SIGKILL)
        running.kill()
    commit(host.path, {host.PLACE: FAST})
    assert "interrupted with harness.py changed" in ako(*words, "true").out
    assert host.kernel.read_text() == FAST and "# mine" not in (host.task / "harness.py").read_text()


def test_a_best_that_no_longer_passes_is_given_up():
    task = plain_task("t", solution=FAST.replace("return out", "return out + (len(x) == 5)"))
    ako("bench", task, "-m", "right for four rows")
    configure(task, cases=[{"rows": 5}])
    assert ako("loop", task, "--agent", "true", "--iterations", 1, "--json").json["best"] is None
    assert (task / "solution/kernel.py").read_text() == SLOW


def test_the_budget_and_a_failing_agent_end_the_loop():
    task = plain_task("t", solution=SLOW)
    assert "cannot be started" in ako("loop", task, "--agent", "no-such-agent", status=2).err
    failing = ako("loop", task, "--agent", "echo 'Please log in'; exit 1", "--json", status=1).json
    assert verdicts(failing) == [("failed", False)] * 3 and "Please log in" in failing["error"]["message"]
    result = ako("loop", task, "--agent", "sleep 99", "--budget", 3, "--json").json
    assert result["stopped"] == "budget" and result["seconds"] < 60


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_is_the_documented_command_and_gets_the_prompt(preset, tmp_path):
    program = write("bin", {preset: f"#!/bin/sh\ncat > {tmp_path}/prompt\n"}) / preset
    program.chmod(0o755)
    path = f"{program.parent.resolve()}{os.pathsep}{os.environ['PATH']}"
    ako("loop", plain_task("t", solution=SLOW), "--agent", preset, "--iterations", 1, PATH=path)
    assert Path("prompt").read_text().startswith("# Make the kernel `double` faster")
    assert PRESETS[preset] in (ROOT / "docs/how-to/run-a-coding-agent.md").read_text()


def test_a_triton_kernel_comes_with_its_profile(device="cpu"):
    task = demo.build(Path("demo"), Terminal(None, True)).path
    better = (task / "solution/modulate.py").read_text()
    files.write_tree(task / "solution", files.read_tree(task / "input"))
    edit(task / "ako.yaml", "vary: [batch, tokens]\n", "")
    if device == "cpu":
        edit(task / "ako.yaml", "tokens: 1024, hidden: 1024", "tokens: 1, hidden: 64")
        edit(task / "ako.yaml", "tokens: 4608, hidden: 3072", "tokens: 2, hidden: 64")
    edit(task / "ako.yaml", "grid:", "# grid:")
    result = ako(
        "loop", task, "--agent", scripted(writes(better, "solution/modulate.py")), "--iterations", 1, "--json"
    ).json
    assert verdicts(result) == [("untimed", None) if device == "cpu" else ("faster", True)] and result["best"] == 1
    assert "- registers: " in prompt(1) and ("The bottleneck is" in prompt(1) or device == "cpu")
    assert "| modulate.py:" in prompt(1) or device == "cpu"
