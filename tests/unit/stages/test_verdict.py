"""The verdict, from made-up plans, outcomes and timings."""

import pytest

from ako.common.records.ids import Check, Mutation, SkipReason
from ako.common.records.inputs import Failure, InputSpec, Outcome, Skip, case_input, timed_input
from ako.common.source.edits import Reach
from ako.common.stats import Estimate
from ako.stages.bench.verdict import Run, decide

CASES = [{"rows": 4}, {"rows": 4096}]
ITEMS = {
    "case": case_input(CASES[1]),
    "grid": case_input({"rows": 7}, "grid"),
    "generated": InputSpec({"rows": 1}, 5, mutation=Mutation.LARGE),
    "oversized": InputSpec({"rows": 1 << 31}, 5, mutation=Mutation.PAST_INT32),
    "sanitizer": InputSpec({}, 0, mutation=Mutation.SANITIZER),
    "timing": timed_input(CASES[1], 5),
}
PLAN = [case_input(CASES[0]), *ITEMS.values()]
PASSED = {spec.key: Outcome(spec) for spec in PLAN}


def timings(*intervals):
    return {repr(c): Estimate((low * high) ** 0.5, low, high) for c, (low, high) in zip(CASES, intervals, strict=False)}


def decided(outcomes=PASSED, times=None, **facts):
    return decide(Run(CASES, PLAN, outcomes, timings((1.5, 1.6), (1.2, 1.3)) if times is None else times, **facts))


@pytest.mark.parametrize(
    ("intervals", "weights", "verdict"),
    [
        ([(1.04, 1.06), (1.02, 1.03)], None, "faster"),
        ([(1.2, 1.3), (0.98, 1.02)], None, "faster"),
        ([(1.04, 1.06), (0.5, 1.1)], None, "unclear"),
        ([(3.0, 3.1), (0.96, 1.04)], None, "unclear"),
        ([(1.02, 1.03), (0.975, 1.0)], None, "unclear"),
        ([(1.2, 1.3), (0.98, 1.02)], [1, 100], "unclear"),
        ([(3.0, 3.1), (0.97, 0.985)], None, "slower"),
        ([(0.995, 1.005), (0.991, 1.009)], None, "same"),
        ([(1.5, 1.6)], None, "untimed"),
        ([(0.5, 0.6)], None, "slower"),
        ([], None, "untimed"),
    ],
)
def test_timings(intervals, weights, verdict):
    assert decided(times=timings(*intervals), weights=weights).verdict == verdict


@pytest.mark.parametrize(
    ("item", "reason", "cause", "plain", "full"),
    [
        ("case", "out_of_memory", "baseline", False, False),
        ("case", "needs_gpu", "solution", False, False),
        ("case", "too_large", "environment", False, False),
        ("timing", "out_of_memory", "environment", False, False),
        ("timing", "unsupported_api", "environment", False, False),
        ("grid", "fails", "baseline", True, True),
        ("grid", "out_of_memory", "baseline", True, True),
        ("grid", "out_of_memory", "environment", False, False),
        ("grid", "memory_in_use", "environment", False, False),
        ("generated", "declined", "harness", True, True),
        ("generated", "needs_gpu", "baseline", True, True),
        ("generated", "needs_gpu", "solution", True, False),
        ("generated", "time_budget", "environment", True, False),
        ("generated", "unsupported_api", "environment", False, False),
        ("oversized", "out_of_memory", "solution", True, True),
        ("oversized", "memory_in_use", "environment", True, False),
        ("sanitizer", "tool_missing", "environment", True, True),
        ("sanitizer", "tool_failed", "environment", False, False),
    ],
)
def test_which_skips_are_excused(item, reason, cause, plain, full):
    outcomes = PASSED | {ITEMS[item].key: Outcome(ITEMS[item], Skip(SkipReason(reason), cause, "why"))}
    for depth, excused in ((False, plain), (True, full)):
        decision = decided(outcomes, full=depth)
        assert decision.verdict == ("faster" if excused else "unchecked")
        assert [(gap.id, gap.cause) for gap in decision.missing] == ([] if excused else [(reason, cause)])


@pytest.mark.parametrize("spec", PLAN, ids=lambda spec: spec.name)
def test_any_planned_input_without_an_outcome_is_unchecked(spec):
    decision = decided({key: outcome for key, outcome in PASSED.items() if key != spec.key})
    assert decision.verdict == "unchecked" and [(gap.input, gap.id) for gap in decision.missing] == [
        (spec.name, "not_run")
    ]


def test_a_plan_that_is_incomplete_or_lacks_a_case_is_unchecked():
    assert decided(plan_complete=False).verdict == "unchecked"
    assert decided(stopped=Skip(SkipReason.NEEDS_GPU, "baseline", "")).verdict == "unchecked"
    assert decide(Run(CASES, PLAN[:1], {PLAN[0].key: Outcome(PLAN[0])}, {})).verdict == "unchecked"
    assert decide(Run([], [], {}, {})).verdict == "unchecked"


def test_a_replay_must_run_its_input():
    spec = ITEMS["generated"]
    assert decide(Run([], [spec], PASSED, {})).verdict == "untimed"
    skipped = Outcome(spec, Skip(SkipReason.FAILS, "baseline", ""))
    assert decide(Run([], [spec], {spec.key: skipped}, {})).verdict == "unchecked"


@pytest.mark.parametrize(
    ("any_ran", "full", "verdict"), [(True, False, "faster"), (True, True, "unchecked"), (False, False, "unchecked")]
)
def test_changes_that_no_input_ran(any_ran, full, verdict):
    assert decided(reach=Reach(True, any_ran, ["k.py:backward"], [], True), full=full).verdict == verdict


def test_a_failure_outweighs_everything():
    assert decided({}, plan_complete=False, failure=Failure(Check.TOLERANCE, "")).verdict == "wrong"
