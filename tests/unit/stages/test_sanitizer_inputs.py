import itertools

import pytest

from ako.common.records.bench import Timing
from ako.common.records.inputs import ANY_KERNEL, Outcome, case_input
from ako.runner.jobs import JobResult
from ako.stages.bench.sanitizer_inputs import for_shared_memory


@pytest.mark.parametrize(
    ("kernel", "case_us", "expected"),
    [
        ("_triton", 20, [(16, 16)]),
        (ANY_KERNEL, 20, [(16, 16), (16, 8192), (200, 16)]),
        (ANY_KERNEL, 2000, [(16, 16), (1, 8192), (200, 16)]),
        (ANY_KERNEL, 20000, [(16, 16), (1, 640)]),
        (ANY_KERNEL, None, [(16, 16)]),
    ],
)
def test_each_size_is_watched_at_a_cases_length_where_the_author_places_barriers(kernel, case_us, expected):
    result = JobResult()
    for m, k in itertools.product([0, 1, 16, 200, 999], [16, 640, 8192]):
        result.add(
            Outcome(case_input({"m": m, "k": k, "bias": True}), path="one", shared_memory={"solution": [kernel]})
        )
    if case_us:
        result.timings["case"] = Timing({"m": 200, "k": 8192, "bias": True}, "graph", {"solution": [case_us]}, {}, None)
    assert [(spec.case["m"], spec.case["k"]) for spec in for_shared_memory(result)] == expected
