import torch


def make_inputs(device, tokens, heads, dim, batch=1):
    x = torch.randn(batch, tokens, heads * dim, device=device, dtype=torch.bfloat16)
    angles = 6.3 * torch.rand(batch, tokens, heads, dim // 2, device=device)
    return x, angles.cos().bfloat16().transpose(1, 2), angles.sin().bfloat16().transpose(1, 2)


def reference(x, cos, sin):
    """The cosine product is rounded to bfloat16 before the sine product is added."""
    cos, sin = cos.transpose(1, 2).float(), sin.transpose(1, 2).float()
    low, high = x.float().unflatten(2, (cos.shape[2], 2, cos.shape[3])).unbind(3)
    halves = (low * cos).bfloat16().float() - high * sin, (high * cos).bfloat16().float() + low * sin
    return torch.stack(halves, 3).flatten(2).to(x.dtype)
