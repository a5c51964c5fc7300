"""Gradients, and entries that are classes."""

import pytest
from world import ako, commit, configure, edit, init_filled_in, plain_task

HARNESS = """
import torch

def make_inputs(device, rows):
    return (torch.randn(rows, 8, device=device, requires_grad=True),)
"""
FUNCTION = """
import torch


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor=1.0):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x**3 * factor

    @staticmethod
    def backward(ctx, upstream):
        (x,) = ctx.saved_tensors
        for _ in range(50):
            gradient = upstream * 3 * x**2 * ctx.factor
        return gradient, None


class Scaled(torch.nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(hidden))

    def forward(self, x):
        return Cube.apply(x) * self.weight


def double(x):
    return Cube.apply(x)
"""
MODEL = """
import torch
from lib.ops.kernel import Scaled

Scaled(8)(torch.randn(4, 8, requires_grad=True)).sum().backward()
"""
RIGHT, WRONG = FUNCTION.replace("range(50)", "range(1)"), FUNCTION.replace("upstream * 3", "upstream * 2")


def test_each_pass_is_timed_and_the_verdict_is_of_both():
    task = plain_task("t", FUNCTION, RIGHT, HARNESS, entry="kernel.py:Cube")
    result = ako("bench", task, "--full", "--json").json
    passes = result["cases"][0]["passes"]
    assert (result["verdict"], passes["forward"]["verdict"], passes["backward"]["verdict"]) == (
        "faster",
        "same",
        "faster",
    )
    assert passes["backward"]["speedup"] > result["cases"][0]["speedup"] and "  backward" in ako("bench", task).out


def test_a_backward_pass_is_checked_though_the_harness_asks_for_no_gradient():
    failure = ako("bench", plain_task("t", FUNCTION, WRONG), "--json", status=1).json["failure"]
    assert failure["probe"]["mutation"] == "requires_grad" and "the gradient of x" in failure["message"]
    ako("bench", plain_task("u", FUNCTION, WRONG.replace("x**3", "x * x * x"), grad=False))


def test_a_backward_pass_may_reuse_what_the_baselines_does():
    reusing = FUNCTION.replace("return gradient,", "return x.data.copy_(gradient),")
    ako("bench", plain_task("t", reusing, reusing.replace("range(50)", "range(1)"), HARNESS))
    assert ako("bench", plain_task("u", FUNCTION, reusing, HARNESS), "--json", status=1).check == "arguments"
    early = reusing.replace("return x**3 * factor", "return (x**3 * factor, x.data.neg_())[0]")
    assert ako("bench", plain_task("v", reusing, early, HARNESS), "--json", status=1).check == "arguments"


def test_a_baseline_without_a_backward_pass_is_checked_forwards():
    source = FUNCTION.replace("def backward", "def unused")
    assert "Gradients are not checked" in ako("bench", plain_task("t", source, source, HARNESS)).out


@pytest.mark.parametrize("name", ["Cube", "Scaled"])
@pytest.mark.parametrize("how", [[], ["--capture", "python model.py"]], ids=["skeleton", "captured"])
def test_a_class_becomes_a_task(name, how, host):
    commit(host.path, {host.PLACE: FUNCTION, "model.py": MODEL})
    words = "--from", f"{host.kernel}:{name}", *how
    ako("init", "t", *words) if how else init_filled_in("t", *words)
    edit("t/solution/kernel.py", "range(50)", "range(1)")
    assert ako("bench", "t", "--json").json["cases"][0]["passes"]["backward"]["verdict"] == "faster"
    edit("t/solution/kernel.py", "upstream * 3", "upstream * 2")
    assert "the gradient of x" in ako("bench", "t", status=1).err


def test_profile_and_tune_reach_a_backward_kernel():
    ako("init", "t", "--template", "rmsnorm_training")
    configure("t", cases=[{"rows": 8, "hidden": 64, "dtype": "float16"}], tune={"_backward.num_warps": [1, 2]})
    assert [launch["kernel"] for launch in ako("profile", "t", "--json").json["sides"]["solution"]] == [
        "_forward",
        "_backward",
        "_sum_parts",
    ]
    assert ako("tune", "t", "--json").json["choices"][0]["tried"] == 2


LOOKUP = """
import torch

class Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx, table, scale, ids):
        ctx.save_for_backward(table, scale, ids)
        return table[ids] * scale

    @staticmethod
    def backward(ctx, upstream):
        table, scale, ids = ctx.saved_tensors
        of_scale = (upstream * table[ids]).sum(0) if ctx.needs_input_grad[1] else None
        return torch.zeros_like(table).index_put_([ids], upstream * scale, accumulate=True), of_scale, None
"""
LOOKUP_HARNESS = """
import torch

def make_inputs(device, rows):
    return torch.randn(500, 8, requires_grad=True), torch.randn(8, requires_grad=True), torch.randperm(500)[:rows]

def reference(table, scale, ids):
    return table[ids] * scale
"""


@pytest.mark.parametrize(
    ("old", "new", "mutation"), [("=True", "=False", "duplicate"), ("grad[1]", "grad[0]", "frozen")]
)
def test_repeated_indices_and_frozen_inputs(old, new, mutation):
    settings = {"entry": "kernel.py:Lookup", "reference": "harness.py:reference", "cases": [{"rows": 12}]}
    task = plain_task("t", LOOKUP, LOOKUP.replace(old, new), LOOKUP_HARNESS, **settings)
    assert ako("bench", task, "--json", status=1).json["failure"]["probe"]["mutation"] == mutation
