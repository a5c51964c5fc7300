import torch


def make_inputs(device, m, n, k):
    a, b = (torch.randn(rows, k, device=device).to(torch.float8_e4m3fn) for rows in (m, n))
    return a, b


def reference(a, b):
    return (a.float() @ b.float().T / a.shape[1] ** 0.5).to(torch.bfloat16)
