import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from world import ako, clone, edit, git, repository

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
    assert settings["activations"] == ["index", "mask", "out"]  # and not the table or the bias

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
    assert "FILL IN" in ako("bench", "task", status=2).err
    edit("task/harness.py", "# FILL IN", "")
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
    assert ako("bench", "task", "--json", status=1).check == "tolerance"
    edit("task/solution/model.py", "(x * 1)", "(mask * x)")
    ako("bench", "task")


def test_a_modules_weights_are_made_again_as_parameters():
    module = "import torch\n\nclass Scale(torch.nn.Linear):\n    def forward(self, x):\n"
    module += "        assert type(self.weight) is torch.nn.Parameter\n        return x * self.weight\n"
    model = "import lib, torch\nlib.Scale(8, 1, bias=False)(torch.randn(4, 8))\n"
    made_host({"lib.py": module, "model.py": model})
    ako("init", "task", "--from", "host/lib.py:Scale", "--capture", "python host/model.py")
    assert ako("bench", "task", "--json").json["cases"][0]["correct"]
