import torch


def make_inputs(device, rows, hidden, dtype):
    return (torch.randn(rows, hidden, device=device, dtype=dtype),)


def reference(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-10) / 448
    return (x.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale.expand(-1, 2)
