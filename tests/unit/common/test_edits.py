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
