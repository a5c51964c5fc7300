import functools
import os
from pathlib import Path
from unittest import mock

import torch
import tvm_ffi.cpp


@functools.cache
def _library():
    # wgmma needs sm_90a, and tvm-ffi takes the architecture only from the environment.
    with mock.patch.dict(os.environ, TVM_FFI_CUDA_ARCH_LIST="9.0a"):
        return tvm_ffi.cpp.load(
            "fp8_gemm",
            cuda_files=str(Path(__file__).with_name("gemm.cu")),
            extra_ldflags=["-L/usr/local/cuda/lib64"],  # tvm-ffi misses libcudart when nvcc is a wrapper script
        )


def fp8_gemm(
    a: torch.Tensor, b: torch.Tensor, a_scales: torch.Tensor, b_scales: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    given = [tensor for tensor in (a, b.T, a_scales, b_scales, bias) if tensor is not None]
    assert a.is_cuda and torch.cuda.get_device_capability(a.device) == (9, 0), "a Hopper GPU"
    assert all(tensor.is_contiguous() and tensor.data_ptr() % 16 == 0 for tensor in given), "dense, aligned arguments"
    assert all(size > 0 and size % 16 == 0 for size in b.shape), "k and n must be multiples of 16"
    (m, k), n = a.shape, b.shape[1]
    assert a.dtype == b.dtype == torch.float8_e4m3fn and b.shape[0] == k, "e4m3 matrices that can be multiplied"
    assert a_scales.dtype == b_scales.dtype == torch.float32 and (a_scales.shape, b_scales.shape) == ((m,), (n,))
    assert bias is None or (bias.dtype == torch.bfloat16 and bias.numel() == n)
    assert all(tensor.device == a.device for tensor in given), "arguments on one GPU"
    out = torch.empty(m, n, device=a.device, dtype=torch.bfloat16)
    if m > 0:
        with torch.cuda.device(a.device):
            _library().launch(a, b.T, a_scales, b_scales, bias, out)
    return out
