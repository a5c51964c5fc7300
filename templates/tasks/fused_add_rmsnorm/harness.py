import torch


def make_inputs(device, rows, hidden, dtype):
    x, residual = (torch.randn(rows, hidden, device=device, dtype=dtype) for _ in range(2))
    return x, residual, torch.randn(hidden, device=device, dtype=dtype), 1e-6


def reference(x, residual, weight, eps):
    total = x.float() + residual.float()
    residual.copy_(total)
    x.copy_(total * torch.rsqrt(total.square().mean(-1, keepdim=True) + eps) * weight.float())
