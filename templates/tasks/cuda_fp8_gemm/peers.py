import torch


def sglang(a, b, a_scales, b_scales, bias):
    from sgl_kernel import fp8_scaled_mm

    return fp8_scaled_mm(a, b, a_scales, b_scales, torch.bfloat16, bias)
