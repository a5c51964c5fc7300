import torch


def make_inputs(device, m, n, k, bias):
    a, b = (torch.randn(rows, k, device=device).to(torch.float8_e4m3fn) for rows in (m, n))
    a_scales, b_scales = (0.05 + 0.1 * torch.rand(size, device=device) for size in (m, n))
    return a, b.T, a_scales, b_scales, torch.randn(n, device=device, dtype=torch.bfloat16) if bias else None


def reference(a, b, a_scales, b_scales, bias):
    out = (a.float() @ b.float()) * a_scales[:, None] * b_scales
    return (out if bias is None else out + bias.float()).to(torch.bfloat16)


def flops(m, n, k, bias):
    return 2 * m * n * k
