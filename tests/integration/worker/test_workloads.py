"""Inputs that only count where the baseline supports them, results that are not unique, and the limits of a check."""

import pytest
from world import ako, configure, plain_task

INDEXED = """
import torch

def make_inputs(device, rows):
    return torch.randn(12, 8), torch.randint(1, 8, (rows,))
"""


def function(parameters, body, name="double"):
    return f"\nimport torch\n\ndef {name}({parameters}):\n    return {body}\n"


def failure(task, *flags):
    found = ako("bench", task, *flags, "--json", status=None).json
    return found["failure"] and (found["failure"]["check"], found["failure"]["probe"]["mutation"])


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        ("x[index] * (len(x) >= 0)", None),  # -1 only wraps around
        ("x[index] * (index >= 0)[:, None]", ("error", "sentinel")),
    ],
)
def test_padding_counts_only_where_the_baseline_treats_it_apart(baseline, expected):
    sides = function("x, index", baseline), function("x, index", "x.index_select(0, index)")
    assert failure(plain_task("t", *sides, INDEXED)) == expected


BY_CHANCE = "torch.tensor([1, 5, 5, 1 if torch.initial_seed() % 4 else 2])"  # by most seeds, they add up to len(x)


@pytest.mark.parametrize("lengths", ["torch.tensor([1, 5, 5, 2])", BY_CHANCE], ids=["fixed", "as if packed"])
def test_a_length_beyond_the_room_does_not_count(lengths):
    masked = function("x, lens", "(x[: len(lens)] * (torch.arange(8) < lens[:, None])).sum(1)")
    picked = function("x, lens", "torch.nn.functional.pad(x.cumsum(1), (1, 0)).gather(1, lens[:, None].long())[:, 0]")
    harness = INDEXED.replace("torch.randint(1, 8, (rows,))", lengths) + masked
    task = plain_task("t", masked, picked, harness, reference="harness.py:double", fixed=["x"])
    assert failure(task) is None
    (task / "solution/kernel.py").write_text(picked.replace("lens[:, None]", "lens[:, None].clamp(max=7)"))
    assert failure(task) == ("tolerance", "longest")


def test_unused_memory_is_found_without_a_reference():
    kernel = """
import torch, triton, triton.language as tl

@triton.jit
def _sum(x, lens, out):
    row, at = tl.program_id(0), tl.arange(0, 8)
    inside = at < tl.load(lens + row)
    tl.store(out + row, tl.sum(tl.load(x + row * 8 + at, inside, 0.0)))

def double(x, lens):
    _sum[(len(x),)](x, lens, out := torch.empty(len(x)))
    return out
"""
    greedy = kernel.replace("at, inside, 0.0)", "at) * inside")
    task = plain_task("t", kernel, greedy, INDEXED, cases=[{"rows": 12}], views=False)
    assert failure(task) == ("tolerance", "unused_memory")


def test_an_optional_tensor_is_passed():
    sides = (function("x, bias=None", f"x * 2 if bias is None else x * 2 {sign} bias") for sign in "+-")
    assert failure(plain_task("t", *sides)) == ("tolerance", "other_default")


def test_the_baseline_stands_in_where_the_reference_gives_nan():
    safe, plain = "x / x.norm(dim=1, keepdim=True).clamp(min=1e-30)", "x / x.norm(dim=1, keepdim=True)"
    harness = INDEXED.replace(", torch.randint(1, 8, (rows,))", ",") + function("x", plain, "reference")
    task = plain_task("t", function("x", safe), function("x", plain), harness, reference="harness.py:reference")
    assert failure(task) == ("tolerance", "zeros")


TIED = "import torch\n\ndef make_inputs(device, rows):\n    return (torch.randn(rows, 32).round(),)\n"
FIRST, LAST = "x.sort(descending=True, stable=True)[1][:, :3] + 0", "x.sort(stable=True)[1].flip(1)[:, :3]"


@pytest.mark.parametrize(
    ("solution", "right"),
    [(FIRST, True), (LAST, True), ("x.roll(9, 1).sort(stable=True)[1].flip(1)[:, :3].add(23) % 32", False)],
    ids=["as the baseline", "as the reference", "as neither"],
)
def test_ties_may_be_broken_unlike_the_reference(solution, right):
    harness = TIED + function("x", LAST, "reference") + function("ids, given", "given['x'].gather(1, ids)", "values")
    task = plain_task("t", function("x", FIRST), function("x", solution), harness, reference="harness.py:reference")
    configure(task, cases=[{"rows": 16}], fixed=["x"], views=False)
    assert (failure(task) is None) == right
    configure(task, normalize="harness.py:values")
    assert failure(task) is None


def test_a_row_of_zeros_is_a_tie_too():
    harness = TIED + function("x", LAST, "reference")
    solution = function("x", f"({FIRST}) * x.any(1, keepdim=True)")
    task = plain_task("t", function("x", FIRST), solution, harness, reference="harness.py:reference")
    assert failure(task)[1] in ("zeros", "mixed_rows")


def test_a_normalize_function_that_returns_nothing_is_a_broken_task():
    task = plain_task("t", harness=TIED + function("result, given", "None", "values"), normalize="harness.py:values")
    assert "returns nothing" in ako("bench", task, status=2).err


def test_scratch_arguments_may_hold_anything():
    harness = TIED.replace(".round(),)", ", torch.empty(rows, 32))")
    sides = function("x, work", "work.copy_(x) * 2"), function("x, work", "x + work.fill_(1) * x")
    assert "scratch" in ako("bench", plain_task("t", *sides, harness), status=2).err
    assert failure(plain_task("u", *sides, harness, scratch=["work"])) is None


def test_a_slow_reference_is_not_run_at_a_size_that_it_cannot_finish():
    slow = """
import time

def reference(x):
    end = time.process_time() + len(x) / 8000
    while time.process_time() < end:
        pass
    return x * 2
"""
    task = plain_task("t", harness=TIED + slow, reference="harness.py:reference", vary=["rows"], budget=12)
    result = ako("bench", task, "--json").json
    assert {(remark["id"], remark["cause"]) for remark in result["skipped"]} == {("too_large", "harness")}


def test_what_does_not_fit_the_budget_is_listed_and_leaves_the_solution_unchecked():
    slow = function("x", "sum(range(10**7)) * 0 + x * 2", "reference")
    result = ako(
        "bench", plain_task("t", harness=TIED + slow, reference="harness.py:reference", budget=1), "--full", status=1
    )
    assert "Skipped:" in result.out and "Raise `budget`" in result.err and "Verdict: unchecked" in result.out


def test_minus_infinity_that_only_passes_through_does_not_count():
    harness = TIED.replace(".round(),)", ", torch.randn(rows, 32))")
    for name, expected in (("a", None), ("lse", ("tolerance", "masked"))):
        sides = (function(f"{name}, b", body.replace("a", name)) for body in ("a / 2 + b / 2", "a - a / 2 + b / 2"))
        assert failure(plain_task(name, *sides, harness, fixed=["b"])) == expected


def test_an_ignored_index_need_not_be_negative():
    parameters = "x, index, ignore_index=-100"
    sides = (
        function(parameters, f"x[index.clamp(min=0)] * (index {test})[:, None]")
        for test in ("!= ignore_index", "!= -100")
    )
    assert failure(plain_task("t", *sides, INDEXED)) == ("tolerance", "other_default")


def test_without_a_reference_a_baselines_overflow_is_not_the_expected_value():
    overflows, scaled = "-(x.exp() * x).sum(-1), x.exp() / x.exp()", "-(x.exp() * x).sum(-1).clamp(max=1e38), x * 0 + 1"
    harness = TIED.replace(".round(),)", ".abs() + 1,)")
    assert failure(plain_task("t", function("x", overflows), function("x", scaled), harness, views=False)) is None


def test_without_a_reference_tiny_values_that_the_baseline_loses_beside_one_do_not_count():
    harness = TIED.replace(".round(),)", ",)")
    lossy = function("x", "x.type('torch.FloatTensor').exp() - 1 + x")  # which ako cannot widen
    assert failure(plain_task("t", lossy, function("x", "x.expm1() + x"), harness), "--full") is None
    floors = (function("x", f"x.abs().amax(-1).clamp(min={least})") for least in (1e-10, 1e-12))
    assert failure(plain_task("u", *floors, harness), "--full")


NORMALISE = """
import torch

def double(x):
    assert x.dtype == torch.float32
    mean, squares = ({terms}.sum(-1, keepdim=True) / x.shape[-1] for terms in (x, x * x))
    return (x - mean) * (squares - mean * mean + 1).rsqrt()
"""


def test_a_baseline_that_takes_no_float64_is_allowed_its_own_noise():
    harness = "import torch\n\ndef make_inputs(device, rows):\n    return (torch.randn(rows, 96),)\n"
    plain, reordered, wrong = (NORMALISE.format(terms=terms) for terms in ("terms", "terms.flip(-1)", "terms[:, 1:]"))
    assert failure(plain_task("t", plain, reordered, harness), "--full") is None
    assert failure(plain_task("u", plain, wrong, harness))


PACKED = """
import torch

def make_inputs(device, rows):
    return torch.randn(12, 8), torch.tensor([0, 1, 4, 6]), torch.tensor([0, 2, 5, 12]), 7
"""
MEANS = "torch.stack([x[a:b][:max_k].sum(0) / max(b - a, 1) for a, b in zip(cu_k.tolist(), cu_k.tolist()[1:])])"
PLANNED = "(cu_k := PLANS.setdefault(cu_k.data_ptr(), (cu_k, cu_k.clone()))[1]) is not None and "


@pytest.mark.parametrize(
    ("solution", "expected"),
    [
        (MEANS.replace("[:max_k]", ""), None),
        (MEANS.replace("max(b - a, 1)", "(b - a)"), "empty"),
        (PLANNED + MEANS, "reordered"),
    ],
)
def test_the_keys_offsets_change_beside_those_of_the_queries(solution, expected):
    baseline, solution = (function("x, cu_q, cu_k, max_k", body) for body in (MEANS, solution))
    task = plain_task("t", baseline, f"PLANS = {{}}{solution}", PACKED + baseline, reference="harness.py:double")
    assert (failure(task, "--full") or (None, None))[1] == expected


@pytest.mark.parametrize(
    ("solution", "expected"),
    [
        ("torch.stack([part.mean(0) for part in x.split(cu.diff().tolist())])", None),
        ("x.view(3, 4, 8).mean(1)", "uneven"),
    ],
)
def test_sequences_that_the_harness_makes_equally_long_get_other_lengths(solution, expected):
    harness = INDEXED.replace("torch.randint(1, 8, (rows,))", "torch.tensor([0, 4, 8, 12])")
    baseline = "torch.stack([x[a:b].mean(0) for a, b in zip(cu.tolist(), cu.tolist()[1:])])"  # takes no empty one
    found = failure(plain_task("t", function("x, cu", baseline), function("x, cu", solution), harness), "--full")
    assert (found and found[1]) == expected


@pytest.mark.parametrize(
    ("baseline", "solution", "expected"),
    [
        ("x.new_zeros(99, 8).index_add(0, index, x)", "x.new_zeros(99, 8).index_copy(0, index, x)", "duplicate"),
        ("x * gain + 1", "torch.where(gain == 1, x, x * gain + 1)", "ones"),
        ("x * gain", "x * gain if (gain != 1).all() else x", "some_neutral"),
        ("x * (2 if gain is None else gain)", "x * (1 if gain is None else gain)", "other_default"),
        ("x * 0.9**step", "x * 0.9**10", "other_scalar"),
    ],
)
def test_repeated_indices_ones_and_steps(baseline, solution, expected):
    harness = INDEXED.replace("torch.randint(1, 8, (rows,))", "torch.arange(12).flip(0) * 8, torch.rand(8) + 2, 10")
    sides = [function("x, index, gain, step", body) for body in (baseline, solution)]
    task = plain_task("t", *sides, harness + sides[0], reference="harness.py:double")
    assert failure(task, "--full")[1] == expected


@pytest.mark.parametrize(("sums", "expected"), [("float", None), ("half", "many_copies")])
def test_many_copies_of_an_index_are_added_up_in_a_wide_type(sums, expected):
    harness = INDEXED.replace(
        "torch.randn(12, 8), torch.randint(1, 8,", "torch.randn(rows, 64).half(), torch.randint(9999,"
    )
    baseline = function("x, index", "x.new_zeros(9999, 64).float().index_add(0, index, x.float()).to(x.dtype)")
    solution = f"""
def double(x, index):
    total = x.new_zeros(9999, 64).{sums}()
    for place, row in zip(index.tolist(), x):
        total[place] += row
    return total.half()
"""
    settings = {"reference": "harness.py:double", "vary": [{"rows": [1, 300]}]}
    found = failure(plain_task("t", baseline, solution, harness + baseline, **settings))
    assert (found and found[1]) == expected


@pytest.mark.parametrize(("rounded", "expected"), [("", None), (".bfloat16().float()", "confident")])
def test_a_probability_near_one_is_not_rounded_before_one_is_subtracted(rounded, expected):
    harness = INDEXED.replace("torch.randn(12, 8)", "torch.randn(rows, 500).bfloat16()").replace("(1, 8,", "(500,")
    label = "torch.nn.functional.one_hot(label, 500)"
    baseline = function("x, label", f"(x.float().softmax(1) - {label}).to(x.dtype)")
    solution = function(
        "x, label", f"((x.float() - x.float().amax(1, True)).log_softmax(1).exp(){rounded} - {label}).to(x.dtype)"
    )
    settings = {"reference": "harness.py:double", "cases": [{"rows": 32}]}
    found = failure(plain_task("t", baseline, solution, harness + baseline, **settings))
    assert (found and found[1]) == expected


@pytest.mark.parametrize(("weight", "expected"), [("w.contiguous()", ("tolerance", "strided")), ("w", None)])
def test_a_vector_gets_a_stride_where_the_baseline_provides_for_one(weight, expected):
    harness = TIED.replace(".round(),)", ", torch.randn(32))")
    sides = function("x, w", f"x * {weight}"), function("x, w", "x * w.as_strided(w.shape, [1])")
    assert failure(plain_task("t", *sides, harness)) == expected


@pytest.mark.parametrize(
    ("penalty", "expected"),
    [
        ("x.new_zeros(len(x), 1001).scatter(1, tokens % 1001, 0.1)[:, :-1]", None),
        ("x.new_zeros(len(x), 1000).scatter(1, tokens.clamp(min=0), 0.1)", "sentinel"),
        ("x.new_zeros(len(x), 1001).scatter_add(1, tokens % 1001, torch.full_like(x, 0.1))[:, :-1]", "likely"),
    ],
)
def test_a_sampler_meets_likely_tokens_in_its_history(penalty, expected):
    arguments = "torch.randn(rows, 1000) - 9 * (torch.arange(1000) < 9), torch.tensor([[3, 5, 7]] * rows)"
    harness = TIED.replace("(torch.randn(rows, 32).round(),)", arguments)
    right = "x.new_zeros(len(x), 1001).scatter(1, torch.where(tokens < 0, 1000, tokens), 0.1)[:, :-1]"
    sides = (function("x, tokens", f"(x - {one}).topk(8)[0]") for one in (right, penalty))
    assert (failure(plain_task("t", *sides, harness)) or (None, None))[1] == expected


def test_plus_infinity_is_tried_where_the_baseline_tests_for_it():
    sides = function("lse", 'lse.masked_fill(lse == float("inf"), -9).sigmoid()'), function("lse", "lse.sigmoid()")
    assert failure(plain_task("t", *sides, TIED)) == ("tolerance", "plus_infinity")
