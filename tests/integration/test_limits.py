import itertools
import json
import os
import sys
from pathlib import Path

from world import FAST, HARNESS, SLOW, ako, configure, plain_task

from ako.system import process


def test_a_child_that_prints_much_is_read_to_its_end_and_one_without_end_is_stopped():
    much = process.run(["sh", "-c", "head -c 100000000 /dev/zero; echo end"], Path.cwd(), os.environ, 120)
    assert much.status == 0 and much.output.endswith("end\n") and len(much.output) < 1 << 20
    flood = "import os\nwhile True:\n    os.write(1, bytes(1 << 20))\n"
    task = plain_task("t", solution=FAST + flood)
    assert "printing more than 1 GiB" in ako("bench", task, "--json", status=1).json["error"]["message"]
    configure(plain_task("u"), validate={"tests": [f"{sys.executable} -c '{flood}'"]})
    assert "printing more than 1 GiB" in ako("validate", "u", status=1).err


def test_a_case_too_big_for_the_device_is_named_and_the_others_run(device="CPU"):
    task = plain_task("t", SLOW, FAST, HARNESS, cases=[{"rows": 1 << 50}, {"rows": 4}])
    result = ako("bench", task, "--json", status=1)
    big, small = result.json["cases"]
    assert result.missing == {("out_of_memory", "harness")} and device in big["skipped"] and small["speedup"] > 1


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
