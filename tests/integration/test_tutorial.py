import re
from pathlib import Path

from world import ROOT, ako, write


def test_the_first_task_fails_and_is_fixed_as_the_tutorial_says():
    page = (ROOT / "docs/tutorial/first-task.md").read_text()
    baseline, harness, settings, solution, fix = re.findall(r"^```(?:python|yaml|diff)\n(.*?)^```", page, re.M | re.S)
    sources = {"input/kernel.py": baseline, "harness.py": harness, "solution/kernel.py": solution}
    write(Path("task"), sources | {"ako.yaml": settings})
    failure = ako("bench", "task", "--json", status=1).json["failure"]
    assert (failure["check"], failure["probe"]["mutation"]) == ("tolerance", "padded")

    for old, new in re.findall(r"^-(.*)\n\+(.*)", fix, re.M):
        solution = solution.replace(old, new)
    write(Path("task"), {"solution/kernel.py": solution})
    ako("bench", "task", "--replay", "1")
    assert ako("bench", "task", "--json").json["verdict"] == "untimed"
