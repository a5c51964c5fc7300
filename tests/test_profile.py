from pathlib import Path

import pytest
from world import ROOT, ako, edit

from ako.common.errors import SetupError
from ako.profiling import ncu

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.mark.parametrize("page", ["raw", "raw-base-units", "details"])
def test_names_the_bottlenecks_of_real_launches(page):
    launches = ako("profile", "--from", FIXTURES / f"ncu-{page}.csv", "--json").json["sides"]["report"]
    assert [launch["bottleneck"] for launch in launches] == ["too few blocks", "memory bandwidth", "tensor cores"]
    assert all(launch["advice"] and (launch["stalls"] or page == "details") for launch in launches)


def test_units_and_separators_do_not_matter():
    pages = [ncu.read(FIXTURES / f"ncu-{page}.csv") for page in ("raw-base-units", "raw", "details")]
    assert pages[0][1].blocks == 32760
    for field in ("duration_us", "blocks", "registers", "shared_bytes", "memory_pct"):
        base, *others = ([getattr(launch, field) for launch in page] for page in pages)
        assert others == [pytest.approx(base, rel=0.01)] * 2


def test_the_programs_own_output_is_skipped():
    text = (FIXTURES / "ncu-raw.csv").read_text()
    assert ncu.parse(f"hello, world\n==PROF== Connected\n{text}==PROF== Disconnected\n") == ncu.parse(text)


def test_no_permission_is_not_profiled_even_though_the_program_ran():
    Path("report").touch()
    with pytest.raises(SetupError, match="Not profiled") as raised:
        ncu.require_report("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission\n", Path("report"))
    assert "NVreg_RestrictProfilingToAdminUsers" in raised.value.hint


def test_without_a_gpu_the_compiler_is_asked():
    ako("init", "t", "--template", "rmsnorm")
    edit("t/solution/kernel.py", "2048 // block", "16384 // block")
    edit("t/solution/kernel.py", "4 if block", "2 if block")
    result = ako("profile", "t", "--case", 2, "--json").json
    (baseline,), (solution,) = result["sides"]["baseline"], result["sides"]["solution"]
    assert result["method"] == "compile" and baseline["duration_us"] is None
    assert 0 < baseline["registers"] < solution["registers"]
    assert baseline["spill_bytes"] == 0 < solution["spill_bytes"] and "spill" in solution["advice"][0]


def test_the_targets_own_error_comes_first():
    ako("init", "t", "--template", "rmsnorm")
    edit("t/solution/kernel.py", "tl.rsqrt", "tl.rsqr")
    assert "rsqr" in ako("profile", "t", status=1).err
