from pathlib import Path

import pytest
from integration.stages.test_profile import FIXTURES

from ako.common.errors import SetupError
from ako.profiling import ncu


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
