import torch


def make_inputs(device, tokens, hidden, dtype, batch=1, per_token=False):
    x = torch.randn(batch, tokens, hidden, device=device, dtype=dtype)
    rows = tokens if per_token else 1
    return x, *(torch.randn(batch, rows, hidden, device=device, dtype=dtype) for _ in range(2))


def reference(x, scale, shift):
    return (x.float() * (1 + scale.float()) + shift.float()).to(x.dtype)
