"""Triton's interpreter, as patched, against PyTorch."""

import pytest
from world import ako, plain_task

KERNEL = """
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

absolute = tl.abs

@triton.jit
def _kernel(x_ptr, out_ptr, steps):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    x = tl.load(x_ptr + at)
    {body}

def double(x):
    out = torch.zeros(32, 32, dtype=torch.{dtype})
    _kernel[(1,)](x.contiguous(), out, 3)
    return out
"""
HARNESS = "import torch\ndef make_inputs(device, rows):\n    return (torch.randn(32, 32).bfloat16(),)\n"


@pytest.mark.parametrize(
    ("body", "dtype", "expected", "tolerance"),
    [
        ("tl.store(out_ptr + at, absolute(x) * x - x)", "bfloat16", "x.abs() * x - x", "exact"),
        ("tl.store(out_ptr + at, tl.where(x > 0, x, -2 * x))", "bfloat16", "torch.where(x > 0, x, -2 * x)", None),
        ("tl.store(out_ptr + at, x.to(tl.float32) * 1.7)", "bfloat16", "(x.float() * 1.7).bfloat16()", "exact"),
        ("tl.store(out_ptr + at, tl.dot(x, x))", "float32", "x.float() @ x.float()", None),
        ("tl.store(out_ptr + at, x * 0 + tl.max(x, 1)[:, None])", "bfloat16", "x * 0 + x.amax(1, True)", None),
        ("tl.store(out_ptr + at, tl.cumsum(x.to(tl.float32), 1))", "float32", "x.float().cumsum(1)", None),
        ("tl.store(out_ptr + at, libdevice.tanh(x.to(tl.float32)))", "float32", "x.float().tanh()", None),
        ("for _ in range(steps): tl.atomic_add(out_ptr + at, x)", "bfloat16", "x + x + x", None),
        (
            "tl.store(out_ptr + at, x.to(tl.float32) * 300)",
            "float8_e4m3fn",
            "(x.float() * 300).clamp(-448, 448).to(torch.float8_e4m3fn)",
            "exact",
        ),
    ],
)
def test_agrees_with_pytorch(body, dtype, expected, tolerance):
    baseline = f"import torch\ndef double(x):\n    return {expected}\n"
    task = plain_task("t", baseline, KERNEL.format(body=body, dtype=dtype), HARNESS, tolerance=tolerance, fixed=["x"])
    assert ako("bench", task, "--json").json["verdict"] == "untimed"


def test_what_it_cannot_run_is_not_checkable_and_not_wrong():
    body = "tl.store(out_ptr + at, tl.inline_asm_elementwise('mov.b16 $0, $1;', '=h,h', [x], tl.bfloat16, True, 1))"
    task = plain_task("t", "def double(x): return x + 0", KERNEL.format(body=body, dtype="bfloat16"), HARNESS)
    assert ako("bench", task, "--json", status=1).missing == {("needs_gpu", "solution")}


def test_a_solution_that_stops_launching_a_kernel_gets_a_note():
    baseline = KERNEL.format(body="tl.store(out_ptr + at, x + x)", dtype="bfloat16")
    task = plain_task("t", baseline, "def double(x): return x * 2", HARNESS)
    assert "the solution launches none" in ako("bench", task).out


def test_what_only_the_interpreter_can_run_is_wrong():
    body = "for _ in range(steps):\n        tl.store(out_ptr + at, x)\n        break"
    task = plain_task(
        "t",
        "def double(x): return x + 0",
        KERNEL.format(body=body, dtype="bfloat16"),
        HARNESS,
        fixed=["x"],
        views=False,
    )
    result = ako("bench", task, "--full", "--json", status=1)
    assert result.check == "compile" and "Break" in result.json["failure"]["message"]
    assert ako("bench", task, "--replay", result.json["run"], "--json", status=1).check == "compile"


def test_every_autotuned_configuration_must_compile():
    configs = "[triton.Config({}, num_warps=4), triton.Config({}, num_warps=3)]"
    kernel = KERNEL.format(body="tl.store(out_ptr + at, x)", dtype="bfloat16")
    kernel = kernel.replace("@triton.jit", f"@triton.autotune({configs}, key=[])\n@triton.jit")
    task = plain_task("t", "def double(x): return x + 0", kernel, HARNESS, fixed=["x"], views=False)
    failure = ako("bench", task, "--full", "--json", status=1).json["failure"]
    assert failure["check"] == "compile" and "num_warps" in failure["message"]
