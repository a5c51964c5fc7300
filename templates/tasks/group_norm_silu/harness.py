import torch


def make_inputs(device, positions, channels, groups, dtype, batch=1):
    x = torch.randn(batch, channels, positions, device=device, dtype=dtype)
    weight, bias = (torch.randn(channels, device=device, dtype=dtype) for _ in range(2))
    return x, weight, bias, groups, 1e-5


def reference(x, weight, bias, groups, eps):
    normed = torch.group_norm(x.float(), groups, weight.float(), bias.float(), eps)
    return torch.nn.functional.silu(normed).to(x.dtype)
