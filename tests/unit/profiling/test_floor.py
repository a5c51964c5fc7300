from types import SimpleNamespace

import pytest

from ako.common.records.bench import CaseResult
from ako.common.records.profile import Floor, Launch, Profile
from ako.profiling import bottleneck
from ako.stages.profile import _beside_bench


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ({"of_peak": 0.5}, Floor(5, 10, "bytes")),
        ({"of_peak": 0.5, "tflops": 600, "peak_tflops": 800}, Floor(7.5, 10, "FLOPs")),
        ({"of_peak": 1.04}, Floor(10, 10, "bytes")),
        ({"gbps": 7000, "tflops": 3}, None),
    ],
)
def test_the_floor_is_the_higher_of_those_of_bytes_and_flops(figures, expected):
    assert bottleneck.floor(CaseResult({}, solution_us=10, **figures)) == expected


def test_a_time_near_the_floor_overrules_the_counters():
    launch = bottleneck.diagnose(Launch("softmax", memory_pct=54, compute_pct=20, stalls={"long_scoreboard": 0.7}))
    assert bottleneck.beside_bench(launch, Floor(5, 10, "bytes")).bottleneck == "latency"
    overruled = bottleneck.beside_bench(launch, Floor(8.7, 10, "bytes"))
    assert overruled.bottleneck == "memory bandwidth" and "87%" in overruled.because


@pytest.mark.parametrize(("tflops", "set_by"), [(None, None), (600, "FLOPs")])
def test_work_on_the_tensor_cores_gets_no_floor_from_its_bytes_alone(tflops, set_by):
    launches = [Launch("norm", duration_us=1), Launch("gemm", duration_us=9, bottleneck="tensor cores")]
    case = CaseResult({"m": 1}, solution_us=10, of_peak=0.09, tflops=tflops, peak_tflops=800)
    found = _beside_bench(Profile("ncu", {"solution": launches}, case.case), SimpleNamespace(cases=[case]))
    assert (found.floor and found.floor.set_by) == set_by
    assert any("`flops`" in note for note in found.notes) == (not tflops)
