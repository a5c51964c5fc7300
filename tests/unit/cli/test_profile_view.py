import io
import re

from rich.console import Console

from ako.cli.output import profile
from ako.common.records.profile import Launch, MachineCode, Profile


def test_of_many_launches_the_longest_and_the_triton_kernels_are_shown():
    launches = [Launch(f"library{n}", duration_us=100 + n) for n in range(20)]
    launches += [Launch("own", duration_us=1, code=MachineCode(9, {}, {}, 0, 0, 0))]
    console = Console(file=io.StringIO(), width=200)
    profile.show(console, Profile("ncu", {"baseline": [], "solution": launches}))
    shown = console.file.getvalue()
    assert re.findall(r"solution (\d+)", shown) == [str(n) for n in range(14, 22)]
    assert "own" in shown and "13 more" in shown


def test_a_long_case_is_not_broken_inside_a_number():
    launches = [Launch("k" * 30, duration_us=1)]
    case = {"batch": 64, "longest_sequence_in_the_batch": 1234567}
    console = Console(file=io.StringIO(), width=60)
    profile.show(console, Profile("ncu", {"baseline": launches, "solution": launches}, case))
    assert "longest_sequence_in_the_batch=1234567" in console.file.getvalue()
