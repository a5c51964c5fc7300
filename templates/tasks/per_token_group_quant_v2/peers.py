import functools

import torch
from harness import reference


@functools.cache
def _compiled():
    options = {"coordinate_descent_tuning": True, "triton.enable_pdl": True}
    return torch.compile(reference, dynamic=False, options=options)


def compiled(*arguments):
    return _compiled()(*arguments)


def sglang(x, codes, scales, group, silu_and_mul, counts):
    from sgl_kernel import sgl_per_token_group_quant_8bit

    if silu_and_mul and scales.dtype != torch.int32:
        raise NotImplementedError("it ignores silu_and_mul unless the scales are ue8m0")
    top = 127 if codes.dtype == torch.int8 else 448
    tensors = (x, codes, scales) if counts is not None else (x[0], codes[0], scales[0])
    sgl_per_token_group_quant_8bit(*tensors, group, 1e-10, -top, top, scales.dtype == torch.int32, silu_and_mul, counts)
