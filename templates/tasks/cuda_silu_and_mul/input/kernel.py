import functools
from pathlib import Path

import torch


@functools.cache
def _module():
    from tvm_ffi.cpp import load  # pip install apache-tvm-ffi ninja

    return load("silu_and_mul", cuda_files=[str(Path(__file__).with_name("binding.cu"))])


def silu_and_mul(x: torch.Tensor) -> torch.Tensor:
    assert x.is_cuda and x.dtype in (torch.float16, torch.bfloat16)
    out = x.new_empty(x.shape[0], x.shape[1] // 2)
    if out.numel():
        _module().silu_and_mul(out, x.contiguous())
    return out
