import shutil

import pytest
from world import ROOT, ako, configure, edit

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.mark.parametrize("page", ["raw", "raw-base-units", "details"])
def test_names_the_bottlenecks_of_real_launches(page):
    launches = ako("profile", "--from", FIXTURES / f"ncu-{page}.csv", "--json").json["sides"]["report"]
    assert [launch["bottleneck"] for launch in launches] == ["too few blocks", "memory bandwidth", "tensor cores"]
    assert all(launch["advice"] and (launch["stalls"] or page == "details") for launch in launches)


def test_without_a_gpu_the_compiler_is_asked():
    ako("init", "t", "--template", "rmsnorm")
    edit("t/solution/kernel.py", "2048 // block", "16384 // block")
    edit("t/solution/kernel.py", "4 if block", "2 if block")
    result = ako("profile", "t", "--case", 2, "--json").json
    (baseline,), (solution,) = result["sides"]["baseline"], result["sides"]["solution"]
    assert result["method"] == "compile" and baseline["duration_us"] is None
    assert 0 < baseline["registers"] < solution["registers"]
    assert "128" in solution["code"]["loads"] and baseline["code"]["instructions"] < solution["code"]["instructions"]
    assert baseline["spill_bytes"] == 0 < solution["spill_bytes"] and "spill" in solution["advice"][0]


def test_the_report_says_that_a_compiled_task_is_profiled_uncompiled():
    ako("init", "t", "--template", "rmsnorm")
    configure("t", compile=True, cases=[{"rows": 2, "hidden": 64, "dtype": "bfloat16"}], grid=None, vary=None)
    shutil.copy("t/input/kernel.py", "t/solution")
    (note,) = ako("profile", "t", "--json").json["notes"]
    ako("bench", "t", "--full")
    assert "torch.compile" in note and note in ako("report", "t").out


def test_the_targets_own_error_comes_first():
    ako("init", "t", "--template", "rmsnorm")
    edit("t/solution/kernel.py", "tl.rsqrt", "tl.rsqr")
    assert "rsqr" in ako("profile", "t", status=1).err
