"""Tasks whose model runs the call under torch.compile."""

from pathlib import Path

import pytest
import yaml
from integration.capture.test_capture import made_host
from world import ako, configure, edit, plain_task, write

KERNEL = "import helper\n\n\ndef double(x):\n    return helper.twice(x)\n"
# Eagerly it works out the same product many times, and torch.compile drops all but the last.
WASTEFUL = """
import torch

FACTOR = 2.0

def twice(x):
    for _ in range(300):
        out = torch.mul(x, FACTOR)
    return out
"""
LEAN = "import torch\n\ndef _sum(x):\n    return x + x\n\ndef twice(x):\n    return _sum(x)\n"


def two_helpers(kernel=KERNEL, solution=LEAN):
    return write(plain_task("t", kernel, kernel), {"input/helper.py": WASTEFUL, "solution/helper.py": solution})


def test_a_gain_that_torch_compile_makes_too_is_not_credited():
    task = two_helpers()
    eager = ako("bench", task, "--json").json
    configure(task, compile=True)
    compiled = ako("bench", task, "--json").json
    assert (eager["compiled"], compiled["compiled"]) == (False, True)
    assert eager["geometric_mean"] > 20 and compiled["geometric_mean"] < 4


def test_a_solution_that_is_wrong_only_when_compiled_is_wrong():
    task = two_helpers(solution=LEAN.replace("_sum(x)\n", "_sum(x) + torch.compiler.is_compiling()\n"))
    configure(task, compile=True)
    assert ako("bench", task, "--json", status=1).json["failure"]["check"] == "timed calls"


def test_sides_that_compile_themselves_keep_their_own_modules():
    kernel = KERNEL.replace("def double", "import torch\n\n@torch.compile(backend='eager', fullgraph=True)\ndef double")
    task = two_helpers(kernel)
    assert ako("bench", task, "--json").json["cases"][0]["correct"]
    edit(Path(task, "solution/helper.py"), "x + x", "x * x")
    assert ako("bench", task, "--json", status=1).json["verdict"] == "wrong"


CALLERS = """
import torch
import ops

class Block(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    @torch.no_grad()
    def forward(self, x):
        return self.function(x)

@torch.library.custom_op("host::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return ops.in_operator(x)

x, in_place = torch.randn(4, 8), Block(ops.in_place)
in_place.compile()
in_place(x)
torch.compile(Block(ops.in_module))(x)
torch.compile(mode="reduce-overhead")(lambda x: ops.in_function(x))(x)
torch.compile(ops.itself)(x)
Block(ops.in_another_instance)(x)
torch.compile(Block(opaque))(x)
torch.compile(Block(torch.compiler.disable(ops.disabled)))(x)
torch.compile(lambda x: ops.other_backend(x), backend="eager")(x)
"""
TRACED = ["in_place", "in_module", "in_function", "itself"]
UNTRACED = ["in_another_instance", "in_operator", "disabled", "other_backend"]


@pytest.mark.parametrize("name", TRACED + UNTRACED)
def test_a_capture_sees_whether_the_model_compiles_the_call(name):
    functions = "".join(f"def {one}(x):\n    return x * 2\n" for one in TRACED + UNTRACED)
    made_host({"model.py": CALLERS, "ops.py": functions})
    ako("init", "task", "--from", f"host/ops.py:{name}", "--capture", "python host/model.py")
    settings = yaml.safe_load(Path("task/ako.yaml").read_text())
    assert settings.get("compile", False) == (name in TRACED) == ("model_ms" not in settings["usage"])
