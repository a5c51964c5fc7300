import functools
import os
from pathlib import Path
from unittest import mock

import torch


@functools.cache
def _module():
    from tvm_ffi.cpp import load  # pip install apache-tvm-ffi ninja

    with mock.patch.dict(os.environ, TVM_FFI_CUDA_ARCH_LIST="9.0a"):  # plain sm_90 has no wgmma
        return load("fp8_gemm", cuda_files=[str(Path(__file__).with_name("binding.cu"))])


def fp8_gemm(
    a: torch.Tensor, b: torch.Tensor, a_scales: torch.Tensor, b_scales: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    given = [tensor for tensor in (a, b.T, a_scales, b_scales, bias) if tensor is not None]
    assert a.is_cuda and torch.cuda.get_device_capability(a.device) == (9, 0), "a Hopper GPU"
    assert all(tensor.is_contiguous() and tensor.data_ptr() % 16 == 0 for tensor in given), "dense, aligned arguments"
    assert all(size > 0 and size % 16 == 0 for size in b.shape), "k and n must be multiples of 16"
    out = torch.empty(len(a), b.shape[1], device=a.device, dtype=torch.bfloat16)
    if len(a):
        _module().fp8_gemm(out, a.view(torch.uint8), b.T.view(torch.uint8), a_scales, b_scales, bias)
    return out
