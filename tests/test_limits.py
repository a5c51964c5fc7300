import itertools
import json
import os
import sys
from pathlib import Path

import pytest
from world import FAST, HARNESS, SLOW, ako, configure, plain_task

from ako.common.errors import SetupError
from ako.system import process
from ako.task import load

HEAD = "name: t\nentry: kernel.py:double\ninputs: harness.py:make_inputs\n"
CASES = "cases: [{rows: 4}]\n"


def aliases(first, following, count):
    lines = (f"  a{n}: &a{n} {following.replace('*', f'*a{n - 1}')}\n" for n in range(1, count))
    return f"{CASES}grid:\n  a0: &a0 {first}\n{''.join(lines)}"


TOO_MUCH = {
    "size": (CASES + "#" * (1 << 20), "larger than 1 MiB"),
    "brackets": ("cases: " + "[" * 5000, "over 32 levels"),
    "blocks": ("cases:\n" + "- " * 100_000, "over 32 levels"),
    "a cycle": ("cases: &a [*a]", "over 32 levels"),
    "a chain of aliases": (aliases("[1]", "[*]", 40), "over 32 levels"),
    "aliases": (aliases("[1, 1]", "[*, *, *, *, *, *, *, *]", 25), "over 200,000"),
    "merges": (aliases("{a: 1}", "{<<: [*, *, *, *]}", 12), "over 200,000"),
    "values": ("cases: [" + "1," * 200_000 + "]", "over 200,000"),
    "grid": (CASES + "grid: {" + ", ".join(f"a{n}: [1, 2, 3]" for n in range(99)) + "}", "more than 10,000 points"),
    "digits": ("cases: [{rows: " + "9" * 5000 + "}]", "cannot be read as a number"),
}


@pytest.mark.parametrize("kind", TOO_MUCH)
def test_a_task_file_past_a_limit_is_refused_by_that_limit(kind):
    text, said = TOO_MUCH[kind]
    (plain_task("t") / "ako.yaml").write_text(HEAD + text)
    with pytest.raises(SetupError, match=said):
        load(Path("t"))


def test_one_within_the_limits_is_read():
    axis = list(range(100))
    text = f"cases: [&a {{rows: 1, deep: {'[' * 28}{']' * 28}}}, {{<<: *a, rows: 2}}]\ngrid: {{a: &b {axis}, b: *b}}"
    (plain_task("t") / "ako.yaml").write_text(HEAD + text)
    kernel = load(Path("t")).kernel
    assert len(kernel.grid) == 10_000 and kernel.cases[1] == kernel.cases[0] | {"rows": 2}


def test_a_child_that_prints_much_is_read_to_its_end_and_one_without_end_is_stopped():
    much = process.run(["sh", "-c", "head -c 100000000 /dev/zero; echo end"], Path.cwd(), os.environ, 120)
    assert much.status == 0 and much.output.endswith("end\n") and len(much.output) < 1 << 20
    flood = "import os\nwhile True:\n    os.write(1, bytes(1 << 20))\n"
    task = plain_task("t", solution=FAST + flood)
    assert "printing more than 1 GiB" in ako("bench", task, "--json", status=1).json["error"]["message"]
    configure(plain_task("u"), validate={"tests": [f"{sys.executable} -c '{flood}'"]})
    assert "printing more than 1 GiB" in ako("validate", "u", status=1).err


@pytest.mark.parametrize("device", ["CPU", pytest.param("GPU", marks=pytest.mark.gpu)])
def test_a_case_too_big_for_the_device_is_named_and_the_others_run(device):
    task = plain_task("t", SLOW, FAST, HARNESS, cases=[{"rows": 1 << 50}, {"rows": 4}])
    result = ako("bench", task)
    assert f"{1 << 50}: its inputs do not fit the {device}'s memory" in result.out and "Verdict: faster" in result.out


def test_a_long_log_shows_its_end_and_its_best():
    task = plain_task("t")
    ako("bench", task, "-m", "the best")
    index = task / ".ako/index.jsonl"
    first = json.loads(index.read_text())
    later = (first | {"run": n, "iteration": n, "gain": False, "hypothesis": f"idea {n}"} for n in range(2, 10_001))
    index.write_text("".join(f"{json.dumps(entry)}\n" for entry in itertools.chain([first], later)))
    shown = ako("log", task).out
    assert "the best" in shown and "idea 10000" in shown and "9,799 earlier iterations" in shown
    assert len(ako("log", task, "--json").json["iterations"]) == 10_000
