"""What ako sees within Triton kernels."""

import subprocess
import sys

import pytest
from world import ako, plain_task, write

KERNEL = """
import torch, triton, triton.language as tl

@triton.jit
def _sum(x, out, columns, MODE: tl.constexpr, BLOCK: tl.constexpr):
    top, total = float("-inf"), 0.0
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        part = tl.load(x + tl.program_id(0) * columns + at, at < columns, float("-inf"))
        higher = tl.maximum(top, tl.max(part))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(part - higher))
        top = higher
    if MODE == 1:
        total = total + 1
    elif MODE == 2:
        tl.static_assert(False, "no such mode")
    tl.store(out + tl.program_id(0), top + tl.log(total))

def double(x):
    _sum[(len(x),)](x, out := x.new_empty(len(x)), x.shape[1], 0, 4096)
    return out
"""
HARNESS = (
    "import torch\n\ndef make_inputs(device, rows, columns):\n    return (torch.randn(rows, columns, device=device),)\n"
)


def task(solution, rows=2, columns=8, **settings):
    return plain_task(
        "t", KERNEL, solution, HARNESS, cases=[{"rows": rows, "columns": columns}], views=False, **settings
    )


def test_a_changed_line_that_no_input_ran_is_named_unless_it_is_an_error_path():
    edited = KERNEL.replace("top + tl.log(total)", "tl.log(total) + top").replace("no such", "unknown")
    assert ako("bench", task(edited), "--full", "--json").json["unreached"] == []
    result = ako("bench", task(edited.replace("total + 1", "total + 2")), "--full", "--json", status=1)
    assert result.json["unreached"] == ["kernel.py:_sum (line 13)"] and result.missing == {("unreached", "harness")}


def test_shrinking_leaves_a_loop_more_than_one_round():
    forgetful = KERNEL.replace("total * tl.exp(top - higher)", "total")
    result = ako("bench", task(forgetful, 65536, 32768, vary=["rows", "columns"]), "--json", status=1)
    assert result.json["failure"]["probe"]["mutation"] == "long_loops"


def test_or_else_says_that_it_did_not():
    result = ako("bench", task(KERNEL, 4096, 8, vary={"rows": [1, 4096]}), "--json").json
    assert any("never went round twice: kernel.py:6" in warning for warning in result["warnings"])


def test_a_kernel_that_compiles_is_not_wrong_because_the_interpreter_refuses_it():
    valid = KERNEL.replace("tl.log(total))", "tl.log(total) + tl.extra.cuda.num_warps() * 0)")
    assert ako("bench", task(valid), "--json", status=1).missing == {("needs_gpu", "solution")}
    write("t", {"input/kernel.py": valid})
    assert "run the task on a GPU" in ako("bench", "t", status=2).err
    assert (
        ako("bench", task(KERNEL.replace("tl.log(total)", "tl.log(total, 2, 3)")), "--json", status=1).check == "error"
    )


def test_only_a_solution_that_recompiles_for_each_size_is_warned_of():
    def warned(solution):
        found = ako("bench", task(solution, vary={"columns": [8, 40]}), "--json").json["warnings"]
        return any("compiles again" in warning for warning in found)

    assert warned(KERNEL.replace("columns, MODE", "columns: tl.constexpr, MODE"))
    assert not warned(KERNEL.replace("0, 4096", "0, triton.next_power_of_2(x.shape[1])"))


def test_the_compiled_lines_of_a_kernel_are_known():
    script = (
        KERNEL
        + """
from ako.worker.compat import triton as compat
compat.OfflineDriver().activate()
for mode in (0, 1):
    kernel = _sum.warmup(torch.float32, torch.float32, 8, mode, 16, grid=(1,))
    print(sorted(line for _, line in compat.compiled_lines(kernel) if line in (11, 13, 15) and _ == __file__))
from ako.worker.languages.triton import producer
kernel = producer._copy_late.warmup(torch.uint8, torch.uint8, 8, 1000, BLOCK=2048, grid=(1,))
print(kernel.asm["ptx"].index("launch_dependents") < kernel.asm["ptx"].index("globaltimer"))
"""
    )
    path = write(".", {"script.py": script}).resolve() / "script.py"
    assert subprocess.check_output([sys.executable, path], text=True).split("\n") == ["[11]", "[11, 13]", "True", ""]


def test_a_grid_function_counts_as_run():
    edited = KERNEL.replace("    _sum[(len(x),)]", "    def grid(meta):\n        return (len(x),)\n\n    _sum[grid]")
    assert ako("bench", task(edited), "--json").json["unreached"] == []


AUTOTUNED = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": n}) for n in (1, 2)], ["rows"])
@triton.jit
def _double(x, out, rows, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK * 8 + tl.arange(0, BLOCK * 8)
    tl.store(out + at, 2 * tl.load(x + at, at < rows * 8), at < rows * 8)

def double(x):
    _double[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out := torch.empty_like(x), len(x))
    assert len(_double.cache) == 1, "it has searched for a size other than the case's"
    return out
"""


def test_an_autotuned_kernel_is_checked_at_other_sizes_without_a_search():
    def bench(name, solution):
        sides = "def double(x):\n    return 2 * x\n", solution
        folder = plain_task(
            name, *sides, HARNESS, cases=[{"rows": 4, "columns": 8}], vary={"rows": [1, 9]}, views=False
        )
        return ako("bench", folder, "--full", "--json", status=None).json

    assert bench("right", AUTOTUNED)["ok"]
    rounds_down = AUTOTUNED.replace('triton.cdiv(len(x), meta["BLOCK"])', 'max(len(x) // meta["BLOCK"], 1)')
    assert bench("wrong", rounds_down)["failure"]["probe"]["case"]["rows"] % 2


GATHER = """
import torch, triton, triton.language as tl

@triton.jit
def _gather(pool, ids, out):
    row = tl.load(ids + tl.program_id(0)).to(tl.int64)
    tl.store(out + tl.program_id(0) * 64 + tl.arange(0, 64), tl.load(pool + row * 64 + tl.arange(0, 64)))

def double(pool, ids):
    _gather[(len(ids),)](pool, ids, out := pool.new_empty(len(ids), 64))
    return out

def make_inputs(device, **sizes):
    (rows,) = sizes.values()
    return torch.randn(rows, 64).half(), torch.tensor([5, 2], dtype=torch.int32)
"""


@pytest.mark.parametrize(("size", "expected"), [("pages", "far_pages"), ("experts", None)])
def test_a_pool_of_experts_does_not_grow_to_millions(size, expected):
    limited = GATHER.replace("    _gather[", "    assert len(pool) < 5000\n    _gather[")
    folder = plain_task("t", GATHER, limited, GATHER, cases=[{size: 8}], views=False, pools=["pool"])
    failure = ako("bench", folder, "--full", "--json", status=None).json["failure"]
    assert (failure and failure["probe"]["mutation"]) == expected


def test_an_atomics_mask_may_hold_a_scalar():
    masked = "tl.atomic_add(out + tl.program_id(0) + tl.arange(0, 2), top, (tl.arange(0, 2) < 0) & (columns != 0))"
    assert ako("bench", task(KERNEL.replace("    if MODE == 1", f"    {masked}\n    if MODE == 1")), "--json").json[
        "ok"
    ]


def test_a_changed_loop_that_no_case_repeats_is_named():
    forgetful = KERNEL.replace("total * tl.exp(top - higher)", "total")
    warnings = ako("bench", task(forgetful), "--full", "--json").json["warnings"]
    assert any("changed loops never went round twice: kernel.py:6" in warning for warning in warnings)
