import pytest
from integration.test_templates import NAMES
from world import ako

from ako.worker.checks import mutations


@pytest.mark.parametrize("name", NAMES)
def test_a_template_passes_the_full_check(name):
    if name.startswith("cute_"):
        pytest.importorskip("cutlass")
    ako("init", "t", "--template", name)
    result = ako("bench", "t", "--full", "--json").json
    assert result["in_context"] and all(case["speedup"] for case in result["cases"]) and result["unreached"] == []
    assert all(case["tflops"] < case["peak_tflops"] < 5000 for case in result["cases"] if case["tflops"])
    faults = [finding["mutation"] for finding in result["findings"] if "AssertionError" not in finding["reason"]]
    # These baselines add terms of both signs, and by some seeds extreme values cancel past the tolerance.
    extremes = mutations.VALUES if name in ("cuda_fp8_gemm", "fp8_gemm", "fused_moe", "group_norm_silu") else ()
    assert len(faults) < 10 and all(fault in extremes for fault in faults), faults
