import random
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from world import ROOT, ako, clone, edit, git, repository, write

from ako.capture import harness, marking, selection
from ako.common.records.capture import Call
from ako.instrument import describe

OPS = """
import dataclasses, enum, torch

class Mode(enum.Enum):
    ADD = "add"

@dataclasses.dataclass
class Settings:
    gain: float
    bias: torch.Tensor

TABLE = {}

def register(function):
    return TABLE.setdefault(function.__name__, function)

@register
def gather(table, index, mask, out, settings, mode, *, scale=None):
    assert not torch.is_grad_enabled() and mode is Mode.ADD
    for _ in range(60):
        picked = table[index] + mask + settings.bias
    out.copy_(picked * settings.gain * (1 if scale is None else scale))

def unused(x):
    return x
"""
MODEL = """
import subprocess, sys, time, torch
from lib import ops

torch.manual_seed(0)
torch.set_grad_enabled(False)
table, settings = torch.randn(8, 50).T, ops.Settings(0.5, torch.ones(8))
def call(index, times, **more):
    mask = torch.zeros(len(index), 8).masked_fill_(torch.eye(len(index), 8, dtype=torch.bool), -torch.inf)
    for _ in range(times):
        out = torch.zeros(len(index), 8)
        ops.TABLE["gather"](table, torch.tensor(index), mask, out, settings, ops.Mode.ADD, **more)

if sys.argv[1:]:
    call([49, 7, 7], 5)
else:
    subprocess.run([sys.executable, __file__, "child"], check=True)
    start = time.perf_counter()
    call([49, 7, 7], 95)
    call([3], 2, scale=torch.tensor([2.0]))
    print(f"Loaded. decode latency: {1e3 * (time.perf_counter() - start):.2f} ms")
"""


def made_host(files):
    return clone(repository("canonical", files), "host", upstream=Path("canonical").resolve())


def inputs(task, case):
    """What the task's harness makes, in this process."""
    sys.modules.pop("captured", None)
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(task)
        patch.setattr(sys, "dont_write_bytecode", True)  # it would outlast a rewrite of one size within a second
        typed = case | ({"dtype": getattr(torch, case["dtype"])} if "dtype" in case else {})
        return runpy.run_path(str(Path(task, "harness.py")))["make_inputs"]("cpu", **typed)


def test_a_captured_task_runs_as_it_is_and_predicts_the_models_gain(monkeypatch):
    host = made_host({"lib/__init__.py": "", "lib/ops.py": OPS, "model.py": MODEL})
    made = ako("init", "task", "--from", "host/lib/ops.py:gather", "--capture", "python model.py")
    assert "Recorded 102 calls as 2 cases" in made.out and "FILL IN" not in made.out
    assert git(host, "status", "--porcelain") == ""
    settings = yaml.safe_load(Path("task/ako.yaml").read_text())
    assert (settings["usage"]["calls"], settings["mutates"], settings["fixed"]) == ([100, 2], ["out"], ["mask"])
    assert "vary" not in settings and settings["grad"] is False

    monkeypatch.syspath_prepend(host)
    common, rare = (inputs("task", case) for case in settings["cases"])
    assert common["index"].tolist() == [49, 7, 7] and rare["index"].tolist() == [3]
    assert torch.equal(common["mask"].isinf(), torch.eye(3, 8, dtype=torch.bool))
    assert (common["table"].shape, common["table"].stride(), common["settings"].gain) == ((50, 8), (1, 50), 0.5)
    assert "scale" not in common and 1 < rare["scale"].item() < 3

    edit("task/solution/ops.py", "range(60)", "range(1)")
    result = ako("bench", "task", "--full", "--json").json
    (first, second), predicted = result["cases"], result["prediction"]
    assert result["geometric_mean"] == pytest.approx((first["speedup"] ** 100 * second["speedup"] ** 2) ** (1 / 102))
    saved = sum(case["calls"] * case["baseline_us"] * (1 - 1 / case["speedup"]) for case in (first, second))
    assert predicted["saved_us"] == pytest.approx(saved) and predicted["calls"] == 102
    assert 1 < predicted["interval"][0] < predicted["speedup"] < predicted["interval"][1]

    ako("port", "task", "--with-tests", "test_gather.py")
    tests = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    assert "2 passed" in subprocess.run(tests, cwd=host, capture_output=True, text=True).stdout
    assert settings["validate"]["model"]["regex"].startswith("decode latency")


@pytest.mark.parametrize(
    ("command", "cause"),
    [("python -c 'import lib.ops'", "never called `unused`"), ("true", "never imported"), ("exit 4", "status 4")],
)
def test_a_capture_without_calls_makes_nothing(command, cause):
    made_host({"lib/__init__.py": "", "lib/ops.py": "def unused(x):\n    return x\n"})
    assert cause in ako("init", "task", "--from", "host/lib/ops.py:unused", "--capture", command, status=2).err
    assert not Path("task").exists()


def test_a_method_in_a_compiled_script_is_captured_with_what_cannot_be_made_marked():
    script = """
    import threading, torch

    class Norm(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(8))

        @staticmethod
        def apply_to(x, weight, lock):
            return x * weight

    if __name__ == "__main__":
        model = torch.compile(lambda x, w: Norm.apply_to(x, w, threading.Lock()), fullgraph=True)
        for rows in range(1, 301):
            model(torch.randn(rows, 8), Norm().weight)
    """
    made_host({"model.py": script})
    made = ako("init", "task", "--from", "host/model.py:Norm.apply_to", "--capture", "python host/model.py")
    assert "cannot make `lock` again" in made.out and "FILL IN" in made.out
    settings = yaml.safe_load(Path("task/ako.yaml").read_text())
    assert (len(settings["cases"]), sum(settings["usage"]["calls"]), settings["vary"]) == (8, 300, ["x_0"])
    assert max(case["x_0"] for case in settings["cases"]) >= 285
    assert inputs("task", settings["cases"][0])["weight"].requires_grad
    assert ako("bench", "task", "--json").json["generated_passed"] > 10


HABITS = """
import concurrent.futures, functools, torch

def scaled(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args, gain=2.0)
    return wrapper

class Masked(torch.autograd.Function):
    @staticmethod
    @scaled
    def forward(ctx, x, mask, rows, time, slots, gain):
        ctx.save_for_backward(x)
        return (x * mask)[rows] * gain * time

def call(number):
    mask = torch.ones(9, 8, dtype=torch.bool).triu(-9 if number < 3 else 0)  # the first calls warm up
    Masked.apply(torch.randn(9, 8), mask, slice(1, None), 0.0 if number < 3 else 0.7, torch.zeros(4, dtype=torch.int32))

if __name__ == "__main__":
    list(map(call, range(3)))
    list(concurrent.futures.ThreadPoolExecutor(4).map(call, range(3, 400)))
"""


def test_dummies_threads_decorators_and_autograd_do_not_spoil_a_capture():
    made_host({"model.py": HABITS})
    made = ako("init", "task", "--from", "host/model.py:Masked.forward", "--capture", "python model.py").out
    assert "400 calls as 1 case" in made and "`slots` held one value" in made and "`mask` held" not in made
    assert yaml.safe_load(Path("task/ako.yaml").read_text())["usage"]["model_ms"] > 0
    edit("task/solution/model.py", "(x * mask)", "(x * 1)")
    assert "the result is outside the tolerance" in ako("bench", "task", status=1).err
    edit("task/solution/model.py", "(x * 1)", "(mask * x)")
    ako("bench", "task")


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
    compile(marked, "k.py", "exec")
    assert marked.count(".recorded") == 2 and marked.index(".outermost") < marked.index("@print") < marked.index(
        ".recorded"
    )


@pytest.mark.gpu
def test_replays_of_a_graph_count_and_a_kernels_writes_are_seen():
    made_host({"model.py": (ROOT / "tests/fixtures/graphed_model.py").read_text().partition("    with torch.prof")[0]})
    ako("init", "task", "--from", "host/model.py:scale", "--capture", "python host/model.py")
    settings = yaml.safe_load(Path("task/ako.yaml").read_text())
    assert (settings["usage"]["calls"], settings["mutates"]) == ([1 + 2 * 50], ["out"])
    assert 0.1 < settings["usage"]["model_ms"] < 2
    assert ako("bench", "task", "--json").json["prediction"]["speedup"] == pytest.approx(1, abs=0.3)
