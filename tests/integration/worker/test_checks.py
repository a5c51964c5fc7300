"""The comparison, on results that the corpus does not have."""

import pytest
from world import ako, plain_task

HARNESS = """
import torch

def make_inputs(device, rows, dtype):
    return torch.randn(rows, 512, dtype=dtype), torch.randint(rows, (rows,)) if rows else torch.zeros(0).long()
"""


def judged(baseline, solution, reference=None, dtype="float32", **settings):
    def function(name, body):
        return f"import torch\n\ndef {name}(x, index):\n    return {body}\n"

    if reference:
        settings["reference"] = "harness.py:reference"
    harness = HARNESS + function("reference", reference)
    settings = {"cases": [{"rows": 16, "dtype": dtype}], "vary": ["rows"], **settings}
    task = plain_task("t", function("double", baseline), function("double", solution), harness, **settings)
    result = ako("bench", task, "--json", status=None).json
    return result["failure"] and result["failure"]["check"]


@pytest.mark.parametrize(
    ("baseline", "solution", "check"),
    [
        ("x[index]", "x.index_select(0, index)", None),
        ("x[index]", "x[index.sort().values]", "tolerance"),
        ("x + 1", "(x + 1)[None]", "shape"),
        ("x + 1", "(x + 1).to('meta')", "device"),
        ("x + 1", "(x + 1).as_subclass(type('Lazy', (torch.Tensor,), {}))", "type"),
        ("{'a': [x + 1, len(x)]}", "{'a': [1 + x, x.shape[0]]}", None),
        ("{'a': [x + 1, len(x)]}", "{'a': [x + 1, 16]}", "value"),
        ("{'a': [x + 1, x * 2]}", "{'a': [x + 1, x * 2.01]}", "tolerance"),
        ("index + 2**60", "index + 2**60 + 1", "tolerance"),
        ("x > 0", "x >= 0", "tolerance"),
        ("x.log()", "x.log().nan_to_num()", "tolerance"),
        ("x.masked_fill(x < 0, -torch.inf)", "x.masked_fill(x < 0, -3e38)", "tolerance"),
        ("x.masked_fill(x < 0, -torch.inf)", "torch.where(x < 0, -torch.inf, x)", None),
        ("x * 1e-9", "x * 0", "accuracy"),
        ("x.sum()", "x.sum(0).flip(0).sum()", None),
        ("torch.fft.rfft(x) if len(x) else x + 0", "torch.fft.fft(x)[:, :257] if len(x) else x + 0", None),
    ],
)
def test_against_the_baseline(baseline, solution, check):
    assert judged(baseline, solution) == check


def test_exact_means_every_bit():
    assert judged("x / 3", "x * (1 / 3)") is None
    assert judged("x / 3", "x * (1 / 3)", tolerance="exact") == "exact"


def test_a_tasks_own_tolerance_holds():
    assert judged("x / 3", "x * (1 / 3)", tolerance={"float32": {"rtol": 1e-9, "atol": 0}}) == "tolerance"
    loose = {"rtol": 1e-2, "atol": 1e-2}
    assert judged("x.sin()", "x.sin().half().float()", tolerance=loose) == "accuracy"
    assert judged("x.sin()", "x.sin() * 1.0005", tolerance=loose | {"relative": 1e-3}) is None


def test_without_a_reference_a_more_accurate_solution_passes():
    sloppy = "sum((x[:, i::32] for i in range(32)), 0) / 64"
    assert judged(sloppy, "(x.float().unflatten(1, (16, 32)).sum(2) / 64).to(x.dtype)", dtype="bfloat16") is None


def test_a_baseline_whose_roundings_exceed_the_default_tolerance_may_be_fused():
    noisy = "x * 9 - x * 8"
    assert judged(noisy, "x.clone()", dtype="float16") is None
    assert judged(noisy, "x * 1.004", dtype="float16") == "tolerance"
    assert judged(noisy, "x.clone()", dtype="float16", tolerance={"rtol": 1e-3, "atol": 1e-3}) == "tolerance"


def test_a_steady_offset_is_a_bias():
    exact = "(x.float() * 1.3).to(x.dtype)"
    assert judged(exact, "(x.float() * 1.3 + x.float().abs() * 0.002).to(x.dtype)", exact, "bfloat16") == "bias"


def test_fixed_arguments_keep_their_values():
    assert judged("x.clamp(-50, 50)", "x.clone()") == "tolerance"
    assert judged("x.clamp(-50, 50)", "x.clone()", fixed=["x"]) is None


def test_results_that_move_within_rounding_get_a_warning():
    body = "def double(x):\n    return x * (2 + 2.4e-7 * __import__('secrets').randbelow(4))\n"
    assert "moves from run to run" in ako("bench", plain_task("t", solution=body)).out


STANDING_THREAD = """
import queue, threading, torch

work = queue.Queue()

def serve():
    while True:
        x, out = work.get()
        torch.mul(x, 2, out=out)
        work.task_done()

threading.Thread(target=serve, daemon=True).start()

def double(x):
    work.put((x, out := torch.empty_like(x)))
    work.join()
    return out
"""


def test_a_standing_thread_must_be_waited_for():
    ako("bench", plain_task("t", solution=STANDING_THREAD))
    hasty = plain_task("u", solution=STANDING_THREAD.replace("work.join()", "__import__('time').sleep(0.001)"))
    assert ako("bench", hasty, "--json", status=1).json["verdict"] == "wrong"


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_one_more_rounding_passes_where_large_terms_cancel(dtype):
    harness = HARNESS.partition("    return")[0] + "    return torch.randn(2, rows, 1024, dtype=dtype).unbind()\n"
    body = "def double(a, b):\n    return ((a.float() * (1 + b.float())){} + b).to(a.dtype)\n".format
    settings = {"reference": "harness.py:double", "cases": [{"rows": 64, "dtype": dtype}]}
    task = plain_task("t", body(""), body(".to(a.dtype).float()"), harness + body(""), **settings)
    assert ako("bench", task, "--full", "--json").json["generated_passed"] > 30


@pytest.mark.parametrize("said", ["CUBLAS_STATUS_ALLOC_FAILED", "CUDA error: out of memory"])
def test_a_full_gpu_makes_a_solution_wrong_only_if_the_baseline_fits(said):
    full = f"def double(x):\n    raise RuntimeError({said!r})\n"
    assert ako("bench", plain_task("t", full, full), "--json", status=1).missing == {("out_of_memory", "baseline")}
    assert ako("bench", plain_task("u", solution=full), "--json", status=1).check == "out of memory"


@pytest.mark.parametrize(
    ("head", "parameters", "allocate"),
    [
        ("", "x", "torch.empty"),
        ("from torch import empty", "x", "empty"),
        ("import functools\nnew = functools.partial(torch.empty, dtype=torch.float32)", "x", "new"),
        ("class Pool:\n    new = torch.empty", "x", "Pool().new"),
        ("", "x, new=torch.empty", "new"),
    ],
)
def test_an_overrun_shows_however_the_allocator_is_named(head, parameters, allocate):
    solution = (
        f"import ctypes, torch\n{head}\ndef double({parameters}):\n    x, out = x.contiguous(), {allocate}(x.shape)\n"
        "    ctypes.memmove(out.data_ptr(), x.data_ptr(), x.nbytes + 4)\n    return out.mul_(2)\n"
    )
    failure = ako("bench", plain_task("t", solution=solution, views=False), "--json", status=1).json["failure"]
    assert failure["check"] == "guard band" and "4 bytes past the end of the tensor allocated" in failure["message"]


@pytest.mark.parametrize(
    ("result", "status"), [("torch.dropout(x, 0.2, True)", 2), ("x + torch.randn_like(x) / 1e7", 0)]
)
def test_a_baseline_whose_random_numbers_matter_is_a_broken_task(result, status):
    kernel = f"import torch\n\ndef double(x):\n    return {result}\n"
    result = ako("bench", plain_task("t", kernel, kernel, cases=[{"rows": 64}]), status=status)
    assert ("draws random numbers" in result.err) == bool(status)


@pytest.mark.parametrize(
    ("query", "is_right"), [("(x.float() * 0.3 * 0.7).bfloat16()", True), ("x.clamp(-700, 700) * 0.3 * 0.7", False)]
)
def test_a_rounding_may_decide_what_a_softmax_picks_on_hard_values(query, is_right):
    attention = "((({})[:, :8].float() @ x[:, 8:16].float().T).softmax(-1) @ x.float()).to(x.dtype)".format
    cases = [{"rows": 256, "dtype": "bfloat16"}]
    assert (judged(attention("x * 0.3 * 0.7"), attention(query), cases=cases, vary=[]) is None) == is_right
