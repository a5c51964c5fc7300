"""Languages that compile to Triton's kernels."""

import pytest
from world import ako, plain_task

GLUON = """
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

@gluon.jit
def _double(x, out, count):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    at = gl.program_id(0) * 128 + gl.arange(0, 128, layout=layout)
    value = gl.load(x + at, at < count)
    gl.store(out + at, value + value, at < count)

def double(x):
    x = x.contiguous()
    _double[((x.numel() + 127) // 128,)](x, out := torch.empty_like(x), x.numel())
    return out
"""
HELION = """
import helion
import helion.language as hl
import torch

@helion.kernel(config=helion.Config(block_sizes=[16, 8]), static_shapes=False)
def _double(x):
    out = torch.empty_like(x)
    for tile in hl.tile(x.size()):
        value = x[tile]
        out[tile] = value + value
    return out

def double(x):
    return _double(x.contiguous())
"""


@pytest.mark.parametrize("library, kernel", [("triton", GLUON), ("helion", HELION)], ids=["gluon", "helion"])
def test_a_right_edit_is_timed_and_a_wrong_one_rejected(library, kernel):
    pytest.importorskip(library)

    def bench(edit, status):
        task = plain_task("t", kernel, kernel.replace("value + value", edit), cases=[{"rows": 100}])
        return ako("bench", task, "--full", "--json", status=status)

    assert bench("value * 2", 0).json["cases"][0]["method"] == "graph"
    assert bench("value * 3", 1).check == "tolerance"
