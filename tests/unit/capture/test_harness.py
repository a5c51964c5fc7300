import random
from pathlib import Path

import pytest
import torch
from integration.capture.test_capture import inputs
from world import write

from ako.capture import harness, marking, selection
from ako.common.records.capture import Call
from ako.instrument import describe


def recorded(arguments, count=1):
    found, folder = describe.Description(arguments, on_gpu=False), Path("kept")
    values = [
        describe.values(leaf.argument, describe.fetched(found.tensors[index]), folder) if leaf.dtype else None
        for index, leaf in enumerate(found.leaves)
    ]
    return Call(found.form, True, found.leaves, False, found.imports, found.unknown, count, values)


def written(calls):
    made = harness.write("f", [recorded(arguments) for arguments in calls], [], Path("kept"))
    write("task", {name: data.decode() for name, data in made.tree.items()})
    return made


def random_view(rng, shape, dtype):
    """A function of the leading size, so that several calls have one layout."""
    order, step, spare = rng.sample(range(len(shape)), len(shape)), rng.choice([1, 1, 2]), rng.choice([0, 0, 3])
    broadcast = rng.random() < 0.2

    def make(rows):
        sizes = [rows, *shape[1:]]
        whole = torch.randint(9, [sizes[axis] * step + spare for axis in order]).to(dtype)
        view = whole[tuple(slice(spare, None, step) for _ in order)].permute(
            [order.index(a) for a in range(len(order))]
        )
        return view[:1].expand(view.shape) if broadcast else view

    return make


def test_the_harness_makes_every_call_again():
    rng = random.Random(0)
    dtypes = [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int64, torch.int8, torch.bool]
    for _ in range(80):
        views = [random_view(rng, rng.choices([1, 2, 3, 8], k=rng.randint(1, 4)), rng.choice(dtypes)) for _ in range(3)]
        calls = []
        for rows in rng.sample([0, 1, 2, 5, 8], rng.randint(1, 4)):
            x, scalars = views[0](rows), {"n": rng.choice([rows, -3]), "eps": rng.choice([1e-6, float("inf")])}
            calls += [{"x": x, "same": x, "pair": (views[1](rows + 1), [views[2](4)]), "kind": 'a"{b}', **scalars}]
        for given, case in zip(calls, written(calls).cases, strict=True):
            made = inputs("task", case)
            assert made["x"] is made["same"] and all(made[key] == given[key] for key in ("n", "eps", "kind"))
            for again, real in zip(*([a["x"], a["pair"][0], a["pair"][1][0]] for a in (made, given)), strict=True):
                assert (again.shape, again.dtype) == (real.shape, real.dtype)
                assert not real.numel() or (
                    again.stride() == real.stride() and (again.data_ptr() - real.data_ptr()) % 16 == 0
                )
                assert real.is_floating_point() or torch.equal(again, real)


def test_only_sizes_that_can_change_alone_are_varied():
    def vary(*calls):
        return written([{name: torch.randn(v) if isinstance(v, tuple) else v for name, v in c.items()} for c in calls])

    assert vary({"x": (4, 9, 16), "weight": (16,)}).vary == ["x_0", "x_1"]
    assert vary({"q": (2, 8, 5, 16), "k": (2, 4, 5, 16), "cos": (1, 5, 16)}).vary == ["q_0", "q_2"]
    assert vary({"x": (5, 16), "blocks": (2, 3)}, {"x": (9, 16), "blocks": (4, 3)}).vary == []
    assert vary({"x": (5, 16), "last": 4}, {"x": (9, 16), "last": 8}).vary == []
    case = vary({"x": (3, 7, 16), "rows": 21, "rstd": (21, 1)}).cases[0]
    changed = inputs("task", case | {"x_1": 5})
    assert (changed["rows"], changed["rstd"].shape) == (15, (15, 1))


def test_the_cases_stand_for_every_call():
    rng = random.Random(0)
    for _ in range(30):
        calls = [
            recorded({"x": torch.ones(rng.randint(1, 99)), "flag": rng.random() < 0.2}, rng.randint(1, 9))
            for _ in range(30)
        ]
        heavy = recorded({"x": torch.ones(50, 2), "flag": True}, 10_000)
        cases, left_out = selection.chosen(selection.pooled([*calls, heavy, heavy]))
        assert len(cases) == selection.MOST_CASES and (cases[0].identity, cases[0].count) == (heavy.identity, 20_000)
        assert sum(case.count for case in cases) + left_out == sum(call.count for call in calls) + 20_000


def test_every_definition_of_the_name_is_marked():
    source = "\ufeffif 1:\r\n\t@print\r\n\tdef f(): 'é'\r\ng = f = (\r\n  abs)\r\ndef h():\r\n  def f(): 0\r\n"
    marked = marking.marked(source.encode(), "k.py", "f").decode()
    compile(marked.encode(), "k.py", "exec")
    assert marked.count(".recorded") == 2 and marked.index(".outermost") < marked.index("@print") < marked.index(
        ".recorded"
    )


def test_a_modules_activations_vary_and_not_its_weights():
    made = written([{"self": torch.nn.Linear(6, 10), "x": torch.randn(4, 6)}])
    assert made.vary == ["x_0"] and "_forward_hooks" not in made.tree["harness.py"].decode() and not made.warnings


def test_a_batch_that_was_always_one_gets_a_warning():
    assert "`x` was 1 in every call" in written([{"x": torch.randn(1, 4, 6)}]).warnings[0]
    assert not written([{"x": torch.randn(batch, 4, 6)} for batch in (1, 2)]).warnings


@pytest.mark.parametrize(
    ("call", "widths"),
    [
        ({"x": (8, 64), "weight": (64,), "n": 64, "eps": 1e-6}, [192, 80]),
        ({"x": (8, 64), "labels": torch.arange(8), "ignore_index": -100}, [192, 80]),
        ({"x": (8, 64), "cos": (8, 32)}, []),
        ({"x": (8, 64), "heads": 4}, []),
        ({"x": (8, 64), "mask": torch.arange(64) < 9}, []),
    ],
)
def test_an_inner_size_is_widened_unless_another_may_follow_from_it(call, widths):
    made = written([{name: torch.randn(v) if isinstance(v, tuple) else v for name, v in call.items()}])
    assert [inputs("task", point)["x"].shape[1] for point in made.grid] == widths
    assert any("power of two" in warning for warning in made.warnings) == (not widths)


@pytest.mark.parametrize(
    ("call", "heads", "square"),
    [
        ({"k": (5, 4, 32), "cache": (60, 4, 32), "slots": torch.arange(5) * 9}, ["k_1"], False),
        ({"k": (1, 9, 4, 32), "state": (2, 4, 32, 32), "cu_seqlens": torch.tensor([0, 3, 9])}, ["k_2"], True),
        ({"k": (5, 4, 32), "both": (5, 256), "slots": torch.arange(5)}, [], False),
    ],
)
def test_head_counts_and_equal_sizes_are_noticed(call, heads, square):
    made = written([{name: torch.randn(v) if isinstance(v, tuple) else v for name, v in call.items()}])
    assert [name for _, name in made.heads] == heads
    assert any("were equal" in warning for warning in made.warnings) == square


def test_a_weights_own_sizes_are_in_no_case():
    x = torch.randn(5, 32)
    made = written([{"self": torch.nn.Linear(32, 96), "x": x}])
    assert made.cases == [{"x_0": 5, "x_1": 32, "dtype": "float32"}]
    assert inputs("task", made.cases[0])["self"].weight.shape == (96, 32)
    assert not made.grid  # the weight's 96 may follow from the width
