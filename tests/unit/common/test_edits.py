import pytest

from ako.common.source import edits

SOURCE = (
    "BLOCK = 1\ndef kernel():\n    return BLOCK\ndef run(gpu):\n    if gpu:\n        return kernel()\n    return 0\n"
)


@pytest.mark.parametrize(
    ("old", "new", "reach"),
    [
        ("return 0", "return (0)  # a comment", (False, True, [])),
        ("return 0", "return 1", (True, True, [])),
        ("return BLOCK", "return 2", (True, False, ["k.py:kernel"])),
        ("BLOCK = 1", "BLOCK = 2", (True, False, ["k.py:BLOCK"])),
        ("return kernel()", "return -kernel()", (True, False, ["k.py:run"])),
    ],
)
def test_a_fallback_does_not_reach_the_kernel(old, new, reach):
    trace = edits.Trace({"k.py"}, {("k.py", 5), ("k.py", 7)})
    found = edits.reach({"k.py": SOURCE.encode()}, {"k.py": SOURCE.replace(old, new).encode()}, trace, "run")
    assert (found.edited, found.any_ran, found.unreached) == reach


TRAINING = """
BLOCK = 1
def _backward_kernel():
    return BLOCK
def backward():
    return _backward_kernel()
def run():
    return 0
"""


@pytest.mark.parametrize(
    ("old", "new", "unreached"),
    [
        ("return BLOCK", "return -BLOCK", ["k.py:_backward_kernel"]),
        ("BLOCK = 1", "BLOCK = 2", ["k.py:BLOCK"]),
        ("def _backward_kernel():\n    return BLOCK", "pass\npass", ["k.py:backward"]),
        ("def backward():\n    return _backward_kernel()", "pass\npass", ["k.py:backward (removed)"]),
        ("BLOCK = 1", "import time; time.sleep(0); BLOCK = 1", []),
    ],
)
def test_a_harmless_edit_that_ran_hides_no_other(old, new, unreached):
    solution = TRAINING.replace(old, new).replace("return 0", "return +0")
    trace = edits.Trace({"k.py"}, {("k.py", 8)})
    found = edits.reach({"k.py": TRAINING.encode()}, {"k.py": solution.encode()}, trace, "run", hosted=True)
    assert found.any_ran and found.unreached == unreached


@pytest.mark.parametrize("read", [False, True])
def test_a_changed_data_file_counts_if_it_was_read(read):
    trace = edits.Trace({"c.json"} if read else set())
    found = edits.reach({"c.json": b"1"}, {"c.json": b"2"}, trace, "run")
    assert found.edited and found.unreached == ([] if read else ["c.json"])
