"""Which inputs are generated, with no kernel."""

import random
from dataclasses import replace

import pytest
import torch

from ako.common.records.ids import DESCRIPTIONS, VIEWS, Mutation
from ako.common.records.inputs import Skip
from ako.common.records.kernel import Kernel
from ako.worker.arguments import Arguments
from ako.worker.checks import checker, mutations, state, support
from ako.worker.checks.plan import Planner
from ako.worker.checks.sizes import Sample, predicted_seconds, shrink

CASE = {"rows": 48, "hidden": 64}


def make_inputs(spec):
    rows, hidden = spec.case["rows"], spec.case["hidden"]
    values = {"x": torch.ones(rows, 2, hidden), "w": torch.ones(hidden), "index": torch.arange(rows), "eps": 1e-6}
    return Arguments(values, True)


def planner(full=False, on_gpu=False, thresholds=(), **settings):
    kernel = Kernel("k.py:f", "h.py:f", [CASE], **{"vary": ["rows"], **settings})
    return Planner(kernel, make_inputs, [Sample(CASE, 48 * 128, 0.0)], 7, full, on_gpu, thresholds)


@pytest.mark.parametrize(
    ("settings", "present", "absent"),
    [
        ({}, [(Mutation.LARGE, "x"), (Mutation.PADDED, "x"), (Mutation.OTHER_SCALAR, "eps")], [(Mutation.LARGE, "w")]),
        ({}, [(Mutation.LARGE, None)], [(Mutation.SMALL, None)]),
        ({"full": True}, [(Mutation.LARGE, "w"), (Mutation.UNALIGNED, "index")], [(Mutation.LARGE, "index")]),
        ({"fixed": ["x"]}, [(Mutation.LARGE, "w")], [(Mutation.LARGE, "x"), (Mutation.PADDED, "x")]),
        ({"views": False}, [(Mutation.LARGE, "x")], [(view, "x") for view in VIEWS]),
        ({}, [(Mutation.SAME_ADDRESS, None)], [(Mutation.DELAYED_STREAMS, None)]),
        (
            {"on_gpu": True},
            [(Mutation.DELAYED_STREAMS, None), (Mutation.GRAPH, None)],
            [(Mutation.EARLY_PRODUCER, None)],
        ),
        ({"on_gpu": True, "waive": ["cuda graph"]}, [(Mutation.DELAYED_INPUTS, None)], [(Mutation.GRAPH, None)]),
        ({"scratch": ["x"]}, [(Mutation.OTHER_WIDTH, "index")], [(Mutation.LARGE, "x"), (Mutation.EXPANDED, "w")]),
    ],
)
def test_mutations(settings, present, absent):
    planned = {(spec.mutation, spec.argument) for spec in planner(**settings).generated()}
    assert planned >= set(present) and not planned & set(absent)


@pytest.mark.parametrize(
    ("settings", "present", "absent"),
    [
        ({}, {0, 1, 7, 129, 49}, {511, 65537}),
        ({"full": True}, {2, 511, 512, 513}, set()),
        ({"thresholds": [301, 300, 299]}, {299, 300, 301}, set()),
        ({"vary": []}, {48}, {0, 1, 49}),
        ({"bounds": {"rows": (5, 60)}, "full": True}, {5, 7, 49, 60}, {0, 1, 3, 63, 129}),
    ],
)
def test_sizes(settings, present, absent):
    cases = [spec.case for spec in planner(**settings).generated()]
    assert {case["hidden"] for case in cases} == {64}
    assert (rows := {case["rows"] for case in cases}) >= present and not rows & absent


@pytest.mark.parametrize(
    ("name", "full", "waive", "expected"),
    [
        ("lens", True, [], True),
        ("lens", False, [], False),
        ("lens", True, ["cuda graph"], False),
        ("ids", True, [], False),
    ],
)
def test_a_graph_is_replayed_on_lengths_at_the_cases_own_size(name, full, waive, expected):
    case = {"context": 4096}
    kernel = Kernel("k.py:f", "h.py:f", [case], vary=["context"], waive=waive)

    def make(spec):
        return Arguments({"x": torch.ones(8), name: torch.tensor([spec.case["context"]])}, True)

    plan = Planner(kernel, make, [Sample(case, 1 << 30, 0.0)], 7, full, True).generated()
    assert any(spec.mutation == Mutation.GRAPH_NEW_VALUES and spec.case == case for spec in plan) == expected


@pytest.mark.parametrize(
    ("on_gpu", "waive", "expected"), [(True, [], True), (True, ["cuda graph"], False), (False, [], False)]
)
def test_a_graph_is_replayed_on_a_longer_sequence_where_graphs_are_checked(on_gpu, waive, expected):
    case = {"length": 4096}
    kernel = Kernel("k.py:f", "h.py:f", [case], vary=["length"], waive=waive)

    def make(spec):
        return Arguments({"x": torch.ones(8), "cu_seqlens": torch.arange(3) * spec.case["length"]}, True)

    plan = Planner(kernel, make, [Sample(case, 1 << 30, 0.0)], 7, True, on_gpu).generated()
    assert any(spec.mutation == Mutation.GRAPH_UNEVEN and spec.case == case for spec in plan) == expected


def test_a_plan_is_the_same_in_every_worker_of_a_run():
    first, second = (planner(full=True, on_gpu=True).generated() for _ in range(2))
    assert first == second and len({spec.key for spec in first}) == len(first)


def test_the_oversized_input_overflows_32_bits_or_says_why_not():
    assert planner(on_gpu=True).past_int32(80 << 30).case["rows"] * 128 > 1 << 31
    skips = (
        planner().past_int32(0),
        planner(on_gpu=True).past_int32(8 << 30),
        planner(on_gpu=True, vary=[]).past_int32(0),
        planner(on_gpu=True, bounds={"rows": (1, 4096)}).past_int32(80 << 30),
    )
    assert all(isinstance(skip, Skip) for skip in skips)
    assert [skip.reason for skip in skips] == ["needs_gpu", "out_of_memory", "not_applicable", "not_applicable"]


def test_shrinking_changes_only_what_may_vary_and_never_grows():
    rng = random.Random(0)
    for _ in range(300):
        case = {key: rng.randint(1, 10**5) for key in "abc"}
        small = shrink(case, ["a", "b"], rng.uniform(1, 1e4))
        assert small["c"] == case["c"] and all(1 <= small[key] <= case[key] for key in "ab")
        low = rng.randint(1, case["a"])
        assert shrink(case, ["a", "b"], 1e9, bounds={"a": (low, 10**5)})["a"] >= low


@pytest.mark.parametrize(
    ("measured", "seconds"),
    [
        ([({"n": 10, "d": 8}, 0.01), ({"n": 1000, "d": 8}, 0.2)], 200),
        ([({"n": 1000, "d": 8}, 0.002)], 0),  # that may be all overhead
        ([({"n": 1000, "d": 4}, 0.2)], 0),
    ],
)
def test_a_references_time_is_predicted_from_smaller_sizes(measured, seconds):
    assert predicted_seconds({"n": 10**6, "d": 8}, ["n"], measured) == pytest.approx(seconds)


def test_every_mutation_has_a_description_and_an_effect():
    without_effect = {Mutation.OTHER_SEED, Mutation.PAST_INT32, Mutation.SANITIZER, Mutation.TIMED}
    applied = {*mutations.VALUES, *mutations.VIEWS, *state.CHECKS, Mutation.RESCALED, Mutation.OTHER_SCALAR}
    applied |= {Mutation.ONES, Mutation.SOME_NEUTRAL, Mutation.CONFIDENT, Mutation.LIKELY}
    applied |= {*support.GUESSES, *checker.BASELINE_FIRST, Mutation.FORWARD_ONLY, Mutation.FROZEN, Mutation.LONG_LOOPS}
    assert set(DESCRIPTIONS) == set(Mutation) == applied | without_effect and set(VIEWS) == set(mutations.VIEWS)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([64, 1024], [32, 256, 1536]), ([1], [2]), ([16, 64, 256, 1024, 4096], [8, 32, 512, 6144])],
)
def test_a_few_sizes_between_and_around_the_cases_are_timed(sizes, expected):
    cases = [{"rows": rows, "hidden": 64} for rows in sizes]
    samples = [Sample(case, case["rows"] * 128, 0.0) for case in cases]
    planned = Planner(Kernel("k.py:f", "h.py:f", cases, vary=["rows"]), make_inputs, samples, 7, True, True, ())
    assert [spec.case["rows"] for spec in planned.nearby(cases)] == expected


def test_views_are_also_tried_on_a_case_with_more_than_one_row():
    cases = [CASE | {"rows": 1}, CASE]
    samples = [Sample(case, case["rows"] * 128, case["rows"]) for case in cases]
    specs = Planner(Kernel("k.py:f", "h.py:f", cases), make_inputs, samples, 7, False, False).generated()
    assert {spec.case["rows"] for spec in specs if spec.mutation == Mutation.PADDED} == {1, 48}


def test_a_modules_input_gets_hard_values_before_its_many_weights():
    def with_module(spec):
        layers = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(7)))
        return Arguments({"self": layers, "x": torch.ones(2, 64)}, True)

    planned = replace(planner(full=True), make_inputs=with_module).generated()
    assert {(spec.mutation, spec.argument) for spec in planned} >= {(Mutation.SPIKES, "x"), (Mutation.PADDED, "x")}
    assert any(spec.name.endswith("(self.0.weight)") for spec in planned)


@pytest.mark.parametrize(
    ("source", "tried"),
    [
        *((text, True) for text in ('-float("inf")', "float('-inf')", "-torch.inf", "-INFINITY", "-CUDART_INF_F")),
        *((text, False) for text in ('float("inf")', "x - infos", "-1e4")),
    ],
)
def test_values_go_far_below_zero_only_where_the_baseline_has_minus_infinity(source, tried):
    assert (Mutation.FAR_BELOW in mutations.hard_values(source)) == tried
