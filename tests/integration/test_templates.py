import pytest
from world import ROOT, ako, configure, edit

NAMES = sorted(path.name for path in (ROOT / "templates/tasks").iterdir())


def test_every_template_is_listed():
    listed = ako("templates", "--json").json["templates"]
    assert [template["name"] for template in listed] == NAMES and all(template["summary"] for template in listed)


# Their generated inputs take the interpreter 15 to 30 seconds each. tests/gpu gives them the full check.
SLOW = [
    "fp8_gemm",
    "group_norm_silu",
    "per_token_group_quant",
    "per_token_group_quant_v2",
    "rotary",
    "router_gemm",
    "scale_shift",
]
# So do the cases of these, which get a small one.
SMALL_CASES = {
    "decode_attention": {"batch": 1, "longest": 4100, "heads": 2, "kv_heads": 1, "dim": 16},
    "fused_moe": {"tokens": 20, "experts": 3, "top_k": 2, "hidden": 72, "inner": 24},
}


@pytest.mark.parametrize("name", [*SLOW, *SMALL_CASES])
def test_a_large_template_passes_its_cases_without_a_gpu(name):
    ako("init", "t", "--template", name)
    if name in SMALL_CASES:
        configure("t", cases=[SMALL_CASES[name]], vary=None, grid=None)
    assert ako("validate", "t", "--json", status=None, CI="true").gates["correctness"] == "passed"


@pytest.mark.parametrize(
    "name", [name for name in NAMES if not name.startswith(("cuda_", "cute_")) and name not in (*SLOW, *SMALL_CASES)]
)
def test_a_template_passes_without_a_gpu(name):
    ako("init", "t", "--template", name)
    result = ako("bench", "t", "--json").json
    assert result["verdict"] == "untimed" and all(case["correct"] for case in result["cases"])
    assert all("AssertionError" in finding["reason"] for finding in result["findings"])  # only what it refuses


@pytest.mark.parametrize(
    ("name", "case", "settings"),
    [
        ("group_norm_silu", {"positions": 4100, "channels": 6, "groups": 2, "dtype": "float16"}, {"LAG_MB": 0}),
        ("group_norm_silu", {"positions": 999, "channels": 18, "groups": 2, "dtype": "float16"}, {"LAG_MB": 12}),
        ("fp8_gemm", {"m": 189, "n": 70, "k": 656, "bias": True}, {"BLOCK_M": 128, "STEPS": 2}),
    ],
)
def test_paths_that_only_tuned_settings_or_large_sizes_take(name, case, settings, tmp_path):
    ako("init", "t", "--template", name)
    configure("t", cases=[case], vary=None, grid=None, tune=None)
    edit(tmp_path / "t/solution/kernel.py", ".get(shape, {})", f".get(shape, {settings})")
    assert ako("validate", "t", "--json", status=None, CI="true").gates["correctness"] == "passed"
