from pathlib import Path

import pytest
from integration.stages.test_profile import FIXTURES

from ako.common.errors import SetupError
from ako.common.records.profile import HOPPER, Architecture, Launch
from ako.profiling import bottleneck, ncu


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


def _without(page, *metrics):
    text = (FIXTURES / f"ncu-{page}.csv").read_text()
    for metric in metrics:
        text = text.replace(metric, "renamed")
    return ncu.parse(text)


def test_a_chip_without_dram_counters_gets_no_advice_on_dram_or_caches():
    launches = _without("raw", "gpu__dram_throughput")
    found = bottleneck.diagnose(launches[1])
    assert found.bottleneck == "memory" and "DRAM" not in found.because
    assert "gpu__dram_throughput" in ncu.missing_metrics(launches)[0] and not ncu.missing_metrics(_without("raw"))


def test_an_old_export_is_not_diagnosed_and_says_why():
    rows = [("Memory [%]", "%", "71.2"), ("Memory Throughput", "Gbyte/second", "1,200.5"), ("SM [%]", "%", "20.1")]
    text = "ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n"
    launches = ncu.parse(text + "".join(f'0,k,{name},{unit},"{value}"\n' for name, unit, value in rows))
    assert launches[0].memory_pct is None and not bottleneck.diagnose(launches[0]).advice
    assert "sm__throughput" in ncu.missing_metrics(launches)[0]


def test_a_missing_grid_size_is_not_too_few_blocks():
    assert bottleneck.diagnose(_without("raw", "launch__grid_size")[0]).bottleneck == "latency"


def test_shared_memory_is_held_against_the_architecture_compiled_for():
    launch = Launch("k", shared_bytes=150_000)
    assert not bottleneck.diagnose(launch, HOPPER).advice
    assert "sm_89's 99 KiB" in bottleneck.diagnose(launch, Architecture("sm_89", 101_376)).advice[0]


@pytest.mark.parametrize(
    ("counters", "expected"),
    [
        ({"memory_pct": 90, "dram_pct": 62, "conflicts": 0.94, "stalls": {"mio_throttle": 0.5}}, "bank conflicts"),
        ({"memory_pct": 90, "dram_pct": 62, "conflicts": 0.94, "stalls": {"long_scoreboard": 0.9}}, "cache bandwidth"),
        ({"memory_pct": 80, "dram_pct": 10, "uncoalesced": 0.8}, "uncoalesced accesses"),
        ({"memory_pct": 88, "dram_pct": 88, "uncoalesced": 0.67}, "memory bandwidth"),
        ({"memory_pct": 88, "dram_pct": 88, "local_share": 0.7}, "register spills"),
        ({"compute_pct": 85, "float64_pct": 85}, "float64 arithmetic"),
        ({"compute_pct": 85, "float64_pct": 3}, "compute"),
        ({"occupancy_limit_pct": 12}, "low occupancy"),
        ({"stalls": {"barrier": 0.6}}, "latency"),
        ({"blocks": 108, "multiprocessors": 132}, "too few blocks"),
        ({"blocks": 128, "multiprocessors": 132, "occupancy_limit_pct": 6, "stalls": {"barrier": 0.6}}, "latency"),
        ({}, ""),
    ],
)
def test_a_bottleneck_is_named_only_on_its_own_evidence(counters, expected):
    found = bottleneck.diagnose(Launch("k", **{"memory_pct": 20, "compute_pct": 20} | counters))
    assert found.bottleneck == expected and bool(found.because) == bool(found.advice) == bool(expected)


def test_too_few_blocks_says_how_much_is_idle():
    found = bottleneck.diagnose(Launch("k", memory_pct=56, compute_pct=34, blocks=116, multiprocessors=132))
    assert found.because == "116 blocks leave 12% of the 132 multiprocessors idle"


def test_what_limits_occupancy_and_what_dram_moved_are_read():
    _, norm, gemm = ncu.read(FIXTURES / "ncu-raw.csv")
    assert (norm.occupancy_limited_by, gemm.occupancy_limited_by) == (["registers"], ["registers", "shared memory"])
    assert norm.dram_written_bytes == pytest.approx(314e6, rel=0.01) and norm.uncoalesced == 0


def test_at_the_limit_on_blocks_no_other_limit_is_named():
    head = '"ID","Kernel Name","Section Name","Metric Name","Metric Unit","Metric Value"\n'
    limits = {"SM": 32, "Shared Mem": 32, "Barriers": 32, "Registers": 84, "Warps": 64}
    rows = "".join(f'"0","k","Occupancy","Block Limit {name}","block","{count}"\n' for name, count in limits.items())
    assert ncu.parse(head + rows)[0].occupancy_limited_by == ["the limit on blocks"]
