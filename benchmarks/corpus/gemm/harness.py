import torch


def make_inputs(device, m, n, k, dtype):
    return torch.randn(m, k, device=device, dtype=dtype), torch.randn(k, n, device=device, dtype=dtype) / k**0.5


def reference(a, b):
    return (a.float() @ b.float()).to(a.dtype)


def flops(m, n, k, dtype):
    return 2 * m * n * k
