"""Which indices and lengths are changed, and how."""

import random
from types import SimpleNamespace

import pytest
import torch

from ako.common.records.ids import Mutation
from ako.common.records.inputs import InputSpec
from ako.common.records.kernel import Kernel
from ako.worker.arguments import Arguments
from ako.worker.checks import inputs, integers


def given(**values):
    tensors = {name: torch.tensor(value) if isinstance(value, list) else value for name, value in values.items()}
    return Arguments({"x": torch.ones(4, 20, 8), **tensors}, True)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("if slot >= 0:", [-1]),
        ("if (slot < 0) return;", [-1]),
        ("mask = page != -1", [-1]),
        ("def loss(x, ignore_index: int = -100):", [-100]),
        ("NULL_BLOCK_ID = tl.constexpr(255)", [255]),
        ("assert eps >= 0\ny = x.sum(-1) * -0.5  # slot < 0", []),
        ('"""Nothing for slot < 0."""\ndef f(x) -> 1: return x << 0, x.view(-1, 4), x < 0.5, padded_size=128', []),
    ],
)
def test_padding_values_come_from_the_source(source, expected):
    assert integers.sentinels(source, given(padded=3)) == expected


def test_padding_values_come_from_arguments_too():
    assert integers.sentinels("", given(padding_idx=7, hidden=8)) == [7]


@pytest.mark.parametrize(
    ("values", "has_reference", "expected"),
    [
        ({"lens": [3, 9, 5, 2]}, True, [("empty", None), ("longest", 20)]),
        ({"lens": [3, 9, 5, 2]}, False, [("empty", None)]),
        ({"slots": [3, 9, 5]}, True, [("empty", None), ("sentinel", -1), ("all_sentinel", -1)]),
        ({"order": [2, 0, 1, 3]}, True, [("sentinel", -1), ("all_sentinel", -1)]),
        ({"cu_seqlens": [0, 3, 9, 20]}, True, [("reordered", None), ("uneven", None), ("empty", None)]),
        ({"cu_seqlens": [0, 3, 9, 20]}, False, [("reordered", None), ("uneven", None), ("empty", None)]),
        ({"cu_seqlens": [0, 10, 20]}, False, [("uneven", None), ("empty", None)]),
        ({"cu_seqlens": [0, 1, 2]}, False, [("empty", None)]),
        ({"cu_seqlens": [0, 20]}, False, []),
        ({"cu_seqlens": [0, 3, 9, 20], "chunks": [1, 0]}, False, [("sentinel", -1), ("all_sentinel", -1)]),
        ({"cu_seqlens": [0, 3, 9, 20], "lens": [3, 6, 11]}, True, [("reordered", None), ("uneven", None)]),
        (
            {"cu_seqlens": [0, 3, 9, 20], "pages": [1, 2, 0]},
            True,
            [("empty", None), ("sentinel", -1), ("all_sentinel", -1)],
        ),
    ],
)
def test_candidates(values, has_reference, expected):
    found = integers.candidates(given(**values), [], "slot >= 0", has_reference)
    assert [(mutation, value) for mutation, _, value in found] == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"cu_seqlens": [0, 10, 20], "max_len": 10}, {"cu_seqlens": [0, 5, 20], "max_len": 15}),
        ({"cu_seqlens": [0, 32, 56, 64]}, {"cu_seqlens": [0, 40, 56, 64]}),  # multiples of 8 stay so
        ({"cu_q": [0, 1, 2], "cu_k": [0, 11, 20]}, {"cu_q": [0, 1, 2], "cu_k": [0, 15, 20]}),
    ],
)
def test_the_longest_sequence_takes_half_of_the_next(values, expected):
    after = integers.apply(given(**values), InputSpec({}, 0, mutation=Mutation.UNEVEN))
    assert {name: torch.as_tensor(after.values[name]).tolist() for name in values} == expected


def test_uneven_sequences_keep_their_sum_and_none_becomes_empty():
    rng = random.Random(0)
    for _ in range(100):
        cuts = [0, *sorted(rng.sample(range(1, 20), rng.randint(0, 6))), 20]
        before = given(cu_seqlens=cuts, counts=torch.tensor(cuts).diff())
        after = integers.apply(before, InputSpec({}, 0, mutation=Mutation.UNEVEN)).values
        assert after["cu_seqlens"].diff().tolist() == after["counts"].tolist()
        assert after["counts"].min() > 0 and after["counts"].sum() == 20


def test_an_empty_sequence_keeps_order_sums_and_distinct_indices():
    rng = random.Random(0)
    for _ in range(100):
        cuts = [0, *sorted(rng.sample(range(1, 20), rng.randint(1, 6))), 20]
        before = given(cu_seqlens=cuts, slots=rng.sample(range(1, 99), 9), counts=torch.tensor(cuts).diff())
        offsets, slots, counts = (
            integers.apply(before, InputSpec({}, 0, mutation=Mutation.EMPTY, argument=name)).values[name]
            for name in ("cu_seqlens", "slots", "counts")
        )
        assert offsets.diff().min() == 0 and (offsets[0], offsets[-1]) == (0, 20)
        assert 0 in slots and len(slots.unique()) == 9
        assert 0 in counts and counts.sum() == 20


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([7, 2, 9], [9, 9, 9]),
        ([-100, 2, 2, 0], [2, 2, 2, 2]),
        ([[0, 3], [5, 1], [3, 2]], [[3, 2]] * 3),  # a top-k stays distinct
        ([2, 7, 9], [9, 9, 9]),
        ([*range(3, 30, 3)], None),
        ([2, 0, 1], None),
        ([1, 0, 0, 2, 1, 2], None),  # every token goes to two experts
    ],
)
def test_only_a_free_index_is_repeated_throughout(ids, expected):
    arguments = given(ids=ids)
    planned = [mutation for mutation, _, _ in integers.candidates(arguments, [], "tl.atomic_add", True)]
    assert (Mutation.MANY_COPIES in planned) == bool(expected)
    if expected:
        spec = InputSpec({}, 0, mutation=Mutation.MANY_COPIES, argument="ids")
        assert integers.apply(arguments, spec).values["ids"].tolist() == expected


def test_an_index_of_zero_is_not_put_in_twice():
    spec = InputSpec({}, 0, mutation=Mutation.EMPTY, argument="slots")
    assert integers.apply(given(slots=[0, 9, 4]), spec).values["slots"].tolist() == [0, 9, 4]


@pytest.mark.parametrize(
    ("values", "fixed", "expected"),
    [
        ({"lens": [3, 0, 9], "order": [2, 0, 1]}, [], {"lens": [1, 0, 1], "order": [2, 0, 1]}),
        ({"lens": [3, 0, 9]}, ["lens"], {"lens": [3, 0, 9]}),
        ({"cu_seqlens": [0, 1, 3, 20], "lens": [1, 2, 17]}, [], {"cu_seqlens": [0, 6, 13, 20], "lens": [6, 7, 7]}),
        ({"cu_seqlens": [0, 4, 4, 20]}, [], {"cu_seqlens": [0, 4, 12, 20]}),  # multiples of 4 stay so
        ({"cu_seqlens": [0, 1, 3, 20], "pages": [5, 2, 7]}, [], {"cu_seqlens": [0, 6, 13, 20], "pages": [1, 1, 1]}),
        ({"starts": [0, 1, 3], "lens": [1, 2, 17]}, [], {"starts": [0, 1, 3], "lens": [1, 2, 17]}),
    ],
)
def test_a_graph_is_captured_with_the_shortest_sequences(values, fixed, expected):
    before = given(**values)
    after = integers.shortest(before, fixed)
    assert {name: after.values[name].tolist() for name in values} == expected
    assert {name: before.values[name].tolist() for name in values} == values


@pytest.mark.parametrize("packed", [False, True])
def test_a_graph_is_replayed_with_a_long_sequence_whatever_the_seed(packed):
    def make_inputs(spec):
        rng = random.Random(spec.seed)
        if packed:
            return given(cu_seqlens=[0, rng.randint(1, 95), 96])
        return given(lens=[rng.randint(1, 96)], slots=[rng.randint(500, 999)])

    kernel = Kernel("k.py:f", "h.py:f", [{}])
    task = SimpleNamespace(kernel=kernel, harness=SimpleNamespace(inputs=make_inputs), always_packed=set())

    def longest(seed, mutation):
        values = inputs.make(task, InputSpec({}, seed, mutation=mutation)).values
        return (values["cu_seqlens"].diff() if packed else values["lens"]).max()

    block = 64 if packed else 32
    assert min(longest(seed, None) for seed in range(50)) <= block
    assert min(longest(seed, Mutation.GRAPH_NEW_VALUES) for seed in range(50)) > block
