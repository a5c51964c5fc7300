from pathlib import Path

import pytest
from world import plain_task

from ako.common.errors import SetupError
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
