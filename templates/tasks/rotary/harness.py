import torch


def make_inputs(device, tokens, heads, dim, dtype, batch=1):
    angles = torch.rand(tokens, dim // 2, device=device) * 2 * torch.pi
    return torch.randn(batch, tokens, heads, dim, device=device, dtype=dtype), angles.cos(), angles.sin()


def reference(x, cos, sin):
    even, odd = x.float().unflatten(-1, (-1, 2)).unbind(-1)
    cos, sin = cos[:, None], sin[:, None]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2).to(x.dtype)
