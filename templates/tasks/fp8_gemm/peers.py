import functools

import torch


def pytorch(a, b, a_scales, b_scales, bias):
    """Fast accumulation stays off: it drops bits that the solution keeps."""
    return torch._scaled_mm(a, b, a_scales[:, None], b_scales[None, :], bias, out_dtype=torch.bfloat16)


@functools.cache
def _compiled():
    return torch.compile(pytorch, dynamic=False, options={"max_autotune": True, "triton.enable_pdl": True})


def compiled(*arguments):
    return _compiled()(*arguments)


def sglang(a, b, a_scales, b_scales, bias):
    from sgl_kernel import fp8_scaled_mm

    return fp8_scaled_mm(a, b, a_scales, b_scales, torch.bfloat16, bias)
