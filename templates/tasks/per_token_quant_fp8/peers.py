import functools

import torch
from harness import reference


@functools.cache
def _compiled():
    options = {"coordinate_descent_tuning": True, "triton.enable_pdl": True}
    return torch.compile(reference, dynamic=False, options=options)


def compiled(*arguments):
    return _compiled()(*arguments)


def sglang(x):
    from sgl_kernel import sgl_per_token_quant_fp8

    codes, scales = torch.empty_like(x, dtype=torch.float8_e4m3fn), x.new_empty(len(x), 1, dtype=torch.float32)
    sgl_per_token_quant_fp8(x, codes, scales)
    return codes, scales
