import os
from pathlib import Path

import pytest
from solutions import solutions
from world import FAST, HARNESS, ako, configure, edit, plain_task


def from_corpus(name):
    return next(solution for solution in solutions() if str(solution) == name).task(Path("t"))


@pytest.mark.parametrize("fusion", [[], ["--fusion"]], ids=["kernel", "fusion"])
def test_the_demo_passes_every_gate(fusion):
    result = ako("demo", *fusion, "--json")
    assert result.json["verdict"] == "faster" and set(result.gates.values()) == {"passed"}
    assert len(list(Path("ako-demo/task/.ako/profiles").glob("*.ncu-rep"))) == 2
    report = Path("ako-demo/task/REPORT.md").read_text()
    assert "duration under ncu" in report and report.count("REPORT-images/") == 2
    assert all(f"| model: {check} | passed |" in report for check in ("ran", "output", "memory", "cold start"))
    assert "a large copy" in Path("ako-demo/task/REPORT.html").read_text()
    print(report)


def test_a_case_has_its_kernels_rates_and_launch_cost():
    case = ako("bench", from_corpus("gemm is PyTorch's own"), "--json").json["cases"][0]
    assert case["method"] == "graph" and case["kernels"]["baseline"] == ["_kernel"] != case["kernels"]["solution"]
    assert case["tflops"] == pytest.approx(2 * 64 * 96 * 2048 / case["solution_us"] / 1e6)
    assert 0 < case["of_peak"] < 1 and case["launch_us"].keys() == {"baseline", "solution"}


def test_in_place_kernels_with_several_launches_are_timed():
    case = ako("bench", from_corpus("add_norm takes several launches"), "--json").json["cases"][0]
    assert case["method"] == "graph" and len(case["kernels"]["solution"]) > 2
    shares = case["shares"]["solution"]
    assert set(case["kernels"]["solution"]) <= shares.keys() and sum(shares.values()) == pytest.approx(1)


def test_a_call_that_cannot_be_captured_is_timed_another_way():
    result = ako("bench", from_corpus("rmsnorm reads a value back"), "--json").json
    assert [case["method"] for case in result["cases"]] == ["cupti", "cupti"]
    assert any("cannot be captured" in note for note in result["notes"])


def test_a_slow_call_in_place_is_timed_on_its_original_input():
    source = "import time\n\ndef double(x):\n    x[0, 0].item()\n    time.sleep(0.021)\n    return x.mul_(2)\n"
    task = plain_task("t", source, source.replace("mul_(2)", "add_(x)"), cases=[{"rows": 64}], mutates=["x"])
    assert [case["method"] for case in ako("bench", task, "--json").json["cases"]] == ["cupti"]


def test_cupti_and_a_graph_agree_on_a_kernel_that_is_not_short():
    harness = "import torch\n\ndef make_inputs(device, rows):\n    return (torch.randn(rows, 8, device=device),)\n"
    plain, times = "def double(x):\n    return x * 2\n", {}
    for name, solution in (("graph", plain), ("cupti", plain.replace("return", "x[0, 0].item()\n    return"))):
        case = ako(
            "bench",
            plain_task(name, plain, solution, harness, cases=[{"rows": 1 << 23}], waive=["cuda graph"]),
            "--json",
        ).json
        times[case["cases"][0]["method"]] = case["cases"][0]["baseline_us"]
    assert times["cupti"] == pytest.approx(times["graph"], rel=0.2)


def test_only_the_sanitizer_sees_a_stray_read():
    task = from_corpus("rmsnorm loads without a mask")
    configure(task, vary=None)
    ako("bench", task)
    result = ako("bench", task, "--full", "--json", status=1).json
    assert result["failure"]["check"] == "sanitizer" and "Invalid __global__ read" in result["failure"]["message"]


def test_a_fault_of_the_gpu_is_blamed_on_the_right_side():
    task = from_corpus("rmsnorm divides by the root")
    edit(task / "input/kernel.py", "x.stride(1), hidden", "x.stride(1) if x.stride(1) == 1 else 2**40, hidden")
    result = ako("bench", task, "--json").json
    assert [(finding["mutation"], finding["cause"]) for finding in result["findings"]] == [("transposed", "baseline")]
    edit(task / "solution/kernel.py", "x.stride(0),", "2**40,")
    assert "illegal memory access" in ako("bench", task, status=1).text


def test_a_time_below_the_physical_floor_is_refused():
    harness = HARNESS.replace("rows, 8", "rows, 4096")
    baseline, solution = (
        f"def double(x):\n    return x[:1, :1].mul(2).expand_as(x){end}\n" for end in (".contiguous()", "")
    )
    task = plain_task("t", baseline, solution, harness, cases=[{"rows": 8192}])
    assert ako("bench", task, "--json", status=1).check == "physical floor"


def test_an_input_too_big_to_compare_is_skipped_and_the_others_run():
    limit = "\ntorch.cuda.set_per_process_memory_fraction(1.5e9 / torch.cuda.mem_get_info()[1])\n"
    solution = "def double(x):\n    return x * 2.0000002\n"  # not the same bits, so that it is measured in float64
    cases = [{"rows": 2**22}, {"rows": 4}]
    task = plain_task("t", FAST, solution, HARNESS + limit, cases=cases)
    result = ako("bench", task, "--json", status=1)
    big, small = result.json["cases"]
    assert result.missing == {("out_of_memory", "environment")}
    assert big["skipped"] == "checking it does not fit the GPU's memory" and small["correct"]


def test_memory_that_others_hold_does_not_excuse_the_largest_input():
    """Taking the memory would fail the tests that run beside this one, so the harness only makes it look taken."""
    task = from_corpus("rmsnorm wraps its offsets at 2^31")
    crowded = """
total = torch.cuda.mem_get_info()[1]
torch.cuda.set_per_process_memory_fraction(4e9 / total)
torch.cuda.mem_get_info = lambda device=None: (int(4e9), total)
"""
    (task / "harness.py").write_text((task / "harness.py").read_text() + crowded)
    assert ako("bench", task, "--full", "--json", status=1).missing == {("memory_in_use", "environment")}


def test_a_gain_from_overlapping_itself_shows_only_in_isolation():
    task = from_corpus("rmsnorm divides by the root")
    source = (task / "input/kernel.py").read_text().replace("BLOCK=triton", "launch_pdl=True, BLOCK=triton")
    overlap = "    tl.extra.cuda.gdc_launch_dependents()\n    tl.extra.cuda.gdc_wait()\n    row = "
    (task / "solution/kernel.py").write_text(source.replace("    row = ", overlap))
    alone, between = (ako("bench", task, *flag, "--json").json for flag in (["--isolated"], []))
    assert (alone["in_context"], between["in_context"]) == (False, True)
    first, second = alone["cases"][0], between["cases"][0]
    assert second["baseline_us"] - second["solution_us"] < 0.5 * (first["baseline_us"] - first["solution_us"])
    assert second["verdict"] == "unclear"
    assert second["isolated_us"]["solution"] == pytest.approx(first["solution_us"], rel=0.2)


def test_a_gain_that_rests_on_what_the_cache_holds_is_not_called_faster():
    task = from_corpus("rmsnorm divides by the root")
    configure(task, cases=[{"rows": 8192, "hidden": 1536, "dtype": "bfloat16"}])
    last_rows_first = "(tl.num_programs(0) - 1 - tl.program_id(0))"
    source = (task / "input/kernel.py").read_text()
    (task / "solution/kernel.py").write_text(source.replace("tl.program_id(0)", last_rows_first))
    assert ako("bench", task, "--json").json["verdict"] in ("unclear", "same")


def test_a_launch_outside_the_graph_does_not_make_a_side_look_faster():
    """On Hopper, a call of cuBLAS shortens the gaps in the graphs that follow."""
    gemm = "    if not torch.cuda.is_current_stream_capturing():\n        SQUARE @ SQUARE\n    for _"
    solution = FAST.replace("    for _", gemm) + "SQUARE = torch.ones(1024, 1024, device='cuda').bfloat16()\n"
    assert ako("bench", plain_task("t", FAST, solution), "--json").json["geometric_mean"] == pytest.approx(1, abs=0.1)


def test_a_pool_is_cold_and_only_its_touched_bytes_count():
    source = "def double(pool, pages):\n    return pool[pages]\n"
    harness = (
        "import torch\n\ndef make_inputs(device, rows):\n"
        "    return torch.randn(2**15, 1024, device=device), torch.randperm(2**15, device=device)[:rows].clone()\n"
    )
    task = plain_task("t", source, source, harness, cases=[{"rows": 4096}], vary=["rows"])
    (case,) = ako("bench", task, "--json").json["cases"]
    assert case["roles"] == {"pool": "pool", "pages": "activation"} and case["gbps"] is case["of_peak"] is None
    ako("profile", task)
    (case,) = ako("bench", task, "--json").json["cases"]
    assert case["bytes_from"] == "profile" and case["bytes"] == pytest.approx(2 * 4096 * 4096, rel=0.1)


@pytest.mark.parametrize("cause", ["wrapper", "kernel"])
def test_only_a_slow_wrapper_is_warned_of(cause):
    source = "import time\nimport torch\n\ndef double(x):\n    {}\n    return x * 2\n"
    delay = {"wrapper": "time.sleep(0.002)", "kernel": "torch.cuda._sleep(2_000_000)"}[cause]
    result = ako("bench", plain_task("t", source.format("pass"), source.format(delay)), "--json").json
    assert any("wrapper's Python" in warning for warning in result["warnings"]) == (cause == "wrapper")


def test_a_compiled_solution_is_checked_and_timed():
    solution = "import torch\n\n@torch.compile\ndef double(x):\n    return torch.empty_like(x).copy_(x + x)\n"
    result = ako("bench", plain_task("t", solution=solution), "--json").json
    assert result["cases"][0]["kernels"]["solution"][0].startswith("triton_")


def test_with_compile_the_baseline_is_timed_as_torch_compile_fuses_it():
    baseline = "def double(x):\n    return x.neg().neg() * 2\n"
    result = ako("bench", plain_task("t", baseline, FAST, compile=True), "--json").json
    (kernel,) = result["cases"][0]["kernels"]["baseline"]
    assert kernel.startswith("triton_") and result["cases"][0]["method"] == "graph"


def test_profile_tells_the_targets_own_error_first():
    assert "signal 11" in ako("profile", from_corpus("rmsnorm segfaults"), status=1).err.replace(
        "status 11", "signal 11"
    )


def test_a_solution_that_alone_runs_out_of_memory_is_wrong():
    solution = FAST.replace("    for _", "    x.new_empty(len(x) ** 3)\n    for _")
    task = plain_task("t", solution=solution, cases=[{"rows": 4}, {"rows": 8192}])
    assert ako("bench", task, "--json", status=1).check == "out of memory"


def test_every_private_api_is_there():
    assert ako("preflight", plain_task("t"), "--json").json["machine"]["unsupported"] == []


def test_a_sanitizer_that_fails_leaves_the_solution_unchecked(tmp_path):
    script = '#!/bin/sh\nshift 8\necho "========= Internal Sanitizer Error: no luck"\nexec "$@"\n'
    (tool := tmp_path / "compute-sanitizer").write_text(script)
    tool.chmod(0o755)
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    result = ako("bench", plain_task("t"), "--full", "--json", status=1, PATH=path)
    assert result.missing == {("tool_failed", "environment")}
