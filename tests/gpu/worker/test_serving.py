"""What only a GPU shows of a kernel's use in a server or in training."""

import pytest
from integration.worker.test_kernel_code import KERNEL, task
from world import FAST, ako, configure, edit, plain_task

STAGED = """
import torch, triton, triton.language as tl

@triton.jit
def _copy(x, out, size):
    at = tl.arange(0, 64)
    tl.store(out + at, tl.load(x + at, at < size), at < size)

KEPT = torch.empty(64, device="cuda")

def double(x):
    _copy[(1,)](x, KEPT, x.numel())
    return KEPT[: x.numel()].view(x.shape) * 2
"""


@pytest.mark.parametrize(
    ("solution", "warning"),
    [
        (FAST, None),
        (FAST.replace("    return out", "    KEPT.append(x + 1)\n    return out") + "KEPT = []\n", "leaks 512 bytes"),
        (FAST.replace("    return out", "    x.new_empty(1 << 24)\n    return out"), "needs 64 MiB"),
        (STAGED, "256 bytes, passed as out, on every stream"),
    ],
    ids=["none", "leak", "peak", "streams"],
)
def test_costs_are_warned_of_with_figures(solution, warning):
    found = ako("bench", plain_task("t", solution=solution, views=False), "--json").json["warnings"]
    costs = [text for text in found if "bytes" in text or "MiB" in text]
    assert [warning in text for text in costs] == ([True] if warning else [])


def test_a_changed_line_that_was_never_compiled_is_named():
    edited = KERNEL.replace("top + tl.log(total)", "tl.log(total) + top").replace("total + 1", "total + 2")
    assert ako("bench", task(edited), "--json").json["unreached"] == ["kernel.py:_sum (line 13)"]


def test_the_passes_of_a_training_kernel_are_timed_in_graphs():
    ako("init", "t", "--template", "rmsnorm_training")
    for case in ako("bench", "t", "--json").json["cases"]:
        parts = [case["passes"][name]["solution_us"] for name in ("forward", "backward")]
        assert case["method"] == "graph" and sum(parts) == pytest.approx(case["solution_us"], rel=0.05)
        assert {"_forward", "_backward"} <= set(case["kernels"]["solution"])


RAGGED = """
import torch

def make_inputs(device, room):
    return torch.randn(room, 2048, device=device), torch.randint(1, room + 1, (1,), device=device)
"""
MASKED = """
import torch

def double(x, lens):
    return torch.where(torch.arange(len(x), device=x.device)[:, None] < lens, x * 2, 0)
"""
FROZEN = """
    if not torch.cuda.is_current_stream_capturing():
        double.blocks = (int(lens.max()) + 511) // 512
    lens = lens.clamp(max=double.blocks * 512)
    return"""


def test_a_frozen_number_of_blocks_is_wrong_though_small_inputs_fill_only_one():
    solution = MASKED.replace("\n    return", FROZEN)
    task = plain_task("t", MASKED, solution, RAGGED, cases=[{"room": 1024}], vary=["room"])
    failure = ako("bench", task, "--full", "--json", status=1).json["failure"]
    assert failure["check"] == "cuda graph" and "replayed from a CUDA graph" in failure["message"]


EQUALLY_LONG = """
import torch

def make_inputs(device, length):
    return torch.randn(3 * length, 64, device=device), torch.arange(4, device=device) * length
"""
POSITIONS = """
import torch

def double(x, cu_seqlens):
    tokens = torch.arange(len(x), device=x.device)
    position = tokens - cu_seqlens[torch.bucketize(tokens, cu_seqlens, right=True) - 1]
    return x * position[:, None]
"""
LONGEST = """
    if not torch.cuda.is_current_stream_capturing():
        double.longest = int(cu_seqlens.diff().max())
    position = position.clamp(max=double.longest)
    return"""


@pytest.mark.parametrize(("ending", "expected"), [(LONGEST, "graph_uneven"), ("\n    x = x + 0\n    return", None)])
def test_a_frozen_length_is_wrong_though_the_harness_makes_all_sequences_equally_long(ending, expected):
    solution = POSITIONS.replace("\n    return", ending)
    task = plain_task("t", POSITIONS, solution, EQUALLY_LONG, cases=[{"length": 64}])
    found = ako("bench", task, "--full", "--json", status=None).json
    assert found["verdict"] != "unchecked"
    assert (found["failure"] and found["failure"]["probe"]["mutation"]) == expected


def test_a_race_in_shared_memory_is_wrong():
    ako("init", "t", "--template", "cuda_silu_and_mul")
    race = "__shared__ volatile int flag; flag = threadIdx.x; if (flag < 0 || index >= count) return;"
    edit("t/solution/kernel.cuh", "if (index >= count) return;", race)
    configure("t", cases=[{"rows": 4, "hidden": 1024, "dtype": "bfloat16"}], grid=None, vary=None)
    failure = ako("bench", "t", "--full", "--json", status=1).json["failure"]
    assert failure["check"] == "sanitizer" and "Race reported" in failure["message"]


def test_a_barrier_missing_between_rounds_is_found_and_replayed():
    ako("init", "t", "--template", "cuda_silu_and_mul")
    loop = """__shared__ volatile int flag;
  for (int done = 0; done < hidden; done += 1024) {
    if (threadIdx.x == 0) flag = done;
    __syncthreads();
    if (flag < 0) return;
  }
  if (index >= count) return;"""
    edit("t/solution/kernel.cuh", "if (index >= count) return;", loop)
    cases = [{"rows": 4, "hidden": hidden, "dtype": "bfloat16"} for hidden in (1024, 16384)]
    configure("t", cases=cases, grid={"hidden": [512]}, vary=None)
    result = ako("bench", "t", "--full", "--json", status=1).json
    assert "Race reported" in result["failure"]["message"] and result["failure"]["probe"]["case"]["hidden"] == 16384
    assert ako("bench", "t", "--replay", 1, "--json", status=1).check == "sanitizer"


RACING = """
import torch, triton, triton.language as tl

PTX = tl.constexpr("{ .shared .b32 flag; st.volatile.shared.b32 [flag], $1; ld.volatile.shared.b32 $0, [flag]; }")

@triton.jit(repr=lambda _: "renamed")
def _double(x, out, size):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    flags = tl.inline_asm_elementwise(PTX, "=r,r", [at], tl.int32, is_pure=False, pack=1)
    tl.store(out + at, tl.load(x + at, at < size) * 2, (at < size) & (tl.min(flags) >= 0))

def double(x):
    out = x.new_empty(x.shape)
    _double[(triton.cdiv(x.numel(), 128),)](x.contiguous(), out, x.numel())
    return out
"""


# The second form is not moved to float32, so the tool has to watch every kernel.
@pytest.mark.parametrize("gemm", ["w @ w", "torch.mm(w, w, out=torch.empty_like(w))"])
def test_a_race_in_a_triton_kernel_is_found_beside_cublas(gemm):
    start = f"def double(x):\n    w = x.new_ones(1024, 1024, dtype=torch.bfloat16)\n    {gemm}\n"
    sides = (source.replace("def double(x):\n", start) for source in (FAST, RACING))
    failure = ako("bench", plain_task("t", *sides), "--full", "--json", status=1).json["failure"]
    assert failure["check"] == "sanitizer" and "Race reported" in failure["message"] and "renamed" in failure["message"]
